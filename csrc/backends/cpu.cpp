// The SIMD kernels on torch's threads. The 16-bit types are widened around the call.
#include "kernels/cpu/cpu.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>

#include "csrc/backends/backend.h"

#if AT_PARALLEL_OPENMP && !defined(_OPENMP) && !defined(__clang_analyzer__)
#error "at::parallel_for is silently serial unless this file is compiled with OpenMP"
#endif

namespace torch_ginar {
namespace {

void run_tasks(kernels::Index tasks, void (*task)(const void*, kernels::Index),
               const void* context) {
  at::parallel_for(0, tasks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) task(context, index);
  });
}

class CpuSession final : public Session {
 public:
  explicit CpuSession(kernels::DataType type)
      : type_(type == kernels::DataType::kFloat64 ? type : kernels::DataType::kFloat32) {}

  [[nodiscard]] bool scatters() const override { return true; }

  void run(const kernels::Call& call) override {
    kernels::cpu::run(call, type_, {.threads = at::get_num_threads(), .run = run_tasks});
    for (const auto& [narrow, wide] : widened_outputs_) narrow.copy_(wide);
  }

 private:
  static bool is_narrow(const at::Tensor& tensor) {
    return at::isReducedFloatingType(tensor.scalar_type());
  }

  const void* input_buffer(const at::Tensor& tensor) override {
    inputs_.push_back((is_narrow(tensor) ? tensor.to(at::kFloat) : tensor).contiguous());
    return inputs_.back().const_data_ptr();
  }

  void* output_buffer(const at::Tensor& tensor) override {
    if (is_narrow(tensor)) {
      widened_outputs_.emplace_back(tensor, at::empty_like(tensor, at::kFloat));
      return widened_outputs_.back().second.mutable_data_ptr();
    }
    return tensor.mutable_data_ptr();
  }

  kernels::DataType type_;
  std::vector<at::Tensor> inputs_;
  std::vector<std::pair<at::Tensor, at::Tensor>> widened_outputs_;
};

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] bool has_kernel(const KernelRequest& request) const override {
    // This kernel gives each thread whole samples; the separate operators can also split one.
    if (request.call == kernels::kKindOf<kernels::MixForward> && request.samples)
      return *request.samples >= at::get_num_threads();
    return request.call && kernels::cpu::has_kernel(*request.call);
  }
  [[nodiscard]] bool accepts(at::Device device) const override { return device.is_cpu(); }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device /*device*/,
                                              kernels::DataType type) const override {
    return std::make_unique<CpuSession>(type);
  }
};

const bool kCpuRegistered = register_backend("cpu", std::make_unique<CpuBackend>());

}  // namespace
}  // namespace torch_ginar
