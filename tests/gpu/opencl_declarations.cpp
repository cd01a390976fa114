// Compiles only if our OpenCL declarations agree with the Khronos headers.
#include <type_traits>

#include "kernels/opencl/declarations.h"

// After ours, whose constants its macros would otherwise rename.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

using torch_ginar::kernels::opencl::Api;

#define CHECK_CONSTANT(type, name, value) static_assert(CL_##name == (value), #name);
TORCH_GINAR_OPENCL_CONSTANTS(CHECK_CONSTANT)

#define CHECK_FUNCTION(result, name, ...) \
  static_assert(std::is_same_v<decltype(Api::name), decltype(&::name)>, #name);
TORCH_GINAR_OPENCL_FUNCTIONS(CHECK_FUNCTION)
