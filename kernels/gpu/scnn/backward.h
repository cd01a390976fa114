// Launches of scnn/backward.cl and temporal_backward.cl, and the plain products between them.
#pragma once

#include "kernels/gpu/edges/edges.h"
#include "kernels/gpu/scnn/forward.h"

namespace torch_ginar::kernels::gpu {

class ScnnGradients : ScnnSteps {
 public:
  ScnnGradients(const ScnnBackward& call, Launcher& gpu)
      : ScnnSteps(gpu, call.in, call.statistics), call_(call) {}

  void run() {
    normalise_in_time();
    extrapolate();
    through_gates();
    through_weight();
    through_future();
    through_graph();
    through_time();
    sum_parts(gpu, sums_);
  }

 private:
  void through_gates() {
    void* grad_products = nullptr;
    if (has_history) {
      grad_products = gpu.scratch(in.steps * plane);
      const MapGradient gradient(gpu, mix(), narrow(call_.grad_history, in.channels),
                                 /*has_bias=*/true);
      gradient.launch(gpu, wide(grad_products, in.channels));
      sum_later(gradient.weight(call_.grad_out_weight));
      sum_later(gradient.bias(call_.grad_out_bias));
    }
    kernel::scnn_gates_backward{.layer = layer,
                                .grad_products = grad_products,
                                .grad_future = call_.grad_future,
                                .grad_gates = grad_gates_,
                                .phase_sums = phase_sums_,
                                .gates_start = gates_start}
        .launch(gpu, per_item(in.cycle * plane));
  }

  void through_weight() {
    const Index blocks = ceil_div(in.channels, 4) * ceil_div(2 * in.channels, kGroup);
    const Index tiles = (gated + 1) * tiles_per_step_;
    const Parts runs(tiles, blocks, 2);
    const Index size = 4 * kScnnParts * in.channels * in.channels;
    void* weight_parts = gpu.scratch(runs.count * size);
    void* bias_parts = gpu.scratch(runs.count * 2 * in.channels);
    kernel::scnn_weight_backward{.layer = layer,
                                 .future = future.buffer,
                                 .future_bias = in.extrapolation_bias,
                                 .grad_gates = grad_gates_,
                                 .weight_parts = weight_parts,
                                 .bias_parts = bias_parts,
                                 .tiles = tiles,
                                 .run_tiles = runs.length}
        .launch(gpu, {blocks * runs.count});
    sum_later({wide(weight_parts, size), runs.count, size, narrow(call_.grad_weight)});
    sum_later(
        {wide(bias_parts, 2 * in.channels), runs.count, 2 * in.channels, narrow(call_.grad_bias)});
  }

  // The future and the tails are replaced by their gradients, each after its last use.
  void through_future() {
    kernel::scnn_future_backward{.layer = layer,
                                 .grad_gates = grad_gates_,
                                 .weight = in.weight,
                                 .grad_future = future.buffer}
        .launch(gpu, {in.horizon * tiles_per_step_});
    sum_later({future, series, future.stride, narrow(call_.grad_extrapolation_bias)});
    multiply(gpu, {.a = {.matrix = future, .is_transposed = true, .step = future_size},
                   .b = {.matrix = tails, .step = tail_size},
                   .out = narrow(call_.grad_extrapolation, tail_size),
                   .rows = future_size,
                   .columns = tail_size,
                   .depth = series,
                   .items = kExtrapolatedParts,
                   .out_step = future_size * tail_size});
    multiply(gpu, {.a = {.matrix = future, .step = future_size},
                   .b = extrapolation(/*is_transposed=*/false),
                   .out = tails,
                   .rows = series,
                   .columns = tail_size,
                   .depth = future_size,
                   .items = kExtrapolatedParts,
                   .out_step = tail_size});
  }

  void through_graph() {
    const Output factors = by_variable();
    kernel::scnn_history_backward{.layer = layer,
                                  .grad_gates = grad_gates_,
                                  .weight = in.weight,
                                  .grad_tails = tails.buffer,
                                  .sent = sent_,
                                  .factors = factors.buffer}
        .launch(gpu, {kept * tiles_per_step_});
    in.is_on_edges() ? through_edges(factors) : through_all_pairs(factors);
  }

  // In both, the lifted graph makes way for its gradient after its last product.
  void through_edges(Input factors) {
    EdgeSteps{gpu, in.edges, 1}.gather(columns, {.x = factors,
                                                 .weights = lifted,
                                                 .is_by_number = true,
                                                 .directions = kOutgoing,
                                                 .out = spread_back_});
    if (call_.grad_graph == nullptr) return;
    kernel::scnn_edge_weights_backward{.layer = layer,
                                       .indices = in.edges.indices,
                                       .powers = powers.buffer,
                                       .factors = factors.buffer,
                                       .grad_lifted = lifted.buffer,
                                       .count = in.edges.count}
        .launch(gpu, {in.edges.count});
  }

  void through_all_pairs(Input factors) {
    multiply(gpu, {.a = {.matrix = lifted, .is_transposed = true},
                   .b = {factors},
                   .out = spread_back_,
                   .rows = in.nodes,
                   .columns = columns,
                   .depth = in.nodes});
    if (call_.grad_graph == nullptr) return;
    multiply(gpu, {.a = {factors},
                   .b = {.matrix = powers, .is_transposed = true},
                   .out = wide(lifted.buffer, in.nodes),
                   .rows = in.nodes,
                   .columns = in.nodes,
                   .depth = columns});
  }

  void through_time() {
    void* grad_long = gpu.scratch(in.steps * plane);
    void* long_terms = gpu.scratch(3 * in.cycle * plane);
    kernel::scnn_short_term_backward{
        .layer = layer, .powers = powers.buffer, .spread_back = spread_back_.buffer, .sent = sent_}
        .launch(gpu, per_item(kept * plane));
    kernel::scnn_seasonal_backward{.layer = layer,
                                   .weight = in.weight,
                                   .phase_sums = phase_sums_,
                                   .sent = sent_,
                                   .grad_long = grad_long,
                                   .long_terms = long_terms}
        .launch(gpu, per_item(in.cycle * plane));
    kernel::scnn_inputs_backward{.layer = layer,
                                 .graph = in.graph,
                                 .edge_indices = in.edges.indices,
                                 .grad_lifted = lifted.buffer,
                                 .grad_history = call_.grad_history,
                                 .sent = sent_,
                                 .grad_long = grad_long,
                                 .long_terms = long_terms,
                                 .grad_graph = call_.grad_graph,
                                 .grad_x = call_.grad_x,
                                 .edge_count = in.edges.count}
        .launch(gpu, per_channel_and_row());
  }

  void sum_later(const Unsummed& sum) { sums_.at(sum_count_++) = sum; }

  static constexpr Index kSentPlanes = 6;
  const ScnnBackward& call_;
  Index tiles_per_step_ = ceil_div(series, kThreadsPerBlock);
  void* grad_gates_ = gpu.scratch(2 * gated * plane);
  void* phase_sums_ = gpu.scratch(2 * in.cycle * plane);
  void* sent_ = gpu.scratch(kSentPlanes * kept * plane);
  Output spread_back_ = by_variable();
  Sums sums_;
  size_t sum_count_ = 0;
};

inline void plan(const ScnnBackward& call, Launcher& gpu) { ScnnGradients(call, gpu).run(); }

}  // namespace torch_ginar::kernels::gpu
