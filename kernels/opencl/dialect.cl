// The kernels' dialect as OpenCL C 1.2. The host defines GINAR_TYPE (0 to 3, in DataType's order),
// BLOCK, TILE, WIDTH, the constants of kernels/limits.h and, for a GPU, UNROLL_LOOPS.

#define KERNEL __kernel __attribute__((reqd_work_group_size(BLOCK, 1, 1))) void
// Unless a helper is inlined, PoCL shares the __local arrays given to it between work-groups.
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD_ID ((int)get_local_id(0))
#define BLOCK_ID ((index_t)get_group_id(0))
#define LIMIT(name) name
#ifdef UNROLL_LOOPS
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif
#define FOR_UNROLLED(i, count) UNROLL for (int i = 0; i < (count); ++i)

typedef long index_t;
typedef uchar flag_t;

#if GINAR_TYPE == 1
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
#else
typedef float real;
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
typedef ushort store_t;
DEVICE real load(GLOBAL const store_t* buffer, index_t at) {
  return as_float((uint)buffer[at] << 16);
}
DEVICE void store(GLOBAL store_t* buffer, index_t at, real value) {
  const uint bits = as_uint(value);
  const uint to_nearest_even = 0x7fff + (bits >> 16 & 1);
  buffer[at] = isnan(value) ? 0x7fc0 : (bits + to_nearest_even) >> 16;
}
#else
typedef real store_t;
DEVICE real load(GLOBAL const store_t* buffer, index_t at) { return buffer[at]; }
DEVICE void store(GLOBAL store_t* buffer, index_t at, real value) { buffer[at] = value; }
#endif
