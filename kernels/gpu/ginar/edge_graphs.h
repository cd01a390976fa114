// Launches of edge_graphs.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

inline void plan(const EdgeGraphs& call, Launcher& gpu) {
  kernel::edge_graphs{.to_hubs = call.in.to_hubs,
                      .from_hubs = call.in.from_hubs,
                      .edges = call.in.edges,
                      .grad_to_hubs = call.grads.to_hubs,
                      .grad_from_hubs = call.grads.from_hubs,
                      .grad_edges = call.grads.edges,
                      .out_to_hubs = call.out.to_hubs,
                      .out_from_hubs = call.out.from_hubs,
                      .out_edges = call.out.edges,
                      .nodes = call.nodes,
                      .hubs = call.hubs,
                      .count = call.count}
      .launch(gpu, {call.hubs + per_item(std::max(call.nodes, call.count)).blocks});
}

inline void plan(const EdgeNormalise& call, Launcher& gpu) {
  const auto [nodes, count, indices] = call.edges;
  void* scales = gpu.scratch(2 * nodes);
  kernel::edge_degrees{.indices = indices,
                       .weights = call.weights,
                       .normalised = call.normalised,
                       .grads = call.grads,
                       .scales = scales,
                       .nodes = nodes,
                       .count = count}
      .launch(gpu, per_item(nodes));
  kernel::edge_normalise{.indices = indices,
                         .values = call.grads != nullptr ? call.grads : call.weights,
                         .scales = scales,
                         .out = call.out,
                         .nodes = nodes,
                         .count = count}
      .launch(gpu, per_item(count));
}

}  // namespace torch_ginar::kernels::gpu
