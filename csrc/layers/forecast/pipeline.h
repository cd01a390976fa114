// The Forecaster's arithmetic, from raw values and times to raw forecasts. Python's pipeline, an
// ONNX export and the C++ Forecaster all run these functions, so each keeps to ATen operators that
// ONNX has. Raw tensors are float64, with NaN for missing.
#pragma once

#include <array>

#include "csrc/layers/composite.h"

namespace torch_ginar::pipeline {

using Tensors = std::vector<at::Tensor>;

// Of dimension 1. Under a trace, size(1) would fix the batch too.
inline int64_t length_of(const at::Tensor& tensor) {
  return tensor.sym_size(1).guard_int(__FILE__, __LINE__);
}

// [N] each. A level is standardised by its mean and spread. A walk is seen as its changes.
struct Scaling {
  static constexpr std::array kNames{"mean", "spread", "is_walk", "usual_change", "last", "reach"};
  static Scaling of(at::TensorList named, bool has_walks);

  at::Tensor mean, spread, is_walk, usual_change, last, reach;
  bool has_walks;
};

// A forecast f in the model's units means `origin + unit * f`.
struct Scaled {
  at::Tensor inputs;        // [B, T, N]
  at::Tensor origin, unit;  // [B, 1, N]
  at::Tensor history;       // the raw values that they were made from
};

// How far out a reading needs no confirming, for a checkpoint that does not know its training
// range.
at::Tensor reach_of(const at::Tensor& spread);
// history [B, T, N] -> [B, 1, N]; `before` stands in where a variable has no value.
at::Tensor last_observed(const at::Tensor& history, const at::Tensor& before);
at::Tensor rows_since_observed(const at::Tensor& history);
// NaN in place of numbers that stand for a missing value, such as -9999 far from its series.
at::Tensor without_markers(const at::Tensor& values, const Scaling& scaling);
// As last_observed, where nothing older is known. Only a series that never moved keeps its value.
at::Tensor last_in_window(const at::Tensor& history, const Scaling& scaling);
// `latest` is each variable's last value, however old. With `drops_spikes`, a far reading that no
// neighbour confirms is missing.
Scaled scaled(at::Tensor history, at::Tensor latest, const Scaling& scaling, bool drops_spikes);
// A walk's steps [B, horizon, N] add up to its distance from the last value.
at::Tensor accumulated(const at::Tensor& steps, const at::Tensor& is_walk);

// times [...], in seconds since 1970 on the local clock -> [..., channels], in float32.
at::Tensor calendar_channels(const at::Tensor& times, const std::vector<std::string>& features);
at::Tensor profile_at(const at::Tensor& times, const at::Tensor& medians, int64_t slot);
at::Tensor scaled_covariates(const at::Tensor& values, const at::Tensor& mean,
                             const at::Tensor& spread);
// GinAR's input without a head: values [B, T, N] beside the calendar [B, T, F].
at::Tensor with_calendar(const at::Tensor& values, const at::Tensor& calendar);

// The layers around a model. Only a model without states of its own has the last three.
inline constexpr std::array kHeadNames{"past_places",
                                       "future_places",
                                       "of_history.weight",
                                       "of_history.bias",
                                       "of_calendar.weight",
                                       "of_step.weight",
                                       "variables",
                                       "steps",
                                       "correction.weight",
                                       "correction.bias",
                                       "doubt.weight",
                                       "doubt.bias",
                                       "variable_doubts",
                                       "gaps_by_step.weight",
                                       "gaps_by_step.bias",
                                       "gaps_of_step.weight",
                                       "to_hubs",
                                       "from_hubs",
                                       "hub_gains"};

// known [B, T + horizon, columns] has the calendar, the profile, and the past and the future
// covariates, in these `widths`. `head` follows kHeadNames.
at::Tensor head_input(const at::Tensor& inputs, const at::Tensor& known, at::TensorList head,
                      at::IntArrayRef widths);
// The corrected forecast [B, horizon, N], and the gaps between its quantiles [B, horizon, N, 4].
functional::TensorPair head_output(const at::Tensor& inputs, const at::Tensor& known,
                                   const at::Tensor& forecast, at::TensorList states,
                                   at::TensorList head, at::IntArrayRef widths);

// [kinds, Q]: where the quantiles at `levels` lie, in gaps; without a calibration, in deviations.
at::Tensor quantile_positions(const at::Tensor& levels, const OptionalTensor& calibration);
// How much wider than in its model's units a walk's interval is. age is [B, 1, N].
at::Tensor widening(const Scaled& window, const at::Tensor& age, const Scaling& scaling,
                    int64_t horizon);

// A model's output, in the user's units.
struct Output {
  at::Tensor mean;
  OptionalTensor scale, gaps;
};
Output unscaled(const Output& output, const Scaled& window, const OptionalTensor& age,
                const Scaling& scaling);
// [B, horizon, N, 1 + Q]: the forecast, and then its quantiles.
at::Tensor with_quantiles(const Output& output, const at::Tensor& inputs,
                          const OptionalTensor& positions);
// `bounds` are low, high and is_unsigned, [N] each.
at::Tensor bounded(const at::Tensor& values, const at::Tensor& history, at::TensorList bounds);

}  // namespace torch_ginar::pipeline
