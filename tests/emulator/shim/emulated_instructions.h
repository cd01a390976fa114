// Stands in for kernels/cuda/instructions.h.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "cuda_runtime.h"

// Without the host's own instruction, a fused one would be a slow library call.
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))

namespace torch_ginar::kernels::cuda {

template <class Whole>
void require_alignment(const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignof(Whole) != 0)
    emulator::fail(cudaErrorMisalignedAddress);
}

template <class Whole>
__forceinline__ Whole load_aligned(const void* source) {
  require_alignment<Whole>(source);
  Whole value;
  std::memcpy(static_cast<void*>(&value), source, sizeof value);
  return value;
}

template <class Whole>
__forceinline__ void store_aligned(void* target, const Whole& value) {
  require_alignment<Whole>(target);
  std::memcpy(target, &value, sizeof value);
}

#if GINAR_TYPE != 1
inline float flushed(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? 0 * x : x;
}
inline float quick_exp2(float x) { return flushed(std::exp2(x)); }
inline float quick_quotient(float x, float y) { return x * flushed(1 / flushed(y)); }
inline float at_least(float x, float bound) { return x < bound ? bound : x; }
inline float at_most(float x, float bound) { return x > bound ? bound : x; }

#define HAS_TENSOR_CORES 1

inline float rounded_to_tf32(float x) {
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<unsigned>(x) + 0x1000) & ~0x1fffU)
                          : x;
}

inline void add_tensor_product(float& first, float& second, float& third, float& fourth,
                               const float* a, const float* b) {
  emulator::Fragments mine{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}, {first, second, third, fourth}};
  emulator::multiply_in_warp(mine);
  first = mine.sums[0];
  second = mine.sums[1];
  third = mine.sums[2];
  fourth = mine.sums[3];
}
#endif

}  // namespace torch_ginar::kernels::cuda
