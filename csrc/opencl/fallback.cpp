// Every operator without a kernel on the device runs on the CPU.
#include <ATen/native/CPUFallback.h>

#include <mutex>
#include <span>

#include "csrc/opencl/tensors.h"

namespace torch_ginar::opencl {
namespace {

std::mutex fallbacks_mutex;

std::map<std::string, std::uint64_t>& fallback_counts() {
  static auto* const counts = new std::map<std::string, std::uint64_t>;
  return *counts;
}

void count_fallback(const std::string& name) {
  const std::scoped_lock lock(fallbacks_mutex);
  ++fallback_counts()[name];
}

class AttemptedKernel final : public c10::OperatorKernel {
 public:
  explicit AttemptedKernel(Attempt attempt) : attempt_(std::move(attempt)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const size_t count = op.schema().arguments().size();
    std::optional<c10::IValue> result = attempt_(op.schema(), torch::jit::last(*stack, count));
    if (!result) return fall_back(op, stack);
    torch::jit::drop(*stack, count);
    if (!result->isNone()) stack->push_back(std::move(*result));
  }

 private:
  Attempt attempt_;
};

// For a composite whose parts on an extension's device have no CPU kernel. Autograd records the
// copies.
void compose_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto move_last = [&](size_t count, at::Device device) {
    for (c10::IValue& value : std::span(*stack).last(count)) {
      if (value.isTensor() && value.toTensor().defined()) {
        value = value.toTensor().to(device);
      } else if (value.isTensorList()) {
        std::vector<at::Tensor> tensors = value.toTensorVector();
        for (at::Tensor& tensor : tensors) tensor = tensor.to(device);
        value = tensors;
      }
    }
  };
  count_fallback(op.schema().name());
  move_last(op.schema().arguments().size(), at::kCPU);
  op.callBoxed(stack);
  move_last(op.schema().returns().size(), kDevice);
}

// Its schema does not say that it writes to its running statistics.
std::tuple<at::Tensor, at::Tensor, at::Tensor> batch_norm_on_cpu(
    const at::Tensor& x, const std::optional<at::Tensor>& weight,
    const std::optional<at::Tensor>& bias, const std::optional<at::Tensor>& running_mean,
    const std::optional<at::Tensor>& running_variance, bool training, double momentum, double eps) {
  const auto on_cpu = [](const std::optional<at::Tensor>& tensor) {
    return tensor && tensor->defined() ? tensor->cpu() : at::Tensor();
  };
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  count_fallback("aten::native_batch_norm");
  const at::Tensor mean = on_cpu(running_mean);
  const at::Tensor variance = on_cpu(running_variance);
  const auto [out, saved_mean, saved_scale] = at::native_batch_norm(
      x.cpu(), on_cpu(weight), on_cpu(bias), mean, variance, training, momentum, eps);
  if (running_mean && mean.defined()) running_mean->copy_(mean);
  if (running_variance && variance.defined()) running_variance->copy_(variance);
  return {out.to(kDevice), saved_mean.to(kDevice), saved_scale.to(kDevice)};
}

}  // namespace

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  // As on other devices, only numbers and indices may be on the CPU.
  for (const c10::IValue& value : torch::jit::last(*stack, schema.arguments().size())) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor& tensor = value.toTensor();
    TORCH_CHECK(tensor.is_privateuseone() || tensor.dim() == 0 || !tensor.is_floating_point(),
                schema.name(), ": expected all tensors to be on the same device, but found ",
                kDevice, " and ", tensor.device());
  }
  count_fallback(c10::toString(op.operator_name()));
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

void implement_or_fall_back(torch::Library& aten, const char* name, Attempt attempt) {
  aten.impl(name, torch::CppFunction::makeFromBoxedFunctor(
                      std::make_unique<AttemptedKernel>(std::move(attempt))));
}

void add_fallbacks(torch::Library& aten, torch::Library& above_autograd) {
  // ATen expects an extension's device to have kernels of its own for these.
  for (const char* name : {"convolution", "_convolution", "convolution_backward"})
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<fall_back>());
  for (const char* name :
       {"lstm.input", "lstm.data", "gru.input", "gru.data", "lstm_cell", "gru_cell"}) {
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<compose_on_cpu>());
    above_autograd.impl(name, torch::CppFunction::makeFromBoxedFunction<compose_on_cpu>());
  }
  aten.impl("native_batch_norm", batch_norm_on_cpu);
}

std::map<std::string, std::uint64_t> fallbacks(bool clear) {
  const std::scoped_lock lock(fallbacks_mutex);
  return clear ? std::exchange(fallback_counts(), {}) : fallback_counts();
}

}  // namespace torch_ginar::opencl
