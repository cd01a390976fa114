#include "csrc/layers/norms.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/layers/scnn/graph.h"
#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar::functional {
namespace {

// The dense graph's softmax, over each variable's incoming edges.
at::Tensor similarity_on_edges(const OptionalTensor& embedding, const at::Tensor& x,
                               const at::Tensor& edge_index, std::string_view backend) {
  if (!embedding) return x.new_ones_symint({edge_index.sym_size(1)});
  const EdgeIndex edges("SpatialNorm", edge_index, x.sym_size(-2));
  const at::Tensor scores = (edges.at_targets(*embedding) * edges.at_sources(*embedding)).sum(-1);
  return local_softmax_by_index(scores, edge_index[1], {}, {}, 0, backend);
}

Normalised spatial_norm_by_name(const at::Tensor& x, const OptionalTensor& mask,
                                const OptionalTensor& edge_index, const OptionalTensor& edge_order,
                                const OptionalTensor& embedding, int64_t nodes, double eps,
                                std::string_view backend) {
  return spatial_norm_layer(x, mask, edges_if_given(edge_index, edge_order), embedding, nodes, eps,
                            backend);
}

// From a number for each window to one for each step, along the last dimension. Not index_select:
// on CUDA its backward pass adds with atomics, in no fixed order.
at::Tensor at_each_step(const at::Tensor& windows, const c10::SymInt& length,
                        std::optional<int64_t> period, int64_t dilation) {
  const c10::SymInt count = windows.sym_size(-1);
  const c10::SymInt segments = (count + dilation - 1) / dilation;
  c10::SymInt repeats = (length + dilation - 1) / dilation;
  if (period) repeats = repeats.min(*period);
  return at::constant_pad_nd_symint(windows, {0, segments * dilation - count})
      .unflatten_symint(-1, {segments, 1, dilation})
      .expand_symint(shape_of(windows, 1, {segments, repeats, dilation}))
      .flatten(-3)
      .narrow_symint(-1, 0, length);
}

// Of x [B, T, N], with zeros where it is not observed.
at::Tensor last_observed(const at::Tensor& x, const at::Tensor& seen) {
  const at::Tensor steps = at::arange(x.sym_size(1), x.options().dtype(at::kLong)).unsqueeze(-1);
  return x.gather(1, (steps * seen).amax(1, /*keepdim=*/true));
}

}  // namespace

Normalised spatial_norm_layer(const at::Tensor& x, const OptionalTensor& mask,
                              const OptionalEdges& edges, const OptionalTensor& embedding,
                              int64_t nodes, double eps, std::string_view backend) {
  TORCH_CHECK(x.dim() >= 2 && x.sym_size(-2) == nodes,
              "SpatialNorm: x must be [..., num_nodes=", nodes, ", C], got shape ", x.sym_sizes());
  if (embedding) check_input("SpatialNorm", x, *embedding);
  if (!edges)
    return spatial_norm(x, coevolving_graph(embedding, x, nodes, backend), mask, eps, backend);
  check_edge_index("SpatialNorm", edges->index);
  return spatial_norm_on_edges(x, similarity_on_edges(embedding, x, edges->index, backend), *edges,
                               mask, eps, backend);
}

at::Tensor period_norm_inverse(const at::Tensor& y, const at::Tensor& mean, const at::Tensor& std,
                               std::optional<int64_t> period, int64_t dim, bool sliding,
                               int64_t dilation) {
  TORCH_CHECK(dim >= -y.dim() && dim < y.dim() && mean.dim() == y.dim() && std.dim() == y.dim(),
              "PeriodNorm: y, mean and std must have as many dimensions as x had, got shapes ",
              y.sym_sizes(), ", ", mean.sym_sizes(), " and ", std.sym_sizes());
  const c10::SymInt length = y.sym_size(dim);
  const auto spread = [&](const char* name, const at::Tensor& moment) {
    const c10::SymInt count = moment.sym_size(dim);
    if (count == 1) return moment;
    const c10::SymInt wanted = sliding ? length : count_windows(length, period, dilation);
    TORCH_CHECK(count == wanted || (!sliding && !period && count == dilation), "PeriodNorm: the ",
                length, " steps of y lie in ", wanted, " windows, but ", name, " has ", count,
                " along dim=", dim);
    return sliding
               ? moment
               : at_each_step(moment.movedim(dim, -1), length, period, dilation).movedim(-1, dim);
  };
  return at::addcmul(spread("mean", mean), y, spread("std", std));
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> revin_norm(
    const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& weight,
    const OptionalTensor& bias, int64_t features, double eps, bool subtract_last,
    std::string_view backend) {
  TORCH_CHECK(
      x.dim() >= 3 && x.sym_size(1) > 0 && (!weight || features == 1 || x.sym_size(-1) == features),
      "RevIN: x must be [B, T >= 1, num_features=", features, "], got shape ", x.sym_sizes());
  const at::Tensor seen = observed("RevIN", x, mask).flatten(1, -2);
  const at::Tensor series = x.flatten(1, -2);
  // As in the usual RevIN, no gradient passes through the statistics.
  auto [y, mean, std] = period_norm(series.detach(), std::nullopt, seen, 1, false, 1, eps, backend);
  // A wholly silent variable has no scale of its own; 1 leaves its forecast to the model.
  std = at::where(seen.any(1, /*keepdim=*/true), std, 1);
  const at::Tensor centre =
      subtract_last ? last_observed(zero_where_masked(series.detach(), seen), seen) : mean;
  // The kernel's y will do, unless the centre is another or x needs its gradient.
  if (subtract_last || x.requires_grad() || x._fw_grad(0).defined() || at::isTensorSubclassLike(x))
    y = zero_where_masked(series - centre, seen) / std;
  if (weight && bias) y = at::addcmul(*bias, y, *weight);
  Shape shape(x.dim(), 1);
  shape.front() = x.sym_size(0);
  shape.back() = x.sym_size(-1);
  return {y.view_as(x), mean.view_symint(shape), std.view_symint(shape), centre.view_symint(shape)};
}

at::Tensor revin_denorm(const at::Tensor& y, const at::Tensor& centre, const at::Tensor& std,
                        const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  TORCH_CHECK(y.dim() == std.dim() && y.sym_size(0) == std.sym_size(0) &&
                  y.sym_size(-1) == std.sym_size(-1),
              "RevIN: x must have the batch and the features of the last \"norm\" call, ",
              std.sym_sizes(), ", got shape ", y.sym_sizes());
  return at::addcmul(centre, weight && bias ? (y - *bias) / (*weight + eps * eps) : y, std);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_spatial_norm_layer",
                   "(Tensor x, Tensor? mask, Tensor? edge_index, Tensor? edge_order, Tensor? "
                   "embedding, int nodes, float eps, str backend) -> (Tensor, Tensor, Tensor)",
                   spatial_norm_by_name);
  define_composite(library, "_period_norm_inverse",
                   "(Tensor y, Tensor mean, Tensor std, int? period, int dim, bool sliding, int "
                   "dilation) -> Tensor",
                   period_norm_inverse);
  define_composite(library, "_revin_norm",
                   "(Tensor x, Tensor? mask, Tensor? weight, Tensor? bias, int features, float "
                   "eps, bool subtract_last, str backend) -> (Tensor, Tensor, Tensor, Tensor)",
                   revin_norm);
  define_composite(
      library, "_revin_denorm",
      "(Tensor y, Tensor centre, Tensor std, Tensor? weight, Tensor? bias, float eps) -> Tensor",
      revin_denorm);
}

}  // namespace torch_ginar::functional
