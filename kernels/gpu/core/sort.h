// Launches of sort.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// `positions` is one column of [samples x nodes] rows, and `list` gets two reals for each.
inline void sort(Launcher& gpu, Input positions, const void* mask, Index samples, Index nodes,
                 void* list) {
  constexpr Index kRun = Index{4} * kThreadsPerBlock;
  constexpr Index kMergedAtOnce = 8;
  int merges = 0;
  for (Index length = kRun; length < nodes; length *= kMergedAtOnce) ++merges;
  void* spare = merges > 0 ? gpu.scratch(2 * samples * nodes) : nullptr;
  // They swap at each merge, and the last one fills `list`.
  if (merges % 2 == 1) std::swap(list, spare);
  kernel::sort_runs{
      .positions = positions, .mask = mask, .list = list, .samples = samples, .nodes = nodes}
      .launch(gpu, {samples * ceil_div(nodes, kRun)});
  for (Index length = kRun; length < nodes; length *= kMergedAtOnce) {
    std::swap(list, spare);
    kernel::merge_runs{.runs = spare,
                       .list = list,
                       .samples = samples,
                       .nodes = nodes,
                       .length = length,
                       .merged_length = length * kMergedAtOnce}
        .launch(gpu, per_item(samples * nodes));
  }
}

}  // namespace torch_ginar::kernels::gpu
