#include "csrc/layers/ginar/composition.h"

#include "csrc/ops/formulas.h"

namespace torch_ginar::ginar {

CellOperands composed_mix(const at::Tensor& x, const OptionalTensor& mask,
                          const OptionalTensor& adjacency, const AttentionWeights& attention,
                          const EmbeddingMap& embedding, const MixOptions& options,
                          std::string_view backend) {
  at::Tensor attended = attend(x, mask, attention, options.negative_slope, backend);
  if (options.dropout > 0) attended = at::dropout(attended, options.dropout, /*train=*/true);
  const at::Tensor restored =
      restore(x, attended, mask, options.replace_missing, options.keep_masked);
  return {.restored = restored,
          .fixed = propagate(restored, adjacency, backend),
          .adaptive = convolve(restored, embedding, backend)};
}

at::Tensor attend(const at::Tensor& x, const OptionalTensor& mask, const AttentionWeights& weights,
                  double negative_slope, std::string_view backend) {
  const at::Tensor& source = weights.source;
  const at::Tensor scores = source.mm(weights.target).to(source.scalar_type()).relu_();
  const at::Tensor graph = at::eye_symint(source.sym_size(0), source.options())
                               .add_(local_softmax(scores, {}, -1, {}, backend));
  return interposition_attention(x, weights.weight, weights.score, graph, mask, negative_slope,
                                 backend);
}

at::Tensor restore(const at::Tensor& x, const at::Tensor& attended, const OptionalTensor& mask,
                   bool replace_missing, bool keep_masked) {
  if (!mask) return x + attended;
  const at::Tensor rows = mask->unsqueeze(-1);
  if (replace_missing) return at::where(rows, x, attended);
  return (keep_masked ? x : at::where(rows, x, 0)) + attended;
}

at::Tensor convolve(const at::Tensor& x, const EmbeddingMap& embedding, std::string_view backend) {
  return adaptive_graph_conv(x, node_linear(x, embedding.weight, embedding.bias, backend), backend);
}

at::Tensor propagate(const at::Tensor& x, const OptionalTensor& adjacency,
                     std::string_view backend) {
  if (!adjacency) return x;
  const at::Tensor scales = degree_scales(*adjacency);
  const at::Tensor matrix = scales.unsqueeze(-1) * *adjacency * scales;
  matrix.diagonal().add_(1);
  return graph_propagate(x, matrix, backend);
}

at::Tensor degree_scales(const at::Tensor& adjacency) {
  const at::Tensor degree = adjacency.sum(-1);
  // The gradient of rsqrt cubes its result, which overflows for a small degree.
  return at::where(degree > 0, degree, std::numeric_limits<double>::infinity()).sqrt().reciprocal();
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

}  // namespace torch_ginar::ginar
