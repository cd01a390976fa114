#include "csrc/layers/ginar/functional.h"
#include "csrc/layers/parameters.h"
#include "torch_ginar/models.h"

namespace torch_ginar::models {

GinARImpl::GinARImpl(GinAROptions given) : options(std::move(given)) { GinARImpl::reset(); }

void GinARImpl::reset() {
  nn::require_counts({{"horizon", options.horizon()},
                      {"in_channels", options.in_channels()},
                      {"layers", options.layers()},
                      {"head_size", options.head_size()},
                      {"patch", options.patch()}});
  const int64_t nodes = options.num_nodes();
  const int64_t channels = options.channels();
  const int64_t width = options.head_size();
  layers = register_module("layers", torch::nn::ModuleList());
  for (int64_t index = 0; index < options.layers(); ++index) {
    layers->push_back(nn::GinARLayer(nn::GinARLayerOptions(nodes, channels)
                                         .graph_size(options.graph_size())
                                         .gate(options.gate())
                                         .replace_missing(options.replace_missing())
                                         .keep_masked(true)
                                         .dropout(options.dropout())
                                         .edge_index(options.edge_index())
                                         .hubs(options.hubs())));
  }
  input_weight = register_parameter(
      "input_weight", torch::empty({channels, options.in_channels() - 1 + 2 * options.patch()}));
  if (nodes != kAnyNodes)
    embedding = register_parameter("embedding", torch::empty({nodes, channels}));
  hidden_weight =
      register_parameter("hidden_weight", torch::empty({width, options.layers() * channels}));
  hidden_bias = register_parameter("hidden_bias", torch::empty({width}));
  output_weight = register_parameter("output_weight", torch::empty({options.horizon(), width}));
  output_bias = register_parameter("output_bias", torch::empty({options.horizon()}));
  if (const OptionalTensor& given = options.adjacency()) {
    TORCH_CHECK(nodes != kAnyNodes,
                "with kAnyNodes, the graph is given to each call, and not as adjacency");
    TORCH_CHECK(given->sizes() == at::IntArrayRef({nodes, nodes}), "adjacency must be [", nodes,
                ", ", nodes, "], got ", given->sizes());
    const auto [weights, index] = options.edge_index() ? as_edges(given->detach())
                                                       : WeightedGraph{given->detach().to_dense()};
    adjacency = weights.to(input_weight, false, /*copy=*/true);
    options.learns_adjacency() ? register_parameter("adjacency", adjacency)
                               : register_buffer("adjacency", adjacency);
    nn::require_weights(adjacency);
    if (index) adjacency_index = register_buffer("adjacency_index", index->index.cpu());
    sorted_adjacency = {};
  }
  TORCH_CHECK(options.adjacency() || !options.learns_adjacency(),
              "learns_adjacency needs an adjacency to start from");
  reset_parameters();
}

void GinARImpl::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  nn::cast_but_for_indices(*this, device, dtype, non_blocking);
}

void GinARImpl::to(torch::Dtype dtype, bool non_blocking) {
  nn::cast_but_for_indices(*this, dtype, non_blocking);
}

void GinARImpl::reset_parameters() {
  for (const auto& layer : *layers) layer->as<nn::GinARLayer>()->reset_parameters();
  nn::init_linear(input_weight);
  if (embedding.defined()) torch::nn::init::normal_(embedding, 0, 0.3);
  nn::init_linear(hidden_weight, hidden_bias);
  nn::init_linear(output_weight, output_bias);
}

at::Tensor GinARImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return std::get<0>(step(x, mask));
}

functional::TensorPair GinARImpl::step(const at::Tensor& x, const OptionalTensor& mask,
                                       const OptionalTensor& state) {
  return on_graph(x, mask, {}, {}, state);
}

functional::TensorPair GinARImpl::on_graph(const at::Tensor& x, const OptionalTensor& mask,
                                           const OptionalEdges& edges, const OptionalTensor& graph,
                                           const OptionalTensor& state) {
  TORCH_CHECK(
      options.num_nodes() == kAnyNodes ? edges.has_value() : !edges && !graph,
      "GinAR: a model takes edges in its calls if, and only if, it was built with kAnyNodes");
  if (state) {
    TORCH_CHECK(state->dim() == 4 && state->size(0) == options.layers(),
                "state must be [layers=", options.layers(), ", B, N, C], got ", state->sizes());
    TORCH_CHECK(x.dim() < 2 || x.size(1) % options.patch() == 0,
                "with a state, x must hold whole patches of ", options.patch(), " steps, got ",
                x.size(1));
  }
  auto [features, seen] = functional::ginar_encode(x, mask, input_weight, nn::if_defined(embedding),
                                                   options.patch(), current_backend());
  OptionalTensor weights = edges ? graph : nn::if_defined(adjacency);
  if (options.learns_adjacency()) weights = adjacency.clamp_min(0);
  const OptionalEdges links =
      edges ? with_order(*edges, features.size(2))
            : nn::edges_of(adjacency_index, sorted_adjacency, options.num_nodes());
  std::vector<at::Tensor> hidden;
  std::vector<at::Tensor> states;
  for (int64_t index = 0; index < options.layers(); ++index) {
    // The first layer rebuilds every variable, so the others need no mask.
    std::tie(features, states.emplace_back()) = layers->at<nn::GinARLayerImpl>(index).on_graph(
        features, index == 0 ? OptionalTensor(seen) : std::nullopt,
        state ? OptionalTensor((*state)[index]) : std::nullopt, weights, links);
    hidden.push_back(features);
  }
  return {functional::ginar_decode(hidden, hidden_weight, hidden_bias, output_weight, output_bias,
                                   options.dropout(), is_training(), current_backend()),
          at::stack(states)};
}

}  // namespace torch_ginar::models
