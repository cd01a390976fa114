// What a backend implements: turning tensors into the buffers of a kernel call, and running it.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/calls.h"

namespace torch_ginar {

inline constexpr std::string_view kAuto = "auto";
inline constexpr std::string_view kReference = "reference";

// Of a floating type.
kernels::DataType data_type(at::ScalarType type);

// Serves one kernel call. An undefined tensor gives a null buffer.
class Session {
 public:
  virtual ~Session() = default;

  const void* read(const at::Tensor& tensor) {
    return tensor.defined() ? input_buffer(tensor) : nullptr;
  }
  // `tensor` is contiguous and fresh.
  void* write(const at::Tensor& tensor) {
    return tensor.defined() ? output_buffer(tensor) : nullptr;
  }
  // Under autocast, its kernels may round the factors of products to the digits of this type.
  virtual void allow_rounding_to(at::ScalarType /*type*/) {}
  // Whether the launches are being recorded into a graph, so that nothing may wait for the device.
  [[nodiscard]] virtual bool is_capturing() const { return false; }
  // Whether its kernels can add to places in any order, and so need no sorted groups.
  [[nodiscard]] virtual bool scatters() const { return false; }
  // Nothing but the backward pass will read this result. See kept_tensor.h.
  virtual void keep_on_device(const at::Tensor& /*result*/) {}
  // Afterwards the written tensors hold the results, in order with the device's current stream.
  virtual void run(const kernels::Call& call) = 0;

 private:
  virtual const void* input_buffer(const at::Tensor& tensor) = 0;
  virtual void* output_buffer(const at::Tensor& tensor) = 0;
};

struct KernelRequest {
  std::optional<kernels::CallKind> call;  // none for an operator that is always composed
  // Given only where the composition is an option and the call is not being traced, so that the
  // answer may depend on this machine.
  std::optional<int64_t> samples = {};
};

class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::optional<std::string> why_unavailable() const { return {}; }
  // The default is for the backends that run kernels/gpu.
  [[nodiscard]] virtual bool has_kernel(const KernelRequest& request) const;
  [[nodiscard]] virtual bool accepts(at::Device device) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Session> open(at::Device device,
                                                      kernels::DataType type) const = 0;
};

// Each backend's file calls this while the library loads.
bool register_backend(const std::string& name, std::unique_ptr<Backend> backend);

// The one question that picks between an operator's kernel and its composition.
bool has_kernel(std::string_view backend, at::Device device, const KernelRequest& request);

// Throws, with the reason, if a backend that was named cannot serve tensors on this device. Meta
// tensors stand for those of any machine, and need only a name that exists.
void check_backend(std::string_view name, at::Device device);

// Throws, with the reason, if the backend cannot serve tensors like this one.
std::unique_ptr<Session> open_session(std::string_view name, const at::Tensor& like);

}  // namespace torch_ginar
