// Launches of linear.cl.
#pragma once

#include <array>

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

// A sum that is still in `parts` rows of `size` entries, and where its total goes, if anywhere.
struct Unsummed {
  Input partial = kNoInput;
  Index parts = 0, size = 0;
  Output total = kNoOutput;
};

// As many as fit the 1,024 bytes that any OpenCL device allows a kernel's arguments.
using Sums = std::array<Unsummed, 10>;

inline void sum_parts(Launcher& gpu, const Sums& sums) {
  Index blocks = 0;
  const auto placed = [&](const Unsummed& sum) {
    const Index team = team_of(sum.parts / 16);
    const Index first_block = blocks;
    if (sum.total.buffer != nullptr) blocks += ceil_div(sum.size * team, kThreadsPerBlock);
    return Sum{sum.partial, sum.total, sum.parts, sum.size, team, first_block};
  };
  const kernel::sum_parts all{.first = placed(sums[0]),
                              .second = placed(sums[1]),
                              .third = placed(sums[2]),
                              .fourth = placed(sums[3]),
                              .fifth = placed(sums[4]),
                              .sixth = placed(sums[5]),
                              .seventh = placed(sums[6]),
                              .eighth = placed(sums[7]),
                              .ninth = placed(sums[8]),
                              .tenth = placed(sums[9])};
  if (blocks > 0) all.launch(gpu, {blocks});
}

// A small result of a long sum would not fill the card alone, so that sum is cut into parts.
// `launch(parts, target, step)` computes them.
inline void multiply_in_parts(Launcher& gpu, const Product& product, Index load,
                              const auto& launch) {
  const auto& [a, b, out, rows, columns, depth, items, out_step] = product;
  const Index size = rows * columns;
  const bool is_dense = out.stride == columns && (items == 1 || out_step == size);
  const Parts parts(depth, is_dense ? load : kBlocksToFill, Index{16} * kGroup);
  if (parts.count == 1) return launch(parts, out, out_step);
  void* partial = gpu.scratch(parts.count * items * size);
  launch(parts, wide(partial, columns), size);
  sum_parts(gpu, {{{wide(partial, items * size), parts.count, items * size, out}}});
}

inline void multiply_on_tensor_cores(Launcher& gpu, const Product& product) {
  const auto narrowed = [](Index count) { return static_cast<int>(count); };
  const auto matrix = [&](const Input& input, Index columns) {
    return mma::Matrix{const_cast<void*>(input.buffer), narrowed(input.stride)}.part(
        input.start, narrowed(columns));
  };
  const auto operand = [&](const Product::Factor& factor, bool is_along_rows, Index count) {
    return mma::Multiply::Operand{matrix(factor.matrix, is_along_rows ? product.depth : count),
                                  factor.step, is_along_rows};
  };
  const Index blocks = product.items * ceil_div(product.rows, mma::Multiply::kSide) *
                       ceil_div(product.columns, mma::Multiply::kSide);
  constexpr Index kLoadOfBlock = mma::Multiply::kThreads / kThreadsPerBlock;
  multiply_in_parts(gpu, product, blocks * kLoadOfBlock,
                    [&](const Parts& parts, const Output& target, Index step) {
                      const mma::Multiply kernel{
                          .a = operand(product.a, !product.a.is_transposed, product.rows),
                          .b = operand(product.b, product.b.is_transposed, product.columns),
                          .out = matrix(target, product.columns),
                          .out_step = step,
                          .rows = narrowed(product.rows),
                          .depth = narrowed(product.depth),
                          .part_depth = narrowed(parts.length),
                          .items = narrowed(product.items)};
                      gpu.launch_on_tensor_cores(
                          {kernel, blocks * parts.count, mma::Precision::kTf32, mma::kTile});
                    });
}

inline void multiply(Launcher& gpu, const Product& product) {
  const Product::Factor& a = product.a;
  const Product::Factor& b = product.b;
  const Index longest = std::max({product.rows, product.columns, product.depth, a.matrix.stride,
                                  b.matrix.stride, product.out.stride});
  const bool may_round =
      gpu.precision().value_or(mma::Precision::kSplitTf32) != mma::Precision::kSplitTf32;
  // TF32 and not bfloat16: SCNN takes variances from differences of these sums.
  if (may_round && !gpu.is_narrow() && longest < (Index{1} << 30))
    return multiply_on_tensor_cores(gpu, product);
  const bool is_all_wide =
      !gpu.is_narrow() || (a.matrix.is_wide && b.matrix.is_wide && product.out.is_wide);
  if (is_all_wide && gpu.multiply_by_library(product)) return;

  const Index blocks = product.items * result_blocks(product.rows, product.columns);
  multiply_in_parts(gpu, product, blocks,
                    [&](const Parts& parts, const Output& target, Index step) {
                      kernel::multiply{.a = a.matrix,
                                       .b = b.matrix,
                                       .out = target,
                                       .a_is_transposed = a.is_transposed,
                                       .b_is_transposed = b.is_transposed,
                                       .a_step = a.step,
                                       .b_step = b.step,
                                       .out_step = step,
                                       .items = product.items,
                                       .rows = product.rows,
                                       .columns = product.columns,
                                       .depth = product.depth,
                                       .part_depth = parts.length}
                          .launch(gpu, {blocks * parts.count});
                    });
}

// Rows that are added to a result, but for those that the mask drops.
struct Addend {
  Input rows = kNoInput;
  const void* mask = nullptr;
};

// x [rows, in_channels], without the rows that the mask drops, times weight [channels, in_channels]
struct LinearMap {
  Input x;
  const void* mask = nullptr;
  Input weight = kNoInput;  // its own gradient does not need it
  Index rows, in_channels, channels;

  // `bias` is [nodes, channels], and repeats down the rows.
  void forward(Launcher& gpu, Output out, Input bias = kNoInput, Index nodes = 1,
               Addend addend = {}) const {
    kernel::linear_forward{.x = x,
                           .mask = mask,
                           .weight = weight,
                           .bias = bias,
                           .addend = addend.rows,
                           .addend_mask = addend.mask,
                           .out = out,
                           .rows = rows,
                           .nodes = nodes,
                           .in_channels = in_channels,
                           .channels = channels}
        .launch(gpu, {result_blocks(rows, channels)});
  }
};

// A map, its output's gradient, and room for its parameters' gradients in parts.
class MapGradient {
 public:
  MapGradient(Launcher& gpu, const LinearMap& map, Input grad_out, bool has_bias = false)
      : map_(map),
        grad_out_(grad_out),
        parts_(map.rows, result_blocks(map.channels, map.in_channels), Index{8} * kGroup),
        size_(map.channels * map.in_channels),
        weight_(gpu.scratch(parts_.count * size_)),
        bias_(has_bias ? gpu.scratch(parts_.count * map.channels) : nullptr) {}

  [[nodiscard]] Unsummed weight(void* total) const {
    return {wide(weight_, size_), parts_.count, size_, narrow(total)};
  }
  [[nodiscard]] Unsummed bias(void* total) const {
    return {wide(bias_, map_.channels), parts_.count, map_.channels, narrow(total)};
  }

  // Fills the parts of this map and of up to five others, and gives this one's `grad_x`.
  void launch(Launcher& gpu, Output grad_x, Addend addend = {},
              const std::array<const MapGradient*, 5>& others = {}) const {
    Index blocks = 0;
    const auto placed = [&](const MapGradient* gradient) {
      return gradient != nullptr ? gradient->take_blocks(blocks) : no_map(blocks);
    };
    const kernel::linear_backward all{.first = placed(this),
                                      .second = placed(others[0]),
                                      .third = placed(others[1]),
                                      .fourth = placed(others[2]),
                                      .fifth = placed(others[3]),
                                      .sixth = placed(others[4]),
                                      .weight = map_.weight,
                                      .addend = addend.rows,
                                      .addend_mask = addend.mask,
                                      .grad_x = grad_x,
                                      .weight_blocks = blocks};
    const bool has_grad_x = grad_x.buffer != nullptr;
    all.launch(gpu, {blocks + (has_grad_x ? result_blocks(map_.rows, map_.in_channels) : 0)});
  }

 private:
  static Map no_map(Index first_block) {
    return {kNoInput, kNoInput, nullptr, nullptr, nullptr, 0, 0, 0, 0, first_block};
  }

  Map take_blocks(Index& taken) const {
    const Index first_block = taken;
    taken += parts_.count * result_blocks(map_.channels, map_.in_channels);
    return {.x = map_.x,
            .grad_out = grad_out_,
            .mask = map_.mask,
            .weight_parts = weight_,
            .bias_parts = bias_,
            .rows = map_.rows,
            .in_channels = map_.in_channels,
            .channels = map_.channels,
            .part_rows = parts_.length,
            .first_block = first_block};
  }

  LinearMap map_;
  Input grad_out_;
  Parts parts_;
  Index size_;
  void *weight_, *bias_;
};

}  // namespace torch_ginar::kernels::gpu
