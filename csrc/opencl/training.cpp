// Dropout, the squared error and fused Adam.
#include <ATen/NativeFunctions.h>

#include <cmath>

#include "csrc/opencl/strided.h"

namespace torch_ginar::opencl {
namespace {

at::Tensor as_number(double value) { return at::scalar_tensor(value, at::kDouble); }

// The seed comes from a generator of the CPU, so torch.manual_seed covers this device too.
std::optional<c10::IValue> attempt_bernoulli(const c10::FunctionSchema& /*schema*/,
                                             c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& out = arguments[0].toTensor();
  const double share = arguments[1].toDouble();
  if (share < 0 || share > 1 || !out.is_non_overlapping_and_dense() ||
      !can_evaluate(at::kFloat, out))
    return {};
  const at::Tensor seed =
      at::empty({}, at::kLong).random_(arguments[2].toOptional<at::Generator>());
  evaluate({"bernoulli", "chance < a", at::kFloat}, out, as_number(share), seed.item<int64_t>());
  return out;
}

at::Tensor& squared_error(const at::Tensor& x, const at::Tensor& target, int64_t reduction,
                          at::Tensor& out) {
  const at::Tensor each = (x - target).square();
  const at::Tensor result = reduction == at::Reduction::Mean  ? each.mean()
                            : reduction == at::Reduction::Sum ? each.sum()
                                                              : each;
  out.resize_(result.sizes());
  return out.copy_(result);
}

at::Tensor squared_error_backward(const at::Tensor& grad, const at::Tensor& x,
                                  const at::Tensor& target, int64_t reduction) {
  const int64_t count = reduction == at::Reduction::Mean ? x.numel() : 1;
  return (x - target) * (2 / static_cast<double>(count)) * grad;
}

std::optional<c10::IValue> attempt_adam(const c10::FunctionSchema& schema,
                                        c10::ArrayRef<c10::IValue> arguments) {
  const auto named = [&](const char* name) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): ATen's schema has them.
    return arguments[schema.argumentIndexWithName(name).value()];
  };
  const auto is_given = [&](const char* name) {
    return named(name).isTensor() && named(name).toTensor().defined();
  };
  if (named("amsgrad").toBool() || is_given("grad_scale") || is_given("found_inf")) return {};
  const auto weights = named("self").toTensorVector();
  const auto grads = named("grads").toTensorVector();
  const auto means = named("exp_avgs").toTensorVector();
  const auto squares = named("exp_avg_sqs").toTensorVector();
  const auto steps = named("state_steps").toTensorVector();
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!can_evaluate(weights[i].scalar_type(),
                      {weights[i], grads.at(i), means.at(i), squares.at(i), steps.at(i)}))
      return {};
  }
  const double first = named("beta1").toDouble();
  const double second = named("beta2").toDouble();
  const at::Tensor sign = as_number(named("maximize").toBool() ? -1 : 1);
  const at::Tensor decay = as_number(named("weight_decay").toDouble());
  for (size_t i = 0; i < weights.size(); ++i) {
    const at::ScalarType type = weights[i].scalar_type();
    evaluate({"adam", "a + f * (d * b + e * c - a)", type}, means[i],
             {means[i], grads[i], weights[i], sign, decay, as_number(1 - first)});
    evaluate({"adam", "a + f * ((d * b + e * c) * (d * b + e * c) - a)", type}, squares[i],
             {squares[i], grads[i], weights[i], sign, decay, as_number(1 - second)});
    // expm1 keeps the digits of 1 - beta^step.
    evaluate({"adam", "a + e / expm1(d * g) * b / (sqrt(c / -expm1(d * h)) + f)", type}, weights[i],
             {weights[i], means[i], squares[i], steps[i], as_number(named("lr").toDouble()),
              as_number(named("eps").toDouble()), as_number(std::log(first)),
              as_number(std::log(second))});
  }
  return c10::IValue();
}

}  // namespace

void add_training_operators(torch::Library& aten, torch::Library& above_autograd) {
  implement_or_fall_back(aten, "bernoulli_.float", attempt_bernoulli);
  // The CPU's is composed of bernoulli_ and products. Above autograd, a mode sees those, and can
  // give the first a generator.
  aten.impl("native_dropout", at::native::native_dropout_cpu);
  above_autograd.impl("native_dropout", at::native::native_dropout_cpu);
  aten.impl("mse_loss.out", squared_error);
  aten.impl("mse_loss_backward", squared_error_backward);
  implement_or_fall_back(aten, "_fused_adam_", attempt_adam);
}

}  // namespace torch_ginar::opencl
