// What the files of torch's device "ocl" share. A storage's data pointer is its cl_mem.
#pragma once

#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/opencl/queue.h"
#include "torch_ginar/opencl_tensors.h"

namespace torch_ginar::opencl {

inline const at::Device kDevice(at::kPrivateUse1, 0);

// False as long as another extension, or nobody, has the slot.
bool is_ours(at::Device device);
// That of the device which holds the tensors.
kernels::opencl::Queue& tensor_queue();

inline _cl_mem* memory_of(const at::Tensor& tensor) {
  return static_cast<_cl_mem*>(const_cast<void*>(tensor.storage().data()));
}

auto with_torch_errors(const auto& work) {
  try {
    return work();
  } catch (const kernels::opencl::OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
}

// memory.cpp
c10::Allocator& allocator();
at::Tensor tensor_on(kernels::opencl::Buffer buffer, size_t bytes, at::IntArrayRef shape,
                     at::ScalarType dtype);
void resize_storage(const c10::Storage& storage, size_t bytes);

// Runs the call on the CPU, and counts it.
void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// A kernel that may decline a call, which then falls back. Otherwise it returns its one result, or
// None if it has none.
using Attempt = std::function<std::optional<c10::IValue>(const c10::FunctionSchema&,
                                                         c10::ArrayRef<c10::IValue> arguments)>;
void implement_or_fall_back(torch::Library& aten, const char* name, Attempt attempt);

void add_memory_operators(torch::Library& aten);
void add_copies(torch::Library& aten);
void add_elementwise_operators(torch::Library& aten);
void add_reductions(torch::Library& aten);
void add_products(torch::Library& aten);
void add_training_operators(torch::Library& aten, torch::Library& above_autograd);
void add_fallbacks(torch::Library& aten, torch::Library& above_autograd);

}  // namespace torch_ginar::opencl
