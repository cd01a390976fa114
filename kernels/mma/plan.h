// What the launch plans of the kernels on tensor cores share.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/gpu/core/matrix.h"

namespace torch_ginar::kernels::mma {

// The kernels count rows in 32 bits, and move channels four at a time.
inline bool has_kernels_for(const gpu::Launcher& gpu, Index samples, Index nodes,
                            std::initializer_list<Index> channels) {
  const bool fit = std::ranges::all_of(
      channels, [](Index count) { return count % 4 == 0 && count <= kMostWidth; });
  return gpu.precision() && fit &&
         samples * round_up(nodes, kAttentionRows) < std::numeric_limits<int>::max() / 2;
}

// One call's launches, all at the width that holds its channels.
class Plan {
 public:
  Plan(gpu::Launcher& gpu, Index channels)
      : gpu(gpu),
        precision(gpu.precision().value_or(Precision::kSplitTf32)),
        width(std::max(kTile, static_cast<int>(std::bit_ceil(static_cast<unsigned>(channels))))) {}

  void launch(const Kernel& kernel, Index blocks) const {
    gpu.launch_on_tensor_cores({kernel, blocks, precision, width});
  }

  // A tensor of the call. The kernels write to none that they get as an input.
  [[nodiscard]] Matrix tensor(const void* data, Index columns) const {
    Matrix matrix = wide(data, columns);
    matrix.type = gpu.type();
    return matrix;
  }
  static Matrix wide(const void* data, Index columns) {
    if (data == nullptr) return {};
    return {const_cast<void*>(data), static_cast<int>(columns), static_cast<int>(columns)};
  }
  [[nodiscard]] float* floats(Index count) const { return static_cast<float*>(gpu.scratch(count)); }
  [[nodiscard]] Matrix scratch(Index rows, Index columns) const {
    return wide(floats(rows * columns), columns);
  }

  // For a kernel with a warp for each of the tiles.
  template <class Parameters>
  static int blocks_for(Index tiles) {
    return static_cast<int>(ceil_div(tiles, Parameters::kThreads / kWarp));
  }

  gpu::Launcher& gpu;
  Precision precision;
  int width;
};

inline const Flag* flags(const void* mask) { return static_cast<const Flag*>(mask); }

// The parameters' gradients of a call: those of its linear maps, and other sums of parts.
class ParameterGradients {
 public:
  explicit ParameterGradients(const Plan& plan) : plan_(plan) {}

  struct Linear {
    Matrix x, more_x = {}, grad_out;
    const void* mask = nullptr;  // drops rows of x
    Index rows;
    void *grad_weight, *grad_bias = nullptr;
  };

  void add(const Linear& map) {
    const Index outputs = map.grad_out.columns;
    const Index size = outputs * (map.x.columns + map.more_x.columns);
    const Index pieces =
        ceil_div(outputs, Index{kTile} * map_tiles_down(plan_.width)) *
        ceil_div(ceil_div(map.x.columns, kTile) + ceil_div(map.more_x.columns, kTile),
                 map_tiles_across(plan_.width));
    constexpr Index kRowsAtOnce = Index{kTile} * MapGradients::kThreads / kWarp;
    const Index length =
        round_up(ceil_div(map.rows, ceil_div(kBlocksOfMap, pieces)), 2 * kRowsAtOnce);
    const Index parts = ceil_div(map.rows, length);
    Map& added = kernel_.maps[kernel_.count++];
    added = {.x = map.x,
             .more_x = map.more_x,
             .grad_out = map.grad_out,
             .mask = flags(map.mask),
             .rows = static_cast<int>(map.rows),
             .part_rows = static_cast<int>(length),
             .first_block = static_cast<int>(blocks_),
             .weight_parts = plan_.floats(parts * size),
             .bias_parts = map.grad_bias != nullptr ? plan_.floats(parts * outputs) : nullptr};
    blocks_ += parts * pieces;
    add_sum(Plan::wide(added.weight_parts, size), parts, map.grad_weight);
    add_sum(Plan::wide(added.bias_parts, outputs), parts, map.grad_bias);
  }

  // `parts` rows of `partial`, added up into a tensor of the call.
  void add_sum(const Matrix& partial, Index parts, void* total) {
    add_sum({gpu::wide(partial.data, partial.stride), parts, partial.columns, gpu::narrow(total)});
  }
  void add_sum(const gpu::Unsummed& sum) {
    if (sum.total.buffer != nullptr) sums_.at(sum_count_++) = sum;
  }

  // Terms at a high level cancel in these sums, so their factors keep more digits than others.
  void launch() const {
    const bool is_split = plan_.precision == Precision::kSplitTf32;
    plan_.gpu.launch_on_tensor_cores(
        {kernel_, blocks_, is_split ? Precision::kSplitTf32 : Precision::kTf32, plan_.width});
    gpu::sum_parts(plan_.gpu, sums_);
  }

 private:
  static constexpr Index kBlocksOfMap = 384;
  const Plan& plan_;
  MapGradients kernel_{};
  Index blocks_ = 0;
  gpu::Sums sums_;
  size_t sum_count_ = 0;
};

}  // namespace torch_ginar::kernels::mma
