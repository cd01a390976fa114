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
                             .addend = narrow(in.x, in.channels),
                             .out = narrow(call.out, in.channels)});
}

inline void plan(const EdgeConvBackward& call, Launcher& gpu) {
  const EdgeConvInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  const Input grad_out = narrow(call.grad_out, in.channels);
  void* grads = steps.dots(in.channels, grad_out, narrow(in.x, in.channels));
  steps.gather(in.channels, {.x = grad_out,
                             .weights = steps.plane(softmax_of(steps, in).launch(steps, grads)),
                             .directions = kOutgoing,
                             .addend = grad_out,
                             .out = narrow(call.grad_x, in.channels)});
  steps.gather(in.features, {.x = narrow(in.embedding, in.features),
                             .weights = steps.plane(grads),
                             .directions = kIncoming | kOutgoing,
                             .out = narrow(call.grad_embedding, in.features)});
}

// The projection, and the way back through it, are the dense attention's.
struct EdgeAttention {
  EdgeAttention(Launcher& gpu, const EdgeAttentionInputs& in)
      : in(in),
        steps{gpu, in.edges, in.samples},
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

  void forward(Output out) const {
    steps.gather(in.channels, {.x = dense.projected,
                               .weights = steps.plane(softmax.launch(steps)),
                               .slope = in.output_slope,
                               .out = out});
  }

  // `upstream` is wide, and the gradient for the output before its activation. Returns the first
  // three of the sums that remain: those of weight, score and graph.
  [[nodiscard]] Sums backward(const auto& call, const void* upstream, Addend addend = {}) const {
    Launcher& gpu = steps.gpu;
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
    weight.launch(gpu, narrow(call.grad_x, in.in_channels), addend, {&score});
    return {weight.weight(call.grad_weight), score.weight(call.grad_score),
            steps.over_samples(graph_terms, call.grad_graph)};
  }

  const EdgeAttentionInputs& in;
  EdgeSteps steps;
  Attention dense;
  EdgeSoftmax softmax;
};

inline void plan(const EdgeAttentionForward& call, Launcher& gpu) {
  EdgeAttention(gpu, call.in).forward(narrow(call.out, call.in.channels));
}

inline void plan(const EdgeAttentionBackward& call, Launcher& gpu) {
  const EdgeAttention attention(gpu, call.in);
  const Index size = attention.steps.rows * call.in.channels;
  void* upstream = gpu.scratch(size);
  kernel::edge_attention_upstream{.out = call.out,
                                  .grad_out = call.grad_out,
                                  .upstream = upstream,
                                  .slope = call.in.output_slope,
                                  .size = size}
      .launch(gpu, per_item(size));
  sum_parts(gpu, attention.backward(call, upstream));
}

}  // namespace torch_ginar::kernels::gpu
