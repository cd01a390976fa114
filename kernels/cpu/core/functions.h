// Elementary functions on vectors, within about two units in the last place. NaN propagates.
#pragma once

#include <numbers>

#include "kernels/cpu/core/simd.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// exp(-limit) comes out as exactly 0, and exp(limit) is still finite.
template <class T>
inline constexpr T kExponentLimit = kIsFloat<T> ? T(88) : T(709);

template <class T>
inline constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
// Adding this rounds to an integer and leaves the biased exponent in the lowest bits.
template <class T>
inline constexpr T kRounder = T(3) * T(Integer<T>{1} << (kMantissaBits<T> - 1)) + kExponentBias<T>;

// 2^n from n + kRounder.
template <class V>
TORCH_GINAR_INLINE V biased_to_power(V rounded) {
  using T = Element<V>;
  return (V)((Vec<std::make_unsigned_t<Integer<T>>>)rounded << kMantissaBits<T>);
}

// exp(x) = scale * (1 + fraction), with a power of two for scale.
template <class V>
struct ExpParts {
  V scale, fraction;
};

template <class V>
TORCH_GINAR_INLINE ExpParts<V> exp_parts(V x) {
  using T = Element<V>;
  constexpr T kLn2High = T(0.693359375);  // 355/512: its product with the exponent is exact
  constexpr T kLn2Low = T(-2.1219444005469058277e-4);
  constexpr int kDegree = kIsFloat<T> ? 6 : 13;

  x = max(splat(-kExponentLimit<T>), x);
  const V rounded = x * std::numbers::log2e_v<T> + kRounder<T>;
  const V power = rounded - kRounder<T>;
  const V rest = x - power * kLn2High - power * kLn2Low;

  double factorial = 1;
  for (int term = 2; term <= kDegree; ++term) factorial *= term;
  V series = splat(static_cast<T>(1 / factorial));
  unrolled<kDegree - 1>([&](int step) {
    factorial /= kDegree - step;
    series = series * rest + static_cast<T>(1 / factorial);
  });
  return {biased_to_power(rounded), series * rest};
}

// For x up to kExponentLimit.
template <class V>
TORCH_GINAR_INLINE V exp(V x) {
  const auto [scale, fraction] = exp_parts(x);
  return scale * fraction + scale;
}

// For x up to kExponentLimit.
template <class V>
TORCH_GINAR_INLINE V expm1(V x) {
  const auto [scale, fraction] = exp_parts(x);
  return scale * fraction + (scale - 1);
}

// For x >= 0, of any size.
template <class V>
TORCH_GINAR_INLINE V nearest_integer(V x) {
#ifdef TORCH_GINAR_AVX512
  if constexpr (kHoldsFloats<V, 16>)
    return _mm512_maskz_roundscale_ps(kEveryLane, x, _MM_FROUND_NO_EXC);
#elif defined(TORCH_GINAR_AVX2)
  if constexpr (kHoldsFloats<V, 8>) return _mm256_round_ps(x, _MM_FROUND_NO_EXC);
#endif
  using T = Element<V>;
  constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();  // no larger number has a fraction
  return x < kWhole ? x + kWhole - kWhole : x;
}

// 2^x for |x| <= 1/2.
template <class V>
TORCH_GINAR_INLINE V exp2_of_fraction(V x) {
  if constexpr (kIsFloat<Element<V>>) {  // a minimax fit, within 1e-7
    return 1 + x * (0.693146978F +
                    x * (0.240222421F +
                         x * (0.0555073374F + x * (0.00967151265F + x * 0.00132647271F))));
  } else {
    return exp(x * std::numbers::ln2);
  }
}

// x 2^n for a whole n at which 2^n does not overflow; 0 where it underflows.
template <class V>
TORCH_GINAR_INLINE V times_power_of_two(V x, V n) {
#ifdef TORCH_GINAR_AVX512
  if constexpr (kHoldsFloats<V, 16>) return _mm512_maskz_scalef_ps(kEveryLane, x, n);
#endif
  using T = Element<V>;
  return x * biased_to_power(max(n, splat(-T(kExponentBias<T>))) + kRounder<T>);
}

template <class V>
TORCH_GINAR_INLINE V sigmoid(V x) {
  return 1 / (1 + exp(min(splat(kExponentLimit<Element<V>>), -x)));
}

// log(1 + u) = 2 atanh(u / (2 + u)), whose series is short for u up to 1.
template <class V>
TORCH_GINAR_INLINE V softplus(V x) {
  using T = Element<V>;
  constexpr int kTerms = kIsFloat<T> ? 7 : 16;
  const V u = exp(min(x, -x));
  const V ratio = u / (2 + u);
  V series{};
  unrolled<kTerms>(
      [&](int k) { series = series * (ratio * ratio) + T(2) / T(2 * (kTerms - k) - 1); });
  return max(V{}, x) + ratio * series;
}

template <class V>
TORCH_GINAR_INLINE V elu(V x) {
  return x > 0 ? x : expm1(min(V{}, x));
}

template <class V>
TORCH_GINAR_INLINE V leaky_relu(V x, Element<V> slope) {
  return x > 0 ? x : x * slope;
}

TORCH_GINAR_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
TORCH_GINAR_INLINE double sqrt(double x) { return __builtin_sqrt(x); }

// The build turns off errno, so this loop is one instruction.
template <class V>
TORCH_GINAR_INLINE V sqrt(V x) {
  using T = Element<V>;
  T items[kWidth<V>];
  std::memcpy(items, &x, sizeof x);
  for (T& item : items) item = sqrt(item);
  std::memcpy(&x, items, sizeof x);
  return x;
}

template <class V>
TORCH_GINAR_INLINE V reciprocal_or_zero(V x) {
  return x == 0 ? V{} : 1 / x;
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
