#include "csrc/layers/attention.h"
#include "csrc/layers/ginar/functional.h"
#include "csrc/layers/ginar/functional_on_edges.h"
#include "csrc/layers/parameters.h"
#include "torch_ginar/nn.h"

namespace torch_ginar::nn {

namespace {

functional::AttentionLayer layer_of(const InterpositionAttentionImpl& module) {
  return {.weight = module.weight,
          .score = module.score,
          .source = if_defined(module.source),
          .target = if_defined(module.target),
          .negative_slope = module.options.negative_slope(),
          .heads = module.options.heads(),
          .node_dim = module.options.node_dim(),
          .channel_dim = module.options.channel_dim(),
          .activation = module.options.activation(),
          .prior = module.options.prior()};
}

}  // namespace

InterpositionAttentionImpl::InterpositionAttentionImpl(const InterpositionAttentionOptions& given)
    : options(given) {
  InterpositionAttentionImpl::reset();
}

void InterpositionAttentionImpl::reset() {
  const int64_t in_channels = options.in_channels().value_or(options.channels());
  require_counts({{"channels", options.channels()},
                  {"in_channels", in_channels},
                  {"graph_size", options.graph_size()},
                  {"heads", options.heads()}});
  require_number("negative_slope", options.negative_slope());
  TORCH_CHECK(options.channels() % options.heads() == 0,
              "heads must divide channels=", options.channels(), ", got ", options.heads());
  weight = register_parameter("weight", torch::empty({options.channels(), in_channels}));
  score = register_parameter("score", torch::empty({2, options.channels()}));
  TORCH_CHECK(options.learns_graph() || !options.prior(),
              "prior needs num_nodes, for a learned graph");
  if (options.learns_graph()) {
    require_counts({{"num_nodes", options.num_nodes()}});
    source =
        register_parameter("source", torch::empty({options.num_nodes(), options.graph_size()}));
    target =
        register_parameter("target", torch::empty({options.graph_size(), options.num_nodes()}));
  }
  reset_parameters();
}

void InterpositionAttentionImpl::reset_parameters() {
  init_linear(weight);
  init_linear(score.detach().view({2 * options.heads(), -1}));
  if (!options.learns_graph()) return;
  const double spread = std::pow(static_cast<double>(options.graph_size()), -0.25);
  torch::nn::init::normal_(source, 0, spread);
  torch::nn::init::normal_(target, 0, spread);
}

at::Tensor InterpositionAttentionImpl::forward(const at::Tensor& x, const OptionalTensor& mask) {
  return on_graph(x, mask, {});
}

at::Tensor InterpositionAttentionImpl::on_graph(const at::Tensor& x, const OptionalTensor& mask,
                                                const OptionalTensor& graph,
                                                const OptionalEdges& edges) const {
  return functional::attention_layer(x, mask, {.graph = graph, .edges = edges}, layer_of(*this),
                                     current_backend());
}

at::Tensor InterpositionAttentionImpl::attention_weights(const at::Tensor& x,
                                                         const OptionalTensor& mask,
                                                         const OptionalTensor& graph,
                                                         const OptionalEdges& edges) const {
  return functional::attention_layer_weights(x, mask, {.graph = graph, .edges = edges},
                                             layer_of(*this), current_backend());
}

AdaptiveGraphConvImpl::AdaptiveGraphConvImpl(const AdaptiveGraphConvOptions& given)
    : options(given) {
  AdaptiveGraphConvImpl::reset();
}

void AdaptiveGraphConvImpl::reset() {
  const int64_t size = options.graph_size();
  require_counts({{"channels", options.channels()}, {"graph_size", size}});
  weight = register_parameter("weight", torch::empty({size, options.channels()}));
  if (options.num_nodes() != kAnyNodes) {
    require_counts({{"num_nodes", options.num_nodes()}});
    embedding = register_parameter("embedding", torch::empty({options.num_nodes(), size}));
    embedding_weight = register_parameter("embedding_weight", torch::empty({size, size}));
  }
  bias = register_parameter("bias", torch::empty({size}));
  reset_parameters();
}

void AdaptiveGraphConvImpl::reset_parameters() {
  init_linear(weight, embedding.defined() ? at::Tensor() : bias);
  if (!embedding.defined()) return;
  torch::nn::init::normal_(embedding);
  init_linear(embedding_weight, bias);
}

at::Tensor AdaptiveGraphConvImpl::forward(const at::Tensor& x) { return on_edges(x, {}); }

at::Tensor AdaptiveGraphConvImpl::on_edges(const at::Tensor& x, const OptionalEdges& edges) const {
  return functional::adaptive_graph_conv_layer(x, edges, weight, if_defined(embedding),
                                               if_defined(embedding_weight), bias,
                                               current_backend());
}

HubConvImpl::HubConvImpl(const HubConvOptions& given) : options(given) { HubConvImpl::reset(); }

void HubConvImpl::reset() {
  require_counts({{"num_nodes", options.num_nodes()}});
  TORCH_CHECK(options.hubs() >= 0, "hubs must be at least 0, got ", options.hubs());
  to_hubs = register_parameter("to_hubs", torch::empty({options.num_nodes(), options.hubs()}));
  from_hubs = register_parameter("from_hubs", torch::empty({options.num_nodes(), options.hubs()}));
  reset_parameters();
}

void HubConvImpl::reset_parameters() {
  torch::nn::init::normal_(to_hubs);
  torch::nn::init::normal_(from_hubs);
}

at::Tensor HubConvImpl::forward(const at::Tensor& x) {
  return functional::hub_conv_layer(x, {.to_hubs = to_hubs, .from_hubs = from_hubs},
                                    current_backend());
}

GinARLayerImpl::GinARLayerImpl(GinARLayerOptions given) : options(std::move(given)) {
  GinARLayerImpl::reset();
}

void GinARLayerImpl::reset() {
  TORCH_CHECK(options.gate() == "sigmoid" || options.gate() == "gelu",
              "gate must be 'sigmoid' or 'gelu', got '", options.gate(), "'");
  require_number("dropout", options.dropout(), 1);
  const int64_t nodes = options.num_nodes();
  const int64_t channels = options.channels();
  const bool is_for_any = nodes == kAnyNodes;
  TORCH_CHECK(!is_for_any || (!options.edge_index() && options.hubs() == 0),
              "with kAnyNodes there are no hubs, and edge_index is given to each call");
  if (const OptionalTensor& edges = options.edge_index()) {
    attention = register_module(
        "attention",
        InterpositionAttention(InterpositionAttentionOptions::for_any_nodes(channels)));
    hub_conv = register_module("hub_conv", HubConv(HubConvOptions(nodes).hubs(options.hubs())));
    sorted_edges = {};
    std::tie(edge_index, edge_scores) = scored_edges(*this, *edges, nodes, options.graph_size());
  } else {
    TORCH_CHECK(is_for_any || options.hubs() == kDefaultHubs,
                "hubs is for a model with edge_index");
    attention = register_module(
        "attention", InterpositionAttention(InterpositionAttentionOptions(nodes, channels)
                                                .graph_size(options.graph_size())
                                                .learns_graph(!is_for_any)));
    graph_conv = register_module(
        "graph_conv",
        AdaptiveGraphConv(
            AdaptiveGraphConvOptions(nodes, channels).graph_size(options.graph_size())));
  }
  weight = register_parameter("weight", torch::empty({3 * channels, 2 * channels}));
  bias = register_parameter("bias", torch::empty({3 * channels}));
  norm_weight = register_parameter("norm_weight", torch::empty({3 * channels}));
  norm_bias = register_parameter("norm_bias", torch::empty({3 * channels}));
  reset_parameters();
}

void GinARLayerImpl::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  cast_but_for_indices(*this, device, dtype, non_blocking);
}

void GinARLayerImpl::to(torch::Dtype dtype, bool non_blocking) {
  cast_but_for_indices(*this, dtype, non_blocking);
}

void GinARLayerImpl::reset_parameters() {
  attention->reset_parameters();
  if (edge_index.defined()) {
    hub_conv->reset_parameters();
    torch::nn::init::zeros_(edge_scores);
  } else {
    graph_conv->reset_parameters();
  }
  init_linear(weight, bias);
  torch::nn::init::ones_(norm_weight);
  torch::nn::init::zeros_(norm_bias);
}

functional::TensorPair GinARLayerImpl::forward(const at::Tensor& x, const OptionalTensor& mask,
                                               const OptionalTensor& state,
                                               const OptionalTensor& adjacency) {
  return on_graph(x, mask, state, adjacency, {});
}

functional::TensorPair GinARLayerImpl::on_graph(const at::Tensor& x, const OptionalTensor& mask,
                                                const OptionalTensor& state,
                                                const OptionalTensor& adjacency,
                                                const OptionalEdges& adjacency_index) {
  const InterpositionAttentionOptions& form = attention->options;
  TORCH_CHECK(
      form.heads() == 1 && form.node_dim() == -2 && form.channel_dim() == -1 && form.activation() &&
          !form.prior(),
      "GinARLayer: attention must have its default heads, dimensions, activation and prior");
  const ginar::CellWeights cell{
      .weight = weight, .bias = bias, .norm_weight = norm_weight, .norm_bias = norm_bias};
  const ginar::MixOptions mixing{.negative_slope = form.negative_slope(),
                                 .replace_missing = options.replace_missing(),
                                 .keep_masked = options.keep_masked()};
  const double dropout = is_training() ? options.dropout() : 0;
  if (options.num_nodes() == kAnyNodes) {
    TORCH_CHECK(adjacency_index, "GinARLayer: with kAnyNodes it needs the edges in each call");
    const at::Tensor attended =
        at::dropout(attention->on_graph(x, mask, adjacency, adjacency_index), dropout, true);
    const at::Tensor restored =
        ginar::restore(x, attended, mask, mixing.replace_missing, mixing.keep_masked);
    return functional::ginar_recur_on_edges(
        restored, graph_conv->on_edges(restored, adjacency_index),
        adjacency ? *adjacency : weight.new_ones({adjacency_index->index.size(1)}), adjacency_index,
        state, cell, options.gate(), current_backend());
  }
  if (edge_index.defined()) {
    return functional::ginar_layer_on_edges(
        x, mask, state, adjacency, adjacency_index,
        {.attention_weight = attention->weight,
         .score = attention->score,
         .edge_scores = edge_scores,
         .edges = sorted_edges.of(edge_index, options.num_nodes()),
         .hub_scores = {.to_hubs = hub_conv->to_hubs, .from_hubs = hub_conv->from_hubs},
         .cell = cell,
         .options = mixing,
         .gate = options.gate()},
        dropout, current_backend());
  }
  TORCH_CHECK(form.learns_graph(), "GinARLayer: attention must have a learned graph");
  TORCH_CHECK(!adjacency_index, "GinARLayer: adjacency_index is for a layer built with edge_index");
  return functional::ginar_layer(x, mask, state, adjacency,
                                 {.attention = {.weight = attention->weight,
                                                .score = attention->score,
                                                .source = attention->source,
                                                .target = attention->target},
                                  .conv = {.weight = graph_conv->weight,
                                           .embedding = graph_conv->embedding,
                                           .embedding_weight = graph_conv->embedding_weight,
                                           .bias = graph_conv->bias},
                                  .cell = cell,
                                  .options = mixing,
                                  .gate = options.gate()},
                                 dropout, current_backend());
}

}  // namespace torch_ginar::nn
