// Launches of adaptive_graph_conv.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

struct GraphConv {
  Input x, embedding;
  Index samples, nodes, channels, features;
  Index statistics_start = 0;

  void forward(Launcher& gpu, void* out, void* unrounded_out, void* statistics) const {
    const int width = width_for(gpu, channels);
    kernel::graph_conv_forward{.x = x,
                               .embedding = embedding,
                               .out = out,
                               .unrounded_out = unrounded_out,
                               .statistics = statistics,
                               .statistics_start = statistics_start,
                               .nodes = nodes,
                               .channels = channels,
                               .features = features}
        .launch(gpu, per_variable(samples * ceil_div(channels, width), nodes, width));
  }

  struct Gradients {
    const void *out, *statistics, *grad_out;
    Output grad_x, grad_embedding;
  };

  void backward(Launcher& gpu, const Gradients& call) const {
    void* upstream = gpu.scratch(samples * nodes * channels);
    void* row_terms = gpu.scratch(2 * samples * nodes);
    kernel::graph_conv_upstream{.x = x,
                                .embedding = embedding,
                                .out = call.out,
                                .grad_out = call.grad_out,
                                .statistics = call.statistics,
                                .upstream = upstream,
                                .row_terms = row_terms,
                                .statistics_start = statistics_start,
                                .nodes = nodes,
                                .channels = channels,
                                .features = features}
        .launch(gpu, per_variable(samples, nodes));
    const int width = width_for(gpu, channels);
    const Index chunks = std::max(ceil_div(channels, width), ceil_div(features, kGroup));
    kernel::graph_conv_backward{.x = x,
                                .embedding = embedding,
                                .grad_out = call.grad_out,
                                .upstream = upstream,
                                .row_terms = row_terms,
                                .grad_x = call.grad_x,
                                .grad_embedding = call.grad_embedding,
                                .nodes = nodes,
                                .channels = channels,
                                .features = features,
                                .chunks = chunks}
        .launch(gpu, per_variable(samples * chunks, nodes, width));
  }
};

inline GraphConv conv_of(const GraphConvInputs& in) {
  return {.x = narrow(in.x, in.channels),
          .embedding = narrow(in.embedding, in.features),
          .samples = in.samples,
          .nodes = in.nodes,
          .channels = in.channels,
          .features = in.features};
}

inline void plan(const GraphConvForward& call, Launcher& gpu) {
  conv_of(call.in).forward(gpu, call.out, call.unrounded_out, call.statistics);
}

inline void plan(const GraphConvBackward& call, Launcher& gpu) {
  conv_of(call.in).backward(gpu, {.out = call.out,
                                  .statistics = call.statistics,
                                  .grad_out = call.grad_out,
                                  .grad_x = narrow(call.grad_x, call.in.channels),
                                  .grad_embedding = narrow(call.grad_embedding, call.in.features)});
}

}  // namespace torch_ginar::kernels::gpu
