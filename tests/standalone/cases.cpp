// Every dense CPU kernel, forward and backward, at sizes that leave each vector and tile
// unfinished.
#include <cmath>

#include "tests/standalone/trial.h"

namespace torch_ginar::kernels::standalone {
namespace {

// `optional` says whether the optional buffers are there.
struct Shape {
  Index samples, nodes, channels;
  bool optional;

  [[nodiscard]] Index rows() const { return samples * nodes; }
  [[nodiscard]] Index items() const { return rows() * channels; }
};

const void* weights(Trial& trial, Index outputs, Index inputs) {
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  return trial.uniform(outputs * inputs, -bound, bound);
}

void local_softmax(Trial& trial, const Windows& groups, bool masked) {
  const Index size = groups.outer * groups.length * groups.inner;
  const LocalSoftmaxForward forward{.groups = groups,
                                    .x = trial.uniform(size, -5, 5),
                                    .mask = masked ? trial.mask(size) : nullptr,
                                    .y = trial.output(size)};
  trial.run(forward);
  trial.run(LocalSoftmaxBackward{.groups = groups,
                                 .y = forward.y,
                                 .grad_y = trial.uniform(size),
                                 .grad_x = trial.output(size)});
}

void period_norm(Trial& trial, const Windows& windows, bool sliding, bool optional) {
  const Index size = windows.outer * windows.length * windows.inner;
  const Index count = sliding ? size : windows.count();
  const PeriodNormInputs in{.windows = windows,
                            .sliding = sliding,
                            .eps = 0.01,
                            .x = trial.uniform(size),
                            .mask = optional ? trial.mask(size) : nullptr};
  trial.run(PeriodNormForward{
      .in = in, .y = trial.output(size), .mean = trial.output(count), .std = trial.output(count)});
  trial.run(PeriodNormBackward{.in = in,
                               .grad_y = trial.uniform(size),
                               .grad_mean = optional ? trial.uniform(count) : nullptr,
                               .grad_std = optional ? trial.uniform(count) : nullptr,
                               .grad_x = trial.output(size)});
}

void spatial_norm(Trial& trial, const Shape& shape) {
  const Index items = shape.items();
  const Index pairs = shape.nodes * shape.nodes;
  const SpatialNormInputs in{.samples = shape.samples,
                             .nodes = shape.nodes,
                             .channels = shape.channels,
                             .eps = 0.01,
                             .x = trial.uniform(items),
                             .weights = trial.uniform(pairs, 0.1, 1),
                             .mask = shape.optional ? trial.mask(shape.rows()) : nullptr};
  const SpatialNormForward forward{.in = in,
                                   .y = trial.output(items),
                                   .mean = trial.output(items),
                                   .std = trial.output(items),
                                   .statistics = trial.statistics(items)};
  trial.run(forward);
  trial.run(SpatialNormBackward{.in = in,
                                .std = forward.std,
                                .statistics = forward.statistics,
                                .grad_y = trial.uniform(items),
                                .grad_mean = shape.optional ? trial.uniform(items) : nullptr,
                                .grad_std = shape.optional ? trial.uniform(items) : nullptr,
                                .grad_x = trial.output(items),
                                .grad_weights = shape.optional ? trial.output(pairs) : nullptr});
}

// Wide scores take the kernel off its factorised exponential.
template <int Spread>
void attention(Trial& trial, const Shape& shape) {
  const Index inputs = shape.channels + 1;
  const Index pairs = shape.nodes * shape.nodes;
  const AttentionInputs in{.samples = shape.samples,
                           .nodes = shape.nodes,
                           .in_channels = inputs,
                           .channels = shape.channels,
                           .negative_slope = 0.2,
                           .x = trial.uniform(shape.rows() * inputs, -Spread, Spread),
                           .weight = weights(trial, shape.channels, inputs),
                           .score = weights(trial, 2, shape.channels),
                           .graph = shape.optional ? trial.uniform(pairs, 0.1, 1) : nullptr,
                           .mask = shape.optional ? trial.mask(shape.rows()) : nullptr};
  const AttentionForward forward{.in = in,
                                 .out = trial.output(shape.items()),
                                 .unrounded_out = nullptr,
                                 .statistics = trial.statistics(2 * shape.rows())};
  trial.run(forward);
  trial.run(AttentionBackward{.in = in,
                              .out = forward.out,
                              .statistics = forward.statistics,
                              .grad_out = trial.uniform(shape.items()),
                              .grad_x = trial.output(shape.rows() * inputs),
                              .grad_weight = trial.output(shape.channels * inputs),
                              .grad_score = trial.output(2 * shape.channels),
                              .grad_graph = shape.optional ? trial.output(pairs) : nullptr});
}

// Long embeddings need the true maxima, and the pass for sharp rows.
void indexed_softmax(Trial& trial, const Shape& shape) {
  const Index length = 40 * shape.nodes;
  const Index size = shape.samples * length * shape.channels;
  const IndexedGroups groups{
      shape.samples, length, shape.channels, shape.nodes, trial.numbers_below(shape.nodes, length),
      nullptr,       nullptr};
  const IndexedSoftmaxForward forward{.groups = groups,
                                      .x = trial.uniform(size, -3, 3),
                                      .mask = shape.optional ? trial.mask(size) : nullptr,
                                      .y = trial.output(size)};
  trial.run(forward);
  trial.run(IndexedSoftmaxBackward{.groups = groups,
                                   .y = forward.y,
                                   .grad_y = trial.uniform(size),
                                   .grad_x = trial.output(size)});
}

void transposed_conv(Trial& trial, const Shape& shape) {
  const Index features = shape.optional ? 16 : 3;
  const double unit = shape.optional ? 1 : 1e20;  // which float32 redoes in float64
  const GraphConvInputs in{.samples = shape.samples,
                           .nodes = shape.nodes,
                           .channels = shape.channels,
                           .features = features,
                           .x = trial.uniform(shape.items(), -unit, unit),
                           .embedding = trial.uniform(shape.rows() * features)};
  trial.run(TransposedConvForward{.in = in, .out = trial.output(shape.items())});
  trial.run(TransposedConvBackward{.in = in,
                                   .grad_out = trial.uniform(shape.items()),
                                   .grad_x = trial.output(shape.items()),
                                   .grad_embedding = trial.output(shape.rows() * features)});
}

template <int Spread>
void graph_conv(Trial& trial, const Shape& shape) {
  const Index features = shape.optional ? 16 : 3;
  const GraphConvInputs in{.samples = shape.samples,
                           .nodes = shape.nodes,
                           .channels = shape.channels,
                           .features = features,
                           .x = trial.uniform(shape.items()),
                           .embedding = trial.uniform(shape.rows() * features, -Spread, Spread)};
  const GraphConvForward forward{
      .in = in,
      .out = trial.output(shape.items()),
      .unrounded_out = shape.optional ? trial.output(shape.items()) : nullptr,
      .statistics = trial.statistics(2 * shape.rows())};
  trial.run(forward);
  trial.run(GraphConvBackward{.in = in,
                              .out = forward.out,
                              .statistics = forward.statistics,
                              .grad_out = trial.uniform(shape.items()),
                              .grad_x = trial.output(shape.items()),
                              .grad_embedding = trial.output(shape.rows() * features)});
}

void graph_propagate(Trial& trial, const Shape& shape) {
  trial.run(
      GraphPropagate{.samples = shape.samples,
                     .nodes = shape.nodes,
                     .channels = shape.channels,
                     .x = trial.uniform(shape.items()),
                     .graph = trial.sparse(shape.nodes * shape.nodes, shape.optional ? 0.15 : 1),
                     .out = trial.output(shape.items())});
}

void node_linear(Trial& trial, const Shape& shape) {
  const Index inputs = shape.channels + 1;
  const Index biases = shape.nodes * shape.channels;
  const LinearInputs in{.rows = shape.rows(),
                        .nodes = shape.nodes,
                        .in_channels = inputs,
                        .channels = shape.channels,
                        .x = trial.uniform(shape.rows() * inputs),
                        .weight = weights(trial, shape.channels, inputs),
                        .bias = shape.optional ? trial.uniform(biases) : nullptr};
  trial.run(LinearForward{.in = in, .out = trial.output(shape.items())});
  trial.run(LinearBackward{.in = in,
                           .grad_out = trial.uniform(shape.items()),
                           .grad_x = shape.optional ? trial.output(shape.rows() * inputs) : nullptr,
                           .grad_weight = trial.output(shape.channels * inputs),
                           .grad_bias = shape.optional ? trial.output(biases) : nullptr});
}

void forecast_head(Trial& trial, const Shape& shape) {
  constexpr Index kHorizon = 3;
  const Index features = shape.optional ? 9 : 2;
  const Index rows = kHorizon * shape.rows();
  const Index width = shape.channels;
  const HeadInputs in{.samples = shape.samples,
                      .horizon = kHorizon,
                      .nodes = shape.nodes,
                      .features = features,
                      .width = width,
                      .x = trial.uniform(rows * features),
                      .weight = weights(trial, width, features),
                      .by_variable = trial.uniform(shape.items()),
                      .by_step = trial.uniform(shape.samples * kHorizon * width),
                      .correction_weight = weights(trial, 1, width),
                      .correction_bias = trial.uniform(1),
                      .spacings_weight = weights(trial, kSpacings, width),
                      .logits = trial.uniform(rows * kSpacings)};
  const HeadForward forward{
      .in = in, .mean = trial.output(rows), .spacings = trial.output(rows * kSpacings)};
  trial.run(forward);
  trial.run(HeadBackward{.in = in,
                         .spacings = forward.spacings,
                         .grad_mean = trial.uniform(rows),
                         .grad_spacings = trial.uniform(rows * kSpacings),
                         .grad_x = trial.output(rows * features),
                         .grad_weight = trial.output(width * features),
                         .grad_by_variable = trial.output(shape.items()),
                         .grad_by_step = trial.output(shape.samples * kHorizon * width),
                         .grad_correction_weight = trial.output(width),
                         .grad_correction_bias = trial.output(1),
                         .grad_spacings_weight = trial.output(kSpacings * width),
                         .grad_logits = trial.output(rows * kSpacings)});
}

void forecast_loss(Trial& trial, const Shape& shape) {
  const Index size = shape.items();
  const LossInputs in{.size = size,
                      .x = trial.uniform(size),
                      .weights = trial.sparse(size, 0.7),
                      .spacings = trial.uniform(size * kSpacings, 0, 1)};
  trial.run(LossForward{.in = in, .absolute = trial.output(size), .pinball = trial.output(size)});
  trial.run(LossBackward{.in = in,
                         .grad_absolute = shape.optional ? trial.uniform(size) : nullptr,
                         .grad_pinball = trial.uniform(size),
                         .grad_step = shape.optional ? 1 : 0,
                         .grad_x = trial.output(size),
                         .grad_weights = shape.optional ? trial.output(size) : nullptr,
                         .grad_spacings = trial.output(size * kSpacings)});
}

void gated_scan(Trial& trial, const Shape& shape) {
  constexpr Index kSteps = 5;
  const Index states = shape.items();
  const Index items = kSteps * states;
  const ScanInputs in{.batch = shape.samples,
                      .steps = kSteps,
                      .width = shape.nodes * shape.channels,
                      .candidate = trial.uniform(items),
                      .forget = trial.uniform(items, 0, 1),
                      .reset = trial.uniform(items, 0, 1),
                      .skip = trial.uniform(items),
                      .state = shape.optional ? trial.uniform(states) : nullptr};
  trial.run(
      ScanForward{.in = in, .hidden = trial.output(items), .final_state = trial.output(states)});
  trial.run(ScanBackward{.in = in,
                         .grad_hidden = trial.uniform(items),
                         .grad_final_state = shape.optional ? trial.uniform(states) : nullptr,
                         .grad_candidate = trial.output(items),
                         .grad_forget = trial.output(items),
                         .grad_reset = trial.output(items),
                         .grad_skip = trial.output(items),
                         .grad_state = shape.optional ? trial.output(states) : nullptr});
}

void ginar_cell(Trial& trial, const Shape& shape) {
  constexpr Index kSteps = 3;
  const Index states = shape.items();
  const Index items = kSteps * states;
  const Index gates = 3 * shape.channels;
  const CellInputs in{.batch = shape.samples,
                      .steps = kSteps,
                      .nodes = shape.nodes,
                      .channels = shape.channels,
                      .eps = 0.01,
                      .x = trial.uniform(items),
                      .fixed = trial.uniform(items),
                      .adaptive = trial.uniform(items),
                      .weight = weights(trial, gates, 2 * shape.channels),
                      .bias = trial.uniform(gates),
                      .norm_weight = trial.uniform(gates),
                      .norm_bias = trial.uniform(gates),
                      .state = shape.optional ? trial.uniform(states) : nullptr};
  trial.run(
      CellForward{.in = in, .hidden = trial.output(items), .final_state = trial.output(states)});
  trial.run(CellBackward{.in = in,
                         .grad_hidden = trial.uniform(items),
                         .grad_final_state = shape.optional ? trial.uniform(states) : nullptr,
                         .grad_x = trial.output(items),
                         .grad_fixed = trial.output(items),
                         .grad_adaptive = trial.output(items),
                         .grad_weight = trial.output(gates * 2 * shape.channels),
                         .grad_bias = trial.output(gates),
                         .grad_norm_weight = trial.output(gates),
                         .grad_norm_bias = trial.output(gates),
                         .grad_state = shape.optional ? trial.output(states) : nullptr});
}

void ginar_mix(Trial& trial, const Shape& shape) {
  constexpr Index kRank = 3;
  constexpr Index kFeatures = 5;
  const auto [samples, nodes, channels, optional] = shape;
  const Index items = shape.items();
  const MixInputs in{.samples = samples,
                     .nodes = nodes,
                     .channels = channels,
                     .rank = kRank,
                     .features = kFeatures,
                     .negative_slope = 0.2,
                     .replace_missing = optional && nodes % 2 == 0,
                     .keep_masked = false,
                     .x = trial.uniform(items),
                     .weight = weights(trial, channels, channels),
                     .score = weights(trial, 2, channels),
                     .source = trial.uniform(nodes * kRank),
                     .target = trial.uniform(nodes * kRank),
                     .conv_weight = weights(trial, kFeatures, channels),
                     .conv_bias = trial.uniform(nodes * kFeatures),
                     .adjacency = optional ? trial.sparse(nodes * nodes, 0.15) : nullptr,
                     .mask = optional ? trial.mask(shape.rows()) : nullptr};
  const MixForward forward{.in = in,
                           .restored = trial.output(items),
                           .fixed = trial.output(items),
                           .adaptive = trial.output(items),
                           .unrounded_adaptive = nullptr,
                           .statistics = trial.statistics(shape.rows() * (channels + 4))};
  trial.run(forward);
  trial.run(MixBackward{.in = in,
                        .adaptive = forward.adaptive,
                        .statistics = forward.statistics,
                        .grad_restored = optional ? trial.uniform(items) : nullptr,
                        .grad_fixed = optional ? trial.uniform(items) : nullptr,
                        .grad_adaptive = trial.uniform(items),
                        .grad_x = trial.output(items),
                        .grad_weight = trial.output(channels * channels),
                        .grad_score = trial.output(2 * channels),
                        .grad_source = trial.output(nodes * kRank),
                        .grad_target = trial.output(nodes * kRank),
                        .grad_conv_weight = trial.output(kFeatures * channels),
                        .grad_conv_bias = trial.output(nodes * kFeatures)});
}

// Without its optional buffers it is a model's last layer, which returns no history.
template <bool IsOnEdges>
void scnn_block(Trial& trial, const Shape& shape) {
  constexpr Index kSteps = 11;
  constexpr Index kShortPeriod = 3;
  constexpr Index kHorizon = 5;
  const auto [batch, nodes, channels, optional] = shape;
  const Index past = kSteps * shape.items();
  const Index future = kHorizon * shape.items();
  const Index maps = kExtrapolatedParts * kHorizon * channels;
  const Index taps = 2 * kScnnParts * channels;
  const Index rows =
      scnn_statistics_rows(optional ? kSteps : kShortPeriod, kShortPeriod, kHorizon, channels);
  const EdgeList edges = IsOnEdges ? trial.edges(nodes) : EdgeList{};
  const Index pairs = IsOnEdges ? edges.count : nodes * nodes;
  const ScnnInputs in{.batch = batch,
                      .steps = kSteps,
                      .nodes = nodes,
                      .channels = channels,
                      .cycle = 4,
                      .short_period = kShortPeriod,
                      .horizon = kHorizon,
                      .keep_masked = false,
                      .x = trial.uniform(past),
                      .graph = trial.uniform(pairs, 0.1, 1),
                      .extrapolation = weights(trial, maps, kShortPeriod * channels),
                      .extrapolation_bias = trial.uniform(maps),
                      .weight = weights(trial, 2 * channels, taps),
                      .bias = trial.uniform(2 * channels),
                      .out_weight = optional ? weights(trial, channels, channels) : nullptr,
                      .out_bias = optional ? trial.uniform(channels) : nullptr,
                      .mask = optional ? trial.mask(kSteps * shape.rows()) : nullptr,
                      .edges = edges};
  const ScnnForward forward{
      .in = in,
      .history = optional ? trial.output(past) : nullptr,
      .future = trial.output(future),
      .statistics = trial.statistics(batch * rows * round_up(nodes, kSeriesGroup))};
  trial.run(forward);
  trial.run(ScnnBackward{.in = in,
                         .statistics = forward.statistics,
                         .grad_history = optional ? trial.uniform(past) : nullptr,
                         .grad_future = trial.uniform(future),
                         .grad_x = trial.output(past),
                         .grad_graph = optional ? trial.output(pairs) : nullptr,
                         .grad_extrapolation = trial.output(maps * kShortPeriod * channels),
                         .grad_extrapolation_bias = trial.output(maps),
                         .grad_weight = trial.output(2 * channels * taps),
                         .grad_bias = trial.output(2 * channels),
                         .grad_out_weight = optional ? trial.output(channels * channels) : nullptr,
                         .grad_out_bias = optional ? trial.output(channels) : nullptr});
}

template <class... Sizes>
std::string labelled(std::string name, bool optional, Sizes... sizes) {
  ((name += " " + std::to_string(sizes)), ...);
  return name + (optional ? " with every buffer" : "");
}

void add_cases_over_variables(std::vector<Case>& cases, bool optional) {
  struct Kernel {
    const char* name;
    void (*run)(Trial&, const Shape&);
    Index threaded_samples;
  };
  const Kernel kernels[] = {
      {"spatial_norm", spatial_norm, 9},       {"attention", attention<1>, 7},
      {"wide attention", attention<60>, 7},    {"graph_conv", graph_conv<1>, 7},
      {"sharp graph_conv", graph_conv<12>, 7}, {"graph_propagate", graph_propagate, 40},
      {"node_linear", node_linear, 40},        {"gated_scan", gated_scan, 20},
      {"ginar_cell", ginar_cell, 5},           {"ginar_mix", ginar_mix, 7},
      {"scnn_block", scnn_block<false>, 3},    {"scnn_block on edges", scnn_block<true>, 3},
      {"indexed softmax", indexed_softmax, 7}, {"transposed graph_conv", transposed_conv, 7},
      {"forecast head", forecast_head, 20},    {"forecast loss", forecast_loss, 20}};
  for (const Kernel& kernel : kernels) {
    const auto add = [&](Index samples, Index nodes, Index channels, bool must_use_threads) {
      const Shape shape{samples, nodes, channels, optional};
      cases.push_back({labelled(kernel.name, optional, samples, nodes, channels),
                       [=](Trial& trial) { kernel.run(trial, shape); }, must_use_threads});
    };
    add(1, 1, 1, false);
    add(2, 6, 3, false);
    add(2, 17, 17, false);
    add(1, 5, 35, false);
    add(1, 261, 8, false);  // threads split the one sample, where the kernel can
    add(kernel.threaded_samples, 70, 9, true);
    if (kernel.run == attention<1>) add(5, 200, 9, true);  // sorted, where it has no graph
  }
}

void add_cases_over_windows(std::vector<Case>& cases, bool optional) {
  // The large ones are, in turn: rows, rows of one series, strips, strips of one window, panels.
  const Windows layouts[] = {{1, 1, 1, 1, 1},         {3, 37, 1, 5, 1},   {2, 70, 1, 33, 1},
                             {2, 23, 3, 4, 3},        {2, 9, 67, 4, 1},   {700, 150, 1, 67, 1},
                             {1, 100'001, 1, 999, 1}, {9, 50, 259, 7, 3}, {1, 40, 2501, 40, 1},
                             {300, 101, 3, 6, 2}};
  for (const Windows& windows : layouts) {
    const bool is_large = windows.outer * windows.length * windows.inner > 50'000;
    const auto add = [&](const char* name, std::function<void(Trial&)> run, bool must_use_threads) {
      cases.push_back({labelled(name, optional, windows.outer, windows.length, windows.inner,
                                windows.period, windows.dilation),
                       std::move(run), must_use_threads});
    };
    add(
        "period_norm", [=](Trial& trial) { period_norm(trial, windows, false, optional); },
        is_large);
    add(
        "sliding period_norm", [=](Trial& trial) { period_norm(trial, windows, true, optional); },
        is_large && windows.outer * windows.inner > 1);
    const Windows groups{windows.outer, windows.length, windows.inner, windows.period, 1};
    add("local_softmax", [=](Trial& trial) { local_softmax(trial, groups, optional); }, is_large);
  }
}

}  // namespace

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const bool optional : {false, true}) {
    add_cases_over_variables(cases, optional);
    add_cases_over_windows(cases, optional);
    add_cases_over_edges(cases, optional);
  }
  return cases;
}

}  // namespace torch_ginar::kernels::standalone
