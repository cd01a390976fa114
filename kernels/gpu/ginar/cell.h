// Launches of cell.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// Both directions start from the normalised gates, [rows, outputs].
struct CellGates {
  CellGates(const CellInputs& in, Launcher& gpu)
      : rows(in.batch * in.steps * in.nodes),
        outputs(3 * in.channels),
        width(2 * in.channels + 1),
        norms({.outer = 3 * rows,
               .length = in.channels,
               .inner = 1,
               .period = in.channels,
               .dilation = 1}),
        joined(gpu.scratch(rows * width)),
        matrix(gpu.scratch(outputs * width)),
        gates(gpu.scratch(rows * outputs)),
        inverse_std(gpu.scratch(norms.count)) {
    kernel::cell_operands{.fixed = in.fixed,
                          .adaptive = in.adaptive,
                          .weight = in.weight,
                          .bias = in.bias,
                          .joined = joined,
                          .matrix = matrix,
                          .rows = rows,
                          .channels = in.channels}
        .launch(gpu, per_item(std::max(rows, outputs) * width));
    multiply(gpu,
             {.a = {joined, width, 1},
              .b = {matrix, 1, width},
              .rows = rows,
              .columns = outputs,
              .depth = width},
             {.wide = gates});
    kernel::cell_normalise{.gates = gates,
                           .inverse_std = inverse_std,
                           .eps = in.eps,
                           .count = norms.count,
                           .channels = in.channels,
                           .team = team_for(norms)}
        .launch(gpu, per_team(norms));
  }

  Index rows, outputs, width;
  WindowLayout norms;  // one for each gate of each row
  void *joined, *matrix, *gates, *inverse_std;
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
  void* grad_gates = gpu.scratch(made.rows * outputs);
  void* norm_sums = gpu.scratch(tracks * 2 * outputs);
  kernel::cell_backward{.x = in.x,
                        .gates = made.gates,
                        .norm_weight = in.norm_weight,
                        .norm_bias = in.norm_bias,
                        .initial = in.state,
                        .grad_hidden = call.grad_hidden,
                        .grad_final = call.grad_final_state,
                        .grad_gates = grad_gates,
                        .norm_sums = norm_sums,
                        .grad_x = call.grad_x,
                        .grad_initial = call.grad_state,
                        .batch = in.batch,
                        .steps = in.steps,
                        .nodes = in.nodes,
                        .channels = in.channels}
      .launch(gpu, per_item(tracks * in.channels));
  kernel::cell_normalise_backward{.gates = made.gates,
                                  .inverse_std = made.inverse_std,
                                  .grad = grad_gates,
                                  .count = made.norms.count,
                                  .channels = in.channels,
                                  .team = team_for(made.norms)}
      .launch(gpu, per_team(made.norms));

  const auto send_to_input = [&](Index first_column, void* grad_input) {
    multiply(gpu,
             {.a = {grad_gates, outputs, 1},
              .b = {made.matrix, made.width, 1, first_column},
              .rows = made.rows,
              .columns = in.channels,
              .depth = outputs},
             {.narrow = grad_input});
  };
  send_to_input(0, call.grad_fixed);
  send_to_input(in.channels, call.grad_adaptive);

  const Partial matrices = deep_product(gpu, {.a = {grad_gates, 1, outputs},
                                              .b = {made.joined, made.width, 1},
                                              .rows = outputs,
                                              .columns = made.width,
                                              .depth = made.rows});
  const Operand ones{made.joined, 0, 0, made.width - 1};
  const Partial norms = deep_product(gpu, {.a = ones,
                                           .b = {norm_sums, 2 * outputs, 1},
                                           .rows = 1,
                                           .columns = 2 * outputs,
                                           .depth = tracks});
  kernel::cell_parameters{.matrices = matrices.data,
                          .norms = norms.data,
                          .weight = call.grad_weight,
                          .bias = call.grad_bias,
                          .norm_weight = call.grad_norm_weight,
                          .norm_bias = call.grad_norm_bias,
                          .matrix_parts = matrices.parts,
                          .norm_parts = norms.parts,
                          .channels = in.channels}
      .launch(gpu, per_item(outputs * (made.width + 2)));
}

}  // namespace torch_ginar::kernels::gpu
