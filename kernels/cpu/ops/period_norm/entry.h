// One vector of x, for the layouts that normalise it where it lies.
#pragma once

#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/core/workspace.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period {

template <class T, bool Masked>
struct Entry {
  using V = Vec<T>;

  [[nodiscard]] TORCH_GINAR_INLINE V read(const void* buffer) const {
    return load(as<T>(buffer) + at, count);
  }
  [[nodiscard]] TORCH_GINAR_INLINE V read_or_zero(const void* buffer) const {
    return load_or_zero(as<T>(buffer), at, count);
  }
  // Zero in the lanes that are masked or past the end.
  [[nodiscard]] TORCH_GINAR_INLINE V observed(V value) const {
    if constexpr (Masked) return load_flags<T>(mask + at, count) != 0 ? value : V{};
    return count == kLanes<T> ? value : (first_lanes<T>(count) ? value : V{});
  }
  TORCH_GINAR_INLINE void write(void* buffer, V value) const {
    store(as<T>(buffer) + at, observed(value), count);
  }

  const std::uint8_t* mask;
  Index at, count;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
