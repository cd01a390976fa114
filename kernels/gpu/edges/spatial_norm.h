// Launches of edges/spatial_norm.cl.
#pragma once

#include "kernels/gpu/edges/edges.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const EdgeNormForward& call, Launcher& gpu) {
  const EdgeNormInputs& in = call.in;
  const Index rows = in.samples * in.edges.nodes;
  kernel::edge_norm_forward{.indices = in.edges.indices,
                            .x = in.x,
                            .weights = in.weights,
                            .mask = in.mask,
                            .y = call.y,
                            .mean = call.mean,
                            .std = call.std,
                            .eps = in.eps,
                            .rows = rows,
                            .nodes = in.edges.nodes,
                            .count = in.edges.count,
                            .channels = in.channels}
      .launch(gpu, per_item(rows * in.channels));
}

inline void plan(const EdgeNormBackward& call, Launcher& gpu) {
  const EdgeNormInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  const Index size = steps.rows * in.channels;
  void* planes = gpu.scratch(4 * size);
  void* directs = gpu.scratch(size);
  void* totals = gpu.scratch(steps.rows);
  kernel::edge_norm_terms{.indices = in.edges.indices,
                          .x = in.x,
                          .weights = in.weights,
                          .mask = in.mask,
                          .grad_y = call.grad_y,
                          .grad_mean = call.grad_mean,
                          .grad_std = call.grad_std,
                          .planes = planes,
                          .directs = directs,
                          .totals = totals,
                          .eps = in.eps,
                          .rows = steps.rows,
                          .nodes = in.edges.nodes,
                          .count = in.edges.count,
                          .channels = in.channels}
      .launch(gpu, per_item(size));
  kernel::edge_norm_backward_values{.indices = in.edges.indices,
                                    .x = in.x,
                                    .weights = in.weights,
                                    .mask = in.mask,
                                    .planes = planes,
                                    .directs = directs,
                                    .totals = totals,
                                    .grad_x = call.grad_x,
                                    .rows = steps.rows,
                                    .nodes = in.edges.nodes,
                                    .count = in.edges.count,
                                    .channels = in.channels}
      .launch(gpu, per_item(size));
  if (call.grad_weights == nullptr) return;
  void* terms = steps.new_plane();
  kernel::edge_norm_backward_weights{.indices = in.edges.indices,
                                     .x = in.x,
                                     .mask = in.mask,
                                     .planes = planes,
                                     .totals = totals,
                                     .terms = terms,
                                     .samples = in.samples,
                                     .nodes = in.edges.nodes,
                                     .count = in.edges.count,
                                     .channels = in.channels}
      .launch(gpu, steps.per_edge());
  sum_parts(gpu, {steps.over_samples(terms, call.grad_weights)});
}

}  // namespace torch_ginar::kernels::gpu
