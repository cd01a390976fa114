// CPU tensors go to OpenCL as they are; CUDA tensors through pinned host memory.
#include <ATen/ops/empty.h>

#include <chrono>

#include "csrc/backends/backend.h"
#include "kernels/opencl/job.h"
#include "kernels/opencl/timing.h"

namespace torch_ginar {
namespace {

class OpenclSession final : public Session {
 public:
  explicit OpenclSession(kernels::DataType type) : job_(type) {}

  void run(const kernels::Call& call) override {
    timed(&opencl::Timings::kernels, [&] { kernels::gpu::run(call, job_); });
    timed(&opencl::Timings::transfers, [&] {
      job_.finish();
      // On the current stream; torch keeps the pinned memory until the copy has run.
      for (const auto& [output, pinned] : staged_outputs_)
        output.copy_(pinned, /*non_blocking=*/!timing_);
    });
  }

 private:
  void timed(double opencl::Timings::* account, const auto& work) {
    const auto started = std::chrono::steady_clock::now();
    work();
    if (!timing_) return;
    job_.wait();
    kernels::opencl::book(
        account, std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
  }

  static at::Tensor pinned_like(const at::Tensor& tensor) {
    return at::empty(tensor.sizes(), tensor.options().device(at::kCPU).pinned_memory(true));
  }

  const void* input_buffer(const at::Tensor& tensor) override {
    const void* buffer = nullptr;
    timed(&opencl::Timings::transfers, [&] {
      // The copy from CUDA waits for the current stream.
      inputs_.push_back(tensor.is_cpu() ? tensor.contiguous() : pinned_like(tensor).copy_(tensor));
      buffer = job_.input(inputs_.back().const_data_ptr(), inputs_.back().nbytes());
    });
    return buffer;
  }

  void* output_buffer(const at::Tensor& tensor) override {
    const at::Tensor& host =
        tensor.is_cpu() ? tensor : staged_outputs_.emplace_back(tensor, pinned_like(tensor)).second;
    return job_.output(host.mutable_data_ptr(), host.nbytes());
  }

  bool timing_ = kernels::opencl::is_timing();
  std::vector<at::Tensor> inputs_;
  std::vector<std::pair<at::Tensor, at::Tensor>> staged_outputs_;
  kernels::opencl::Job job_;  // last, so that it ends before the memory that it uses
};

class OpenclBackend final : public Backend {
 public:
  [[nodiscard]] std::optional<std::string> why_unavailable() const override {
    try {
      kernels::opencl::chosen_device();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return {};
  }
  [[nodiscard]] bool accepts(at::Device device) const override {
    return device.is_cpu() || device.is_cuda();
  }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device /*device*/,
                                              kernels::DataType type) const override {
    return std::make_unique<OpenclSession>(type);
  }
};

const bool kOpenclRegistered = register_backend("opencl", std::make_unique<OpenclBackend>());

}  // namespace
}  // namespace torch_ginar
