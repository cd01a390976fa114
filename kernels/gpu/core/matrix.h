// Launches of matrix.cl.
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

inline void sum_parts(Launcher& gpu, const std::array<Unsummed, 5>& sums) {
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
                              .fifth = placed(sums[4])};
  if (blocks > 0) all.launch(gpu, {blocks});
}

inline void multiply(Launcher& gpu, const Product& product) {
  const auto& [a, b, out, rows, columns, depth, items, out_step] = product;
  const bool is_all_wide =
      !gpu.is_narrow() || (a.matrix.is_wide && b.matrix.is_wide && out.is_wide);
  if (is_all_wide && gpu.multiply_by_library(product)) return;

  // A small result of a long sum would not fill the card alone.
  const Index blocks = items * result_blocks(rows, columns);
  const Index size = rows * columns;
  const bool is_dense = out.stride == columns && (items == 1 || out_step == size);
  const Parts parts(depth, is_dense ? blocks : kBlocksToFill, Index{16} * kGroup);
  const bool is_split = parts.count > 1;
  const Output target = is_split ? wide(gpu.scratch(parts.count * items * size), columns) : out;
  kernel::multiply{.a = a.matrix,
                   .b = b.matrix,
                   .out = target,
                   .a_is_transposed = a.is_transposed,
                   .b_is_transposed = b.is_transposed,
                   .a_step = a.step,
                   .b_step = b.step,
                   .out_step = is_split ? size : out_step,
                   .items = items,
                   .rows = rows,
                   .columns = columns,
                   .depth = depth,
                   .part_depth = parts.length}
      .launch(gpu, {blocks * parts.count});
  if (is_split) {
    sum_parts(gpu, {{{wide(target.buffer, items * size), parts.count, items * size, out}}});
  }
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
  Input weight;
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

  // Room for the weight's gradient in parts, and maybe for a bias's.
  class Gradient {
   public:
    Gradient(Launcher& gpu, const LinearMap& map, bool has_bias = false)
        : parts_(map.rows, result_blocks(map.channels, map.in_channels), Index{8} * kGroup),
          channels_(map.channels),
          size_(map.channels * map.in_channels),
          weight_(gpu.scratch(parts_.count * size_)),
          bias_(has_bias ? gpu.scratch(parts_.count * channels_) : nullptr) {}

    [[nodiscard]] Unsummed weight(Output total) const {
      return {wide(weight_, size_), parts_.count, size_, total};
    }
    [[nodiscard]] Unsummed bias(Output total) const {
      return {wide(bias_, channels_), parts_.count, channels_, total};
    }

   private:
    friend LinearMap;
    Parts parts_;
    Index channels_, size_;
    void *weight_, *bias_;
  };

  void backward(Launcher& gpu, Input grad_out, const Gradient& gradient, Output grad_x,
                Addend addend = {}) const {
    const Index weight_blocks = gradient.parts_.count * result_blocks(channels, in_channels);
    const Index x_blocks = grad_x.buffer != nullptr ? result_blocks(rows, in_channels) : 0;
    kernel::linear_backward{.x = x,
                            .mask = mask,
                            .weight = weight,
                            .grad_out = grad_out,
                            .addend = addend.rows,
                            .addend_mask = addend.mask,
                            .grad_x = grad_x,
                            .weight_parts = gradient.weight_,
                            .bias_parts = gradient.bias_,
                            .rows = rows,
                            .in_channels = in_channels,
                            .channels = channels,
                            .part_rows = gradient.parts_.length,
                            .weight_blocks = weight_blocks}
        .launch(gpu, {weight_blocks + x_blocks});
  }
};

}  // namespace torch_ginar::kernels::gpu
