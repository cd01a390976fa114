#pragma once

#include "torch_ginar/ops.h"

namespace torch_ginar {

// `weights` is [N, N], or [E] beside edge_index [2, E].
struct WeightedGraph {
  at::Tensor weights;
  OptionalTensor edge_index = {};
};

// The entries that a sparse [N, N] matrix holds, or those of a dense one that are not 0.
inline WeightedGraph as_edges(const at::Tensor& matrix) {
  const at::Tensor entries = matrix.to_sparse().coalesce();
  return {entries.values(), entries.indices().flip(0)};
}

}  // namespace torch_ginar
