// Launching a kernel with its arguments by name. The build reads the KERNEL declarations, and gives
// each kernel a struct with its parameters as fields:
//
//   kernel::softmax_forward{.x = ..., .mask = ..., ...}.launch(gpu, grid);
//
// It does not compile with arguments that are unnamed, swapped, missing or of the wrong kind, or
// with a read-only buffer in an output's place.
#pragma once

#include <bit>
#include <concepts>

#include "kernels/gpu/launcher.h"

namespace torch_ginar::kernels::gpu {

// It comes first in each struct, where an unnamed argument cannot fill it.
struct NamesOnly {};

template <class Value>
struct Parameter {
  // NOLINTNEXTLINE(google-explicit-constructor): callers write plain values.
  Parameter(Value given) : value(given) {}
  template <class Number>
    requires std::is_arithmetic_v<Number> && (std::integral<Number> != std::integral<Value>)
  Parameter(Number) = delete;

  Value value;
};

struct Grid {
  Index blocks;
  int width = kGroup;
};

inline Grid per_item(Index items) { return {ceil_div(items, kThreadsPerBlock)}; }

// What INPUT and OUTPUT take. A matrix of one row needs no stride.
template <class Item>
Strided<Item*> wide(Item* buffer, Index stride = 0) {
  return {buffer, 0, stride, true};
}
template <class Item>
Strided<Item*> narrow(Item* buffer, Index stride = 0) {
  return {buffer, 0, stride, false};
}
inline const Input kNoInput{nullptr, 0, 0, false};
inline const Output kNoOutput{nullptr, 0, 0, false};

// What SUM stands for.
struct Sum {
  Input partial;
  Output total;
  Index parts, size, team, first_block;
};

// What MAP stands for.
struct Map {
  Input x = kNoInput, grad_out = kNoInput;
  const void* mask = nullptr;
  void *weight_parts = nullptr, *bias_parts = nullptr;
  Index rows = 0, in_channels = 0, channels = 0, part_rows = 0, first_block;
};

// What SCNN_PARAMETERS stands for.
struct ScnnLayer {
  const void *x, *mask;
  void *periodic, *short_term;
  const void* statistics;
  Index sums_start, batch, steps, nodes, channels, cycle, short_period, horizon, first_kept,
      first_gated, node_stride, keeps_masked, is_centred;
};

// What WINDOW_PARAMETERS stands for.
struct WindowLayout {
  explicit WindowLayout(const Windows& windows)
      : count(windows.count()),
        per_series(windows.per_series() * windows.inner),
        series_size(windows.length * windows.inner),
        stride(windows.dilation * windows.inner),
        period(windows.period) {}

  Index count, per_series, series_size, stride, period;
  Index team = 1, spacing = 1;  // see windows.cl

  // Both are powers of two, and a shift is far quicker than a division.
  [[nodiscard]] Index team_bits() const { return std::countr_zero(static_cast<unsigned>(team)); }
  [[nodiscard]] Index spacing_bits() const {
    return std::countr_zero(static_cast<unsigned>(spacing));
  }
};

}  // namespace torch_ginar::kernels::gpu
