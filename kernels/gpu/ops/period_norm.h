// Launches of period_norm.cl and short_sliding_norm.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// A thread for each period takes constant time per entry, but coalesces only across series that lie
// side by side. Without those, direct sums stay the quicker up to a longer period.
inline bool is_summed_directly(const WindowLayout& sliding) {
  return sliding.period <= (sliding.stride < kSectorItems ? 32 : 8);
}

inline void plan(const PeriodNormForward& call, Launcher& gpu) {
  const PeriodNormInputs& in = call.in;
  const WindowLayout windows = in.sliding ? WindowLayout(in.windows) : in_teams(in.windows);
  if (!in.sliding) {
    kernel::disjoint_forward{.x = in.x,
                             .mask = in.mask,
                             .y = call.y,
                             .mean = call.mean,
                             .std = call.std,
                             .eps = in.eps,
                             .windows = windows}
        .launch(gpu, per_team(windows));
    return;
  }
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
                          .planes = gpu.scratch(4 * size),
                          .y = call.y,
                          .mean = call.mean,
                          .std = call.std,
                          .eps = in.eps,
                          .size = size,
                          .windows = windows}
      .launch(gpu, per_item(windows.count));
}

inline void plan(const PeriodNormBackward& call, Launcher& gpu) {
  const PeriodNormInputs& in = call.in;
  const WindowLayout windows = in.sliding ? WindowLayout(in.windows) : in_teams(in.windows);
  if (!in.sliding) {
    kernel::disjoint_backward{.x = in.x,
                              .mask = in.mask,
                              .grad_y = call.grad_y,
                              .grad_mean = call.grad_mean,
                              .grad_std = call.grad_std,
                              .grad_x = call.grad_x,
                              .eps = in.eps,
                              .windows = windows}
        .launch(gpu, per_team(windows));
    return;
  }
  const Index size = in.windows.outer * windows.series_size;
  void* planes = gpu.scratch(4 * size);
  if (is_summed_directly(windows)) {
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
  kernel::sliding_terms{.x = in.x,
                        .mask = in.mask,
                        .grad_y = call.grad_y,
                        .grad_mean = call.grad_mean,
                        .grad_std = call.grad_std,
                        .planes = planes,
                        .eps = in.eps,
                        .size = size,
                        .windows = windows}
      .launch(gpu, per_item(windows.count));
  kernel::sliding_backward{.x = in.x,
                           .mask = in.mask,
                           .planes = planes,
                           .grad_x = call.grad_x,
                           .size = size,
                           .windows = windows}
      .launch(gpu, per_item(windows.count));
}

}  // namespace torch_ginar::kernels::gpu
