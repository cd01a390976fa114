// Launches of mix_on_edges.cl, and of the kernels between them.
#pragma once

#include "kernels/gpu/edges/attention.h"

namespace torch_ginar::kernels::gpu {

struct EdgeMix {
  Launcher& gpu;
  const EdgeMixInputs& in;
  void* statistics;  // only the forward pass writes to them
  EdgeAttention attention{gpu, in.attention, statistics};
  EdgeSteps given{gpu, in.adjacency_edges, in.attention.samples};
  Index samples = in.attention.samples, nodes = in.attention.edges.nodes,
        channels = in.attention.channels, rows = samples * nodes;
  Output hub_sums =
      wide(statistics, channels).from(samples * edge_statistics_size<Index>(nodes, channels, 0));

  [[nodiscard]] const void* own_mask() const {
    return in.keep_masked ? nullptr : in.attention.mask;
  }
  [[nodiscard]] Output new_rows() const { return wide(gpu.scratch(rows * channels), channels); }

  // [samples, hubs, channels]: the sums of each sample's rows, by shares [nodes, hubs].
  void collect(const void* shares, Input summed, Output sums) const {
    multiply(gpu, {.a = {.matrix = narrow(shares, in.hubs), .is_transposed = true},
                   .b = {.matrix = summed, .step = nodes * channels},
                   .out = sums,
                   .rows = in.hubs,
                   .columns = channels,
                   .depth = nodes,
                   .items = samples,
                   .out_step = in.hubs * channels});
  }

  // [nodes, hubs]: each variable's row times each hub's, still to be summed over the samples.
  [[nodiscard]] Unsummed hub_dots(Input own, Input sums, void* total) const {
    const Index size = nodes * in.hubs;
    void* dots = gpu.scratch(samples * size);
    multiply(gpu, {.a = {.matrix = own, .step = nodes * channels},
                   .b = {.matrix = sums, .is_transposed = true, .step = in.hubs * channels},
                   .out = wide(dots, in.hubs),
                   .rows = nodes,
                   .columns = in.hubs,
                   .depth = channels,
                   .items = samples,
                   .out_step = size});
    return {wide(dots, size), samples, size, narrow(total)};
  }

  // out = x + its sums along the given graph.
  void propagate(Input x, Index direction, Output out) const {
    given.gather(channels, {.x = x,
                            .weights = narrow(in.adjacency),
                            .is_by_number = true,
                            .directions = direction,
                            .addend = x,
                            .out = out});
  }
};

inline void plan(const EdgeMixForward& call, Launcher& gpu) {
  const EdgeMixInputs& in = call.in;
  const EdgeMix mix{gpu, in, call.statistics};
  const Index channels = mix.channels;
  const Input restored = narrow(call.restored, channels);
  mix.attention.forward(narrow(call.restored, channels),
                        {narrow(in.attention.x, channels), mix.own_mask()},
                        narrow(in.adjacency == nullptr ? call.fixed : nullptr, channels));
  if (in.adjacency != nullptr) mix.propagate(restored, kIncoming, narrow(call.fixed, channels));
  mix.collect(in.to_hubs, restored, mix.hub_sums);
  const Members members(mix.samples, mix.nodes, channels, /*most_in_group=*/1);
  kernel::edge_mix_spread{.restored = restored,
                          .from_hubs = in.from_hubs,
                          .sums = mix.hub_sums,
                          .adaptive = narrow(call.adaptive, channels),
                          .samples = mix.samples,
                          .nodes = mix.nodes,
                          .channels = channels,
                          .hubs = in.hubs,
                          .team = members.team,
                          .group = members.group}
      .launch(gpu, members.grid);
}

inline void plan(const EdgeMixBackward& call, Launcher& gpu) {
  const EdgeMixInputs& in = call.in;
  const EdgeMix mix{gpu, in, const_cast<void*>(call.statistics)};
  const Index channels = mix.channels;
  const Input restored = narrow(call.restored, channels);
  const Input grad_fixed = narrow(call.grad_fixed, channels);
  const Input grad_adaptive = narrow(call.grad_adaptive, channels);
  const Output grad_sums = wide(gpu.scratch(mix.samples * in.hubs * channels), channels);
  mix.collect(in.from_hubs, grad_adaptive, grad_sums);
  const Output total = mix.new_rows();
  if (in.adjacency != nullptr) mix.propagate(grad_fixed, kOutgoing, total);
  Sums sums = mix.attention.backward(call,
                                     {.first = narrow(call.grad_restored, channels),
                                      .second = in.adjacency != nullptr ? Input(total) : grad_fixed,
                                      .third = grad_adaptive,
                                      .to_hubs = in.to_hubs,
                                      .grad_sums = grad_sums,
                                      .hubs = in.hubs,
                                      .total = total},
                                     {total, mix.own_mask()});
  sums[3] = mix.hub_dots(restored, grad_sums, call.grad_to_hubs);
  sums[4] = mix.hub_dots(grad_adaptive, mix.hub_sums, call.grad_from_hubs);
  if (call.grad_adjacency != nullptr) {
    sums[5] = mix.given.over_samples(
        mix.given.dots(channels, grad_fixed, restored, /*is_by_number=*/true), call.grad_adjacency);
  }
  sum_parts(gpu, sums);
}

}  // namespace torch_ginar::kernels::gpu
