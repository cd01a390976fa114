// The one kernel behind ATen's elementwise operators and reductions on the OpenCL device.
// csrc/opencl/strided.cpp defines these before it:
//   NUMBER          the type to compute in
//   RESULT(each)    each(name, element type, how that is converted)
//   TENSORS(each)   the same, for every operand on the device
//   SCALARS(each)   each(name)
//   EXPRESSION      of the operands' names, and of `chance`, a random number in [0, 1)
//   COMBINATION     of `total` and `term`; only in a reduction

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#include "kernels/opencl/bfloat16.cl"

#define LOAD_REAL(buffer, at) buffer[at]
#define LOAD_WHOLE(buffer, at) buffer[at]
#define LOAD_BOOL(buffer, at) (buffer[at] != 0)
#define LOAD_FLOAT16(buffer, at) vload_half(at, (__global const half*)buffer)
#define LOAD_BFLOAT16(buffer, at) from_bfloat16(buffer[at])
#define STORE_REAL(buffer, at, value) buffer[at] = value
#define STORE_WHOLE(buffer, at, value) buffer[at] = (long)value
#define STORE_BOOL(buffer, at, value) buffer[at] = value != 0
#define STORE_FLOAT16(buffer, at, value) vstore_half_rte((float)value, at, (__global half*)buffer)
#define STORE_BFLOAT16(buffer, at, value) buffer[at] = to_bfloat16((float)value)

// Dimensions count from the fastest. The first `kept` are the result's, and the rest are reduced.
typedef struct {
  long kept, dims, sizes[MOST_DIMS];
} Shape;

typedef struct {
  long start, strides[MOST_DIMS];
} Layout;

// Of entry `index` among those of the dimensions [begin, end).
static inline long offset(const Shape* shape, const Layout* layout, long begin, long end,
                          long index) {
  long at = 0;
  for (long dim = begin; dim + 1 < end; ++dim) {
    at += index % shape->sizes[dim] * layout->strides[dim];
    index /= shape->sizes[dim];
  }
  return begin < end ? at + index * layout->strides[end - 1] : 0;
}

// SplitMix64, by Steele, Lea and Flood (2014).
static inline float random_share(ulong seed, ulong index) {
  ulong bits = seed + index * 0x9e3779b97f4a7c15UL;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9UL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebUL;
  return (float)((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

#define TAKE_TENSOR(name, type, kind) , __global type *name##_buffer, Layout name##_layout
#define TAKE_SCALAR(name) , NUMBER name
#define LOCATE(name, type, kind) \
  const long name##_at = name##_layout.start + offset(&shape, &name##_layout, 0, shape.kept, entry);
#define READ(name, type, kind)     \
  const NUMBER name = LOAD_##kind( \
      name##_buffer, name##_at + offset(&shape, &name##_layout, shape.kept, shape.dims, j));
#define WRITE(name, type, kind) STORE_##kind(name##_buffer, name##_at + part, total);

// A thread takes every `parts`-th of the `length` terms of one entry. The parts' results lie side
// by side.
__kernel __attribute__((reqd_work_group_size(BLOCK, 1, 1))) void strided(
    Shape shape, long threads, long parts, long length,
    ulong seed RESULT(TAKE_TENSOR) TENSORS(TAKE_TENSOR) SCALARS(TAKE_SCALAR)) {
  const long thread = get_global_id(0);
  if (thread >= threads) return;
  const float chance = random_share(seed, thread);
#ifdef COMBINATION
  const long entry = thread / parts;
  const long part = thread % parts;
  TENSORS(LOCATE)
  NUMBER total = 0;
  for (long j = part; j < length; j += parts) {
    TENSORS(READ)
    const NUMBER term = EXPRESSION;
    total = j == part ? term : COMBINATION;
  }
#else
  const long entry = thread;
  const long part = 0;
  const long j = 0;
  TENSORS(LOCATE)
  TENSORS(READ)
  const NUMBER total = EXPRESSION;
#endif
  RESULT(LOCATE)
  RESULT(WRITE)
}
