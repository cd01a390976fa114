#include "csrc/dispatch/autograd.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <cctype>

namespace torch_ginar {
namespace {

using torch::autograd::SavedVariable;

Tensors results_below_autograd(const Registered& op, torch::jit::Stack values) {
  const at::NoGradGuard no_grad;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_operator(op.forward, std::move(values));
}

// It calls nothing but dispatcher operators, so torch.compile can trace both directions.
class BackwardNode final : public torch::autograd::Node {
 public:
  BackwardNode(const Registered& op, const Arguments& arguments)
      : op_(&op), options_(arguments.values()), inputs_(options_.size()) {
    for (size_t i = 0; i < options_.size(); ++i) {
      if (!options_[i].isTensor()) continue;
      inputs_[i] = SavedVariable(std::exchange(options_[i], {}).toTensor(), /*is_output=*/false);
    }
    Tensors floating;
    for (const std::string& name : op.floating_inputs) floating.push_back(arguments.tensor(name));
    set_next_edges(torch::autograd::collect_next_edges(floating));
  }

  // Without their history, so that the caller may still change the outputs in place.
  void save_results(const Tensors& results) {
    for (const std::string& name : op_->saved) {
      const at::Tensor& result = Targets(op_->results, results)[name];
      const c10::VariableVersion version = torch::autograd::impl::version_counter(result);
      results_.push_back(
          {{result.variable_data(), /*is_output=*/false}, version, version.current_version()});
    }
  }

  // As ATen names its own: LocalSoftmaxBackward.
  [[nodiscard]] std::string name() const override {
    std::string text;
    char before = '_';
    for (const char letter : op_->signature().name) {
      if (letter != '_') text += before == '_' ? static_cast<char>(std::toupper(letter)) : letter;
      before = letter;
    }
    return text + "Backward";
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (SavedVariable& input : inputs_) input.reset_data();
    for (SavedResult& result : results_) result.tensor.reset_data();
  }

 protected:
  // NOLINTNEXTLINE(cppcoreguidelines-rvalue-reference-param-not-moved): torch's own signature.
  Tensors apply(Tensors&& upstream) override {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::none_of(upstream, &at::Tensor::defined)) return Tensors(num_outputs());
    torch::jit::Stack inputs = options_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (at::Tensor input = inputs_[i].unpack(); input.defined()) inputs[i] = std::move(input);
    }
    torch::jit::Stack stack;
    for (const at::Tensor& grad : upstream) stack.push_back(grad.defined() ? grad : c10::IValue());
    for (const at::Tensor& result : saved_results(inputs)) stack.emplace_back(result);
    stack.insert(stack.end(), inputs.begin(), inputs.end());
    const Names& names = op_->floating_inputs;
    const auto costly = std::ranges::find(names, op_->signature().costly_gradient);
    if (costly != names.end())  // its option comes before the backend
      stack.emplace(stack.end() - 1, task_should_compute_output(costly - names.begin()));
    Tensors gradients = call_operator(op_->backward, std::move(stack));
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!task_should_compute_output(i)) gradients[i].reset();
    }
    return gradients;
  }

 private:
  struct SavedResult {
    SavedVariable tensor;
    c10::VariableVersion version;  // of the caller's tensor, which shares its memory
    uint32_t saved_version;
  };

  // If one was changed in place, as by an activation, they are computed again.
  [[nodiscard]] Tensors saved_results(const torch::jit::Stack& inputs) const {
    const bool is_changed = std::ranges::any_of(results_, [](const SavedResult& result) {
      return result.version.current_version() != result.saved_version;
    });
    const Tensors again = is_changed ? results_below_autograd(*op_, inputs) : Tensors();
    Tensors found;
    for (size_t i = 0; i < results_.size(); ++i) {
      found.push_back(is_changed ? Targets(op_->results, again)[op_->saved[i]]
                                 : results_[i].tensor.unpack());
    }
    return found;
  }

  const Registered* op_;
  torch::jit::Stack options_;  // None in the places of the tensors
  std::vector<SavedVariable> inputs_;
  std::vector<SavedResult> results_;
};

// Older releases of torch share their nodes, and newer ones count references in them.
template <class Node, class Pointer = decltype(torch::autograd::Edge::function)>
auto new_node(const auto&... arguments) {
  if constexpr (requires(Pointer pointer) { pointer.owner_before(pointer); }) {
    return std::shared_ptr<Node>(new Node(arguments...), [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(arguments...);
  }
}

bool needs_recording(const Arguments& arguments) {
  bool wanted = false;
  arguments.for_each_tensor(
      [&](const std::string&, const at::Tensor& tensor) { wanted |= tensor.requires_grad(); });
  return wanted && at::GradMode::is_enabled();
}

bool has_tangent(const Arguments& arguments) {
  bool found = false;
  arguments.for_each_tensor(
      [&](const std::string&, const at::Tensor& tensor) { found |= tensor._fw_grad(0).defined(); });
  return found;
}

}  // namespace

Tensors differentiable_results(const Registered& op, const Arguments& arguments) {
  if (has_tangent(arguments)) return aten_results(op, arguments);
  if (uses_reference(op, arguments)) return reference_results(op, arguments);
  if (!needs_recording(arguments)) return results_below_autograd(op, arguments.values());
  const auto node = new_node<BackwardNode>(op, arguments);
  Tensors results = results_below_autograd(op, arguments.values());
  node->save_results(results);
  for (size_t i = 0; i < op.signature().outputs.size(); ++i)
    torch::autograd::set_history(results[i], node);
  return results;
}

Tensors differentiable_gradients(const Registered& op, const Arguments& arguments) {
  const bool second_derivative = needs_recording(arguments) || has_tangent(arguments);
  if (second_derivative || uses_reference(op, arguments)) {
    return reference_gradients(op, arguments, second_derivative);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_operator(op.backward, arguments.values());
}

}  // namespace torch_ginar
