// Launches of graph_conv.cuh.
#pragma once

#include "kernels/mma/plan.h"

namespace torch_ginar::kernels::mma {

inline Index conv_blocks(Index samples, Index nodes, int tiles_of_warp) {
  return samples * ceil_div(nodes, Index{kConvWarps} * tiles_of_warp * kTile);
}

inline void launch(const Plan& plan, Index samples, const ConvForward& kernel) {
  plan.launch(kernel, conv_blocks(samples, kernel.in.nodes, kConvForwardTiles));
}

inline void launch(const Plan& plan, Index samples, const ConvBackward& kernel) {
  plan.launch(kernel, conv_blocks(samples, kernel.in.nodes,
                                  conv_backward_tiles(plan.precision, plan.width)));
}

inline ConvInputs conv_inputs(const Plan& plan, const GraphConvInputs& in) {
  return {.x = plan.tensor(in.x, in.channels),
          .embedding = plan.tensor(in.embedding, in.features),
          .nodes = static_cast<int>(in.nodes)};
}

inline bool serves(const GraphConvInputs& in, const gpu::Launcher& gpu) {
  return in.features <= kTile &&
         has_kernels_for(gpu, in.samples, in.nodes, {in.channels, in.features});
}

inline void run(const GraphConvForward& call, gpu::Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  const Plan plan(gpu, in.channels);
  launch(plan, in.samples,
         ConvForward{.in = conv_inputs(plan, in),
                     .out = plan.tensor(call.out, in.channels),
                     .unrounded_out = Plan::wide(call.unrounded_out, in.channels),
                     .statistics = static_cast<float*>(call.statistics)});
}

inline void run(const GraphConvBackward& call, gpu::Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  const Plan plan(gpu, in.channels);
  const Index rows = in.samples * in.nodes;
  const ConvUpstream upstream{.x = plan.tensor(in.x, in.channels),
                              .out = Plan::wide(call.out, in.channels),
                              .grad_out = plan.tensor(call.grad_out, in.channels),
                              .statistics = static_cast<const float*>(call.statistics),
                              .averages = plan.floats(rows),
                              .rows = static_cast<int>(rows)};
  plan.launch(upstream, Plan::blocks_for<ConvUpstream>(ceil_div(rows, kTile)));
  launch(plan, in.samples,
         ConvBackward{.in = conv_inputs(plan, in),
                      .grad_out = upstream.grad_out,
                      .statistics = upstream.statistics,
                      .averages = upstream.averages,
                      .grad_x = plan.tensor(call.grad_x, in.channels),
                      .grad_embedding = plan.tensor(call.grad_embedding, in.features)});
}

}  // namespace torch_ginar::kernels::mma
