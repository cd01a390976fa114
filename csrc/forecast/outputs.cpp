// From a model's output to forecasts and quantiles in the user's units.
// torch_ginar/forecast/pipeline/quantiles.py explains spacings and positions.
#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

constexpr double kScoreStep = 0.25;  // between the z-scores of a calibration, which centre on 0

at::Tensor has_no_value(const at::Tensor& values) {
  return values.isnan().logical_not().sum(1, true) == 0;
}

// spacings [..., 4], positions [..., Q] -> [..., Q], from the forecast.
at::Tensor quantile_offsets(const at::Tensor& spacings, const at::Tensor& positions) {
  const auto side = [&](const at::Tensor& distance, int64_t near, int64_t far) {
    return spacings.narrow(-1, near, 1) * distance.clamp(0, 1) +
           spacings.narrow(-1, far, 1) * (distance - 1).clamp_min(0);
  };
  return side(positions, 2, 3) - side(-positions, 1, 0);
}

}  // namespace

at::Tensor quantile_positions(const at::Tensor& levels, const OptionalTensor& calibration) {
  const at::Tensor scores = at::special_ndtri(levels);
  if (!calibration) return scores.unsqueeze(0);
  // Linear interpolation, whose end pieces go on.
  const at::Tensor known = calibration->to(levels.options());
  const int64_t last = known.size(1) - 1;
  const at::Tensor place = scores / kScoreStep + static_cast<double>(last) / 2;
  const at::Tensor piece = place.floor().clamp(0, last - 1).to(at::kLong);
  return at::lerp(known.index_select(1, piece), known.index_select(1, piece + 1), place - piece);
}

at::Tensor widening(const Scaled& window, const at::Tensor& age, const Scaling& scaling,
                    int64_t horizon) {
  // A random walk's error grows with the root of the rows since its last value.
  const at::Tensor leads = at::arange(1, horizon + 1, window.unit.options()).unsqueeze(1);
  const at::Tensor by_age = (1 + age.to(at::kDouble) / leads).sqrt();
  // A silent price has only its training rows' moves to go by, and may have grown since.
  const at::Tensor may_have_grown = has_no_value(window.history) & (scaling.mean > scaling.spread);
  const at::Tensor growth =
      (window.origin / scaling.mean).clamp(1, 100).masked_fill(may_have_grown.logical_not(), 1);
  return (by_age * growth).masked_fill(scaling.is_walk.logical_not(), 1);
}

Output unscaled(const Output& output, const Scaled& window, const OptionalTensor& age,
                const Scaling& scaling) {
  const auto raw = [&](const at::Tensor& values) { return values.to(window.unit.options()); };
  const at::Tensor origin = window.origin.masked_fill(scaling.mean.isnan(), NAN);
  Output found{.mean = origin + window.unit * raw(output.mean), .scale = {}, .spacings = {}};
  // A level on an excursion may stay there or come back.
  const at::Tensor doubt =
      window.unit + ((window.origin - scaling.mean).abs() / 2).masked_fill(scaling.is_walk, 0);
  if (output.scale) found.scale = doubt * raw(*output.scale);
  if (output.spacings) {
    const at::Tensor unit = scaling.has_walks && age
                                ? doubt * widening(window, *age, scaling, length_of(output.mean))
                                : doubt;
    found.spacings = unit.unsqueeze(-1) * raw(*output.spacings);
  }
  return found;
}

at::Tensor with_quantiles(const Output& output, const at::Tensor& inputs,
                          const OptionalTensor& positions) {
  at::Tensor mean = output.mean.unsqueeze(-1);
  if (positions && output.spacings) {
    const at::Tensor own =
        at::where(has_no_value(inputs).unsqueeze(-1), (*positions)[1], (*positions)[0]);
    return at::cat({mean, mean + quantile_offsets(*output.spacings, own)}, -1);
  }
  if (positions && output.scale)
    return at::cat({mean, mean + output.scale->unsqueeze(-1) * (*positions)[0]}, -1);
  return mean;
}

at::Tensor bounded(const State& state, const at::Tensor& values, const at::Tensor& history) {
  // A negative value in the history shows that there can be one.
  const at::Tensor stays_unsigned = state["bounds.is_unsigned"] & ((history < 0).sum(1, true) == 0);
  const at::Tensor low =
      at::where(stays_unsigned, at::zeros_like(state["bounds.low"]), state["bounds.low"])
          .unsqueeze(-1);
  const at::Tensor high = state["bounds.high"].unsqueeze(-1);
  return at::where(values < low, low, at::where(values > high, high, values));  // NaN stays NaN
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  using functional::define_composite;
  define_composite(library, "_quantile_positions", "(Tensor levels, Tensor? calibration) -> Tensor",
                   quantile_positions);
  define_step<bounded>(library, "_bounded", "Tensor values, Tensor history) -> Tensor");
}

}  // namespace torch_ginar::pipeline
