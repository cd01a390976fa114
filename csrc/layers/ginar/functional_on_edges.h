// The arithmetic of GinAR's layers on edges. docs/models.md gives the formulas.
#pragma once

#include "csrc/layers/composite.h"
#include "csrc/layers/ginar/on_edges.h"

namespace torch_ginar::functional {

at::Tensor hub_conv_layer(const at::Tensor& x, const ginar::Hubs& scores, std::string_view backend);

// The rest of a layer, after its attention and its adaptive convolution have run one by one.
TensorPair ginar_recur_on_edges(const at::Tensor& x, const at::Tensor& adaptive,
                                const OptionalTensor& adjacency, const OptionalEdges& edges,
                                const OptionalTensor& state, const ginar::CellWeights& cell,
                                std::string_view gate, std::string_view backend);

struct GinarLayerOnEdges {
  at::Tensor attention_weight, score, edge_scores;
  Edges edges;
  ginar::Hubs hub_scores;
  ginar::CellWeights cell;
  ginar::MixOptions options;
  std::string_view gate;
};

// Returns (hidden, state). `adjacency` is [E] beside `adjacency_edges`, or else [N, N].
TensorPair ginar_layer_on_edges(const at::Tensor& x, const OptionalTensor& mask,
                                const OptionalTensor& state, const OptionalTensor& adjacency,
                                const OptionalEdges& adjacency_edges,
                                const GinarLayerOnEdges& layer, double dropout,
                                std::string_view backend);

}  // namespace torch_ginar::functional
