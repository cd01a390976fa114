// Launches of gates.cl and cell.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// Both directions start from the normalised gates, which the constructor computes.
class Cell {
 public:
  // What cell_gates fills `joined` from. Without a source, that half is there already.
  struct Sources {
    Input unpropagated = kNoInput;
    const void* adjacency = nullptr;
    Input neighbours = kNoInput;
    const void* crowded = nullptr;
    const void* adaptive = nullptr;
  };

  // The tensors x, fixed and adaptive of `in` are not read.
  Cell(Launcher& gpu, const CellInputs& in, bool is_gelu, Input x, Output joined,
       const Sources& sources)
      : rows(in.batch * in.steps * in.nodes),
        gates(gpu.scratch(3 * rows * in.channels)),
        inverse_std(gpu.scratch(3 * rows)),
        gpu_(gpu),
        in_(in),
        is_gelu_(is_gelu),
        x_(x),
        joined_(joined) {
    kernel::cell_gates{.unpropagated = sources.unpropagated,
                       .adjacency = sources.adjacency,
                       .neighbours = sources.neighbours,
                       .crowded = sources.crowded,
                       .adaptive = sources.adaptive,
                       .joined = joined,
                       .weight = in.weight,
                       .bias = in.bias,
                       .gates = gates,
                       .inverse_std = inverse_std,
                       .eps = in.eps,
                       .rows = rows,
                       .nodes = in.nodes,
                       .channels = in.channels}
        .launch(gpu, per_item(rows));
  }

  void forward(void* hidden, void* final_state) const {
    kernel::cell_forward{.x = x_,
                         .gates = gates,
                         .norm_weight = in_.norm_weight,
                         .norm_bias = in_.norm_bias,
                         .initial = in_.state,
                         .hidden = hidden,
                         .final_state = final_state,
                         .batch = in_.batch,
                         .steps = in_.steps,
                         .nodes = in_.nodes,
                         .channels = in_.channels,
                         .is_gelu = is_gelu_}
        .launch(gpu_, per_channel());
  }

  struct Pending {
    void* grad_gates;  // still to go through the norms, before the map is launched
    MapGradient map;
    Unsummed norm_weight, norm_bias;
  };

  // `call` is a CellBackward or a GinarBackward.
  Pending through_scan(const auto& call, Output grad_x) const {
    const Index outputs = 3 * in_.channels;
    const Index tracks = in_.batch * in_.nodes;
    void* grad_gates = gpu_.scratch(rows * outputs);
    const Output norm_sums = wide(gpu_.scratch(tracks * 2 * outputs), 2 * outputs);
    kernel::cell_backward{.x = x_,
                          .gates = gates,
                          .norm_weight = in_.norm_weight,
                          .norm_bias = in_.norm_bias,
                          .initial = in_.state,
                          .grad_hidden = call.grad_hidden,
                          .grad_final = call.grad_final_state,
                          .grad_gates = grad_gates,
                          .norm_sums = norm_sums.buffer,
                          .grad_x = grad_x,
                          .grad_initial = call.grad_state,
                          .batch = in_.batch,
                          .steps = in_.steps,
                          .nodes = in_.nodes,
                          .channels = in_.channels,
                          .is_gelu = is_gelu_}
        .launch(gpu_, per_channel());
    const LinearMap map{
        .x = joined_, .rows = rows, .in_channels = 2 * in_.channels, .channels = outputs};
    return {.grad_gates = grad_gates,
            .map = {gpu_, map, wide(grad_gates, outputs), /*has_bias=*/true},
            .norm_weight = {norm_sums, tracks, outputs, narrow(call.grad_norm_weight)},
            .norm_bias = {norm_sums.from(outputs), tracks, outputs, narrow(call.grad_norm_bias)}};
  }

  Index rows;
  void *gates, *inverse_std;

 private:
  [[nodiscard]] Grid per_channel() const { return per_item(in_.batch * in_.nodes * in_.channels); }

  Launcher& gpu_;
  CellInputs in_;
  bool is_gelu_;
  Input x_, joined_;
};

inline Cell cell_of(Launcher& gpu, const CellInputs& in) {
  void* joined = gpu.scratch(2 * in.batch * in.steps * in.nodes * in.channels);
  return {gpu,
          in,
          /*is_gelu=*/false,
          narrow(in.x, in.channels),
          wide(joined, 2 * in.channels),
          {.unpropagated = narrow(in.fixed, in.channels), .adaptive = in.adaptive}};
}

inline void plan(const CellForward& call, Launcher& gpu) {
  cell_of(gpu, call.in).forward(call.hidden, call.final_state);
}

inline void plan(const CellBackward& call, Launcher& gpu) {
  const CellInputs& in = call.in;
  const Cell cell = cell_of(gpu, in);
  const Cell::Pending pending = cell.through_scan(call, narrow(call.grad_x, in.channels));
  kernel::cell_gates_backward{.weight = in.weight,
                              .gates = cell.gates,
                              .inverse_std = cell.inverse_std,
                              .grad_gates = pending.grad_gates,
                              .grad_fixed = call.grad_fixed,
                              .grad_adaptive = call.grad_adaptive,
                              .rows = cell.rows,
                              .channels = in.channels}
      .launch(gpu, per_item(cell.rows));
  pending.map.launch(gpu, kNoOutput);
  sum_parts(gpu, {pending.map.weight(call.grad_weight), pending.map.bias(call.grad_bias),
                  pending.norm_weight, pending.norm_bias});
}

}  // namespace torch_ginar::kernels::gpu
