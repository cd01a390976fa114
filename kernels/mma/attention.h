// Launches of attention.cuh and attention_backward.cuh.
#pragma once

#include "kernels/mma/plan.h"

namespace torch_ginar::kernels::mma {

class Attention {
 public:
  // `rows` has room for the projection, and `graph` for the graph, if there is one.
  Attention(const Plan& plan, const AttentionInputs& in, float* rows, float* graph)
      : projected{.values = Plan::wide(rows, in.channels),
                  .as_query = rows + in.samples * in.nodes * in.channels,
                  .as_key = rows + in.samples * in.nodes * (in.channels + 1),
                  .graph = Plan::wide(graph, round_up(in.nodes, kTile)),
                  .samples = static_cast<int>(in.samples),
                  .nodes = static_cast<int>(in.nodes),
                  .slope = static_cast<float>(in.negative_slope),
                  .output_slope = static_cast<float>(in.output_slope)},
        plan_(plan),
        in_(in) {}

  // `in.graph` is read by neither of these.
  void project(const Matrix& graph, const KeyLists& keys = {}) const {
    const int row_blocks = Plan::blocks_for<Project>(ceil_div(rows(), kTile));
    const Index tiles = graph.data != nullptr ? tiled_graph_size(in_.nodes) / kTileSize : 0;
    plan_.launch(Project{.x = x(),
                         .weight = plan_.tensor(in_.weight, in_.in_channels),
                         .score = plan_.tensor(in_.score, in_.channels),
                         .graph = graph,
                         .mask = flags(in_.mask),
                         .projected = projected,
                         .keys = keys,
                         .row_blocks = row_blocks},
                 keys.lists + row_blocks + Plan::blocks_for<Project>(tiles));
  }

  void forward(const Matrix& graph, const Matrix& out, void* unrounded_out,
               void* statistics) const {
    const KeyLists keys = new_key_lists(attention_samples(plan_.width));
    project(graph, keys);
    plan_.launch(AttentionForward{.projected = projected,
                                  .keys = keys,
                                  .out = out,
                                  .unrounded_out = Plan::wide(unrounded_out, in_.channels),
                                  .statistics = static_cast<float*>(statistics)},
                 weighted_sum_blocks());
  }

  [[nodiscard]] Upstream new_upstream() const {
    return {.scaled = plan_.scratch(rows(), in_.channels),
            .terms = plan_.floats(in_.samples * kTermPlanes * padded_),
            .is_careful = integers(in_.samples),
            .block_keys = new_key_lists(attention_samples(plan_.width)),
            .run_keys = new_key_lists(run_samples_)};
  }

  // The graph's gradient comes in a part for each of these runs of samples.
  [[nodiscard]] Index runs() const { return ceil_div(in_.samples, run_samples_); }

  struct Gradients {
    Upstream upstream;
    float* graph_parts;
    Matrix addend = {};
    const void* addend_mask = nullptr;
    void *grad_x, *grad_weight, *grad_score;
  };

  void backward(const Gradients& call, ParameterGradients& parameters) const {
    const ScoreParts parts{.of_queries = plan_.floats(pair_blocks_ * in_.samples * padded_),
                           .of_keys = plan_.floats(pair_blocks_ * in_.samples * padded_)};
    plan_.launch(AttentionPairs{.projected = projected,
                                .upstream = call.upstream,
                                .parts = parts,
                                .graph_parts = call.graph_parts},
                 pair_blocks_ * pair_blocks_ * runs());
    const Matrix grad_values = plan_.scratch(rows(), in_.channels);
    const Matrix grad_scores = plan_.scratch(rows(), 2);
    plan_.launch(AttentionValues{.projected = projected,
                                 .upstream = call.upstream,
                                 .parts = parts,
                                 .weight = plan_.tensor(in_.weight, in_.in_channels),
                                 .score = plan_.tensor(in_.score, in_.channels),
                                 .addend = call.addend,
                                 .mask = flags(in_.mask),
                                 .addend_mask = flags(call.addend_mask),
                                 .grad_values = grad_values,
                                 .grad_scores = static_cast<float*>(grad_scores.data),
                                 .grad_x = plan_.tensor(call.grad_x, in_.in_channels)},
                 weighted_sum_blocks());
    parameters.add({.x = x(),
                    .grad_out = grad_values,
                    .mask = in_.mask,
                    .rows = rows(),
                    .grad_weight = call.grad_weight});
    parameters.add({.x = projected.values,
                    .grad_out = grad_scores,
                    .rows = rows(),
                    .grad_weight = call.grad_score});
  }

  [[nodiscard]] Index rows() const { return in_.samples * in_.nodes; }

  Projected projected;

 private:
  [[nodiscard]] Matrix x() const { return plan_.tensor(in_.x, in_.in_channels); }
  [[nodiscard]] int* integers(Index count) const {
    return static_cast<int*>(plan_.gpu.scratch(count));
  }
  [[nodiscard]] KeyLists new_key_lists(Index samples) const {
    const Index lists = ceil_div(in_.samples, samples);
    return {.mask = flags(in_.mask),
            .keys = integers(lists * padded_),
            .counts = integers(lists),
            .lists = static_cast<int>(lists),
            .samples = static_cast<int>(samples)};
  }
  [[nodiscard]] Index weighted_sum_blocks() const {
    return padded_ / kAttentionRows * ceil_div(in_.samples, attention_samples(plan_.width));
  }

  // Two rounds of the blocks that an H100 holds. More runs would only add parts. A run grows in
  // sixes, so that short ones end where the usual histories do, and with them their masks.
  static constexpr Index kWantedBlocks = 792, kLeastRun = 6;
  const Plan& plan_;
  AttentionInputs in_;
  Index padded_ = padded_nodes(projected.nodes);
  Index pair_blocks_ = pair_blocks(projected.nodes);
  Index run_samples_ = round_up(
      ceil_div(in_.samples, std::max<Index>(1, kWantedBlocks / (pair_blocks_ * pair_blocks_))),
      kLeastRun);
};

// Alone, the operator saves no projection, and both directions start by making it.
inline Attention lone_attention(const Plan& plan, const AttentionInputs& in) {
  return {plan, in, plan.floats(in.samples * in.nodes * (in.channels + 2)),
          in.graph != nullptr ? plan.floats(tiled_graph_size(in.nodes)) : nullptr};
}

inline bool serves(const AttentionInputs& in, const gpu::Launcher& gpu) {
  return has_kernels_for(gpu, in.samples, in.nodes, {in.channels, in.in_channels});
}

inline void run(const kernels::AttentionForward& call, gpu::Launcher& gpu) {
  const Plan plan(gpu, std::max(call.in.channels, call.in.in_channels));
  lone_attention(plan, call.in)
      .forward(plan.tensor(call.in.graph, call.in.nodes), plan.tensor(call.out, call.in.channels),
               call.unrounded_out, call.statistics);
}

inline void run(const AttentionBackward& call, gpu::Launcher& gpu) {
  const AttentionInputs& in = call.in;
  const Plan plan(gpu, std::max(in.channels, in.in_channels));
  const Attention attention = lone_attention(plan, in);
  attention.project(plan.tensor(in.graph, in.nodes));
  const Upstream upstream = attention.new_upstream();
  plan.launch(AttentionUpstream{.projected = attention.projected,
                                .out = Plan::wide(call.out, in.channels),
                                .grad_out = plan.tensor(call.grad_out, in.channels),
                                .statistics = static_cast<const float*>(call.statistics),
                                .upstream = upstream},
              in.samples + Plan::blocks_for<AttentionUpstream>(ceil_div(attention.rows(), kTile)));
  const Index square = in.nodes * in.nodes;
  float* graph_parts =
      call.grad_graph != nullptr ? plan.floats(attention.runs() * square) : nullptr;
  ParameterGradients parameters(plan);
  attention.backward({.upstream = upstream,
                      .graph_parts = graph_parts,
                      .grad_x = call.grad_x,
                      .grad_weight = call.grad_weight,
                      .grad_score = call.grad_score},
                     parameters);
  parameters.add_sum(
      {gpu::wide(graph_parts, square), attention.runs(), square, gpu::narrow(call.grad_graph)});
  parameters.launch();
}

}  // namespace torch_ginar::kernels::mma
