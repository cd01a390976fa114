// The OpenCL loader, opened at run time so that the library works on machines without one.
#pragma once

#include <string_view>

#include "kernels/opencl/declarations.h"

namespace torch_ginar::kernels::opencl {

// Throws if there is no loader, or in a child forked after the first call.
const Api& api();

void check(cl_int status, std::string_view action);

}  // namespace torch_ginar::kernels::opencl
