// The device half: each CUDA thread is a fiber that runs until it has to wait for others.
#pragma once

#include <bit>
#include <cstring>
#include <functional>
#include <utility>

#include "cuda_runtime_api.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
// The meter knows an access by its place in the code, and shared memory by its section.
#ifdef EMULATOR_METERED
#define __forceinline__ __attribute__((unused, always_inline)) inline
#define __shared__ static __attribute__((section("shared_memory")))
#else
#define __forceinline__ __attribute__((unused)) inline
#define __shared__ static
#endif
#define __align__(bytes) __attribute__((aligned(bytes)))

// One grid runs at a time.
inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 gridDim;

namespace emulator {
cudaError_t run_grid(dim3 grid, dim3 block, cudaStream_t stream,
                     const std::function<void()>& kernel);
void wait_for_block();
double value_of_lane(double mine, unsigned lane);
enum class FactorType : std::uint8_t { kTf32, kBFloat16, kFloat16 };
// A thread's share of a tensor core's product.
struct Fragments {
  const unsigned *a, *b;
  float* sums;
  FactorType type;
};
void multiply_in_warp(Fragments& mine);
void fail(cudaError_t status);

// The runtime takes an argument's bytes, whatever type the host kept them in.
template <class Parameter>
Parameter copy_of(const void* argument) {
  Parameter value;
  std::memcpy(static_cast<void*>(&value), argument, sizeof value);
  return value;
}
}  // namespace emulator

inline void __syncthreads() { emulator::wait_for_block(); }

template <class Value>
Value __shfl_xor_sync(unsigned /*all lanes*/, Value value, int lane_mask) {
  return static_cast<Value>(emulator::value_of_lane(value, threadIdx.x ^ lane_mask));
}
template <class Value>
Value __shfl_sync(unsigned /*all lanes*/, Value value, int lane) {
  return static_cast<Value>(emulator::value_of_lane(value, lane));
}
inline void __syncwarp() { emulator::value_of_lane(0, 0); }
// NOLINTEND(bugprone-reserved-identifier)

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                             size_t /*dynamic shared memory*/, cudaStream_t stream) {
  return emulator::run_grid(grid, block, stream, [&] {
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      kernel(emulator::copy_of<Parameters>(arguments[Index])...);
    }(std::index_sequence_for<Parameters...>{});
  });
}
