// mma.sync for TF32 and bfloat16. Which thread holds which entry comes from NVIDIA's own
// description in CuTe, so that the emulator cannot share a mistake with the kernels.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cuda_runtime.h"

namespace emulator {

// (thread, value) -> the entry's place in a column-major matrix, as a CuTe layout: a thread has the
// shape (4, 8) and a value up to (2, 2, 2). tests/gpu/test_tensor_cores.py holds these against
// CuTe's.
struct FragmentLayout {
  std::array<int, 5> strides;

  [[nodiscard]] constexpr int operator()(int thread, int value) const {
    return thread % 4 * strides[0] + thread / 4 * strides[1] + value % 2 * strides[2] +
           value / 2 % 2 * strides[3] + value / 4 * strides[4];
  }
};
inline constexpr FragmentLayout kTf32A{{16, 1, 8, 64}};           // [16 rows, 8 depths]
inline constexpr FragmentLayout kTf32B{{8, 1, 32}};               // [8 columns, 8 depths]
inline constexpr FragmentLayout kBFloat16A{{32, 1, 16, 8, 128}};  // [16 rows, 16 depths]
inline constexpr FragmentLayout kBFloat16B{{16, 1, 8, 64}};       // [8 columns, 16 depths]
inline constexpr FragmentLayout kSums{{32, 1, 16, 8}};            // [16 rows, 8 columns]

template <bool kIsBFloat16>
void multiply_as(std::span<Fragments* const, 32> warp) {
  constexpr int kDepth = kIsBFloat16 ? 16 : 8;
  const auto number = [](const unsigned* words, int value) {
    if (!kIsBFloat16) return std::bit_cast<float>(words[value] & ~0x1fffU);  // it reads no more
    return std::bit_cast<float>(words[value / 2] >> (value % 2 * 16) << 16U);
  };
  std::array<double, 256> a{};
  std::array<double, 128> b{};
  std::array<double, 128> products{};
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < kDepth / 2; ++value)
      a[(kIsBFloat16 ? kBFloat16A : kTf32A)(thread, value)] = number(warp[thread]->a, value);
    for (int value = 0; value < kDepth / 4; ++value)
      b[(kIsBFloat16 ? kBFloat16B : kTf32B)(thread, value)] = number(warp[thread]->b, value);
  }
  for (int k = 0; k < kDepth; ++k) {
    for (int column = 0; column < 8; ++column) {
      for (int row = 0; row < 16; ++row)
        products[16 * column + row] += a[16 * k + row] * b[8 * k + column];
    }
  }
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < 4; ++value) {
      // The hardware rounds its sums towards zero.
      const double sum = warp[thread]->sums[value] + products[kSums(thread, value)];
      const std::uint64_t cut = std::bit_cast<std::uint64_t>(sum) >> 29U << 29U;
      warp[thread]->sums[value] = static_cast<float>(std::bit_cast<double>(cut));
    }
  }
}

inline void multiply(std::span<Fragments* const, 32> warp) {
  warp[0]->is_bfloat16 ? multiply_as<true>(warp) : multiply_as<false>(warp);
}

}  // namespace emulator
