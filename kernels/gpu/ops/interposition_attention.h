// Launches of interposition_attention.cl and attention_projection.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

inline Index projection_rows(Index channels) { return round_up(channels + 2, 4); }

// Both directions start from the product of x, without its masked rows, and the projection.
class Attention {
 public:
  // The rows of `graph` may end in zeros, up to their stride; `in.graph` is not read.
  Attention(Launcher& gpu, const AttentionInputs& in, const void* projection, Input graph,
            Index statistics_start = 0)
      : gpu_(gpu),
        in_(in),
        graph_(graph),
        statistics_start_(statistics_start),
        map_{.x = narrow(in.x, in.in_channels),
             .mask = in.mask,
             .weight = wide(projection, in.in_channels),
             .rows = in.samples * in.nodes,
             .in_channels = in.in_channels,
             .channels = projection_rows(in.channels)},
        projected_(wide(gpu.scratch(map_.rows * map_.channels), map_.channels)) {
    map_.forward(gpu, projected_);
  }

  void forward(Output out, void* unrounded_out, void* statistics) const {
    kernel::attention_forward{.projected = projected_,
                              .graph = graph_,
                              .mask = in_.mask,
                              .out = out,
                              .unrounded_out = unrounded_out,
                              .statistics = statistics,
                              .statistics_start = statistics_start_,
                              .nodes = in_.nodes,
                              .graph_columns = graph_.stride,
                              .channels = in_.channels,
                              .slope = in_.negative_slope}
        .launch(gpu_, per_chunk());
  }

  struct Gradients {
    const void *out, *statistics;
    Input grad_out;
    const void* unused_rows = nullptr;  // a mask of the outputs that have no gradient
    Addend other_grad_x = {};
    void *grad_x, *grad_weight, *grad_score;
    Output grad_graph;
    std::array<Unsummed, 2> other_sums = {};  // the caller's, which share a launch with these
  };

  void backward(const Gradients& call) const {
    void* grad_projected = gpu_.scratch(map_.rows * map_.channels);
    const Unsummed graph_sum = through_pairs(call, grad_projected);
    const LinearMap::Gradient gradient(gpu_, map_);
    map_.backward(gpu_, wide(grad_projected, map_.channels), gradient,
                  narrow(call.grad_x, in_.in_channels), call.other_grad_x);
    void* grad_projection = gpu_.scratch(map_.channels * in_.in_channels);
    sum_parts(gpu_, {gradient.weight(wide(grad_projection)), graph_sum, call.other_sums[0],
                     call.other_sums[1]});
    kernel::attention_parameters{.weight = in_.weight,
                                 .score = in_.score,
                                 .grad_projection = grad_projection,
                                 .grad_weight = call.grad_weight,
                                 .grad_score = call.grad_score,
                                 .in_channels = in_.in_channels,
                                 .channels = in_.channels}
        .launch(gpu_, per_item(in_.channels * (in_.in_channels + 2)));
  }

 private:
  [[nodiscard]] Grid per_chunk() const {
    const int width = width_for(gpu_, in_.channels);
    return per_variable(in_.samples * ceil_div(in_.channels, width), in_.nodes, width);
  }

  // Returns what is left to do for the graph's gradient.
  Unsummed through_pairs(const Gradients& call, void* grad_projected) const {
    const Index rows = map_.rows;
    const Index nodes = in_.nodes;
    void* upstream = gpu_.scratch(rows * in_.channels);
    void* query_terms = gpu_.scratch(4 * rows);
    kernel::attention_upstream{.projected = projected_,
                               .out = call.out,
                               .grad_out = call.grad_out,
                               .unused = call.unused_rows,
                               .statistics = call.statistics,
                               .upstream = upstream,
                               .query_terms = query_terms,
                               .statistics_start = statistics_start_,
                               .rows = rows,
                               .channels = in_.channels,
                               .slope = in_.negative_slope}
        .launch(gpu_, per_item(4 * rows));

    const Index tiles = result_blocks(nodes, nodes);
    const Parts runs(in_.samples, tiles, 1);
    const bool is_wanted = call.grad_graph.buffer != nullptr;
    const bool is_split = is_wanted && runs.count > 1;
    void* graph_parts = is_split ? gpu_.scratch(runs.count * nodes * nodes) : nullptr;
    void* query_parts = gpu_.scratch(ceil_div(nodes, kOthers) * rows);
    void* key_parts = gpu_.scratch(ceil_div(nodes, kThreadsPerBlock) * rows);
    kernel::attention_backward_pairs{
        .projected = projected_,
        .graph = graph_,
        .mask = in_.mask,
        .upstream = upstream,
        .query_terms = query_terms,
        .graph_parts = is_split ? wide(graph_parts, nodes) : call.grad_graph,
        .query_parts = query_parts,
        .key_parts = key_parts,
        .samples = in_.samples,
        .part_samples = runs.length,
        .nodes = nodes,
        .channels = in_.channels,
        .slope = in_.negative_slope}
        .launch(gpu_, {tiles * runs.count});
    kernel::attention_backward_values{.projected = projected_,
                                      .graph = graph_,
                                      .upstream = upstream,
                                      .query_terms = query_terms,
                                      .query_parts = query_parts,
                                      .key_parts = key_parts,
                                      .grad_projected = grad_projected,
                                      .rows = rows,
                                      .nodes = nodes,
                                      .graph_columns = graph_.stride,
                                      .channels = in_.channels,
                                      .slope = in_.negative_slope}
        .launch(gpu_, per_chunk());
    if (!is_split) return {};
    return {wide(graph_parts, nodes * nodes), runs.count, nodes * nodes, call.grad_graph};
  }

  Launcher& gpu_;
  AttentionInputs in_;
  Input graph_;
  Index statistics_start_;
  LinearMap map_;
  Output projected_;
};

inline Attention attention_of(Launcher& gpu, const AttentionInputs& in) {
  const Index size = projection_rows(in.channels) * in.in_channels;
  void* projection = gpu.scratch(size);
  kernel::attention_projection{.weight = in.weight,
                               .score = in.score,
                               .projection = projection,
                               .size = size,
                               .in_channels = in.in_channels,
                               .channels = in.channels}
      .launch(gpu, per_item(size));
  return {gpu, in, projection, narrow(in.graph, in.nodes)};
}

inline void plan(const AttentionForward& call, Launcher& gpu) {
  attention_of(gpu, call.in)
      .forward(narrow(call.out, call.in.channels), call.unrounded_out, call.statistics);
}

inline void plan(const AttentionBackward& call, Launcher& gpu) {
  attention_of(gpu, call.in)
      .backward({.out = call.out,
                 .statistics = call.statistics,
                 .grad_out = narrow(call.grad_out, call.in.channels),
                 .grad_x = call.grad_x,
                 .grad_weight = call.grad_weight,
                 .grad_score = call.grad_score,
                 .grad_graph = narrow(call.grad_graph, call.in.nodes)});
}

}  // namespace torch_ginar::kernels::gpu
