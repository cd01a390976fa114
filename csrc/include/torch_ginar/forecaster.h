// A Forecaster that Python has fitted and saved, with its scaling, calendar and intervals.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "torch_ginar/ops.h"

namespace torch_ginar {

// In the user's units, in float64: [horizon, N] each, or [B, horizon, N] for a batch.
struct Prediction {
  at::Tensor forecast;
  at::Tensor lower, upper;  // undefined if the model has no intervals
};

struct PredictOptions {
  double level = 0.9;  // of the interval
  // Raw, with the columns that the model was fitted with, and NaN for missing.
  OptionalTensor past_covariates = {};    // [rows, M]
  OptionalTensor future_covariates = {};  // [rows + horizon, M]
};

class Forecaster {
 public:
  // On the CPU. Errors say what is wrong with the file.
  static Forecaster load(const std::filesystem::path& path);

  // values [rows, N] are raw, with NaN for missing, one row for each time step; the model reads
  // the last input_len() of them, and does with fewer if `fit` chose that length. times [rows +
  // horizon], int64, are seconds since 1970 on the training rows' local clock, or zeros for a model
  // fitted without times. All may lead with a batch dimension.
  [[nodiscard]] Prediction predict(const at::Tensor& values, const at::Tensor& times,
                                   const PredictOptions& options = {}) const;

  [[nodiscard]] int64_t input_len() const;
  [[nodiscard]] int64_t horizon() const;
  // The variables' names, in the order of `values`. Empty before checkpoint version 3.
  [[nodiscard]] const std::vector<std::string>& columns() const;

 private:
  class Parts;
  explicit Forecaster(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<const Parts> parts_;
};

}  // namespace torch_ginar
