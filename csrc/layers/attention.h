// The arithmetic of the layer InterpositionAttention. docs/operators.md describes its arguments.
#pragma once

#include "csrc/layers/composite.h"
#include "csrc/layers/weighted_graph.h"

namespace torch_ginar::functional {

struct AttentionLayer {
  at::Tensor weight, score;
  OptionalTensor source, target;  // of the learned graph, if it has one
  double negative_slope;
  int64_t heads = 1, node_dim = -2, channel_dim = -1;
  bool activation = true;
  bool prior = false;  // the caller's graph multiplies the learned one
};

// Either takes the learned graph's place, unless it is a prior.
struct CallersGraph {
  OptionalTensor graph;
  OptionalEdges edges;
};

at::Tensor attention_layer(const at::Tensor& x, const OptionalTensor& mask,
                           const CallersGraph& given, const AttentionLayer& layer,
                           std::string_view backend);

// [..., heads, N, N], or [..., heads, E].
at::Tensor attention_layer_weights(const at::Tensor& x, const OptionalTensor& mask,
                                   const CallersGraph& given, const AttentionLayer& layer,
                                   std::string_view backend);

}  // namespace torch_ginar::functional
