// For graph rows whose weights are too small to use as they are; see kernels/limits.h.
#pragma once

#include "kernels/cpu/core/simd.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
constexpr T largest_gradient_term(Index terms) {
  return Limits<T>::kLargestGradient / static_cast<T>(terms);
}

// NaN stays.
template <class V>
TORCH_GINAR_INLINE V saturated(V x, Element<V> limit) {
  return max(splat(-limit), min(splat(limit), x));
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
