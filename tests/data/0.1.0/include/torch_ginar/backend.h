// Choosing where the operators run.
#pragma once

#include <string>
#include <vector>

namespace torch_ginar {

// The names that can run here, out of "cpu", "cuda", "opencl" and "reference".
std::vector<std::string> available_backends();

// Throws, with the reason, unless `name` is "auto" or can run here.
void require_backend(const std::string& name);

// This thread's choice. "auto" follows the tensors' device.
const std::string& current_backend();

// Chooses a backend for this thread while it lives. Backward passes keep the choice after that.
class BackendGuard {
 public:
  explicit BackendGuard(const std::string& name);
  ~BackendGuard();
  BackendGuard(const BackendGuard&) = delete;
  BackendGuard& operator=(const BackendGuard&) = delete;

 private:
  std::string previous_;
};

}  // namespace torch_ginar
