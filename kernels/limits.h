// Thresholds that every backend and the reference share, for an accumulation type T.
#pragma once

#include <limits>
#include <numbers>
#include <type_traits>

#include "kernels/scnn_parts.h"

namespace torch_ginar::kernels {

template <class T>
struct Limits {
  static constexpr bool kSingle = std::is_same_v<T, float>;
  static constexpr T kLog2E = std::numbers::log2e_v<T>;
  static constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
  static constexpr T kNormalPeak = std::numbers::inv_sqrtpi_v<T> * kRootOfHalf;
  static constexpr T kComponentEps = static_cast<T>(kernels::kComponentEps);

  // The gradient for a zero graph entry grows as exp(score difference). Capping that exponent
  // keeps it finite, so that a softmax behind the graph turns it into 0 and not into NaN.
  static constexpr T kExponentCap = kSingle ? 60 : 600;

  // Weights below kFaint underflow in products, and their reciprocals overflow. Only their ratios
  // matter, so they are multiplied by kLift first, which brings even the smallest into range.
  static constexpr T kFaint = static_cast<T>(kSingle ? 1e-18 : 1e-150);
  static constexpr T kLift = static_cast<T>(kSingle ? 0x1p58 : 0x1p580);
  static constexpr T kLogLift = (kSingle ? 58 : 580) * std::numbers::ln2_v<T>;

  // A faint weight's true gradient can exceed the type. Each of the n terms of its sum stops at
  // kLargestGradient / n, which leaves room for the subtraction in a softmax's backward pass.
  static constexpr T kLargestGradient = std::numeric_limits<T>::max() / 4;

  // Past this score a softmax is so sharp, and its embeddings so long, that rounding in a row's
  // average gradient would outweigh the gradient itself.
  static constexpr T kSharpScore = 256;
};

}  // namespace torch_ginar::kernels
