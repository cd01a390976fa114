// Launches of scnn/graph.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const SimilarityForward& call, Launcher& gpu) {
  const SimilarityInputs& in = call.in;
  kernel::similarity_forward{
      .embedding = in.embedding,
      .weights = gpu.is_narrow() ? gpu.scratch(in.nodes * in.nodes) : call.graph,
      .graph = call.graph,
      .nodes = in.nodes,
      .rank = in.rank}
      .launch(gpu, {in.nodes});
}

inline void plan(const SimilarityBackward& call, Launcher& gpu) {
  const SimilarityInputs& in = call.in;
  void* grad_scores = gpu.scratch(in.nodes * in.nodes);
  kernel::similarity_scores_backward{.embedding = in.embedding,
                                     .grad_graph = call.grad_graph,
                                     .grad_scores = grad_scores,
                                     .nodes = in.nodes,
                                     .rank = in.rank}
      .launch(gpu, {in.nodes});
  kernel::similarity_backward{.embedding = in.embedding,
                              .grad_scores = grad_scores,
                              .both = gpu.scratch(in.nodes * in.nodes),
                              .grad_embedding = call.grad_embedding,
                              .nodes = in.nodes,
                              .rank = in.rank}
      .launch(gpu, {in.nodes});
}

}  // namespace torch_ginar::kernels::gpu
