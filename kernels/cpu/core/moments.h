// The mean and deviation of a window, and their gradient. docs/kernels.md derives both.
// V is a number, or a vector that holds several windows side by side.
#pragma once

#include "kernels/cpu/core/functions.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// Of some quantity over a window, and of its product with each value's deviation or residual.
template <class V>
struct Sums {
  TORCH_GINAR_INLINE static Sums of(V quantity, V deviation) {
    return {quantity, quantity * deviation};
  }

  TORCH_GINAR_INLINE void operator+=(const Sums& other) {
    total += other.total;
    along += other.along;
  }

  V total, along;
};

// Through the mean and the deviation, a window sends `constant + slope * y` to each of its values,
// where y is that value normalised by this window.
template <class V>
struct MomentGradient {
  V constant, slope;
};

// `direct` sums grad_y / std, alone and times y, over the outputs that the window normalised.
template <class V>
TORCH_GINAR_INLINE MomentGradient<V> moment_gradient(V grad_mean, V grad_std, Sums<V> direct,
                                                     V inverse_count) {
  return {(grad_mean - direct.total) * inverse_count, (grad_std - direct.along) * inverse_count};
}

// A window that normalises its own values, in two passes. The first finds a pivot near the mean,
// and the second sums around it, so that a large level costs no digits.
template <class V>
struct DisjointWindow {
  // `observed` may be 0.
  TORCH_GINAR_INLINE void set_pivot(V total, V observed) {
    count = observed > 0 ? observed : V{} + 1;
    pivot = total / count;
  }

  // After the second pass. Returns the standard deviation.
  TORCH_GINAR_INLINE V finish(auto eps) {
    offset = deviations.total / count;  // a true division, so that a constant window gives y = 0
    const V squares = deviations.along - deviations.total * offset;
    const V std = sqrt((squares < 0 ? V{} : squares) / count + eps);
    scale = 1 / std;
    return std;
  }

  TORCH_GINAR_INLINE void finish_backward(auto eps, V grad_mean, V grad_std) {
    finish(eps);
    const V around_mean = grads.along - grads.total * offset;
    const auto sent = moment_gradient<V>(
        grad_mean, grad_std, {grads.total * scale, around_mean * scale * scale}, 1 / count);
    constant = sent.constant;
    per_deviation = sent.slope * scale;
  }

  [[nodiscard]] TORCH_GINAR_INLINE V mean() const { return pivot + offset; }
  [[nodiscard]] TORCH_GINAR_INLINE auto normalised(auto x) const {
    return (x - pivot - offset) * scale;
  }
  [[nodiscard]] TORCH_GINAR_INLINE auto gradient(auto x, auto grad_y) const {
    return grad_y * scale + constant + per_deviation * (x - pivot - offset);
  }

  V count, pivot;
  Sums<V> deviations, grads;  // the second pass fills these, with x - pivot as the deviation
  V offset, scale;
  V constant, per_deviation;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
