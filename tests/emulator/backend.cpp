// Registers the real CUDA session, on the emulated runtime, as backends for CPU tensors.
#include <ATen/record_function.h>

#include <limits>

#include "csrc/backends/cuda_session.h"
#include "schedule.h"

namespace torch_ginar {
namespace {

// Fills outputs and scratch with NaN, so that anything read before it is written shows.
class PoisoningSession : public CudaSession {
 public:
  using CudaSession::CudaSession;

 protected:
  void* output_buffer(const at::Tensor& tensor) override {
    return CudaSession::output_buffer(tensor.fill_(std::numeric_limits<double>::quiet_NaN()));
  }

  // Torch's profiler then lists each launch under the name that it has on a GPU.
  void launch(const kernels::gpu::Launch& launch, kernels::gpu::Arguments arguments) override {
    RECORD_USER_SCOPE("torch_ginar::kernels::cuda::" + std::string(launch.kernel) + "()");
    CudaSession::launch(launch, arguments);
  }
  void launch_on_tensor_cores(const kernels::mma::Launch& launch) override {
    RECORD_USER_SCOPE("torch_ginar::kernels::mma::" + std::string(launch.name()) + "()");
    CudaSession::launch_on_tensor_cores(launch);
  }
};

// Leaves out each launch's last block, to show that a check can fail.
class FaultySession final : public PoisoningSession {
  using PoisoningSession::PoisoningSession;

  void launch(const kernels::gpu::Launch& launch, kernels::gpu::Arguments arguments) override {
    if (launch.blocks > 1)
      PoisoningSession::launch({launch.kernel, launch.blocks - 1, launch.width}, arguments);
  }
};

template <class Running = PoisoningSession>
class EmulatedBackend final : public Backend {
 public:
  explicit EmulatedBackend(Schedule::Order order) : schedule_{order} {}

  [[nodiscard]] bool accepts(at::Device device) const override { return device.is_cpu(); }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device device,
                                              kernels::DataType type) const override {
    return std::make_unique<Running>(device, type, &schedule_);
  }

 private:
  mutable Schedule schedule_;
};

const bool kEmulatorRegistered =
    register_backend("emulated-forward", std::make_unique<EmulatedBackend<>>(Schedule::kForward)) &&
    register_backend("emulated-reverse", std::make_unique<EmulatedBackend<>>(Schedule::kReverse)) &&
    register_backend("emulated-shuffled",
                     std::make_unique<EmulatedBackend<>>(Schedule::kShuffled)) &&
    register_backend("emulated-faulty",
                     std::make_unique<EmulatedBackend<FaultySession>>(Schedule::kForward));

}  // namespace
}  // namespace torch_ginar
