// The first half of a GinAR layer on edges: its steps, and the operator that fuses them.
#pragma once

#include "csrc/layers/ginar/composition.h"
#include "csrc/layers/weighted_graph.h"

namespace torch_ginar::ginar {

// Each [N, hubs].
struct Hubs {
  at::Tensor to_hubs, from_hubs;
};

// From the parameters of HubConv to shares that add up to 1 for each hub, and for each variable.
Hubs hub_shares(const Hubs& scores, std::string_view backend);

// Those, and the attention's weights from its edges' scores.
std::pair<Hubs, at::Tensor> shares_and_weights(const Hubs& scores, const at::Tensor& edge_scores,
                                               std::string_view backend);

// x + from_hubs to_hubs^T x
at::Tensor convolve_through_hubs(const at::Tensor& x, const Hubs& shares);

// D^-1/2 A D^-1/2, on the same edges.
WeightedGraph normalised_edges(const at::Tensor& weights, const Edges& edges,
                               const c10::SymInt& nodes, std::string_view backend);

// x + normalised x; without a graph, x itself.
at::Tensor propagate_on_edges(const at::Tensor& x, const std::optional<WeightedGraph>& normalised,
                              std::string_view backend);

struct EdgeMix {
  at::Tensor weight, score;  // the attention's
  Edges edges;
  at::Tensor edge_weights;
  Hubs shares;
  std::optional<WeightedGraph> normalised;
  MixOptions options;
};

CellOperands mix_on_edges(const at::Tensor& x, const OptionalTensor& mask, const EdgeMix& mix,
                          std::string_view backend);

}  // namespace torch_ginar::ginar
