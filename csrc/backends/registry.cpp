#include <ATen/Context.h>

#include <map>
#include <utility>

#include "csrc/backends/backend.h"
#include "kernels/gpu/launcher.h"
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

void check_name(std::string_view name) {
  TORCH_CHECK(name == "cuda" || name == "opencl" || backends().contains(name),
              "backend must be 'auto', 'cpu', 'cuda', 'opencl' or 'reference', got '", name, "'");
}

const Backend& usable_backend(std::string_view name) {
  check_name(name);
  TORCH_CHECK(name != "cuda" || !at::Context::hasROCM(),
              "backend 'cuda' is unavailable: it has no kernels for ROCm");
  const auto found = backends().find(name);
  TORCH_CHECK(
      found != backends().end(), "backend '", name, "' is unavailable: torch_ginar was built ",
      name == "cuda" ? "without CUDA. Reinstall it with nvcc and a CUDA build of torch present"
                     : "with TORCH_GINAR_OPENCL=OFF. Reinstall it without that setting");
  if (const auto reason = found->second->why_unavailable()) {
    TORCH_CHECK(false, "backend '", name, "' is unavailable: ", *reason);
  }
  return *found->second;
}

const Backend& backend_for(std::string_view name, at::Device device) {
  const Backend& backend = usable_backend(name);
  TORCH_CHECK(backend.accepts(device), "backend '", name, "' cannot take tensors on device ",
              device);
  return backend;
}

// What "auto" stands for on this device; any other name is returned as it is.
std::string_view resolve_backend(std::string_view name, at::Device device) {
  if (name != kAuto) return name;
  if (device.is_cpu() || device.is_meta()) return "cpu";
  if (device.is_privateuseone()) {
    const auto found = backends().find("opencl");
    return found != backends().end() && found->second->accepts(device) ? "opencl" : kReference;
  }
  // A ROCm build of torch calls its devices "cuda" too.
  return device.is_cuda() && !at::Context::hasROCM() ? "cuda" : kReference;
}

}  // namespace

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

bool register_backend(const std::string& name, std::unique_ptr<Backend> backend) {
  return backends().emplace(name, std::move(backend)).second;
}

bool Backend::has_kernel(const KernelRequest& request) const {
  return request.call && kernels::gpu::has_plan(*request.call);
}

bool has_kernel(std::string_view backend, at::Device device, const KernelRequest& request) {
  backend = resolve_backend(backend, device);
  if (backend == kReference) return false;
  const auto found = backends().find(backend);
  // A GPU backend that was not built answers as if it had been, and then says that it cannot run.
  return found != backends().end() ? found->second->has_kernel(request)
                                   : request.call && kernels::gpu::has_plan(*request.call);
}

void check_backend(std::string_view name, at::Device device) {
  if (name == kAuto || name == kReference) return;
  if (device.is_meta()) {
    check_name(name);
  } else {
    backend_for(name, device);
  }
}

std::unique_ptr<Session> open_session(std::string_view name, const at::Tensor& like) {
  return backend_for(resolve_backend(name, like.device()), like.device())
      .open(like.device(), data_type(like.scalar_type()));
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
