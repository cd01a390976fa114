// A whole GinAR layer on tensor cores. What depends on its variables alone is left to the portable
// kernels.
#pragma once

#include "kernels/gpu/ginar/given_graph.h"
#include "kernels/gpu/ginar/variables.h"
#include "kernels/mma/attention.h"
#include "kernels/mma/cell.h"
#include "kernels/mma/graph_conv.h"

namespace torch_ginar::kernels::mma {

// What both directions know of a layer.
struct GinarLayer {
  GinarLayer(const GinarInputs& inputs, const void* statistics, gpu::Launcher& gpu)
      : in(inputs),
        plan(gpu, inputs.mix.channels),
        saved(static_cast<float*>(const_cast<void*>(statistics))) {}

  [[nodiscard]] CellPlan::Operands with_halves(const Matrix& x, const Matrix& both) const {
    return {x, both.part(0, channels), both.part(channels, channels)};
  }

  // Ready to propagate x.
  [[nodiscard]] GivenGraph graph_for(const Matrix& x, bool is_transposed) const {
    const float* neighbours = saved + at.neighbours;
    const void* crowded = gpu::crowded_sums(plan.gpu, mix, gpu::wide(neighbours),
                                            gpu::wide(x.data, x.stride), is_transposed);
    return {plan.tensor(mix.adjacency, mix.nodes), neighbours, Plan::wide(crowded, channels)};
  }

  const GinarInputs& in;
  Plan plan;
  float* saved;  // only the forward pass writes to it
  const MixInputs& mix = in.mix;
  Index rows = mix.samples * mix.nodes;
  int channels = static_cast<int>(mix.channels);
  GinarStatistics<Index> at{rows, mix.nodes, mix.channels, mix.features, mix.adjacency != nullptr};
  Matrix attended = Plan::wide(saved + at.attended, channels);
  Matrix restored = Plan::wide(saved + at.restored, channels);
  Matrix embedded = Plan::wide(saved + at.embedded, mix.features);
  Matrix conv_weight = plan.tensor(mix.conv_weight, channels);
  CellPlan::Operands operands =
      with_halves(restored, Plan::wide(saved + at.joined, 2 * mix.channels));
  const Flag* own_mask = flags(mix.own_mask());
  Share share{.unused = flags(mix.unused_attention()),
              .kept = flags(in.dropout_mask),
              .scale = static_cast<float>(in.dropout_scale)};
  Attention attention{plan, mix.attention(), saved + at.projected, saved + at.learned};
  ConvInputs conv{restored, embedded, static_cast<int>(mix.nodes)};
};

inline bool serves(const GinarInputs& in, const gpu::Launcher& gpu) {
  const MixInputs& mix = in.mix;
  return mix.features <= kTile &&
         has_kernels_for(gpu, mix.samples, mix.nodes, {mix.channels, mix.features});
}

inline void run(const GinarForward& call, gpu::Launcher& gpu) {
  const GinarLayer layer(call.in, call.statistics, gpu);
  const Plan& plan = layer.plan;
  const MixInputs& mix = layer.mix;
  const Matrix learned = plan.scratch(mix.nodes, mix.nodes);
  const void* node_bias =
      gpu::prepare_variables(gpu, call.in, gpu::wide(learned.data, mix.nodes),
                             gpu::wide(call.statistics).from(layer.at.neighbours));
  layer.attention.forward(learned, layer.attended, nullptr, layer.saved + layer.at.attention_rows);
  plan.launch(Restore{.x = plan.tensor(mix.x, mix.channels),
                      .attended = layer.attended,
                      .weight = layer.conv_weight,
                      .node_bias = Plan::wide(node_bias, mix.features),
                      .own_mask = layer.own_mask,
                      .share = layer.share,
                      .restored = layer.restored,
                      .embedded = layer.embedded,
                      .rows = static_cast<int>(layer.rows),
                      .nodes = layer.conv.nodes},
              Plan::blocks_for<Restore>(ceil_div(layer.rows, kTile)));
  launch(plan, mix.samples,
         ConvForward{.in = layer.conv,
                     .out = layer.operands.adaptive,
                     .unrounded_out = {},
                     .statistics = layer.saved + layer.at.conv_rows});
  CellPlan(plan, call.in.cell, call.in.is_gelu, layer.operands)
      .forward(call.hidden, call.final_state, layer.graph_for(layer.restored, false));
}

inline void run(const GinarBackward& call, gpu::Launcher& gpu) {
  const GinarInputs& in = call.in;
  const GinarLayer layer(in, call.statistics, gpu);
  const Plan& plan = layer.plan;
  const MixInputs& mix = layer.mix;
  const Index rows = layer.rows;
  ParameterGradients parameters(plan);

  const CellPlan cell(plan, in.cell, in.is_gelu, layer.operands);
  const CellPlan::Operands grads =
      layer.with_halves(plan.scratch(rows, mix.channels),
                        call.grad_joined != nullptr ? Plan::wide(call.grad_joined, 2 * mix.channels)
                                                    : plan.scratch(rows, 2 * mix.channels));
  const float* conv_statistics = layer.saved + layer.at.conv_rows;
  float* averages = plan.floats(rows);
  cell.backward(call, grads, parameters, conv_statistics, averages);

  // Each entry of the convolution's part is read just before the attention's takes its place.
  const Upstream upstream = layer.attention.new_upstream();
  const Matrix grad_embedded = plan.scratch(rows, mix.features);
  launch(plan, mix.samples,
         ConvBackward{.in = layer.conv,
                      .grad_out = grads.adaptive,
                      .statistics = conv_statistics,
                      .averages = averages,
                      .grad_x = upstream.scaled,
                      .grad_embedding = grad_embedded});

  const Index step_tiles = in.cell.batch * ceil_div(in.cell.steps, kTile);
  const Matrix bias_parts = plan.scratch(step_tiles * mix.nodes, mix.features);
  plan.launch(RestoreBackward{.tracks = cell.cell.tracks,
                              .graph = layer.graph_for(grads.fixed, true),
                              .grad_fixed = grads.fixed,
                              .through_conv = upstream.scaled,
                              .grad_embedded = grad_embedded,
                              .weight = layer.conv_weight,
                              .total = grads.x,
                              .bias_parts = bias_parts,
                              .share = layer.share,
                              .projected = layer.attention.projected,
                              .attended = layer.attended,
                              .statistics = layer.saved + layer.at.attention_rows,
                              .upstream = upstream},
              mix.samples + Plan::blocks_for<RestoreBackward>(step_tiles * mix.nodes));
  parameters.add({.x = layer.restored,
                  .grad_out = grad_embedded,
                  .rows = rows,
                  .grad_weight = call.grad_conv_weight});

  const Index runs = layer.attention.runs();
  float* graph_parts = plan.floats(runs * mix.nodes * mix.nodes);
  layer.attention.backward({.upstream = upstream,
                            .graph_parts = graph_parts,
                            .addend = grads.x,
                            .addend_mask = layer.own_mask,
                            .grad_x = call.grad_x,
                            .grad_weight = call.grad_attention_weight,
                            .grad_score = call.grad_score},
                           parameters);

  const auto [grad_scores, grad_node_bias] =
      gpu::variables_backward(gpu, call, graph_parts, runs, bias_parts.data, step_tiles);
  parameters.add({.x = Plan::wide(grad_scores.buffer, mix.nodes),
                  .grad_out = plan.tensor(mix.source, mix.rank),
                  .rows = mix.nodes,
                  .grad_weight = call.grad_target});
  parameters.add({.x = plan.tensor(in.embedding, in.embedding_size),
                  .grad_out = Plan::wide(grad_node_bias.buffer, mix.features),
                  .rows = mix.nodes,
                  .grad_weight = call.grad_embedding_weight,
                  .grad_bias = call.grad_embedding_bias});
  parameters.launch();
}

}  // namespace torch_ginar::kernels::mma
