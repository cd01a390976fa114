// Launches of graph_conv.cl, and of the sums around it.
#pragma once

#include "kernels/gpu/edges/edges.h"

namespace torch_ginar::kernels::gpu {

// A new plane. `grads` is optional, and goes back through the softmax in place.
inline Input shares_of(const EdgeSteps& steps, const EdgeConvInputs& in, void* grads = nullptr) {
  const Input embedding = narrow(in.embedding, in.features);
  void* dots = steps.dots(in.features, embedding, embedding);
  kernel::edge_softmax{.indices = in.edges.indices,
                       .dots = dots,
                       .grads = grads,
                       .samples = in.samples,
                       .nodes = in.edges.nodes,
                       .count = in.edges.count}
      .launch(steps.gpu, per_item(steps.rows * kEdgeTeam));
  return steps.plane(dots);
}

inline void plan(const EdgeConvForward& call, Launcher& gpu) {
  const EdgeConvInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  steps.gather(in.channels, {.x = narrow(in.x, in.channels),
                             .weights = shares_of(steps, in),
                             .addend = narrow(in.x, in.channels),
                             .out = narrow(call.out, in.channels)});
}

inline void plan(const EdgeConvBackward& call, Launcher& gpu) {
  const EdgeConvInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  const Input grad_out = narrow(call.grad_out, in.channels);
  void* grads = steps.dots(in.channels, grad_out, narrow(in.x, in.channels));
  steps.gather(in.channels, {.x = grad_out,
                             .weights = shares_of(steps, in, grads),
                             .directions = kOutgoing,
                             .addend = grad_out,
                             .out = narrow(call.grad_x, in.channels)});
  steps.gather(in.features, {.x = narrow(in.embedding, in.features),
                             .weights = steps.plane(grads),
                             .directions = kIncoming | kOutgoing,
                             .out = narrow(call.grad_embedding, in.features)});
}

}  // namespace torch_ginar::kernels::gpu
