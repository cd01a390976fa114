// Launches of period_norm.cl and of the two kinds of sliding norm.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// A thread for each period takes constant time per entry, but needs scratch. Direct sums stay the
// quicker up to a longer period where a block finds its windows' entries in its own cache.
inline bool is_summed_directly(const WindowLayout& sliding) {
  return sliding.period <= (sliding.stride < kSectorItems ? 32 : 8);
}

inline void plan(const PeriodNormForward& call, Launcher& gpu) {
  const PeriodNormInputs& in = call.in;
  if (!in.sliding) {
    const Portions portions(in.windows);
    kernel::disjoint_forward{.x = in.x,
                             .mask = in.mask,
                             .y = call.y,
                             .mean = call.mean,
                             .std = call.std,
                             .eps = in.eps,
                             .is_side_by_side = portions.is_side_by_side,
                             .size = portions.size,
                             .windows = portions.windows}
        .launch(gpu, per_team(portions.windows));
    return;
  }
  const WindowLayout windows(in.windows);
  const Index size = in.windows.outer * windows.series_size;
  if (is_summed_directly(windows)) {
    kernel::short_sliding_forward{.x = in.x,
                                  .mask = in.mask,
                                  .y = call.y,
                                  .mean = call.mean,
                                  .std = call.std,
                                  .eps = in.eps,
                                  .size = size,
                                  .series_size = windows.series_size,
                                  .stride = windows.stride,
                                  .period = windows.period}
        .launch(gpu, per_item(size));
    return;
  }
  kernel::sliding_forward{.x = in.x,
                          .mask = in.mask,
                          .planes = gpu.scratch(4 * windows.period * in.windows.count()),
                          .y = call.y,
                          .mean = call.mean,
                          .std = call.std,
                          .eps = in.eps,
                          .windows = windows}
      .launch(gpu, per_item(in.windows.count()));
}

inline void plan(const PeriodNormBackward& call, Launcher& gpu) {
  const PeriodNormInputs& in = call.in;
  if (!in.sliding) {
    const Portions portions(in.windows);
    kernel::disjoint_backward{.x = in.x,
                              .mask = in.mask,
                              .grad_y = call.grad_y,
                              .grad_mean = call.grad_mean,
                              .grad_std = call.grad_std,
                              .grad_x = call.grad_x,
                              .eps = in.eps,
                              .is_side_by_side = portions.is_side_by_side,
                              .size = portions.size,
                              .windows = portions.windows}
        .launch(gpu, per_team(portions.windows));
    return;
  }
  const WindowLayout windows(in.windows);
  const Index size = in.windows.outer * windows.series_size;
  if (is_summed_directly(windows)) {
    void* planes = gpu.scratch(4 * size);
    kernel::short_sliding_terms{.x = in.x,
                                .mask = in.mask,
                                .grad_y = call.grad_y,
                                .grad_mean = call.grad_mean,
                                .grad_std = call.grad_std,
                                .planes = planes,
                                .eps = in.eps,
                                .size = size,
                                .series_size = windows.series_size,
                                .stride = windows.stride,
                                .period = windows.period}
        .launch(gpu, per_item(size));
    kernel::short_sliding_backward{.x = in.x,
                                   .mask = in.mask,
                                   .planes = planes,
                                   .grad_x = call.grad_x,
                                   .size = size,
                                   .series_size = windows.series_size,
                                   .stride = windows.stride,
                                   .period = windows.period}
        .launch(gpu, per_item(size));
    return;
  }
  void* planes = gpu.scratch(4 * windows.period * in.windows.count());
  void* ends = gpu.scratch(2 * in.windows.count());
  kernel::sliding_terms{.x = in.x,
                        .mask = in.mask,
                        .grad_y = call.grad_y,
                        .grad_mean = call.grad_mean,
                        .grad_std = call.grad_std,
                        .planes = planes,
                        .ends = ends,
                        .eps = in.eps,
                        .windows = windows}
      .launch(gpu, per_item(in.windows.count()));
  kernel::sliding_backward{.x = in.x,
                           .mask = in.mask,
                           .planes = planes,
                           .ends = ends,
                           .grad_x = call.grad_x,
                           .windows = windows}
      .launch(gpu, per_item(in.windows.count()));
}

}  // namespace torch_ginar::kernels::gpu
