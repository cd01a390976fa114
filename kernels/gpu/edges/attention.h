// Launches of attention.cl.
#pragma once

#include "kernels/gpu/edges/edges.h"
#include "kernels/gpu/ops/interposition_attention.h"

namespace torch_ginar::kernels::gpu {

class EdgeAttention {
 public:
  // What edge_attention_upstream sums, and where that sum goes.
  struct Upstream {
    Input first, second = kNoInput, third = kNoInput;
    const void* to_hubs = nullptr;
    Input grad_sums = kNoInput;
    Index hubs = 0;
    Output total = kNoOutput;
  };

  // `statistics` holds the scores, the values and, if it `saves_means`, those.
  EdgeAttention(Launcher& gpu, const EdgeAttentionInputs& in, void* statistics,
                bool saves_means = true)
      : gpu_(gpu),
        in_(in),
        scores_(statistics),
        values_(wide(statistics, in.channels).from(4 * rows_)),
        means_(saves_means ? values_.from(rows_ * in.channels) : kNoOutput) {}

  void forward(Output out, Addend addend = {}, Output copy = kNoOutput) const {
    kernel::edge_attention_project{.x = in_.x,
                                   .mask = in_.mask,
                                   .weight = in_.weight,
                                   .score = in_.score,
                                   .values = values_,
                                   .scores = scores_,
                                   .samples = in_.samples,
                                   .nodes = in_.edges.nodes,
                                   .in_channels = in_.in_channels,
                                   .channels = in_.channels}
        .launch(gpu_, per_item(rows_));
    kernel::edge_attention_forward{.indices = in_.edges.indices,
                                   .values = values_,
                                   .scores = scores_,
                                   .graph = in_.graph,
                                   .addend = addend.rows,
                                   .addend_mask = addend.mask,
                                   .out = out,
                                   .copy = copy,
                                   .means = means_,
                                   .slope = in_.negative_slope,
                                   .output_slope = in_.output_slope,
                                   .samples = in_.samples,
                                   .nodes = in_.edges.nodes,
                                   .count = in_.edges.count,
                                   .channels = in_.channels,
                                   .team = members_.team,
                                   .group = members_.group}
        .launch(gpu_, members_.grid);
  }

  // Returns the first three of the sums that remain: those of weight, score and graph.
  [[nodiscard]] Sums backward(const auto& call, const Upstream& given, Addend addend = {}) const {
    const Output upstream = new_rows(in_quads(in_.channels));
    const Output grad_projected = new_rows(projected_width(in_.channels));
    void* queries = gpu_.scratch(4 * rows_);
    // Few samples in a block, since each brings its own hubs.
    const Members members(in_.samples, in_.edges.nodes, in_.channels, 2);
    kernel::edge_attention_upstream{.first = given.first,
                                    .second = given.second,
                                    .third = given.third,
                                    .to_hubs = given.to_hubs,
                                    .grad_sums = given.grad_sums,
                                    .means = means_,
                                    .scores = scores_,
                                    .total = given.total,
                                    .upstream = upstream,
                                    .queries = queries,
                                    .grad_projected = grad_projected,
                                    .output_slope = in_.output_slope,
                                    .samples = in_.samples,
                                    .nodes = in_.edges.nodes,
                                    .channels = in_.channels,
                                    .hubs = given.hubs,
                                    .team = members.team,
                                    .group = members.group}
        .launch(gpu_, members.grid);
    const Index count = in_.edges.count;
    const Index parts = ceil_div(in_.samples, members_.in_warp());
    void* graph_parts = call.grad_graph != nullptr ? gpu_.scratch(parts * count) : nullptr;
    kernel::edge_attention_backward{.indices = in_.edges.indices,
                                    .values = values_,
                                    .scores = scores_,
                                    .graph = in_.graph,
                                    .score = in_.score,
                                    .upstream = upstream,
                                    .queries = queries,
                                    .grad_projected = grad_projected,
                                    .graph_parts = graph_parts,
                                    .slope = in_.negative_slope,
                                    .samples = in_.samples,
                                    .nodes = in_.edges.nodes,
                                    .count = count,
                                    .channels = in_.channels,
                                    .team = members_.team,
                                    .group = members_.group,
                                    .part = members_.in_warp()}
        .launch(gpu_, members_.grid);

    // The way back through the projection is the dense attention's.
    const Attention dense{.in = {.samples = in_.samples,
                                 .nodes = in_.edges.nodes,
                                 .in_channels = in_.in_channels,
                                 .channels = in_.channels,
                                 .negative_slope = in_.negative_slope,
                                 .x = in_.x,
                                 .weight = in_.weight,
                                 .score = in_.score,
                                 .graph = nullptr,
                                 .mask = in_.mask},
                          .projected = values_,
                          .graph = kNoInput};
    const auto [weight, score] = dense.maps(gpu_, grad_projected);
    weight.launch(gpu_, narrow(call.grad_x, in_.in_channels), addend, {&score});
    return {weight.weight(call.grad_weight),
            score.weight(call.grad_score),
            {wide(graph_parts, count), parts, count, narrow(call.grad_graph)}};
  }

 private:
  [[nodiscard]] Output new_rows(Index stride) const {
    return wide(gpu_.scratch(rows_ * stride), stride);
  }

  Launcher& gpu_;
  const EdgeAttentionInputs& in_;
  Index rows_ = in_.samples * in_.edges.nodes;
  Members members_{in_.samples, in_.edges.nodes, in_.channels};
  void* scores_;
  Output values_, means_;
};

inline void plan(const EdgeAttentionForward& call, Launcher& gpu) {
  const EdgeAttentionInputs& in = call.in;
  void* statistics = gpu.scratch(in.samples * in.edges.nodes * (in.channels + 4));
  EdgeAttention(gpu, in, statistics, /*saves_means=*/false).forward(narrow(call.out, in.channels));
}

// Alone, the operator saves no statistics, so the forward pass runs again.
inline void plan(const EdgeAttentionBackward& call, Launcher& gpu) {
  const EdgeAttentionInputs& in = call.in;
  const Index size = edge_statistics_size<Index>(in.edges.nodes, in.channels, /*hubs=*/0);
  const EdgeAttention attention(gpu, in, gpu.scratch(in.samples * size));
  attention.forward(kNoOutput);
  sum_parts(gpu, attention.backward(call, {narrow(call.grad_out, in.channels)}));
}

}  // namespace torch_ginar::kernels::gpu
