// Launches of adaptive_graph_conv.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

struct GraphConv {
  Input x, embedding;
  Index samples, nodes, channels, features;

  void forward(Launcher& gpu, Output out, void* unrounded_out, Output statistics) const {
    const int width = width_for(gpu, channels);
    kernel::graph_conv_forward{.x = x,
                               .embedding = embedding,
                               .out = out,
                               .unrounded_out = unrounded_out,
                               .statistics = statistics.buffer,
                               .statistics_start = statistics.start,
                               .nodes = nodes,
                               .channels = channels,
                               .features = features}
        .launch(gpu, per_variable(samples * ceil_div(channels, width), nodes, width));
  }

  struct Gradients {
    Input grad_out;
    const void *upstream, *row_terms;  // from write_conv_upstream
    Output grad_x, grad_embedding;
  };

  void backward(Launcher& gpu, const Gradients& call) const {
    const int width = width_for(gpu, channels);
    const Index chunks = std::max(ceil_div(channels, width), ceil_div(features, kGroup));
    kernel::graph_conv_backward{.x = x,
                                .embedding = embedding,
                                .grad_out = call.grad_out,
                                .upstream = call.upstream,
                                .row_terms = call.row_terms,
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
  conv_of(call.in).forward(gpu, narrow(call.out, call.in.channels), call.unrounded_out,
                           wide(call.statistics));
}

inline void plan(const GraphConvBackward& call, Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  void* upstream = gpu.scratch(in.samples * in.nodes * in.channels);
  void* row_terms = gpu.scratch(2 * in.samples * in.nodes);
  kernel::graph_conv_upstream{.x = in.x,
                              .embedding = in.embedding,
                              .out = call.out,
                              .grad_out = call.grad_out,
                              .statistics = call.statistics,
                              .upstream = upstream,
                              .row_terms = row_terms,
                              .nodes = in.nodes,
                              .channels = in.channels,
                              .features = in.features}
      .launch(gpu, per_variable(in.samples, in.nodes));
  conv_of(in).backward(gpu, {.grad_out = narrow(call.grad_out, in.channels),
                             .upstream = upstream,
                             .row_terms = row_terms,
                             .grad_x = narrow(call.grad_x, in.channels),
                             .grad_embedding = narrow(call.grad_embedding, in.features)});
}

// The backward pass of `in` for that upstream gradient, after the forward pass that it needs. Both
// go through run(), which may give them to tensor cores.
inline void both_directions(Launcher& gpu, const GraphConvInputs& in, void* out,
                            const void* grad_out, void* grad_x, void* grad_embedding) {
  void* statistics = gpu.scratch(2 * in.samples * in.nodes);
  void* unrounded = gpu.is_narrow() ? gpu.scratch(in.samples * in.nodes * in.channels) : nullptr;
  run(GraphConvForward{.in = in, .out = out, .unrounded_out = unrounded, .statistics = statistics},
      gpu);
  run(GraphConvBackward{.in = in,
                        .out = gpu.is_narrow() ? unrounded : out,
                        .statistics = statistics,
                        .grad_out = grad_out,
                        .grad_x = grad_x,
                        .grad_embedding = grad_embedding},
      gpu);
}

inline void plan(const TransposedConvForward& call, Launcher& gpu) {
  const GraphConvInputs& in = call.in;
  const Index rows = in.samples * in.nodes;
  both_directions(gpu, in, gpu.scratch(rows * in.channels), in.x, call.out,
                  gpu.scratch(rows * in.features));
}

inline void plan(const TransposedConvBackward& call, Launcher& gpu) {
  GraphConvInputs swapped = call.in;
  swapped.x = call.grad_out;
  both_directions(gpu, swapped, call.grad_x, call.in.x,
                  gpu.scratch(swapped.samples * swapped.nodes * swapped.channels),
                  call.grad_embedding);
}

}  // namespace torch_ginar::kernels::gpu
