// Launches of sorted_attention.cl. Its statistics are the sorted list of keys.
#pragma once

#include "kernels/gpu/core/sort.h"
#include "kernels/gpu/ops/interposition_attention.h"

namespace torch_ginar::kernels::gpu {

class SortedAttention {
 public:
  // By the cost report, the pairs are quicker below this. float32 counts exactly up to 2^24.
  static bool serves(const AttentionInputs& in) {
    return in.graph == nullptr && in.nodes >= 384 && in.nodes <= Index{1} << 24;
  }

  SortedAttention(Launcher& gpu, const AttentionInputs& in)
      : gpu_(gpu), in_(in), dense_(attention_of(gpu, in)) {}

  void run(const AttentionForward& call) const {
    sort(gpu_, dense_.projected.from(in_.channels + 1), in_.mask, in_.samples, in_.nodes,
         call.statistics);
    sum_along(call.statistics, call.statistics, dense_.projected);
    visit_queries(call.statistics, {.out = call.out, .unrounded_out = call.unrounded_out});
  }

  void run(const AttentionBackward& call) const {
    const Output terms = dense_.like_projected(gpu_);
    const Output grad = dense_.like_projected(gpu_);
    sum_along(call.statistics, call.statistics, dense_.projected);
    visit_queries(call.statistics, {.grad_out = call.grad_out, .terms = terms, .grad = grad});
    void* queries = gpu_.scratch(2 * dense_.rows);
    sort(gpu_, terms.from(in_.channels + 1), nullptr, in_.samples, in_.nodes, queries);
    sum_along(queries, call.statistics, terms);
    kernel::sorted_keys{.list = queries,
                        .sums = sums_,
                        .keys = call.statistics,
                        .projected = dense_.projected,
                        .mask = in_.mask,
                        .score = in_.score,
                        .grad_projected = grad,
                        .slope = in_.negative_slope,
                        .samples = in_.samples,
                        .nodes = in_.nodes,
                        .channels = in_.channels,
                        .piece = piece_}
        .launch(gpu_, per_item(dense_.rows));
    const auto [weight, score] = dense_.maps(gpu_, grad);
    weight.launch(gpu_, narrow(call.grad_x, in_.in_channels), {}, {&score});
    sum_parts(gpu_, {weight.weight(call.grad_weight), score.weight(call.grad_score)});
  }

 private:
  struct QueryBuffers {
    void *out = nullptr, *unrounded_out = nullptr;
    const void* grad_out = nullptr;
    Output terms = kNoOutput, grad = kNoOutput;
  };

  void sum_along(const void* list, const void* keys, Input terms) const {
    const Index walks = 2 * in_.samples * ceil_div(in_.channels + 1, 4);
    kernel::sums_within_pieces{.list = list,
                               .sums = sums_,
                               .keys = keys,
                               .terms = terms,
                               .slope = in_.negative_slope,
                               .are_keys = list == keys,
                               .samples = in_.samples,
                               .nodes = in_.nodes,
                               .channels = in_.channels,
                               .piece = piece_}
        .launch(gpu_, per_item(walks * pieces_));
    kernel::sums_across_pieces{.list = list,
                               .sums = sums_,
                               .slope = in_.negative_slope,
                               .samples = in_.samples,
                               .nodes = in_.nodes,
                               .channels = in_.channels,
                               .piece = piece_}
        .launch(gpu_, per_item(walks));
  }

  void visit_queries(const void* keys, const QueryBuffers& buffers) const {
    kernel::sorted_queries{.list = keys,
                           .sums = sums_,
                           .projected = dense_.projected,
                           .grad_out = buffers.grad_out,
                           .out = buffers.out,
                           .unrounded_out = buffers.unrounded_out,
                           .terms = buffers.terms,
                           .grad_projected = buffers.grad,
                           .slope = in_.negative_slope,
                           .output_slope = in_.output_slope,
                           .samples = in_.samples,
                           .nodes = in_.nodes,
                           .channels = in_.channels,
                           .piece = piece_}
        .launch(gpu_, per_item(dense_.rows));
  }

  Launcher& gpu_;
  const AttentionInputs& in_;
  Attention dense_;
  // About the root of the length, so that the two serial walks are equally long.
  Index piece_ = Index{1} << std::bit_width(static_cast<std::uint64_t>(in_.nodes)) / 2;
  Index pieces_ = ceil_div(in_.nodes, piece_);
  Output sums_ =
      wide(gpu_.scratch(2 * in_.samples * (in_.nodes + pieces_) * dense_.projected.stride),
           dense_.projected.stride);
};

}  // namespace torch_ginar::kernels::gpu
