// Accounts for the time that OpenCL calls spend in transfers and in kernels.
#pragma once

#include "torch_ginar/opencl.h"

namespace torch_ginar::kernels::opencl {

using torch_ginar::opencl::Timings;

bool is_timing();
void book(double Timings::* account, double seconds);

}  // namespace torch_ginar::kernels::opencl
