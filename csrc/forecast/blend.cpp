// Simple forecasts from a long history, and their blend with the model's.
// torch_ginar/forecast/pipeline/blend.py describes the tensors.
#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

struct SimpleForecast {
  at::Tensor values;    // [B, horizon, N]
  at::Tensor observed;  // the share of the rows that it reads
};

// history [B, T, N] -> [B, lags..., N]. The last row has lag 1, and rows before the first are NaN.
at::Tensor lagged(const at::Tensor& history, const at::Tensor& lags) {
  const at::Tensor rows = (length_of(history) + 1 - lags).clamp_min(0);
  return at::constant_pad_nd(history, {0, 0, 1, 0}, NAN)
      .index_select(1, rows.flatten())
      .unflatten_symint(1, lags.sym_sizes());
}

SimpleForecast rolling_median(const at::Tensor& history, const at::Tensor& lags) {
  const at::Tensor values = lagged(history, lags);
  const at::Tensor is_missing = values.isnan();
  const at::Tensor count = is_missing.logical_not().sum(1, true);
  const at::Tensor sorted = std::get<0>(values.masked_fill(is_missing, INFINITY).sort(1));
  const auto middle = [&](const at::Tensor& twice) {
    return sorted.gather(1, at::div(twice.clamp_min(0), 2, "floor")).squeeze(1);
  };
  return {(middle(count - 1) + middle(count)) / 2,
          count.squeeze(1).to(history.scalar_type()) / length_of(lags, 0)};
}

// weight is [rows, horizon]. The rows are taken from their mean, which a missing one stands at.
SimpleForecast linear_forecast(const at::Tensor& history, const at::Tensor& weight) {
  const int64_t rows = length_of(weight, 0);
  const at::Tensor values =
      lagged(history, at::arange(rows, 0, -1, history.options().dtype(at::kLong)));
  const at::Tensor is_missing = values.isnan();
  const at::Tensor count = is_missing.logical_not().sum(1, true).to(history.scalar_type());
  const at::Tensor mean = values.masked_fill(is_missing, 0).sum(1, true) / count;
  const at::Tensor centred = (values - mean).masked_fill(is_missing, 0);
  return {mean + centred.mT().matmul(weight.to(history.scalar_type())).mT(), count / rows};
}

// [B, horizon, N, K]: how far each simple forecast pulls the model's. One that has under half of
// its rows pulls less. None pulls a random walk, or a level on an excursion.
at::Tensor blend_pulls(const State& state, const at::Tensor& history, const at::Tensor& forecast) {
  const auto [levels, is_usual] = usual_levels(state, history);
  std::vector<SimpleForecast> simple{linear_forecast(levels, state["blend.linear"])};
  for (size_t i = 0; state.has("blend.lags_" + std::to_string(i)); ++i)
    simple.push_back(rolling_median(levels, state["blend.lags_" + std::to_string(i)]));
  Tensors pulls;
  for (const auto& [values, observed] : simple) {
    const at::Tensor pull = (values - forecast) * (2 * observed).clamp_max(1);
    pulls.push_back(pull.masked_fill(((observed > 0) & is_usual).logical_not(), 0));
  }
  return at::stack(pulls, -1);
}

}  // namespace

at::Tensor blended(const State& state, const at::Tensor& history, const at::Tensor& forecast) {
  const at::Tensor shares = state["blend.shares"].to(forecast.scalar_type()).unsqueeze(1);
  return forecast + (blend_pulls(state, history, forecast) * shares).sum(-1);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_step<blend_pulls>(library, "_blend_pulls", "Tensor history, Tensor forecast) -> Tensor");
}

}  // namespace torch_ginar::pipeline
