// The forecasts that a blend is made of. torch_ginar/forecast/pipeline/blend.py describes the
// tensors.
#pragma once

#include "csrc/forecast/state.h"

namespace torch_ginar::pipeline {

struct SimpleForecast {
  at::Tensor values;    // [B, horizon, N]
  at::Tensor observed;  // the share of the rows that it reads
};

// What they make of a raw history of any length, and of its window's `known`.
class SimpleForecasts {
 public:
  SimpleForecasts(const State& state, const at::Tensor& history, const at::Tensor& known);

  // The linear map, each rolling median, the profile if there is one, and the small network.
  [[nodiscard]] std::vector<SimpleForecast> all() const;

  // The small network's inputs [B, N, F] and curves [B, N, horizon, K], which are in deviations
  // from the third tensor [B, 1, N]. That one is NaN where it does not apply.
  [[nodiscard]] Tensors network_inputs() const;

  // [B, 1, N]. They apply only to a level that ends within its training range.
  [[nodiscard]] const at::Tensor& applies() const { return is_usual_; }
  [[nodiscard]] at::Tensor is_silent() const { return observed_ == 0; }

 private:
  [[nodiscard]] at::Tensor in_deviations(const at::Tensor& values) const;
  [[nodiscard]] at::Tensor of_neighbours(const at::Tensor& values) const;

  const State& state_;
  at::Tensor levels_, is_usual_;
  at::Tensor mean_, centred_, observed_;  // of the linear map's rows; a missing one is at the mean
  std::vector<SimpleForecast> medians_;
  at::Tensor calendar_;                  // [B, channels, 1], of the horizon's first row
  at::Tensor usual_past_, usual_ahead_;  // the profile, or zeros
};

}  // namespace torch_ginar::pipeline
