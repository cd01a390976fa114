#include "csrc/dispatch/repeated_kernels.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

namespace torch_ginar {
namespace {

bool has_graph_per_sample(const Registered& op, const Arguments& arguments) {
  const Signature& signature = op.signature();
  if (signature.graph_dims == 0) return false;
  const at::Tensor graph = arguments.tensor(signature.costly_gradient);
  return graph.defined() && graph.dim() > signature.graph_dims;
}

// Cuts a call along x's first dimension if its graph has that too, and otherwise into its heads.
class Turns {
 public:
  Turns(const Registered& op, const Arguments& arguments)
      : op_(&op), is_by_graph_(has_graph_per_sample(op, arguments)) {
    if (is_by_graph_) {
      count_ = op.lead(arguments).size(0);
    } else if (arguments.schema().argumentIndexWithName("heads")) {
      count_ = arguments["heads"].toInt();
    }
  }

  [[nodiscard]] bool are_needed() const { return is_by_graph_ || count_ > 1; }

  // Calls `body(the turn's arguments, turn)`.
  void for_each(Arguments all, const auto& body) const {
    op_->definition->prepare_for_repeats(all);
    if (is_by_graph_ && all.schema().argumentIndexWithName("mask") && all.optional("mask"))
      all.set("mask", all.mask(shape_of(all.tensor("x"), 1)));
    for (int64_t turn = 0; turn < count_; ++turn) {
      Arguments one = all;
      if (!is_by_graph_) one.set("heads", 1);
      all.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
        one.set(name, part(name, tensor, turn));
      });
      body(one, turn);
    }
  }

  // A view of the named argument or result, or of its gradient.
  [[nodiscard]] at::Tensor part(const std::string& name, const at::Tensor& whole,
                                int64_t turn) const {
    const bool is_result = name.starts_with("grad_") || std::ranges::count(op_->results, name) > 0;
    if (is_by_graph_) {
      if (name == op_->signature().costly_gradient) return whole[turn % whole.size(0)];
      return is_result || name == "x" || name == "mask" ? whole[turn] : whole;
    }
    if (name == "statistics") {  // [..., heads * rows, N], one head's after another's
      const Shape shape = shape_of(whole, 2, {whole.size(-2) / count_, whole.size(-1)});
      return whole.reshape({count_, -1})[turn].view_symint(shape);
    }
    if (name == "weight") return whole.chunk(count_, 0)[turn];
    return is_result || name == "score" ? whole.chunk(count_, -1)[turn] : whole;
  }

 private:
  const Registered* op_;
  bool is_by_graph_;
  int64_t count_ = 1;
};

}  // namespace

bool fill_results_in_turn(const Registered& op, const Arguments& arguments,
                          const Tensors& results) {
  const Turns turns(op, arguments);
  if (!turns.are_needed()) return false;
  turns.for_each(arguments, [&](const Arguments& one, int64_t turn) {
    const Tensors parts = compute_results(op, one);
    for (size_t i = 0; i < parts.size(); ++i)
      turns.part(op.results[i], results[i], turn).copy_(parts[i]);
  });
  return true;
}

bool fill_gradients_in_turn(const Registered& op, const Arguments& arguments,
                            const Tensors& gradients) {
  const Turns turns(op, arguments);
  if (!turns.are_needed()) return false;
  Tensors sums;
  for (const at::Tensor& gradient : gradients)
    sums.push_back(gradient.zero_().to(at::toOpMathType(gradient.scalar_type())));
  turns.for_each(arguments, [&](const Arguments& one, int64_t turn) {
    const Tensors parts = compute_gradients(op, one);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (sums[i].numel() > 0) turns.part(op.floating_inputs[i], sums[i], turn).add_(parts[i]);
    }
  });
  for (size_t i = 0; i < sums.size(); ++i) gradients[i].copy_(sums[i]);
  return true;
}

}  // namespace torch_ginar
