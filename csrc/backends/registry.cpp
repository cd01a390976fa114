#include <map>
#include <utility>

#include "csrc/backends/backend.h"
#include "torch_ginar/backend.h"

namespace torch_ginar {
namespace {

auto& backends() {
  static std::map<std::string, std::unique_ptr<Backend>, std::less<>> registered;
  return registered;
}

std::string& thread_backend() {
  thread_local std::string name(kAuto);
  return name;
}

const Backend& usable_backend(std::string_view name) {
  const auto found = backends().find(name);
  if (found == backends().end()) {
    TORCH_CHECK(name != "cuda",
                "backend 'cuda' is unavailable: torch_ginar was built without CUDA. Reinstall it "
                "with nvcc and a CUDA build of torch present");
    TORCH_CHECK(name != "opencl",
                "backend 'opencl' is unavailable: torch_ginar was built without the OpenCL "
                "headers. Install them (Debian: opencl-headers) and reinstall it");
    TORCH_CHECK(false, "backend must be 'auto', 'cpu', 'cuda', 'opencl' or 'reference', got '",
                name, "'");
  }
  if (const auto reason = found->second->why_unavailable()) {
    TORCH_CHECK(false, "backend '", name, "' is unavailable: ", *reason);
  }
  return *found->second;
}

kernels::DataType data_type(at::ScalarType type) {
  switch (type) {
    case at::kDouble:
      return kernels::DataType::kFloat64;
    case at::kHalf:
      return kernels::DataType::kFloat16;
    case at::kBFloat16:
      return kernels::DataType::kBFloat16;
    default:
      return kernels::DataType::kFloat32;
  }
}

}  // namespace

bool register_backend(const std::string& name, std::unique_ptr<Backend> backend) {
  return backends().emplace(name, std::move(backend)).second;
}

std::string_view resolve_backend(std::string_view name, at::Device device) {
  if (name != kAuto) return name;
  if (device.is_cuda()) return "cuda";
  TORCH_CHECK(device.is_cpu() || device.is_meta(), "torch_ginar has no kernels for device ", device,
              "; use_backend(\"reference\") runs on any device");
  return "cpu";
}

std::unique_ptr<Session> open_session(std::string_view name, const at::Tensor& like) {
  name = resolve_backend(name, like.device());
  const Backend& backend = usable_backend(name);
  TORCH_CHECK(backend.accepts(like.device()), "backend '", name, "' cannot take tensors on device ",
              like.device());
  return backend.open(like.device(), data_type(like.scalar_type()));
}

std::vector<std::string> available_backends() {
  std::vector<std::string> names;
  for (const auto& [name, backend] : backends()) {
    if (!backend->why_unavailable()) names.push_back(name);
  }
  names.emplace_back(kReference);
  return names;
}

void require_backend(const std::string& name) {
  if (name != kAuto && name != kReference) usable_backend(name);
}

const std::string& current_backend() { return thread_backend(); }

BackendGuard::BackendGuard(const std::string& name) {
  require_backend(name);
  previous_ = std::exchange(thread_backend(), name);
}

BackendGuard::~BackendGuard() { thread_backend() = std::move(previous_); }

}  // namespace torch_ginar
