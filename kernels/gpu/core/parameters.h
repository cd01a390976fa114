// Launching a kernel with its arguments by name. The build reads the KERNEL declarations, and gives
// each kernel a struct with its parameters as fields:
//
//   kernel::sum_parts{.partial = ..., .wide = ..., ...}.launch(gpu, grid);
//
// It does not compile with arguments that are unnamed, swapped, missing or of the wrong kind, or
// with a read-only buffer in an output's place.
#pragma once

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
  int width = kNarrowestWidth;
};

inline Grid per_item(Index items) { return {ceil_div(items, kThreadsPerBlock)}; }

// What WINDOW_PARAMETERS stands for.
struct WindowLayout {
  explicit WindowLayout(const Windows& windows)
      : count(windows.count()),
        per_series(windows.per_series() * windows.inner),
        series_size(windows.length * windows.inner),
        stride(windows.dilation * windows.inner),
        period(windows.period) {}

  Index count, per_series, series_size, stride, period;
};

}  // namespace torch_ginar::kernels::gpu
