// Launches of local_softmax.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const LocalSoftmaxForward& call, Launcher& gpu) {
  const Portions portions(call.groups);
  kernel::softmax_forward{.x = call.x,
                          .mask = call.mask,
                          .y = call.y,
                          .is_side_by_side = portions.is_side_by_side,
                          .size = portions.size,
                          .windows = portions.windows}
      .launch(gpu, per_team(portions.windows));
}

inline void plan(const LocalSoftmaxBackward& call, Launcher& gpu) {
  const Portions portions(call.groups);
  kernel::softmax_backward{.y = call.y,
                           .grad_y = call.grad_y,
                           .grad_x = call.grad_x,
                           .is_side_by_side = portions.is_side_by_side,
                           .size = portions.size,
                           .windows = portions.windows}
      .launch(gpu, per_team(portions.windows));
}

// The teams suit a group of the average size.
inline WindowLayout in_teams(const IndexedGroups& groups) {
  const Index average = ceil_div(groups.length, groups.count);
  const WindowLayout even =
      in_teams(Windows{groups.outer, groups.count * average, groups.inner, average, 1}, 1, 12);
  WindowLayout table(Windows{groups.outer, groups.count, groups.inner, 1, 1});
  table.team_bits = even.team_bits;
  table.spacing_bits = even.spacing_bits;
  return table;
}

inline void plan(const IndexedSoftmaxForward& call, Launcher& gpu) {
  const WindowLayout table = in_teams(call.groups);
  kernel::indexed_softmax_forward{.x = call.x,
                                  .mask = call.mask,
                                  .y = call.y,
                                  .starts = call.groups.starts,
                                  .order = call.groups.order,
                                  .length = call.groups.length,
                                  .windows = table}
      .launch(gpu, per_team(table));
}

inline void plan(const IndexedSoftmaxBackward& call, Launcher& gpu) {
  const WindowLayout table = in_teams(call.groups);
  kernel::indexed_softmax_backward{.y = call.y,
                                   .grad_y = call.grad_y,
                                   .grad_x = call.grad_x,
                                   .starts = call.groups.starts,
                                   .order = call.groups.order,
                                   .length = call.groups.length,
                                   .windows = table}
      .launch(gpu, per_team(table));
}

}  // namespace torch_ginar::kernels::gpu
