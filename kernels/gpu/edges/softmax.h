// Launches of softmax.cl: the attention and the adaptive convolution on edges.
#pragma once

#include "kernels/gpu/edges/edges.h"
#include "kernels/gpu/ops/interposition_attention.h"

namespace torch_ginar::kernels::gpu {

// softmax.cl describes the fields.
struct EdgeSoftmax {
  Input projected = kNoInput;
  const void *dots = nullptr, *graph = nullptr, *mask = nullptr;
  double slope = 0;
  Index channels = 0;

  // Returns the plane of shares.
  const void* launch(const EdgeSteps& steps, void* grads = nullptr, void* as_query = nullptr,
                     void* graph_terms = nullptr) const {
    void* shares = steps.new_plane();
    kernel::edge_softmax{.indices = steps.edges.indices,
                         .projected = projected,
                         .dots = dots,
                         .graph = graph,
                         .mask = mask,
                         .shares = shares,
                         .grads = grads,
                         .as_query = as_query,
                         .graph_terms = graph_terms,
                         .slope = slope,
                         .samples = steps.samples,
                         .nodes = steps.edges.nodes,
                         .count = steps.edges.count,
                         .channels = channels}
        .launch(steps.gpu, per_item(steps.rows * kEdgeTeam));
    return shares;
  }
};

inline EdgeSoftmax softmax_of(const EdgeSteps& steps, const EdgeConvInputs& in) {
  const Input embedding = narrow(in.embedding, in.features);
  return {.dots = steps.dots(in.features, embedding, embedding)};
}

inline void plan(const EdgeConvForward& call, Launcher& gpu) {
  const EdgeConvInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  steps.gather(in.channels, {.x = narrow(in.x, in.channels),
                             .weights = steps.plane(softmax_of(steps, in).launch(steps)),
                             .addend = in.x,
                             .out = call.out});
}

inline void plan(const EdgeConvBackward& call, Launcher& gpu) {
  const EdgeConvInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  const Input grad_out = narrow(call.grad_out, in.channels);
  void* grads = steps.dots(in.channels, grad_out, narrow(in.x, in.channels));
  steps.gather(in.channels, {.x = grad_out,
                             .weights = steps.plane(softmax_of(steps, in).launch(steps, grads)),
                             .directions = kOutgoing,
                             .addend = call.grad_out,
                             .out = call.grad_x});
  steps.gather(in.features, {.x = narrow(in.embedding, in.features),
                             .weights = steps.plane(grads),
                             .directions = kIncoming | kOutgoing,
                             .out = call.grad_embedding});
}

// The projection, and the way back through it, are the dense attention's.
struct EdgeAttention {
  EdgeAttention(Launcher& gpu, const EdgeAttentionInputs& in)
      : steps{gpu, in.edges, in.samples},
        dense(attention_of(gpu, {.samples = in.samples,
                                 .nodes = in.edges.nodes,
                                 .in_channels = in.in_channels,
                                 .channels = in.channels,
                                 .negative_slope = in.negative_slope,
                                 .x = in.x,
                                 .weight = in.weight,
                                 .score = in.score,
                                 .graph = nullptr,
                                 .mask = in.mask})),
        softmax{.projected = dense.projected,
                .graph = in.graph,
                .mask = in.mask,
                .slope = in.negative_slope,
                .channels = in.channels} {}

  EdgeSteps steps;
  Attention dense;
  EdgeSoftmax softmax;
};

inline void plan(const EdgeAttentionForward& call, Launcher& gpu) {
  const auto [steps, dense, softmax] = EdgeAttention(gpu, call.in);
  steps.gather(call.in.channels, {.x = dense.projected,
                                  .weights = steps.plane(softmax.launch(steps)),
                                  .slope = call.in.negative_slope,
                                  .out = call.out});
}

inline void plan(const EdgeAttentionBackward& call, Launcher& gpu) {
  const EdgeAttentionInputs& in = call.in;
  const auto [steps, dense, softmax] = EdgeAttention(gpu, in);
  const Index size = steps.rows * in.channels;
  void* upstream = gpu.scratch(size);
  kernel::edge_attention_upstream{.out = call.out,
                                  .grad_out = call.grad_out,
                                  .upstream = upstream,
                                  .slope = in.negative_slope,
                                  .size = size}
      .launch(gpu, per_item(size));
  void* grads = steps.dots(in.channels, wide(upstream, in.channels), dense.projected);
  void* as_query = gpu.scratch(steps.rows);
  void* graph_terms = call.grad_graph != nullptr ? steps.new_plane() : nullptr;
  const void* shares = softmax.launch(steps, grads, as_query, graph_terms);
  const Output grad_projected = dense.like_projected(gpu);
  kernel::edge_attention_backward{.indices = in.edges.indices,
                                  .score = in.score,
                                  .upstream = upstream,
                                  .shares = shares,
                                  .grads = grads,
                                  .as_query = as_query,
                                  .grad_projected = grad_projected,
                                  .rows = steps.rows,
                                  .nodes = in.edges.nodes,
                                  .count = in.edges.count,
                                  .channels = in.channels}
      .launch(gpu, steps.per_quad(in.channels));
  const auto [weight, score] = dense.maps(gpu, grad_projected);
  weight.launch(gpu, narrow(call.grad_x, in.in_channels), {}, {&score});
  sum_parts(gpu, {weight.weight(call.grad_weight), score.weight(call.grad_score),
                  steps.over_samples(graph_terms, call.grad_graph)});
}

}  // namespace torch_ginar::kernels::gpu
