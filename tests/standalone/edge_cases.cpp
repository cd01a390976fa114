// The CPU kernels on edge lists, forward and backward.
#include "tests/standalone/trial.h"

namespace torch_ginar::kernels::standalone {
namespace {

// `optional` says whether the optional buffers are there.
struct EdgeShape {
  Index samples, nodes, channels;
  bool optional;

  [[nodiscard]] Index rows() const { return samples * nodes; }
  [[nodiscard]] Index items() const { return rows() * channels; }
};

EdgeAttentionInputs attention_inputs(Trial& trial, const EdgeShape& shape, Index inputs) {
  const EdgeList edges = trial.edges(shape.nodes);
  return {.edges = edges,
          .samples = shape.samples,
          .in_channels = inputs,
          .channels = shape.channels,
          .negative_slope = 0.2,
          .x = trial.uniform(shape.rows() * inputs),
          .weight = trial.uniform(shape.channels * inputs, -0.3, 0.3),
          .score = trial.uniform(2 * shape.channels),
          .graph = shape.optional ? trial.uniform(edges.count, 0.1, 1) : nullptr,
          .mask = shape.optional ? trial.mask(shape.rows()) : nullptr};
}

void attention_on_edges(Trial& trial, const EdgeShape& shape) {
  const Index inputs = shape.channels + 1;
  const EdgeAttentionInputs in = attention_inputs(trial, shape, inputs);
  const EdgeAttentionForward forward{.in = in, .out = trial.output(shape.items())};
  trial.run(forward);
  trial.run(
      EdgeAttentionBackward{.in = in,
                            .out = forward.out,
                            .grad_out = trial.uniform(shape.items()),
                            .grad_x = trial.output(shape.rows() * inputs),
                            .grad_weight = trial.output(shape.channels * inputs),
                            .grad_score = trial.output(2 * shape.channels),
                            .grad_graph = shape.optional ? trial.output(in.edges.count) : nullptr});
}

void mix_on_edges(Trial& trial, const EdgeShape& shape) {
  const Index hubs = shape.optional ? 8 : 3;
  const Index items = shape.items();
  const EdgeList given = shape.optional ? trial.edges(shape.nodes) : EdgeList{};
  const EdgeMixInputs in{
      .attention = attention_inputs(trial, shape, shape.channels),
      .adjacency_edges = given,
      .hubs = hubs,
      .keep_masked = false,
      .to_hubs = trial.uniform(shape.nodes * hubs, 0, 0.1),
      .from_hubs = trial.uniform(shape.nodes * hubs, 0, 0.1),
      .adjacency = shape.optional ? trial.uniform(given.count, 0, 0.1) : nullptr};
  const EdgeMixForward forward{.in = in,
                               .restored = trial.output(items),
                               .fixed = trial.output(items),
                               .adaptive = trial.output(items),
                               .statistics = trial.output(items)};
  trial.run(forward);
  trial.run(
      EdgeMixBackward{.in = in,
                      .restored = forward.restored,
                      .statistics = forward.statistics,
                      .grad_restored = trial.uniform(items),
                      .grad_fixed = trial.uniform(items),
                      .grad_adaptive = trial.uniform(items),
                      .grad_x = trial.output(items),
                      .grad_weight = trial.output(shape.channels * shape.channels),
                      .grad_score = trial.output(2 * shape.channels),
                      .grad_graph = trial.output(in.attention.edges.count),
                      .grad_to_hubs = trial.output(shape.nodes * hubs),
                      .grad_from_hubs = trial.output(shape.nodes * hubs),
                      .grad_adjacency = shape.optional ? trial.output(given.count) : nullptr});
}

void graph_conv_on_edges(Trial& trial, const EdgeShape& shape) {
  const Index features = shape.optional ? 16 : 3;
  const EdgeConvInputs in{.edges = trial.edges(shape.nodes),
                          .samples = shape.samples,
                          .channels = shape.channels,
                          .features = features,
                          .x = trial.uniform(shape.items()),
                          .embedding = trial.uniform(shape.rows() * features)};
  trial.run(EdgeConvForward{.in = in, .out = trial.output(shape.items())});
  trial.run(EdgeConvBackward{.in = in,
                             .grad_out = trial.uniform(shape.items()),
                             .grad_x = trial.output(shape.items()),
                             .grad_embedding = trial.output(shape.rows() * features)});
}

void spatial_norm_on_edges(Trial& trial, const EdgeShape& shape) {
  const EdgeList edges = trial.edges(shape.nodes);
  const Index items = shape.items();
  const EdgeNormInputs in{.edges = edges,
                          .samples = shape.samples,
                          .channels = shape.channels,
                          .eps = 0.01,
                          .x = trial.uniform(items),
                          .weights = trial.uniform(edges.count, 0.1, 1),
                          .mask = shape.optional ? trial.mask(shape.rows()) : nullptr};
  trial.run(EdgeNormForward{
      .in = in, .y = trial.output(items), .mean = trial.output(items), .std = trial.output(items)});
  trial.run(EdgeNormBackward{.in = in,
                             .grad_y = trial.uniform(items),
                             .grad_mean = shape.optional ? trial.uniform(items) : nullptr,
                             .grad_std = shape.optional ? trial.uniform(items) : nullptr,
                             .grad_x = trial.output(items),
                             .grad_weights = shape.optional ? trial.output(edges.count) : nullptr});
}

void propagate_on_edges(Trial& trial, const EdgeShape& shape) {
  const EdgeList edges = trial.edges(shape.nodes);
  const EdgePropagateInputs in{.edges = edges,
                               .samples = shape.samples,
                               .channels = shape.channels,
                               .x = trial.uniform(shape.items()),
                               .graph = trial.uniform(edges.count)};
  trial.run(EdgePropagateForward{.in = in, .out = trial.output(shape.items())});
  trial.run(
      EdgePropagateBackward{.in = in,
                            .grad_out = trial.uniform(shape.items()),
                            .grad_x = trial.output(shape.items()),
                            .grad_graph = shape.optional ? trial.output(edges.count) : nullptr});
}

}  // namespace

void add_cases_over_edges(std::vector<Case>& cases, bool optional) {
  const std::pair<const char*, void (*)(Trial&, const EdgeShape&)> kernels[] = {
      {"attention", attention_on_edges},
      {"ginar_mix", mix_on_edges},
      {"graph_conv", graph_conv_on_edges},
      {"spatial_norm", spatial_norm_on_edges},
      {"propagate", propagate_on_edges}};
  // Threads split the last two, by sample and, but for the mix, within one.
  const EdgeShape shapes[] = {{1, 1, 1, optional},
                              {2, 6, 3, optional},
                              {2, 17, 35, optional},
                              {12, 70, 16, optional},
                              {1, 800, 17, optional}};
  for (const auto& kernel : kernels) {
    for (const EdgeShape& shape : shapes) {
      cases.push_back({std::string(kernel.first) + " on edges of " + std::to_string(shape.nodes) +
                           (optional ? " with every buffer" : ""),
                       [=](Trial& trial) { kernel.second(trial, shape); },
                       shape.nodes >= 70 && (shape.samples > 1 || kernel.second != mix_on_edges)});
    }
  }
}

}  // namespace torch_ginar::kernels::standalone
