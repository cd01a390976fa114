// The absolute error of a forecast, and the pinball loss of the quantiles around it.
#pragma once

#include "kernels/cpu/core/workspace.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace loss {

inline constexpr Index kCost = 40;

template <class T>
T sign(T x) {
  return static_cast<T>((x > 0) - (x < 0));
}

// How far the truth lies above each quantile, and the slope of the pinball loss there.
template <class T>
struct Misses {
  Misses(T error, const T* spacings)
      : miss{spacings[0] + spacings[1] - error, spacings[1] - error, -error - spacings[2],
             -error - spacings[2] - spacings[3]} {
    constexpr double kLevels[] = {kOuterLevel, kInnerLevel, 1 - kInnerLevel, 1 - kOuterLevel};
    unrolled<kSpacings>(
        [&](int k) { slope[k] = static_cast<T>(kLevels[k] - 1) + static_cast<T>(miss[k] > 0); });
  }
  T miss[kSpacings], slope[kSpacings];
};

}  // namespace loss

template <class T>
void compute(const LossForward& call, const ThreadPool& pool) {
  const LossInputs& in = call.in;
  Partition(pool, in.size, loss::kCost).run([&](Index, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const T error = as<T>(in.x)[i];
      const T weight = as<T>(in.weights)[i];
      const loss::Misses<T> misses(error, as<T>(in.spacings) + i * kSpacings);
      T pinball = 0;
      unrolled<kSpacings>([&](int k) { pinball += misses.miss[k] * misses.slope[k]; });
      as<T>(call.absolute)[i] = weight == 0 ? 0 : weight * loss::sign(error) * error;
      as<T>(call.pinball)[i] = weight == 0 ? 0 : pinball;
    }
  });
}

template <class T>
void compute(const LossBackward& call, const ThreadPool& pool) {
  const LossInputs& in = call.in;
  Partition(pool, in.size, loss::kCost).run([&](Index, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const T weight = as<T>(in.weights)[i];
      const T error = weight == 0 ? 0 : as<T>(in.x)[i];
      const auto upstream = [&](const void* grad) {
        return grad == nullptr || weight == 0 ? 0 : as<T>(grad)[i * call.grad_step];
      };
      const T signed_grad = upstream(call.grad_absolute) * loss::sign(error);
      as<T>(call.grad_x)[i] = signed_grad * weight;
      if (call.grad_weights != nullptr) as<T>(call.grad_weights)[i] = signed_grad * error;
      const loss::Misses<T> misses(error, as<T>(in.spacings) + i * kSpacings);
      const T* slope = misses.slope;
      const T slopes[] = {slope[0], slope[0] + slope[1], -slope[2] - slope[3], -slope[3]};
      const T grad = upstream(call.grad_pinball);
      unrolled<kSpacings>(
          [&](int k) { as<T>(call.grad_spacings)[i * kSpacings + k] = grad * slopes[k]; });
    }
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
