// Launches of edges.cl, and of graph_propagate, which needs no others.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// As in edges.cl.
inline constexpr Index kIncoming = 1, kOutgoing = 2;

// The sizes for `Member` in edges.cl.
struct Members {
  Members(Index samples, Index nodes, Index channels, Index most_in_group = kThreadsPerBlock)
      : team(std::min(team_for(ceil_div(channels, 4)), kWarp)),
        group(std::min(kThreadsPerBlock / team, most_in_group)) {
    while (8 * round_up(samples, group) > 9 * samples) group /= 2;  // few threads may idle
    grid = per_item(round_up(samples, group) * nodes * team);
  }

  // The samples of a group that share a warp.
  [[nodiscard]] Index in_warp() const { return std::min(group, kWarp / team); }

  static constexpr Index kWarp = 32;
  Index team, group;
  Grid grid{};
};

struct EdgeSteps {
  Launcher& gpu;
  EdgeList edges;
  Index samples;
  Index rows = samples * edges.nodes;

  [[nodiscard]] void* new_plane() const { return gpu.scratch(samples * edges.count); }
  [[nodiscard]] Input plane(const void* buffer) const { return wide(buffer, edges.count); }
  [[nodiscard]] Grid per_edge() const { return per_item(samples * edges.count); }

  // A plane by number, and the weights' gradient that is its sum over the samples.
  [[nodiscard]] Unsummed over_samples(const void* terms, void* total) const {
    return {plane(terms), samples, edges.count, narrow(total)};
  }

  struct Gather {
    Input x, weights;
    bool is_by_number = false;
    Index directions = kIncoming;
    Input addend = kNoInput;
    Output out;
  };

  void gather(Index channels, const Gather& call) const {
    const Members members(samples, edges.nodes, channels);
    kernel::edge_gather{.indices = edges.indices,
                        .x = call.x,
                        .weights = call.weights,
                        .addend = call.addend,
                        .out = call.out,
                        .is_by_number = call.is_by_number,
                        .directions = call.directions,
                        .samples = samples,
                        .nodes = edges.nodes,
                        .count = edges.count,
                        .channels = channels,
                        .team = members.team,
                        .group = members.group}
        .launch(gpu, members.grid);
  }

  // A new plane: each target's row of `own` times its source's row of `others`.
  [[nodiscard]] void* dots(Index channels, Input own, Input others,
                           bool is_by_number = false) const {
    void* found = new_plane();
    kernel::edge_dots{.indices = edges.indices,
                      .own = own,
                      .others = others,
                      .dots = found,
                      .is_by_number = is_by_number,
                      .samples = samples,
                      .nodes = edges.nodes,
                      .count = edges.count,
                      .channels = channels}
        .launch(gpu, per_edge());
    return found;
  }
};

inline void plan(const EdgePropagateForward& call, Launcher& gpu) {
  const EdgePropagateInputs& in = call.in;
  EdgeSteps{gpu, in.edges, in.samples}.gather(in.channels, {.x = narrow(in.x, in.channels),
                                                            .weights = narrow(in.graph),
                                                            .is_by_number = true,
                                                            .out = narrow(call.out, in.channels)});
}

inline void plan(const EdgePropagateBackward& call, Launcher& gpu) {
  const EdgePropagateInputs& in = call.in;
  const EdgeSteps steps{gpu, in.edges, in.samples};
  const Input grad_out = narrow(call.grad_out, in.channels);
  steps.gather(in.channels, {.x = grad_out,
                             .weights = narrow(in.graph),
                             .is_by_number = true,
                             .directions = kOutgoing,
                             .out = narrow(call.grad_x, in.channels)});
  if (call.grad_graph == nullptr) return;
  const void* terms =
      steps.dots(in.channels, grad_out, narrow(in.x, in.channels), /*is_by_number=*/true);
  sum_parts(gpu, {steps.over_samples(terms, call.grad_graph)});
}

}  // namespace torch_ginar::kernels::gpu
