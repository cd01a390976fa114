// Whether a card and its driver can run what the build holds. Versions are as CUDA numbers them.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace torch_ginar::kernels::cuda {

struct Build {
  int toolkit;                    // 13000 for 13.0
  std::vector<int> machine_code;  // 90 for sm_90
  std::vector<int> ptx;
};

inline std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The newest architecture whose code this card can run, or 0. A driver compiles PTX only if it is
// as new as the toolkit.
inline int usable_architecture(const Build& build, int driver, int card) {
  int best = 0;
  for (const int each : build.machine_code) {
    if (each / 10 == card / 10 && each <= card) best = std::max(best, each);
  }
  for (const int each : build.ptx) {
    if (driver >= build.toolkit && each <= card) best = std::max(best, each);
  }
  return driver / 1000 < build.toolkit / 1000 ? 0 : best;
}

inline std::optional<std::string> why_incompatible(const Build& build, int driver, int card) {
  if (usable_architecture(build, driver, card) > 0) return {};
  if (usable_architecture(build, build.toolkit, card) > 0) {
    return "torch_ginar was built with CUDA " + version_text(build.toolkit) +
           ", but the driver supports only " + version_text(driver) +
           ". Update the driver, or reinstall it with an older nvcc";
  }
  return "torch_ginar has no code for this GPU. Reinstall it with TORCH_CUDA_ARCH_LIST=" +
         std::to_string(card / 10) + "." + std::to_string(card % 10);
}

}  // namespace torch_ginar::kernels::cuda
