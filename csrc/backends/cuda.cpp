#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "csrc/backends/cuda_session.h"

namespace torch_ginar {
namespace {

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::optional<std::string> why_unavailable() const override {
    if (c10::cuda::device_count() == 0) return "no CUDA device was found";
    return {};
  }
  [[nodiscard]] bool accepts(at::Device device) const override { return device.is_cuda(); }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device device,
                                              kernels::DataType type) const override {
    return std::make_unique<CudaSession>(device, type,
                                         c10::cuda::getCurrentCUDAStream(device.index()).stream());
  }
};

const bool kCudaRegistered = register_backend("cuda", std::make_unique<CudaBackend>());

}  // namespace
}  // namespace torch_ginar
