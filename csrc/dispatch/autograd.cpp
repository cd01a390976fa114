#include "csrc/dispatch/autograd.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/backends/kept_tensor.h"
#include "csrc/dispatch/operator_node.h"

namespace torch_ginar {
namespace {

// Grad mode stays as it is: under torch.func, the levels below this one have yet to record.
Tensors call_below_autograd(const c10::OperatorHandle& handle, const Arguments& arguments) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_operator(handle, arguments.values());
}

bool is_transformed() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
}

// Whether a subclass, a mode or a transform comes between a call and its kernel.
bool is_intercepted(const at::Tensor& argument) {
  return argument.defined() && (at::isTensorSubclassLike(argument) || is_transformed());
}

bool has_private_statistics(const Registered& op, const Arguments& arguments) {
  if (!drops_statistics(op, arguments)) return false;
  bool is_seen = !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
  arguments.for_each_tensor(
      [&](const std::string&, const at::Tensor& tensor) { is_seen |= is_intercepted(tensor); });
  return !is_seen;
}

// It calls nothing but dispatcher operators, so torch.compile and torch.func can trace both
// directions.
class BackwardNode final : public OperatorNode {
 public:
  BackwardNode(const Registered& op, const Arguments& arguments)
      : OperatorNode(op, arguments, op.floating_inputs) {}

  // Without their history, so that the caller may still change the outputs in place.
  void save_results(const Tensors& results) {
    for (const std::string& name : op().saved) {
      const at::Tensor& result = Targets(op().results, results)[name];
      const c10::VariableVersion version = torch::autograd::impl::version_counter(result);
      results_.push_back(
          {{result.variable_data(), /*is_output=*/false}, version, version.current_version()});
    }
  }

  void release_variables() override {
    OperatorNode::release_variables();
    const std::scoped_lock lock(mutex_);
    for (SavedResult& result : results_) result.tensor.reset_data();
  }

 protected:
  // NOLINTNEXTLINE(cppcoreguidelines-rvalue-reference-param-not-moved): torch's own signature.
  Tensors apply(Tensors&& upstream) override {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::none_of(upstream, &at::Tensor::defined)) return Tensors(num_outputs());
    const Arguments inputs = saved_arguments();
    torch::jit::Stack stack;
    for (const at::Tensor& grad : upstream) stack.push_back(grad.defined() ? grad : c10::IValue());
    for (const at::Tensor& result : saved_results(inputs)) {
      if (std::ranges::any_of(upstream, is_intercepted)) KeptTensor::fetch(result);
      stack.emplace_back(result);
    }
    stack.insert(stack.end(), inputs.values().begin(), inputs.values().end());
    const Names& names = op().floating_inputs;
    const auto costly = std::ranges::find(names, op().signature().costly_gradient);
    if (costly != names.end())  // its option comes before the backend
      stack.emplace(stack.end() - 1, task_should_compute_output(costly - names.begin()));
    Tensors gradients = call_operator(op().backward, std::move(stack));
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!task_should_compute_output(i)) gradients[i].reset();
    }
    return gradients;
  }

 private:
  struct SavedResult {
    torch::autograd::SavedVariable tensor;
    c10::VariableVersion version;  // of the caller's tensor, which shares its memory
    uint32_t saved_version;
  };

  // If one was changed in place, as by an activation, they are computed again.
  [[nodiscard]] Tensors saved_results(const Arguments& inputs) const {
    const bool is_changed = std::ranges::any_of(results_, [](const SavedResult& result) {
      return result.version.current_version() != result.saved_version;
    });
    const at::NoGradGuard no_grad;
    const Tensors again = is_changed ? call_below_autograd(op().forward, inputs) : Tensors();
    Tensors found;
    for (size_t i = 0; i < results_.size(); ++i) {
      found.push_back(is_changed ? Targets(op().results, again)[op().saved[i]]
                                 : results_[i].tensor.unpack());
    }
    return found;
  }

  std::vector<SavedResult> results_;
};

// torch.func.grad always records the backward pass, and seldom uses that record. So the kernel
// gives the gradients, and the reference runs only once they are differentiated.
class DoubleBackwardNode final : public OperatorNode {
 public:
  DoubleBackwardNode(const Registered& op, const Arguments& arguments)
      : OperatorNode(op, arguments, differentiated(op)) {}

  [[nodiscard]] std::string name() const override { return OperatorNode::name() + "Backward"; }

 protected:
  // NOLINTNEXTLINE(cppcoreguidelines-rvalue-reference-param-not-moved): torch's own signature.
  Tensors apply(Tensors&& upstream) override {
    const std::scoped_lock lock(mutex_);
    const Arguments arguments = saved_arguments();
    const Names all = differentiated(op());
    Names names;
    for (size_t i = 0; i < all.size(); ++i) {
      if (task_should_compute_output(i)) names.push_back(all[i]);
    }
    Tensors gradients(all.size());
    if (names.empty() || std::ranges::none_of(upstream, &at::Tensor::defined)) return gradients;
    const Tensors found = is_transformed() ? by_torch_func(arguments, names, upstream)
                                           : by_autograd(arguments, names, upstream);
    auto next = found.begin();
    for (size_t i = 0; i < all.size(); ++i) {
      if (task_should_compute_output(i)) gradients[i] = *next++;
    }
    return gradients;
  }

 private:
  [[nodiscard]] Tensors by_autograd(Arguments arguments, const Names& names,
                                    const Tensors& upstream) const {
    const bool is_recorded = at::GradMode::is_enabled();
    const at::AutoGradMode recording(true);
    Tensors inputs;
    for (const std::string& name : names) {
      inputs.push_back(fresh_input(arguments.tensor(name), /*stays_connected=*/true));
      arguments.set(name, inputs.back());
    }
    return differentiate(reference_gradients(op(), arguments, true), inputs, upstream, is_recorded);
  }

  [[nodiscard]] Tensors by_torch_func(const Arguments& arguments, const Names& names,
                                      const Tensors& upstream) const {
    c10::List<OptionalTensor> cotangents;
    for (const at::Tensor& each : upstream)
      cotangents.push_back(each.defined() ? OptionalTensor(each) : std::nullopt);
    torch::jit::Stack stack{names, cotangents};
    stack.insert(stack.end(), arguments.values().begin(), arguments.values().end());
    const std::string name = "torch_ginar::" + op().signature().name + "_double_backward";
    c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
    return stack[0].toTensorVector();
  }

  // Not the saved results, which the reference computes again from the inputs.
  static Names differentiated(const Registered& op) {
    Names names = op.floating_inputs;
    for (const std::string& output : op.signature().outputs) names.push_back("grad_" + output);
    return names;
  }
};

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

// A level of torch.func above this one may later hand the statistics to the backward kernel.
Tensors results_with_tangents(const Registered& op, const Arguments& arguments) {
  Tensors results = aten_results(op, arguments);
  if (results.size() > op.signature().outputs.size() && !uses_reference(op, arguments)) {
    const at::NoGradGuard no_grad;
    const auto primal = [](const at::Tensor& tensor) { return tensor.detach(); };
    results.back() = call_below_autograd(op.forward, arguments.with_floating(primal)).back();
  }
  return results;
}

}  // namespace

Tensors differentiable_results(const Registered& op, const Arguments& arguments) {
  if (has_tangent(arguments)) return results_with_tangents(op, arguments);
  if (uses_reference(op, arguments)) return reference_results(op, arguments);
  const PrivateStatistics statistics(has_private_statistics(op, arguments));
  if (!needs_recording(arguments)) return call_below_autograd(op.forward, arguments);
  const auto node = new_node<BackwardNode>(op, arguments);
  Tensors results = call_below_autograd(op.forward, arguments);
  node->save_results(results);
  for (size_t i = 0; i < op.signature().outputs.size(); ++i)
    torch::autograd::set_history(results[i], node);
  return results;
}

Tensors differentiable_gradients(const Registered& op, const Arguments& arguments) {
  if (has_tangent(arguments)) return reference_gradients(op, arguments, true);
  const bool is_recorded = needs_recording(arguments);
  if (uses_reference(op, arguments)) return reference_gradients(op, arguments, is_recorded);
  Tensors gradients = call_below_autograd(op.backward, arguments);
  if (is_recorded) {
    const auto node = new_node<DoubleBackwardNode>(op, arguments);
    for (const at::Tensor& gradient : gradients) torch::autograd::set_history(gradient, node);
  }
  return gradients;
}

}  // namespace torch_ginar
