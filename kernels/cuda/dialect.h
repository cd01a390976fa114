// The kernels' dialect as CUDA. The build defines GINAR_TYPE: 0 to 3, in DataType's order.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <cstdint>
#include <type_traits>

#include "kernels/gpu/launcher.h"
#include "kernels/limits.h"

// Four blocks leave each thread all 255 registers; without a number, ptxas spills to save some.
#define KERNEL __global__ __launch_bounds__(BLOCK, 4) void
#define DEVICE __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __align__(16)
#define BARRIER() __syncthreads()
#define THREAD_ID static_cast<int>(threadIdx.x)
#define BLOCK_ID static_cast<index_t>(blockIdx.x)
#define BLOCK gpu::kThreadsPerBlock
#define TILE gpu::kTile
#define LIMIT(name) Limits<real>::name
#ifdef __CUDACC__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared, not evaluated.
#define FOR_UNROLLED(i, count) UNROLL for (int i = 0; i < (count); ++i)

// The fast paths that OpenCL C 1.2 lacks.
#define WARP 32
#define SHUFFLE_XOR(value, distance) __shfl_xor_sync(0xffffffffU, value, distance)
#define VECTOR_LOADS

namespace torch_ginar::kernels::cuda {
namespace {

using index_t = Index;
using flag_t = std::uint8_t;
using real = std::conditional_t<GINAR_TYPE == 1, double, float>;

#if GINAR_TYPE == 2
using store_t = __half;
DEVICE real widen(store_t value) { return __half2float(value); }
DEVICE store_t narrow(real value) { return __float2half_rn(value); }
#elif GINAR_TYPE == 3
using store_t = __nv_bfloat16;
DEVICE real widen(store_t value) { return __bfloat162float(value); }
DEVICE store_t narrow(real value) { return __float2bfloat16_rn(value); }
#else
using store_t = real;
DEVICE store_t narrow(real value) { return value; }
#endif
DEVICE real widen(real value) { return value; }

DEVICE real load(const store_t* buffer, index_t at) { return widen(buffer[at]); }
DEVICE void store(store_t* buffer, index_t at, real value) { buffer[at] = narrow(value); }

// Reads Count items in 16-byte loads, if `source` is aligned for them.
template <int Count, class Item>
DEVICE bool read_vectors(real* target, const Item* source) {
  if (reinterpret_cast<std::uintptr_t>(source) % sizeof(int4) != 0) return false;
  constexpr int kItems = sizeof(int4) / sizeof(Item);
  FOR_UNROLLED (vector, Count / kItems) {
    const int first = vector * kItems;
    const int4 bits = __ldg(reinterpret_cast<const int4*>(source + first));
    Item items[kItems];
    memcpy(static_cast<void*>(items), &bits, sizeof bits);
    FOR_UNROLLED (i, kItems) target[first + i] = widen(items[i]);
  }
  return true;
}

}  // namespace
}  // namespace torch_ginar::kernels::cuda
