#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "csrc/backends/cuda_session.h"
#include "kernels/cuda/compatibility.h"

namespace torch_ginar {
namespace {

struct Card {
  std::optional<std::string> fault;
  bool has_tensor_cores;
};

// Without making a context on any of them.
std::vector<Card> find_cards() {
  const kernels::cuda::Build build{CUDART_VERSION, {GINAR_MACHINE_CODE}, {GINAR_PTX}};
  int driver = 0;
  C10_CUDA_CHECK(cudaDriverGetVersion(&driver));
  std::vector<Card> cards;
  for (int index = 0; index < c10::cuda::device_count(); ++index) {
    int major = 0;
    int minor = 0;
    const bool is_known =
        cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index) == cudaSuccess &&
        cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index) == cudaSuccess;
    // A runtime that is too new for the driver answers nothing, whatever the card.
    const int card = is_known ? 10 * major + minor : build.machine_code.back();
    cards.push_back({kernels::cuda::why_incompatible(build, driver, card),
                     kernels::cuda::usable_architecture(build, driver, card) >= 80});
  }
  return cards;
}

const std::vector<Card>& cards() {
  static const std::vector<Card> found = find_cards();
  return found;
}

class CudaBackend final : public Backend {
 public:
  [[nodiscard]] std::optional<std::string> why_unavailable() const override {
    if (c10::cuda::device_count() == 0) return "no CUDA device was found";
    const bool has_any = std::ranges::any_of(cards(), [](const Card& card) { return !card.fault; });
    return has_any ? std::nullopt : cards().front().fault;
  }
  [[nodiscard]] bool accepts(at::Device device) const override { return device.is_cuda(); }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device device,
                                              kernels::DataType type) const override {
    const Card& card = cards().at(device.index());
    TORCH_CHECK(!card.fault, "backend 'cuda' cannot use ", device, ": ", card.fault.value_or(""));
    return std::make_unique<CudaSession>(device, type,
                                         c10::cuda::getCurrentCUDAStream(device.index()).stream(),
                                         card.has_tensor_cores);
  }
};

const bool kCudaRegistered = register_backend("cuda", std::make_unique<CudaBackend>());

}  // namespace
}  // namespace torch_ginar
