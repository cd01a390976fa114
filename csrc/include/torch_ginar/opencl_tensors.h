// Tensors that live on an OpenCL device, and their exchange with other OpenCL code.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch_ginar/opencl.h"

namespace torch_ginar::opencl {

// A contiguous tensor on your buffer, which must be of context(). The tensor holds a reference of
// its own, so you may release yours.
at::Tensor from_buffer(_cl_mem* buffer, at::IntArrayRef shape, at::ScalarType dtype);

// The buffer of the tensor's storage, in which it lies by its storage_offset() and strides(). It is
// borrowed: once the storage is gone, another tensor may get it.
_cl_mem* buffer_of(const at::Tensor& tensor);

}  // namespace torch_ginar::opencl
