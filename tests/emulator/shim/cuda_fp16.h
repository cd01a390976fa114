#pragma once

#include <c10/util/Half.h>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
using __half = c10::Half;
inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) { return value; }
// NOLINTEND(bugprone-reserved-identifier)
