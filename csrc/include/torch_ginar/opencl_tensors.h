// Tensors that live on an OpenCL device, and their exchange with other OpenCL code.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch_ginar/opencl.h"

namespace torch_ginar::opencl {

// The current OpenCL device as torch's device "ocl". The first call takes torch's one slot for an
// extension's device, and ties it to that OpenCL device for good. It throws if the slot is taken.
at::Device device();

// A contiguous tensor on your buffer, which must be of context(). The tensor holds a reference of
// its own, so you may release yours.
at::Tensor from_buffer(_cl_mem* buffer, at::IntArrayRef shape, at::ScalarType dtype);

// The buffer of the tensor's storage, in which it lies by its storage_offset() and strides(). It is
// borrowed: once the storage is gone, another tensor may get it.
_cl_mem* buffer_of(const at::Tensor& tensor);

// How often each ATen operator has run on the CPU, for want of a kernel on the device.
std::map<std::string, std::uint64_t> fallbacks(bool clear = false);

}  // namespace torch_ginar::opencl
