// Launches of cell.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// Both directions start from the normalised gates, [rows, outputs].
struct CellGates {
  CellGates(const CellInputs& in, Launcher& gpu)
      : rows(in.batch * in.steps * in.nodes),
        outputs(3 * in.channels),
        gates(gpu.scratch(rows * outputs)),
        inverse_std(gpu.scratch(3 * rows)) {
    kernel::cell_gates{.fixed = in.fixed,
                       .adaptive = in.adaptive,
                       .weight = in.weight,
                       .bias = in.bias,
                       .gates = gates,
                       .inverse_std = inverse_std,
                       .eps = in.eps,
                       .rows = rows,
                       .channels = in.channels}
        .launch(gpu, per_item(rows));
  }

  Index rows, outputs;
  void *gates, *inverse_std;
};

inline void plan(const CellForward& call, Launcher& gpu) {
  const CellInputs& in = call.in;
  kernel::cell_forward{.x = in.x,
                       .gates = CellGates(in, gpu).gates,
                       .norm_weight = in.norm_weight,
                       .norm_bias = in.norm_bias,
                       .initial = in.state,
                       .hidden = call.hidden,
                       .final_state = call.final_state,
                       .batch = in.batch,
                       .steps = in.steps,
                       .nodes = in.nodes,
                       .channels = in.channels}
      .launch(gpu, per_item(in.batch * in.nodes * in.channels));
}

inline void plan(const CellBackward& call, Launcher& gpu) {
  const CellInputs& in = call.in;
  const CellGates made(in, gpu);
  const Index outputs = made.outputs;
  const Index tracks = in.batch * in.nodes;
  const Output grad_gates = wide(gpu.scratch(made.rows * outputs), outputs);
  const Output norm_sums = wide(gpu.scratch(tracks * 2 * outputs), 2 * outputs);
  kernel::cell_backward{.x = in.x,
                        .gates = made.gates,
                        .norm_weight = in.norm_weight,
                        .norm_bias = in.norm_bias,
                        .initial = in.state,
                        .grad_hidden = call.grad_hidden,
                        .grad_final = call.grad_final_state,
                        .grad_gates = grad_gates.buffer,
                        .norm_sums = norm_sums.buffer,
                        .grad_x = call.grad_x,
                        .grad_initial = call.grad_state,
                        .batch = in.batch,
                        .steps = in.steps,
                        .nodes = in.nodes,
                        .channels = in.channels}
      .launch(gpu, per_item(tracks * in.channels));
  kernel::cell_gates_backward{.weight = in.weight,
                              .gates = made.gates,
                              .inverse_std = made.inverse_std,
                              .grad_gates = grad_gates.buffer,
                              .grad_fixed = call.grad_fixed,
                              .grad_adaptive = call.grad_adaptive,
                              .rows = made.rows,
                              .channels = in.channels}
      .launch(gpu, per_item(made.rows));

  const Index blocks = 2 * result_blocks(outputs, in.channels);
  const Parts parts(made.rows, blocks, Index{8} * kGroup);
  const Index size = outputs * 2 * in.channels;
  void* weight_parts = gpu.scratch(parts.count * size);
  void* bias_parts = gpu.scratch(parts.count * outputs);
  kernel::cell_weight_backward{.fixed = in.fixed,
                               .adaptive = in.adaptive,
                               .grad_gates = grad_gates.buffer,
                               .weight_parts = weight_parts,
                               .bias_parts = bias_parts,
                               .rows = made.rows,
                               .channels = in.channels,
                               .part_rows = parts.length}
      .launch(gpu, {blocks * parts.count});
  sum_parts(gpu, {{{wide(weight_parts, size), parts.count, size, narrow(call.grad_weight)},
                   {wide(bias_parts, outputs), parts.count, outputs, narrow(call.grad_bias)},
                   {norm_sums, tracks, outputs, narrow(call.grad_norm_weight)},
                   {norm_sums.from(outputs), tracks, outputs, narrow(call.grad_norm_bias)}}});
}

}  // namespace torch_ginar::kernels::gpu
