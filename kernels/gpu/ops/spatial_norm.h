// Launches of spatial_norm.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

inline const void* transposed(Launcher& gpu, const void* square, Index side) {
  void* result = gpu.scratch(side * side);
  const Index tiles = ceil_div(side, kGroup);
  kernel::transpose_square{.source = square, .target = result, .side = side}.launch(
      gpu, {tiles * tiles});
  return result;
}

inline Grid per_chunk(const SpatialNormInputs& in) {
  return per_variable(in.samples * ceil_div(in.channels, kSpatialChannels), in.nodes);
}

inline void plan(const SpatialNormForward& call, Launcher& gpu) {
  const SpatialNormInputs& in = call.in;
  kernel::spatial_forward{.x = in.x,
                          .by_neighbour = transposed(gpu, in.weights, in.nodes),
                          .mask = in.mask,
                          .y = call.y,
                          .mean = call.mean,
                          .std = call.std,
                          .statistics = call.statistics,
                          .nodes = in.nodes,
                          .channels = in.channels,
                          .eps = in.eps}
      .launch(gpu, per_chunk(in));
}

inline void plan(const SpatialNormBackward& call, Launcher& gpu) {
  const SpatialNormInputs& in = call.in;
  const Index size = in.samples * in.nodes * in.channels;
  void* planes = gpu.scratch(5 * size);
  void* lifts = gpu.scratch(in.samples * in.nodes);
  kernel::spatial_terms{.x = in.x,
                        .by_neighbour = transposed(gpu, in.weights, in.nodes),
                        .mask = in.mask,
                        .grad_y = call.grad_y,
                        .grad_mean = call.grad_mean,
                        .grad_std = call.grad_std,
                        .planes = planes,
                        .lifts = lifts,
                        .size = size,
                        .nodes = in.nodes,
                        .channels = in.channels,
                        .eps = in.eps}
      .launch(gpu, per_chunk(in));
  kernel::spatial_backward_values{.x = in.x,
                                  .weights = in.weights,
                                  .mask = in.mask,
                                  .planes = planes,
                                  .lifts = lifts,
                                  .grad_x = call.grad_x,
                                  .size = size,
                                  .nodes = in.nodes,
                                  .channels = in.channels}
      .launch(gpu, per_chunk(in));
  if (call.grad_weights == nullptr) return;

  const Index tiles = ceil_div(in.nodes, kThreadsPerBlock) * ceil_div(in.nodes, kGroup);
  const Parts parts(in.samples, tiles, 1);
  void* partial = gpu.scratch(parts.count * in.nodes * in.nodes);
  kernel::spatial_backward_weights{.x = in.x,
                                   .mask = in.mask,
                                   .planes = planes,
                                   .lifts = lifts,
                                   .partial = partial,
                                   .size = size,
                                   .samples = in.samples,
                                   .part_samples = parts.length,
                                   .nodes = in.nodes,
                                   .channels = in.channels}
      .launch(gpu, {tiles * parts.count});
  const Index square = in.nodes * in.nodes;
  sum_parts(gpu, {{{wide(partial, square), parts.count, square, narrow(call.grad_weights)}}});
}

}  // namespace torch_ginar::kernels::gpu
