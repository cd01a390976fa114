// Runs the launch plans as CUDA on one stream, with scratch from torch's allocator. Nothing here
// waits for the device, so a CUDA graph can capture it.
#pragma once

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "csrc/backends/backend.h"
#include "kernels/cuda/launch.h"

namespace torch_ginar {

class CudaSession : public Session, private kernels::gpu::Launcher {
 public:
  CudaSession(at::Device device, kernels::DataType type, cudaStream_t stream)
      : guard_(device), device_(device), type_(type), stream_(stream) {}

  void run(const kernels::Call& call) override { kernels::gpu::run(call, *this); }

 protected:
  void* output_buffer(const at::Tensor& tensor) override { return tensor.mutable_data_ptr(); }

  const void* input_buffer(const at::Tensor& tensor) override {
    return held_.emplace_back(tensor.contiguous()).const_data_ptr();
  }

  void* scratch(kernels::Index count) override {
    const at::ScalarType wide = type_ == kernels::DataType::kFloat64 ? at::kDouble : at::kFloat;
    return output_buffer(held_.emplace_back(at::empty({count}, at::device(device_).dtype(wide))));
  }

  void launch(const kernels::gpu::Launch& launch,
              std::initializer_list<kernels::gpu::Argument> arguments) override {
    kernels::cuda::launch(type_, launch, arguments, stream_);
  }

 private:
  c10::DeviceGuard guard_;
  at::Device device_;
  kernels::DataType type_;
  cudaStream_t stream_;
  // Freed when the call returns; the allocator reuses memory only in this stream's order.
  std::vector<at::Tensor> held_;
};

}  // namespace torch_ginar
