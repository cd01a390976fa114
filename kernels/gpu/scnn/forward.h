// Launches of scnn/forward.cl, and the plain products between them.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// The steps that both directions take. The statistics hold the history's products, if there is a
// history, then the gates, then the graph's sums.
struct ScnnSteps {
  ScnnSteps(Launcher& gpu, const ScnnInputs& in, const void* statistics)
      : gpu(gpu),
        in(in),
        has_history(in.out_weight != nullptr),
        series(in.batch * in.nodes),
        plane(series * in.channels),
        kept(has_history ? in.steps : in.short_period),
        gated((has_history ? in.steps : 0) + in.horizon),
        columns(kept * in.batch * (2 * in.channels + 1)),
        tail_size(in.short_period * in.channels),
        future_size(in.horizon * in.channels),
        gates_start(round_up(has_history ? in.steps * plane : 0, 4)),
        layer{.x = in.x,
              .mask = in.mask,
              .periodic = gpu.scratch((3 + 2 * in.cycle) * plane),
              .short_term = gpu.scratch(2 * kept * plane),
              .statistics = statistics,
              .sums_start = round_up(gates_start + 2 * gated * plane, 4),
              .batch = in.batch,
              .steps = in.steps,
              .nodes = in.nodes,
              .channels = in.channels,
              .cycle = in.cycle,
              .short_period = in.short_period,
              .horizon = in.horizon,
              .first_kept = in.steps - kept,
              .first_gated = has_history ? 0 : in.steps,
              .node_stride = round_up(columns, 4),
              .keeps_masked = in.keep_masked,
              .is_centred = in.is_on_edges()},
        lifted(in.is_on_edges()
                   ? wide(gpu.scratch(in.edges.count), 0)
                   : wide(gpu.scratch(in.nodes * round_up(in.nodes, 4)), round_up(in.nodes, 4))),
        powers(by_variable()),
        tails(by_series(tail_size)),
        future(by_series(future_size)) {}

  // Room for a factor or a result of a product with the graph.
  [[nodiscard]] Output by_variable() const {
    return wide(gpu.scratch(in.nodes * layer.node_stride), layer.node_stride);
  }
  // Room for [series, extrapolated part, size].
  [[nodiscard]] Output by_series(Index size) const {
    return wide(gpu.scratch(series * kExtrapolatedParts * size), kExtrapolatedParts * size);
  }
  [[nodiscard]] Product::Factor extrapolation(bool is_transposed) const {
    return {narrow(in.extrapolation, tail_size), is_transposed, future_size * tail_size};
  }
  // From the gates' products to the history.
  [[nodiscard]] LinearMap mix() const {
    return {.x = wide(layer.statistics.value, in.channels),
            .weight = narrow(in.out_weight, in.channels),
            .rows = in.steps * series,
            .in_channels = in.channels,
            .channels = in.channels};
  }

  [[nodiscard]] Grid per_channel_and_row() const {
    return {std::max(in.nodes, per_item(4 * plane).blocks)};
  }

  void normalise_in_time() const {
    kernel::scnn_periodic{.layer = layer,
                          .graph = in.graph,
                          .edge_indices = in.edges.indices,
                          .lifted = lifted.buffer,
                          .lifted_stride = lifted.stride,
                          .edge_count = in.edges.count}
        .launch(gpu, per_channel_and_row());
    kernel::scnn_short_term{.layer = layer, .powers = powers.buffer}.launch(gpu,
                                                                            per_item(kept * plane));
  }

  // `saved` is the statistics.
  void sum_neighbours(void* saved) const {
    if (in.is_on_edges()) {
      kernel::scnn_edge_moments{.layer = layer,
                                .indices = in.edges.indices,
                                .lifted = lifted.buffer,
                                .powers = powers.buffer,
                                .saved = saved,
                                .count = in.edges.count}
          .launch(gpu, per_item(kept * plane));
      return;
    }
    multiply(gpu, {.a = {lifted},
                   .b = {powers},
                   .out = wide(saved, layer.node_stride).from(layer.sums_start),
                   .rows = in.nodes,
                   .columns = columns,
                   .depth = in.nodes});
  }

  void extrapolate() const {
    kernel::scnn_tails{.layer = layer, .tails = tails.buffer}.launch(
        gpu, per_item(in.short_period * plane));
    multiply(gpu, {.a = {.matrix = tails, .step = tail_size},
                   .b = extrapolation(/*is_transposed=*/true),
                   .out = future,
                   .rows = series,
                   .columns = future_size,
                   .depth = tail_size,
                   .items = kExtrapolatedParts,
                   .out_step = future_size});
  }

  Launcher& gpu;
  const ScnnInputs& in;
  bool has_history;
  Index series, plane, kept, gated, columns, tail_size, future_size, gates_start;
  ScnnLayer layer;
  Output lifted, powers, tails, future;
};

inline void plan(const ScnnForward& call, Launcher& gpu) {
  const ScnnInputs& in = call.in;
  const ScnnSteps steps(gpu, in, call.statistics);
  steps.normalise_in_time();
  steps.sum_neighbours(call.statistics);
  steps.extrapolate();

  // Each run repeats the step before it, so runs are as long as filling the card allows.
  const Index blocks = result_blocks(steps.series, 4 * in.channels);
  const Parts runs(steps.gated, blocks, 1);
  kernel::scnn_gates{.layer = steps.layer,
                     .future = steps.future.buffer,
                     .future_bias = in.extrapolation_bias,
                     .weight = in.weight,
                     .bias = in.bias,
                     .saved = call.statistics,
                     .out = call.future,
                     .gates_start = steps.gates_start,
                     .run_steps = runs.length}
      .launch(gpu, {blocks * runs.count});
  if (!steps.has_history) return;
  steps.mix().forward(gpu, narrow(call.history, in.channels), narrow(in.out_bias), 1,
                      {narrow(in.x, in.channels), in.keep_masked ? nullptr : in.mask});
}

}  // namespace torch_ginar::kernels::gpu
