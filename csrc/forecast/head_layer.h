// The layer of the Forecaster's head that has a row for each step of each variable, fused.
#pragma once

#include "csrc/layers/composite.h"

namespace torch_ginar::pipeline {

// kernels/forecast_calls.h has the shapes.
struct HeadLayer {
  at::Tensor weight, by_variable, by_step;
  at::Tensor correction_weight, correction_bias;
  at::Tensor spacings_weight, logits;
};

// From x [B, horizon, N, F], whose first feature is a forecast, to that forecast corrected and the
// spacings of its quantiles. Those send no gradient into the hidden features, so that learning
// them costs the forecast nothing.
functional::TensorPair head_layer(const at::Tensor& x, const HeadLayer& layer,
                                  std::string_view backend);

}  // namespace torch_ginar::pipeline
