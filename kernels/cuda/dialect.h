// The kernels' dialect as CUDA. The build defines GINAR_TYPE: 0 to 3, in DataType's order.
#pragma once

#include "kernels/cuda/primitives.h"
#include "kernels/gpu/launcher.h"

#define GLOBAL
#define LOCAL
#define NONE nullptr
#define ENUM enum : std::uint8_t
#define GLOBAL_BARRIER() __syncthreads()
#define BLOCK_ID static_cast<index_t>(blockIdx.x)
#define BLOCK gpu::kThreadsPerBlock
#define OTHERS gpu::kOthers
#define GROUP gpu::kGroup
#define LIMIT(name) Limits<real>::name

// What OpenCL C 1.2 lacks.
#define WARP 32

namespace torch_ginar::kernels::cuda {
namespace {

using gpu::kEdgeTeam;
using gpu::kSpatialChannels;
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

// Four items that move together, from or to an address that is aligned for them.
template <class Item>
struct alignas(sizeof(Item) == 2 ? 8 : 16) Quad {
  Item items[4];
};

template <class Item>
DEVICE void load_quad(real* values, const Item* source) {
  const auto quad = load_aligned<Quad<Item>>(source);
  FOR_UNROLLED (i, 4) values[i] = widen(quad.items[i]);
}
DEVICE void store_quad(store_t* target, const real* values) {
  Quad<store_t> quad;
  FOR_UNROLLED (i, 4) quad.items[i] = narrow(values[i]);
  store_aligned(target, quad);
}
DEVICE void load_wide_quad(real* values, const real* source) { load_quad(values, source); }
DEVICE void store_wide_quad(real* target, const real* values) {
  store_aligned(target, Quad<real>{{values[0], values[1], values[2], values[3]}});
}
DEVICE void load_shared_quad(real* values, const real* source) { load_quad(values, source); }
DEVICE void store_shared_quad(real* target, const real* values) { store_wide_quad(target, values); }

#if GINAR_TYPE == 1
DEVICE real at_least(real x, real bound) { return x < bound ? bound : x; }
DEVICE real at_most(real x, real bound) { return x > bound ? bound : x; }
DEVICE real quick_exp2(real x) { return exp2(x); }
DEVICE real quick_quotient(real x, real y) { return x / y; }
#endif

}  // namespace
}  // namespace torch_ginar::kernels::cuda
