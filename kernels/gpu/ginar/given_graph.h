// The launch of given_graph.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// Returns wide rows like those of x, of which only those of crowded variables are filled. A small
// graph has none of those.
inline void* crowded_sums(Launcher& gpu, const MixInputs& in, Input neighbours, Input x,
                          bool is_transposed) {
  if (in.adjacency == nullptr || in.nodes <= kThreadsPerBlock) return nullptr;
  void* sums = gpu.scratch(in.samples * in.nodes * in.channels);
  kernel::crowded_sums{.adjacency = in.adjacency,
                       .neighbours = neighbours,
                       .x = x,
                       .sums = sums,
                       .is_transposed = is_transposed,
                       .samples = in.samples,
                       .nodes = in.nodes,
                       .channels = in.channels}
      .launch(gpu, {result_blocks(in.nodes, in.samples * in_quads(in.channels))});
  return sums;
}

}  // namespace torch_ginar::kernels::gpu
