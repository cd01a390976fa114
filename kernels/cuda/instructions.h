// The dialect's float32 functions that are single instructions. kernels/opencl/dialect.cl says what
// they promise, and the emulator has a file that stands in for this one.
#pragma once

#define MULTIPLY_ADD fma

namespace torch_ginar::kernels::cuda {

template <class Whole>
__device__ __forceinline__ Whole load_aligned(const void* source) {
  return *static_cast<const Whole*>(source);
}
template <class Whole>
__device__ __forceinline__ void store_aligned(void* target, const Whole& value) {
  *static_cast<Whole*>(target) = value;
}

#if GINAR_TYPE != 1
__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float quick_quotient(float x, float y) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return x * y;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
__device__ __forceinline__ float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

#define HAS_TENSOR_CORES 1

__device__ __forceinline__ float rounded_to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
}

// A warp's [16, 8] sums += a [16, 8] times b [8, 8], each spread over its threads as PTX lays out.
__device__ __forceinline__ void add_tensor_product(float& first, float& second, float& third,
                                                   float& fourth, const float* a, const float* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(first), "+f"(second), "+f"(third), "+f"(fourth)
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#else
__device__ __forceinline__ float at_least(float x, float bound) { return x < bound ? bound : x; }
__device__ __forceinline__ float at_most(float x, float bound) { return x > bound ? bound : x; }

#define HAS_TENSOR_CORES 0
#endif
#endif

}  // namespace torch_ginar::kernels::cuda
