// The calls of the Forecaster's head and loss. calls.h has the rules for their buffers.
#pragma once

#include <cstdint>

namespace torch_ginar::kernels {

// The head learns the quantiles at these levels and at their mirror images, by the four spacings
// between them and the forecast.
inline constexpr double kOuterLevel = 0.05, kInnerLevel = 0.25;
inline constexpr std::int64_t kSpacings = 4;
inline constexpr double kLeastSpacing = 1e-3;

// The small network's first inputs, which it can add up.
inline constexpr int kSmallNetworkLevels = 5;

struct HeadInputs {
  std::int64_t samples, horizon, nodes, features, width;
  const void* x;                  // [samples, horizon, nodes, features]
  const void* weight;             // [width, features]
  const void* by_variable;        // [samples, nodes, width]
  const void* by_step;            // [samples, horizon, width]
  const void* correction_weight;  // [1, width]
  const void* correction_bias;    // [1]
  const void* spacings_weight;    // [4, width]
  const void* logits;             // [samples, nodes, horizon, 4]
};

struct HeadForward {
  HeadInputs in;
  void* mean;      // [samples, horizon, nodes]
  void* spacings;  // [samples, horizon, nodes, 4]
};

struct HeadBackward {
  HeadInputs in;
  const void* spacings;
  const void* grad_mean;
  const void* grad_spacings;
  void* grad_x;
  void* grad_weight;
  void* grad_by_variable;
  void* grad_by_step;
  void* grad_correction_weight;
  void* grad_correction_bias;
  void* grad_spacings_weight;
  void* grad_logits;
};

struct LossInputs {
  std::int64_t size;
  const void* x;         // the forecast less the truth
  const void* weights;   // 0 where there is no truth
  const void* spacings;  // [size, 4]
};

struct LossForward {
  LossInputs in;
  void* absolute;
  void* pinball;
};

struct LossBackward {
  LossInputs in;
  const void* grad_absolute;  // optional
  const void* grad_pinball;   // optional
  std::int64_t grad_step;     // 0 if each of those is one number for all, as after a sum
  void* grad_x;
  void* grad_weights;  // optional
  void* grad_spacings;
};

}  // namespace torch_ginar::kernels
