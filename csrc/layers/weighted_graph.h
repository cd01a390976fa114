#pragma once

#include "torch_ginar/ops.h"

namespace torch_ginar {

using OptionalEdges = std::optional<Edges>;

// From the two tensors that the dispatcher passes.
inline OptionalEdges edges_if_given(const OptionalTensor& index, const OptionalTensor& order) {
  return index ? OptionalEdges(Edges(*index, order)) : std::nullopt;
}

// `weights` is [N, N], or [E] beside its edges.
struct WeightedGraph {
  at::Tensor weights;
  OptionalEdges edges = {};
};

// The entries that a sparse [N, N] matrix holds, or those of a dense one that are not 0.
inline WeightedGraph as_edges(const at::Tensor& matrix) {
  const at::Tensor entries = matrix.to_sparse().coalesce();
  return {entries.values(), entries.indices().flip(0)};
}

}  // namespace torch_ginar
