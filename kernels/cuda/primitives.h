// What both sets of CUDA kernels are written in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include <cstdint>
#include <type_traits>

#include "kernels/limits.h"

#define DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#include "kernels/cuda/instructions.h"
#define UNROLL _Pragma("unroll")
#define UNROLL_TWICE _Pragma("unroll 2")
#define UNROLL_FOUR_TIMES _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")
#else
#include "emulated_instructions.h"
#define UNROLL
#define UNROLL_TWICE
#define UNROLL_FOUR_TIMES
#define ROLLED
#endif
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared, not evaluated.
#define FOR_UNROLLED(i, count) UNROLL for (int i = 0; i < (count); ++i)

#define SHARED __shared__ __align__(16)
#define BARRIER() __syncthreads()
#define THREAD_ID static_cast<int>(threadIdx.x)
#define SHUFFLE_XOR(value, distance) __shfl_xor_sync(0xffffffffU, value, distance)
