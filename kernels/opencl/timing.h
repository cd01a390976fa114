// Accounts for the time that OpenCL calls spend in transfers and in kernels.
#pragma once

#include <functional>

#include "torch_ginar/opencl.h"

namespace torch_ginar::kernels::opencl {

using torch_ginar::opencl::Timings;

bool is_timing();
void book(const std::function<void(Timings&)>& entry);

}  // namespace torch_ginar::kernels::opencl
