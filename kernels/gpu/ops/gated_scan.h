// Launches of gated_scan.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const ScanForward& call, Launcher& gpu) {
  const ScanInputs& in = call.in;
  kernel::scan_forward{.candidate = in.candidate,
                       .forget = in.forget,
                       .reset = in.reset,
                       .skip = in.skip,
                       .initial = in.state,
                       .hidden = call.hidden,
                       .final_state = call.final_state,
                       .batch = in.batch,
                       .steps = in.steps,
                       .width = in.width}
      .launch(gpu, per_item(in.batch * in.width));
}

inline void plan(const ScanBackward& call, Launcher& gpu) {
  const ScanInputs& in = call.in;
  kernel::scan_backward{.candidate = in.candidate,
                        .forget = in.forget,
                        .reset = in.reset,
                        .skip = in.skip,
                        .initial = in.state,
                        .grad_hidden = call.grad_hidden,
                        .grad_final = call.grad_final_state,
                        .earlier = gpu.scratch(in.batch * in.steps * in.width),
                        .grad_candidate = call.grad_candidate,
                        .grad_forget = call.grad_forget,
                        .grad_reset = call.grad_reset,
                        .grad_skip = call.grad_skip,
                        .grad_initial = call.grad_state,
                        .batch = in.batch,
                        .steps = in.steps,
                        .width = in.width}
      .launch(gpu, per_item(in.batch * in.width));
}

}  // namespace torch_ginar::kernels::gpu
