// Launches of adaptive_graph_conv.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const GraphConvForward& call, Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  const Pairs pairs(in.samples, in.nodes, std::max(in.channels, in.features));
  kernel::graph_conv_forward{.x = in.x,
                             .embedding = in.embedding,
                             .out = call.out,
                             .unrounded_out = call.unrounded_out,
                             .statistics = call.statistics,
                             .nodes = in.nodes,
                             .channels = in.channels,
                             .features = in.features}
      .launch(gpu, pairs.per_node(in.channels));
}

inline void plan(const GraphConvBackward& call, Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  const Index widest = std::max(in.channels, in.features);
  const Pairs pairs(in.samples, in.nodes, widest);
  void* upstream = gpu.scratch(in.samples * in.nodes * in.channels);
  void* averages = gpu.scratch(in.samples * in.nodes);
  kernel::graph_conv_upstream{.x = in.x,
                              .embedding = in.embedding,
                              .out = call.out,
                              .grad_out = call.grad_out,
                              .statistics = call.statistics,
                              .upstream = upstream,
                              .averages = averages,
                              .nodes = in.nodes,
                              .channels = in.channels,
                              .features = in.features}
      .launch(gpu, pairs.per_node(1));
  kernel::graph_conv_backward{.x = in.x,
                              .embedding = in.embedding,
                              .grad_out = call.grad_out,
                              .statistics = call.statistics,
                              .upstream = upstream,
                              .averages = averages,
                              .grad_x = call.grad_x,
                              .grad_embedding = call.grad_embedding,
                              .nodes = in.nodes,
                              .channels = in.channels,
                              .features = in.features}
      .launch(gpu, pairs.per_node(widest));
}

}  // namespace torch_ginar::kernels::gpu
