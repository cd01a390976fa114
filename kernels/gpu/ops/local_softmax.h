// Launches of local_softmax.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const LocalSoftmaxForward& call, Launcher& gpu) {
  const WindowLayout groups = in_teams(call.groups);
  kernel::softmax_forward{.x = call.x, .mask = call.mask, .y = call.y, .windows = groups}.launch(
      gpu, per_team(groups));
}

inline void plan(const LocalSoftmaxBackward& call, Launcher& gpu) {
  const WindowLayout groups = in_teams(call.groups);
  kernel::softmax_backward{
      .y = call.y, .grad_y = call.grad_y, .grad_x = call.grad_x, .windows = groups}
      .launch(gpu, per_team(groups));
}

}  // namespace torch_ginar::kernels::gpu
