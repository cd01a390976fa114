// Launches of cell.cuh and cell_backward.cuh.
#pragma once

#include "kernels/mma/plan.h"

namespace torch_ginar::kernels::mma {

class CellPlan {
 public:
  struct Operands {
    Matrix x, fixed, adaptive;
  };

  // The tensors x, fixed and adaptive of `in` are not read.
  CellPlan(const Plan& plan, const CellInputs& in, bool is_gelu, const Operands& operands)
      : cell{.tracks = {static_cast<int>(in.batch), static_cast<int>(in.steps),
                        static_cast<int>(in.nodes)},
             .x = operands.x,
             .fixed = operands.fixed,
             .adaptive = operands.adaptive,
             .weight = plan.tensor(in.weight, 2 * in.channels),
             .bias = plan.tensor(in.bias, 3 * in.channels),
             .norm_weight = plan.tensor(in.norm_weight, 3 * in.channels),
             .norm_bias = plan.tensor(in.norm_bias, 3 * in.channels),
             .initial = plan.tensor(in.state, in.channels),
             .packed = plan.width > kTile ? plan.floats(packed_gates_size(plan.width)) : nullptr,
             .eps = static_cast<float>(in.eps),
             .is_gelu = is_gelu},
        plan_(plan),
        in_(in) {
    if (cell.packed == nullptr) return;
    plan.launch(PackGates{cell},
                Plan::blocks_for<PackGates>(Index{6} * plan.width * plan.width / kTileSize));
  }

  // With a `graph`, it first fills `fixed`.
  void forward(void* hidden, void* final_state, const std::optional<GivenGraph>& graph = {}) const {
    plan_.launch(CellForward{.cell = cell,
                             .propagates = graph.has_value(),
                             .graph = graph.value_or(GivenGraph{}),
                             .hidden = plan_.tensor(hidden, in_.channels),
                             .final_state = plan_.tensor(final_state, in_.channels)},
                 blocks());
  }

  // `call` is a CellBackward or a GinarBackward.
  void backward(const auto& call, const Operands& grads, ParameterGradients& parameters,
                const float* conv_statistics = nullptr, float* conv_averages = nullptr) const {
    const Index channels = in_.channels;
    const Index rows = in_.batch * in_.steps * in_.nodes;
    const Matrix grad_gates = plan_.scratch(rows, 3 * channels);
    const Matrix norm_parts = plan_.scratch(blocks(), 6 * channels);
    const Index states = in_.batch * in_.nodes * ((in_.steps - 1) / kTile);
    plan_.launch(CellBackward{.cell = cell,
                              .grad_hidden = plan_.tensor(call.grad_hidden, channels),
                              .grad_final = plan_.tensor(call.grad_final_state, channels),
                              .grad_x = grads.x,
                              .grad_fixed = grads.fixed,
                              .grad_adaptive = grads.adaptive,
                              .grad_initial = plan_.tensor(call.grad_state, channels),
                              .grad_gates = grad_gates,
                              .states = states > 0 ? plan_.scratch(states, channels) : Matrix{},
                              .norm_parts = static_cast<float*>(norm_parts.data),
                              .conv_statistics = conv_statistics,
                              .conv_averages = conv_averages},
                 blocks());
    parameters.add({.x = cell.fixed,
                    .more_x = cell.adaptive,
                    .grad_out = grad_gates,
                    .rows = rows,
                    .grad_weight = call.grad_weight,
                    .grad_bias = call.grad_bias});
    const int half = norm_parts.columns / 2;
    parameters.add_sum(norm_parts.part(0, half), blocks(), call.grad_norm_weight);
    parameters.add_sum(norm_parts.part(half, half), blocks(), call.grad_norm_bias);
  }

  Cell cell;

 private:
  // Each block first gathers the parameters, so there are few, and their warps take equal turns.
  [[nodiscard]] Index blocks() const {
    const Index all = Plan::blocks_for<CellForward>(in_.batch * in_.nodes);
    return ceil_div(all, ceil_div(all, kMostBlocks));
  }

  static constexpr Index kMostBlocks = 1584;
  const Plan& plan_;
  CellInputs in_;
};

inline CellPlan cell_of(const Plan& plan, const CellInputs& in) {
  return {plan,
          in,
          /*is_gelu=*/false,
          {.x = plan.tensor(in.x, in.channels),
           .fixed = plan.tensor(in.fixed, in.channels),
           .adaptive = plan.tensor(in.adaptive, in.channels)}};
}

inline bool serves(const CellInputs& in, const gpu::Launcher& gpu) {
  return has_kernels_for(gpu, in.batch * in.steps, in.nodes, {in.channels});
}

inline void run(const kernels::CellForward& call, gpu::Launcher& gpu) {
  const Plan plan(gpu, call.in.channels);
  cell_of(plan, call.in).forward(call.hidden, call.final_state);
}

inline void run(const kernels::CellBackward& call, gpu::Launcher& gpu) {
  const Index channels = call.in.channels;
  const Plan plan(gpu, channels);
  ParameterGradients parameters(plan);
  cell_of(plan, call.in)
      .backward(call,
                {.x = plan.tensor(call.grad_x, channels),
                 .fixed = plan.tensor(call.grad_fixed, channels),
                 .adaptive = plan.tensor(call.grad_adaptive, channels)},
                parameters);
  parameters.launch();
}

}  // namespace torch_ginar::kernels::mma
