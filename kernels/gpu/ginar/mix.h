// A GinAR layer up to its cell: the launches of graphs.cl and mix.cl around the two pair operators.
// The statistics hold the attention's output, then its own statistics, then the convolution's.
#pragma once

#include "kernels/gpu/ops/adaptive_graph_conv.h"
#include "kernels/gpu/ops/interposition_attention.h"

namespace torch_ginar::kernels::gpu {

// The steps that both directions take.
class Mix {
 public:
  Mix(Launcher& gpu, const MixInputs& in, bool is_backward)
      : rows(in.samples * in.nodes),
        own_mask(in.keep_masked && !in.replace_missing ? nullptr : in.mask),
        unused_attention(in.replace_missing ? in.mask : nullptr),
        learned(wide(gpu.scratch(in.nodes * round_up(in.nodes, 4)), round_up(in.nodes, 4))),
        gpu_(gpu),
        in_(in),
        is_backward_(is_backward),
        projection_(gpu.scratch(projection_rows(in.channels) * in.channels)),
        neighbours_(in.adjacency != nullptr ? gpu.scratch(in.nodes * (in.nodes + 2)) : nullptr) {
    kernel::mix_graphs{.weight = in.weight,
                       .score = in.score,
                       .source = in.source,
                       .target = in.target,
                       .adjacency = in.adjacency,
                       .projection = projection_,
                       .learned = learned.buffer,
                       .neighbours = neighbours_,
                       .projection_size = projection_rows(in.channels) * in.channels,
                       .learned_stride = learned.stride,
                       .nodes = in.nodes,
                       .channels = in.channels,
                       .rank = in.rank,
                       .is_transposed = is_backward}
        .launch(gpu, {in.nodes});
  }

  [[nodiscard]] Attention attention() const {
    return {gpu_, in_.attention(), projection_, learned, rows * in_.channels};
  }

  // Restores x from the attention's output and embeds it, as the convolution's inputs.
  GraphConv conv(const void* attended, void* restored_output) const {
    const bool is_exact = restored_output != nullptr && !gpu_.is_narrow();
    void* restored = is_exact ? restored_output : gpu_.scratch(rows * in_.channels);
    void* embedding = gpu_.scratch(rows * in_.features);
    kernel::mix_embed{.x = in_.x,
                      .own_mask = own_mask,
                      .attended = attended,
                      .unused = unused_attention,
                      .weight = in_.conv_weight,
                      .bias = in_.conv_bias,
                      .restored = restored,
                      .rounded = is_exact ? nullptr : restored_output,
                      .embedding = embedding,
                      .rows = rows,
                      .nodes = in_.nodes,
                      .channels = in_.channels,
                      .features = in_.features}
        .launch(gpu_, per_item(rows));
    return {.x = wide(restored, in_.channels),
            .embedding = wide(embedding, in_.features),
            .samples = in_.samples,
            .nodes = in_.nodes,
            .channels = in_.channels,
            .features = in_.features,
            .statistics_start = rows * (in_.channels + 2)};
  }

  void propagate(Input x, Output out, Input addend = kNoInput,
                 Input other_addend = kNoInput) const {
    kernel::mix_propagate{.x = x,
                          .adjacency = in_.adjacency,
                          .neighbours = neighbours_,
                          .addend = addend,
                          .other_addend = other_addend,
                          .out = out,
                          .rows = rows,
                          .nodes = in_.nodes,
                          .channels = in_.channels,
                          .is_transposed = is_backward_}
        .launch(gpu_, per_item(rows * ceil_div(in_.channels, 4)));
  }

  Index rows;
  const void *own_mask, *unused_attention;
  Output learned;

 private:
  Launcher& gpu_;
  const MixInputs& in_;
  bool is_backward_;
  void *projection_, *neighbours_;
};

inline void plan(const MixForward& call, Launcher& gpu) {
  const Mix mix(gpu, call.in, /*is_backward=*/false);
  mix.attention().forward(wide(call.statistics, call.in.channels), nullptr, call.statistics);
  const GraphConv conv = mix.conv(call.statistics, call.restored);
  conv.forward(gpu, call.adaptive, call.unrounded_adaptive, call.statistics);
  mix.propagate(conv.x, narrow(call.fixed, call.in.channels));
}

inline void through_learned_graph(const MixBackward& call, const void* grad_graph,
                                  Output grad_scores, Launcher& gpu) {
  const MixInputs& in = call.in;
  kernel::mix_learned_backward{.source = in.source,
                               .target = in.target,
                               .grad_graph = grad_graph,
                               .grad_scores = grad_scores.buffer,
                               .stride = grad_scores.stride,
                               .nodes = in.nodes,
                               .rank = in.rank}
      .launch(gpu, {in.nodes});
  multiply(gpu, {.a = {grad_scores},
                 .b = {.matrix = narrow(in.target, in.nodes), .is_transposed = true},
                 .out = narrow(call.grad_source, in.rank),
                 .rows = in.nodes,
                 .columns = in.rank,
                 .depth = in.nodes});
  multiply(gpu, {.a = {.matrix = narrow(in.source, in.rank), .is_transposed = true},
                 .b = {grad_scores},
                 .out = narrow(call.grad_target, in.nodes),
                 .rows = in.rank,
                 .columns = in.nodes,
                 .depth = in.nodes});
}

inline void plan(const MixBackward& call, Launcher& gpu) {
  const MixInputs& in = call.in;
  const Mix mix(gpu, in, /*is_backward=*/true);
  const GraphConv conv = mix.conv(call.statistics, nullptr);
  // Each step adds its part of the restored values' gradient, in place.
  const Output total = wide(gpu.scratch(mix.rows * in.channels), in.channels);
  const Output grad_embedding = wide(gpu.scratch(mix.rows * in.features), in.features);
  conv.backward(gpu, {.out = call.adaptive,
                      .statistics = call.statistics,
                      .grad_out = call.grad_adaptive,
                      .grad_x = total,
                      .grad_embedding = grad_embedding});
  mix.propagate(narrow(call.grad_fixed, in.channels), total, total,
                narrow(call.grad_restored, in.channels));
  const LinearMap embed{.x = conv.x,
                        .weight = narrow(in.conv_weight, in.channels),
                        .rows = mix.rows,
                        .in_channels = in.channels,
                        .channels = in.features};
  const LinearMap::Gradient gradient(gpu, embed);
  embed.backward(gpu, grad_embedding, gradient, total, {total});

  const Index biases = in.nodes * in.features;
  void* grad_graph = gpu.scratch(in.nodes * in.nodes);
  mix.attention().backward({.out = call.statistics,
                            .statistics = call.statistics,
                            .grad_out = total,
                            .unused_rows = mix.unused_attention,
                            .other_grad_x = {total, mix.own_mask},
                            .grad_x = call.grad_x,
                            .grad_weight = call.grad_weight,
                            .grad_score = call.grad_score,
                            .grad_graph = wide(grad_graph, in.nodes),
                            .other_sums = {gradient.weight(narrow(call.grad_conv_weight)),
                                           {wide(grad_embedding.buffer, biases), in.samples, biases,
                                            narrow(call.grad_conv_bias)}}});
  through_learned_graph(call, grad_graph, mix.learned, gpu);  // the graph's room is free by now
}

}  // namespace torch_ginar::kernels::gpu
