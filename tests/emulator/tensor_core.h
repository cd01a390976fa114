// mma.sync.m16n8k8 for TF32. Which thread holds which entry comes from NVIDIA's own description in
// CuTe, so that the emulator cannot share a mistake with the kernels.
#pragma once

#include <array>
#include <span>

#include "cuda_runtime.h"

namespace emulator {

// (thread, value) -> the entry's place in a column-major matrix, as a CuTe layout: a thread has the
// shape (4, 8) and a value (2, 2). tests/gpu/test_tensor_cores.py holds these against CuTe's.
struct FragmentLayout {
  std::array<int, 4> strides;

  [[nodiscard]] constexpr int operator()(int thread, int value) const {
    return thread % 4 * strides[0] + thread / 4 * strides[1] + value % 2 * strides[2] +
           value / 2 * strides[3];
  }
};
inline constexpr FragmentLayout kLayoutOfA{{16, 1, 8, 64}};     // [16 rows, 8 depths]
inline constexpr FragmentLayout kLayoutOfB{{8, 1, 32, 0}};      // [8 columns, 8 depths]
inline constexpr FragmentLayout kLayoutOfSums{{32, 1, 16, 8}};  // [16 rows, 8 columns]

inline void multiply(std::span<Fragments* const, 32> warp) {
  // The hardware does not read the low bits.
  const auto cut = [](float x) {
    return std::bit_cast<float>(std::bit_cast<unsigned>(x) & ~0x1fffU);
  };
  std::array<float, 128> a{};
  std::array<float, 64> b{};
  std::array<float, 128> products{};
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < 4; ++value)
      a[kLayoutOfA(thread, value)] = cut(warp[thread]->a[value]);
    for (int value = 0; value < 2; ++value)
      b[kLayoutOfB(thread, value)] = cut(warp[thread]->b[value]);
  }
  for (int k = 0; k < 8; ++k) {
    for (int column = 0; column < 8; ++column) {
      for (int row = 0; row < 16; ++row)
        products[16 * column + row] += a[16 * k + row] * b[8 * k + column];
    }
  }
  for (int thread = 0; thread < 32; ++thread) {
    for (int value = 0; value < 4; ++value)
      warp[thread]->sums[value] += products[kLayoutOfSums(thread, value)];
  }
}

}  // namespace emulator
