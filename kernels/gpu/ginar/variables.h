// Launches of variables.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// Writes the learned graph and the given one's neighbours. Returns the embedding's bias [N, E].
inline void* prepare_variables(Launcher& gpu, const GinarInputs& in, Output learned,
                               Output neighbours) {
  const MixInputs& mix = in.mix;
  void* node_bias = gpu.scratch(mix.nodes * mix.features);
  kernel::ginar_variables{.source = mix.source,
                          .target = mix.target,
                          .embedding = in.embedding,
                          .embedding_weight = in.embedding_weight,
                          .conv_bias = in.embedding_bias,
                          .adjacency = mix.adjacency,
                          .learned = learned.buffer,
                          .neighbours = neighbours.buffer,
                          .node_bias = node_bias,
                          .learned_start = learned.start,
                          .learned_stride = learned.stride,
                          .neighbours_start = neighbours.start,
                          .nodes = mix.nodes,
                          .rank = mix.rank,
                          .features = mix.features,
                          .embedding_size = in.embedding_size}
      .launch(gpu, {mix.nodes});
  return node_bias;
}

struct VariableGradients {
  Output of_scores, of_node_bias;
};

// From the parts of the learned graph's gradient, and of the bias's, to those of `source` and of
// the embedding. The two that it returns are still to be summed over the variables.
inline VariableGradients variables_backward(Launcher& gpu, const GinarBackward& call,
                                            void* graph_parts, Index runs, const void* bias_parts,
                                            Index bias_count) {
  const MixInputs& mix = call.in.mix;
  const VariableGradients found{wide(gpu.scratch(mix.nodes * mix.nodes), mix.nodes),
                                wide(gpu.scratch(mix.nodes * mix.features), mix.features)};
  kernel::ginar_variables_backward{.source = mix.source,
                                   .target = mix.target,
                                   .embedding_weight = call.in.embedding_weight,
                                   .grad_embedded = bias_parts,
                                   .graph_parts = graph_parts,
                                   .grad_scores = found.of_scores.buffer,
                                   .grad_node_bias = found.of_node_bias.buffer,
                                   .grad_source = call.grad_source,
                                   .grad_embedding = call.grad_embedding,
                                   .parts = runs,
                                   .samples = bias_count,
                                   .nodes = mix.nodes,
                                   .rank = mix.rank,
                                   .features = mix.features,
                                   .embedding_size = call.in.embedding_size}
      .launch(gpu, {mix.nodes});
  return found;
}

}  // namespace torch_ginar::kernels::gpu
