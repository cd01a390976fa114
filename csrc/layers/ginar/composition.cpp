#include "csrc/layers/ginar/composition.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/backends/backend.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar::ginar {

CellOperands composed_mix(const at::Tensor& x, const OptionalTensor& mask,
                          const OptionalTensor& adjacency, const AttentionWeights& attention,
                          const EmbeddingMap& embedding, const MixOptions& options,
                          std::string_view backend) {
  const at::Tensor attended =
      interposition_attention(x, attention.weight, attention.score,
                              learned_graph(attention.source, attention.target, backend), mask,
                              options.negative_slope, backend);
  const at::Tensor restored = restore(x, after_dropout(attended, options), mask,
                                      options.replace_missing, options.keep_masked);
  return {.restored = restored,
          .fixed = propagate(restored, adjacency, backend),
          .adaptive = convolve(restored, embedding, backend)};
}

at::Tensor learned_graph(const at::Tensor& source, const at::Tensor& target,
                         std::string_view backend) {
  const at::Tensor scores = source.mm(target).to(source.scalar_type()).relu_();
  const at::Tensor shares = local_softmax(scores, {}, -1, {}, backend);
  at::Tensor identity = at::eye_symint(source.sym_size(0), source.options());
  // In place spares a square, but vmap cannot add a batch to a single tensor.
  return at::isTensorSubclassLike(shares) ? identity + shares : identity.add_(shares);
}

at::Tensor after_dropout(const at::Tensor& attended, const MixOptions& options) {
  if (!options.dropout_mask) return attended;
  return attended * options.dropout_mask->to(attended.scalar_type()).mul_(options.dropout_scale);
}

at::Tensor restore(const at::Tensor& x, const at::Tensor& attended, const OptionalTensor& mask,
                   bool replace_missing, bool keep_masked) {
  if (!mask) return x + attended;
  const at::Tensor rows = as_mask("GinARLayer", *mask).unsqueeze(-1);
  if (replace_missing) return at::where(rows, x, attended);
  return (keep_masked ? x : at::where(rows, x, 0)) + attended;
}

at::Tensor convolve(const at::Tensor& x, const EmbeddingMap& embedding, std::string_view backend) {
  return adaptive_graph_conv(x, node_linear(x, embedding.weight, embedding.bias, backend), backend);
}

at::Tensor propagate(const at::Tensor& x, const OptionalTensor& adjacency,
                     std::string_view backend) {
  if (!adjacency) return x;
  const at::Tensor scales = degree_scales(adjacency->sum(-1));
  at::Tensor matrix = scales.unsqueeze(-1) * *adjacency * scales;
  if (matrix.key_set().has(c10::DispatchKey::Python)) {  // an export cannot write through a view
    matrix = matrix + at::eye_symint(matrix.sym_size(0), matrix.options());
  } else {
    matrix.diagonal().add_(1);
  }
  return graph_propagate(x, matrix, backend);
}

at::Tensor degree_scales(const at::Tensor& degree) {
  // The gradient of rsqrt cubes its result, which overflows for a small degree.
  return at::where(degree > 0, degree, std::numeric_limits<double>::infinity()).sqrt().reciprocal();
}

at::Tensor adjacency_gradient(const at::Tensor& adjacency, const at::Tensor& x,
                              const at::Tensor& grad_propagated) {
  const at::ScalarType wide = at::toOpMathType(adjacency.scalar_type());
  const auto by_node = [&](const at::Tensor& rows) {
    return rows.to(wide).movedim(-2, 0).flatten(1);
  };
  const at::Tensor edges = adjacency.to(wide);
  const at::Tensor scales = degree_scales(edges.sum(-1));
  const at::Tensor direct =
      scales.unsqueeze(-1) * by_node(grad_propagated).mm(by_node(x).t()) * scales;
  const at::Tensor shares = direct * edges;
  return direct - ((shares.sum(0) + shares.sum(1)) * scales * scales / 2).unsqueeze(-1);
}

EmbeddingMap embedding_map(const at::Tensor& weight, const at::Tensor& embedding,
                           const at::Tensor& embedding_weight, const at::Tensor& bias) {
  return {.weight = weight, .bias = at::linear(embedding, embedding_weight, bias)};
}

Gates normalised_gates(const CellOperands& operands, const CellWeights& weights, double eps) {
  const c10::SymInt channels = operands.fixed.sym_size(-1);
  const auto thirds = [&](const at::Tensor& tensor) {
    return tensor.unflatten_symint(-1, {3, channels});
  };
  // Spelled out: at::layer_norm spends a GPU block, or a CPU call, on each of these short rows.
  const at::Tensor gates = thirds(
      at::linear(at::cat({operands.fixed, operands.adaptive}, -1), weights.weight, weights.bias));
  const at::Tensor centred = gates - gates.mean(-1, /*keepdim=*/true);
  const at::Tensor scale = (centred.square().mean(-1, /*keepdim=*/true) + eps).rsqrt();
  const Tensors each =
      at::addcmul(thirds(weights.norm_bias), centred * scale, thirds(weights.norm_weight))
          .unbind(-2);
  return {.candidate = each[0], .forget = each[1], .reset = each[2]};
}

CellOperands cell_operands(const at::Tensor& x, const OptionalTensor& mask,
                           const OptionalTensor& adjacency, const AttentionWeights& attention,
                           const EmbeddingMap& embedding, const MixOptions& options,
                           std::string_view backend) {
  KernelRequest request{kernels::kKindOf<kernels::MixForward>};
  if (!at::isTensorSubclassLike(x)) request.samples = x.size(0) * x.size(1);
  if (options.dropout_mask || !has_kernel(backend, x.device(), request))
    return composed_mix(x, mask, adjacency, attention, embedding, options, backend);
  const auto [restored, fixed, adaptive] =
      ginar_mix(x, attention.weight, attention.score, attention.source, attention.target,
                embedding.weight, embedding.bias, adjacency, mask, options.negative_slope,
                options.replace_missing, options.keep_masked, backend);
  return {.restored = restored, .fixed = fixed, .adaptive = adaptive};
}

std::tuple<at::Tensor, at::Tensor> gate_and_scan(const CellOperands& operands,
                                                 const OptionalTensor& state,
                                                 const CellWeights& cell, std::string_view gate,
                                                 double eps, std::string_view backend) {
  if (gate == "sigmoid") {
    return ginar_cell(operands.restored, operands.fixed, operands.adaptive, cell.weight, cell.bias,
                      cell.norm_weight, cell.norm_bias, state, eps, backend);
  }
  TORCH_CHECK(gate == "gelu", "GinARLayer: gate must be 'sigmoid' or 'gelu', got '", gate, "'");
  const Gates gates = normalised_gates(operands, cell, eps);
  return gated_scan(gates.candidate, at::gelu(gates.forget), at::gelu(gates.reset),
                    operands.restored, state, backend);
}

}  // namespace torch_ginar::ginar
