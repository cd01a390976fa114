// Launches of interposition_attention.cl.
#pragma once

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::gpu {

// Both directions start from x without its masked rows, and its product with the projection.
struct Projected {
  Projected(const AttentionInputs& in, Launcher& gpu)
      : rows(in.samples * in.nodes),
        columns(in.channels + 2),
        masked_x(gpu.scratch(rows * in.in_channels)),
        data(gpu.scratch(rows * columns)) {
    const Index size = rows * in.in_channels;
    kernel::masked_rows{
        .x = in.x, .mask = in.mask, .target = masked_x, .size = size, .columns = in.in_channels}
        .launch(gpu, per_item(size));
    multiply(gpu,
             {.a = {masked_x, in.in_channels, 1},
              .b = {in.projection, 1, in.in_channels},
              .rows = rows,
              .columns = columns,
              .depth = in.in_channels},
             {.wide = data});
  }

  Index rows, columns;
  void *masked_x, *data;
};

inline void plan(const AttentionForward& call, Launcher& gpu) {
  const AttentionInputs& in = call.in;
  kernel::attention_forward{.projected = Projected(in, gpu).data,
                            .by_key = transposed(gpu, in.graph, in.nodes),
                            .mask = in.mask,
                            .out = call.out,
                            .unrounded_out = call.unrounded_out,
                            .statistics = call.statistics,
                            .nodes = in.nodes,
                            .channels = in.channels,
                            .slope = in.negative_slope}
      .launch(gpu, Pairs(in.samples, in.nodes, in.channels).per_node(in.channels));
}

inline void plan(const AttentionBackward& call, Launcher& gpu) {
  const AttentionInputs& in = call.in;
  const Pairs pairs(in.samples, in.nodes, in.channels);
  const auto [rows, columns, masked_x, projected] = Projected(in, gpu);
  void* upstream = gpu.scratch(rows * in.channels);
  void* averages = gpu.scratch(rows);
  void* grad_projected = gpu.scratch(rows * columns);
  kernel::attention_upstream{.out = call.out,
                             .grad_out = call.grad_out,
                             .statistics = call.statistics,
                             .upstream = upstream,
                             .averages = averages,
                             .rows = rows,
                             .nodes = in.nodes,
                             .channels = in.channels,
                             .slope = in.negative_slope}
      .launch(gpu, per_item(rows));
  kernel::attention_backward_keys{.projected = projected,
                                  .graph = in.graph,
                                  .mask = in.mask,
                                  .statistics = call.statistics,
                                  .upstream = upstream,
                                  .averages = averages,
                                  .grad_projected = grad_projected,
                                  .nodes = in.nodes,
                                  .channels = in.channels,
                                  .slope = in.negative_slope}
      .launch(gpu, pairs.per_node(in.channels));
  kernel::attention_backward_queries{.projected = projected,
                                     .by_key = transposed(gpu, in.graph, in.nodes),
                                     .mask = in.mask,
                                     .statistics = call.statistics,
                                     .upstream = upstream,
                                     .averages = averages,
                                     .grad_projected = grad_projected,
                                     .nodes = in.nodes,
                                     .channels = in.channels,
                                     .slope = in.negative_slope}
      .launch(gpu, pairs.per_node(1));

  multiply(gpu,
           {.a = {grad_projected, columns, 1},
            .b = {in.projection, in.in_channels, 1},
            .rows = rows,
            .columns = in.in_channels,
            .depth = columns},
           {.narrow = call.grad_x});
  const Partial grad_projection = deep_product(gpu, {.a = {grad_projected, 1, columns},
                                                     .b = {masked_x, in.in_channels, 1},
                                                     .rows = columns,
                                                     .columns = in.in_channels,
                                                     .depth = rows});
  sum_parts(gpu, grad_projection, columns * in.in_channels, {.wide = call.grad_projection});
  if (call.grad_graph == nullptr) return;

  const Parts parts = pairs.sample_parts();
  void* partial = gpu.scratch(parts.count * in.nodes * in.nodes);
  kernel::attention_backward_graph{.projected = projected,
                                   .mask = in.mask,
                                   .statistics = call.statistics,
                                   .upstream = upstream,
                                   .averages = averages,
                                   .partial = partial,
                                   .samples = in.samples,
                                   .part_samples = parts.length,
                                   .nodes = in.nodes,
                                   .channels = in.channels,
                                   .slope = in.negative_slope}
      .launch(gpu, pairs.per_square());
  sum_parts(gpu, {partial, parts.count}, in.nodes * in.nodes, {.narrow = call.grad_graph});
}

}  // namespace torch_ginar::kernels::gpu
