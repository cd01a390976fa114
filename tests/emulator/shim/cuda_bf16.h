#pragma once

#include <c10/util/BFloat16.h>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
using __nv_bfloat16 = c10::BFloat16;
inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
// NOLINTEND(bugprone-reserved-identifier)
