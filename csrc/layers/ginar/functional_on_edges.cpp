#include "csrc/layers/ginar/functional_on_edges.h"

#include "csrc/layers/ginar/functional.h"
#include "csrc/ops/edges/edge_index.h"

namespace torch_ginar::functional {
namespace {

std::optional<WeightedGraph> normalised_adjacency(const OptionalTensor& adjacency,
                                                  const OptionalEdges& index, const at::Tensor& x,
                                                  at::ScalarType type, std::string_view backend) {
  if (!adjacency) {
    TORCH_CHECK(!index, "GinARLayer: adjacency_index needs adjacency, a weight for each edge");
    return {};
  }
  if (!index) check_adjacency(*adjacency, x);
  const WeightedGraph given = index ? WeightedGraph{*adjacency, index} : as_edges(*adjacency);
  const Edges edges = given.edges.value_or(at::Tensor());
  check_edge_index("GinARLayer", edges.index);
  check_graph_shape("GinARLayer", "adjacency", given.weights, {edges.index.sym_size(1)}, x);
  return ginar::normalised_edges(given.weights.to(type), edges, x.sym_size(2), backend);
}

at::Tensor hub_conv_by_name(const at::Tensor& x, const at::Tensor& to_hubs,
                            const at::Tensor& from_hubs, std::string_view backend) {
  return hub_conv_layer(x, {.to_hubs = to_hubs, .from_hubs = from_hubs}, backend);
}

TensorPair recur_on_edges(const at::Tensor& x, const at::Tensor& adaptive,
                          const OptionalTensor& adjacency, const OptionalTensor& adjacency_index,
                          const OptionalTensor& adjacency_order, const OptionalTensor& state,
                          const at::Tensor& weight, const at::Tensor& bias,
                          const at::Tensor& norm_weight, const at::Tensor& norm_bias,
                          std::string_view gate, std::string_view backend) {
  return ginar_recur_on_edges(
      x, adaptive, adjacency, edges_if_given(adjacency_index, adjacency_order), state,
      {.weight = weight, .bias = bias, .norm_weight = norm_weight, .norm_bias = norm_bias}, gate,
      backend);
}

TensorPair layer_on_edges_by_name(
    const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& state,
    const OptionalTensor& adjacency, const OptionalTensor& adjacency_index,
    const OptionalTensor& adjacency_order, const at::Tensor& attention_weight,
    const at::Tensor& score, const at::Tensor& edge_scores, const at::Tensor& edge_index,
    const at::Tensor& edge_order, const at::Tensor& to_hubs, const at::Tensor& from_hubs,
    const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& norm_weight,
    const at::Tensor& norm_bias, double negative_slope, bool replace_missing, bool keep_masked,
    double dropout, std::string_view gate, std::string_view backend) {
  return ginar_layer_on_edges(
      x, mask, state, adjacency, edges_if_given(adjacency_index, adjacency_order),
      {.attention_weight = attention_weight,
       .score = score,
       .edge_scores = edge_scores,
       .edges = {edge_index, edge_order},
       .hub_scores = {.to_hubs = to_hubs, .from_hubs = from_hubs},
       .cell = {.weight = weight, .bias = bias, .norm_weight = norm_weight, .norm_bias = norm_bias},
       .options = {.negative_slope = negative_slope,
                   .replace_missing = replace_missing,
                   .keep_masked = keep_masked},
       .gate = gate},
      dropout, backend);
}

}  // namespace

at::Tensor hub_conv_layer(const at::Tensor& x, const ginar::Hubs& scores,
                          std::string_view backend) {
  const c10::SymInt nodes = scores.to_hubs.sym_size(0);
  TORCH_CHECK(x.dim() >= 2 && x.sym_size(-2) == nodes, "HubConv: x must be [..., num_nodes=", nodes,
              ", C], got shape ", x.sym_sizes());
  check_input("HubConv", x, scores.to_hubs);
  return ginar::convolve_through_hubs(x, ginar::hub_shares(scores, backend));
}

TensorPair ginar_recur_on_edges(const at::Tensor& x, const at::Tensor& adaptive,
                                const OptionalTensor& adjacency, const OptionalEdges& edges,
                                const OptionalTensor& state, const ginar::CellWeights& cell,
                                std::string_view gate, std::string_view backend) {
  check_sequences(x);
  const at::Tensor fixed = ginar::propagate_on_edges(
      x, normalised_adjacency(adjacency, edges, x, cell.weight.scalar_type(), backend), backend);
  return ginar::gate_and_scan({.restored = x, .fixed = fixed, .adaptive = adaptive}, state, cell,
                              gate, ginar::kLayerNormEps, backend);
}

TensorPair ginar_layer_on_edges(const at::Tensor& x, const OptionalTensor& mask,
                                const OptionalTensor& state, const OptionalTensor& adjacency,
                                const OptionalEdges& adjacency_edges,
                                const GinarLayerOnEdges& layer, double dropout,
                                std::string_view backend) {
  check_sequences(x);
  check_features("GinARLayer", x, layer.hub_scores.to_hubs.sym_size(0),
                 layer.attention_weight.sym_size(1));
  check_input("GinARLayer", x, layer.attention_weight);
  const auto [shares, weights] =
      ginar::shares_and_weights(layer.hub_scores, layer.edge_scores, backend);
  const ginar::CellOperands operands = ginar::mix_on_edges(
      x, mask,
      {.weight = layer.attention_weight,
       .score = layer.score,
       .edges = layer.edges,
       .edge_weights = weights,
       .shares = shares,
       .normalised = normalised_adjacency(adjacency, adjacency_edges, x,
                                          layer.cell.weight.scalar_type(), backend),
       .options = with_dropout(layer.options, x, dropout)},
      backend);
  return ginar::gate_and_scan(operands, state, layer.cell, layer.gate, ginar::kLayerNormEps,
                              backend);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_hub_conv_layer",
                   "(Tensor x, Tensor to_hubs, Tensor from_hubs, str backend) -> Tensor",
                   hub_conv_by_name);
  define_composite(library, "_ginar_recur_on_edges",
                   "(Tensor x, Tensor adaptive, Tensor? adjacency, Tensor? adjacency_index, "
                   "Tensor? adjacency_order, "
                   "Tensor? state, *, Tensor weight, Tensor bias, Tensor norm_weight, "
                   "Tensor norm_bias, str gate, str backend) -> (Tensor, Tensor)",
                   recur_on_edges);
  define_composite(
      library, "_ginar_layer_on_edges",
      "(Tensor x, Tensor? mask, Tensor? state, Tensor? adjacency, "
      "Tensor? adjacency_index, Tensor? adjacency_order, *, Tensor attention_weight, Tensor score, "
      "Tensor edge_scores, Tensor edge_index, Tensor edge_order, Tensor to_hubs, Tensor from_hubs, "
      "Tensor weight, Tensor bias, Tensor norm_weight, Tensor norm_bias, "
      "float negative_slope, bool replace_missing, bool keep_masked, float dropout, "
      "str gate, str backend) -> (Tensor, Tensor)",
      layer_on_edges_by_name);
}

}  // namespace torch_ginar::functional
