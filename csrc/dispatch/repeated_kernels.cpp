#include "csrc/dispatch/graph_per_sample.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

namespace torch_ginar {
namespace {

// The call for the samples at `index` of x's first dimension.
Arguments of_sample(const Registered& op, const Arguments& all, int64_t index) {
  Arguments one = all;
  all.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
    if (name == "mask") {
      one.set(name, all.mask(shape_of(all.tensor("x"), 1))[index]);
    } else if (name == op.signature().costly_gradient) {
      one.set(name, tensor[index % tensor.size(0)]);
    } else if (name == "x" || name.starts_with("grad_") || std::ranges::count(op.saved, name) > 0) {
      one.set(name, tensor[index]);
    }
  });
  return one;
}

}  // namespace

bool has_graph_per_sample(const Registered& op, const Arguments& arguments) {
  const Signature& signature = op.signature();
  if (signature.graph_dims == 0) return false;
  const at::Tensor graph = arguments.tensor(signature.costly_gradient);
  return graph.defined() && graph.dim() > signature.graph_dims;
}

void fill_results_by_graph(const Registered& op, Arguments arguments, const Tensors& results) {
  op.definition->prepare_for_repeats(arguments);
  for (int64_t index = 0; index < op.lead(arguments).size(0); ++index) {
    const Tensors parts = compute_results(op, of_sample(op, arguments, index));
    for (size_t i = 0; i < parts.size(); ++i) results[i][index].copy_(parts[i]);
  }
}

void fill_gradients_by_graph(const Registered& op, Arguments arguments, const Tensors& gradients) {
  op.definition->prepare_for_repeats(arguments);
  Tensors sums;
  for (const at::Tensor& gradient : gradients)
    sums.push_back(at::zeros_like(gradient, at::toOpMathType(gradient.scalar_type())));
  for (int64_t index = 0; index < op.lead(arguments).size(0); ++index) {
    const Tensors parts = compute_gradients(op, of_sample(op, arguments, index));
    for (size_t i = 0; i < parts.size(); ++i) {
      if (sums[i].numel() == 0) continue;
      const bool is_shared = sums[i].dim() == parts[i].dim();
      (is_shared ? sums[i] : sums[i][index % sums[i].size(0)]).add_(parts[i]);
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) gradients[i].copy_(sums[i]);
}

}  // namespace torch_ginar
