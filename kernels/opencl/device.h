// The machine's OpenCL devices, which open on first use and live as long as the process.
#pragma once

#include "kernels/opencl/queue.h"

namespace torch_ginar::kernels::opencl {

// These two throw, with the reason, if there is no device.
void require_device();
Queue& chosen_queue();

bool is_staging_forced();

}  // namespace torch_ginar::kernels::opencl
