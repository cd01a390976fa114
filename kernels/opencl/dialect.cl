// The kernels' dialect as OpenCL C 1.2. The host defines GINAR_TYPE (0 to 3, in DataType's order),
// WIDTH, the constants of gpu/launcher.h and kernels/limits.h, and, for a GPU, UNROLL_LOOPS.

#define KERNEL(name) \
  __kernel __attribute__((reqd_work_group_size(BLOCK, 1, 1))) void name(name##_PARAMETERS)
// Unless a helper is inlined, PoCL shares the __local arrays given to it between work-groups.
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define NONE 0
#define ENUM enum
#define SHARED __local __attribute__((aligned(4 * sizeof(real))))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
// After this one, a thread may also read what others of its block wrote to global memory.
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD_ID ((int)get_local_id(0))
#define BLOCK_ID ((index_t)get_group_id(0))
#define LIMIT(name) name
#ifdef UNROLL_LOOPS
#define UNROLL _Pragma("unroll")
#define UNROLL_TWICE _Pragma("unroll 2")
#define UNROLL_FOUR_TIMES _Pragma("unroll 4")
#else
#define UNROLL
#define UNROLL_TWICE
#define UNROLL_FOUR_TIMES
#endif
#define ROLLED _Pragma("unroll 1")
#define MULTIPLY_ADD fma
#define FOR_UNROLLED(i, count) UNROLL for (int i = 0; i < (count); ++i)

typedef long index_t;
typedef uchar flag_t;

#if GINAR_TYPE == 1
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double4 real4;
#else
typedef float real;
typedef float4 real4;
#endif

#if GINAR_TYPE == 2
// Loading and storing halves needs no extension.
typedef ushort store_t;
DEVICE real load(GLOBAL const store_t* buffer, index_t at) {
  return vload_half(at, (GLOBAL const half*)buffer);
}
DEVICE void store(GLOBAL store_t* buffer, index_t at, real value) {
  vstore_half_rte(value, at, (GLOBAL half*)buffer);
}
#elif GINAR_TYPE == 3
#include "kernels/opencl/bfloat16.cl"
typedef ushort store_t;
DEVICE real load(GLOBAL const store_t* buffer, index_t at) { return from_bfloat16(buffer[at]); }
DEVICE void store(GLOBAL store_t* buffer, index_t at, real value) {
  buffer[at] = to_bfloat16(value);
}
#else
typedef real store_t;
DEVICE real load(GLOBAL const store_t* buffer, index_t at) { return buffer[at]; }
DEVICE void store(GLOBAL store_t* buffer, index_t at, real value) { buffer[at] = value; }
#endif

// Four neighbouring items, at an address that is aligned for all four.
DEVICE void unpack(real* values, real4 quad) {
  values[0] = quad.x;
  values[1] = quad.y;
  values[2] = quad.z;
  values[3] = quad.w;
}
DEVICE real4 packed(const real* values) {
  return (real4)(values[0], values[1], values[2], values[3]);
}
DEVICE void load_wide_quad(real* values, GLOBAL const real* source) {
  unpack(values, *(GLOBAL const real4*)source);
}
DEVICE void load_shared_quad(real* values, LOCAL const real* source) {
  unpack(values, *(LOCAL const real4*)source);
}
DEVICE void store_wide_quad(GLOBAL real* target, const real* values) {
  *(GLOBAL real4*)target = packed(values);
}
DEVICE void store_shared_quad(LOCAL real* target, const real* values) {
  *(LOCAL real4*)target = packed(values);
}
DEVICE void load_quad(real* values, GLOBAL const store_t* source) {
  FOR_UNROLLED (i, 4) values[i] = load(source, i);
}
DEVICE void store_quad(GLOBAL store_t* target, const real* values) {
  FOR_UNROLLED (i, 4) store(target, i, values[i]);
}

// Unlike fmax and fmin, these keep a NaN in `x`.
DEVICE real at_least(real x, real bound) { return x < bound ? bound : x; }
DEVICE real at_most(real x, real bound) { return x > bound ? bound : x; }

// These may be a few roundings off, and may take denormal numbers for zero.
DEVICE real quick_exp2(real x) { return exp2(x); }
DEVICE real quick_quotient(real x, real y) { return x / y; }
