// Simple forecasts from a long history, and their blend with the model's.
// torch_ginar/forecast/pipeline/blend.py describes the tensors.
#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

constexpr int64_t kSharedRows = 24, kLevelRows = 48;  // of the small network's inputs
constexpr double kStretch = 0.3;  // keeps its first changes to the medians' swing small

struct SimpleForecast {
  at::Tensor values;    // [B, horizon, N]
  at::Tensor observed;  // the share of the rows that it reads
};

// history [B, T, N] -> [B, lags..., N]. The last row has lag 1, and the first stands for all
// before it.
at::Tensor lagged(const at::Tensor& history, const at::Tensor& lags) {
  const at::Tensor rows = (length_of(history) - lags).clamp_min(0);
  return history.index_select(1, rows.flatten()).unflatten_symint(1, lags.sym_sizes());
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

// inputs [..., F] and medians [..., horizon, K] -> [..., horizon]. It mixes the medians, and then
// stretches and shifts each step.
at::Tensor small_network(const State& state, const at::Tensor& inputs, const at::Tensor& medians) {
  const auto layer = [&](const std::string& name, const at::Tensor& x) {
    return x.matmul(state[name + "_weight"].to(x.scalar_type())) +
           state[name + "_bias"].to(x.scalar_type());
  };
  const int64_t horizon = length_of(medians, -2);
  const at::Tensor out = layer("blend.output", layer("blend.hidden", inputs).relu());
  const at::Tensor mixed = (medians * out.slice(-1, 2 * horizon).softmax(-1).unsqueeze(-2)).sum(-1);
  return mixed * (1 + kStretch * out.slice(-1, horizon, 2 * horizon)) + out.slice(-1, 0, horizon);
}

at::Tensor last_rows(const at::Tensor& history, int64_t count) {
  return lagged(history, at::arange(count, 0, -1, history.options().dtype(at::kLong)));
}

// What the simple forecasts make of one history.
class SimpleForecasts {
 public:
  SimpleForecasts(const State& state, const at::Tensor& history) : state_(state) {
    std::tie(levels_, is_usual_) = usual_levels(state, history);
    levels_ = at::constant_pad_nd(levels_, {0, 0, 1, 0}, NAN);  // for lags beyond the history
    const int64_t rows = length_of(state["blend.linear"], 0);
    const at::Tensor values = last_rows(levels_, rows);
    const at::Tensor is_missing = values.isnan();
    const at::Tensor count = is_missing.logical_not().sum(1, true).to(history.scalar_type());
    mean_ = values.masked_fill(is_missing, 0).sum(1, true) / count;
    centred_ = (values - mean_).masked_fill(is_missing, 0);
    observed_ = count / rows;
    for (size_t i = 0; state.has("blend.lags_" + std::to_string(i)); ++i)
      medians_.push_back(rolling_median(levels_, state["blend.lags_" + std::to_string(i)]));
  }

  // The small network's, in deviations from the mean: [B, N, inputs], and the medians
  // [B, N, horizon, K]. Then that mean. `calendar` is the horizon's.
  [[nodiscard]] Tensors network_inputs(const at::Tensor& calendar) const {
    const at::Tensor& lags = state_["blend.past_lags"];
    const at::Tensor recent = last_rows(levels_, length_of(lags));
    const at::Tensor departures =
        in_deviations(recent - rolling_median(levels_, lags).values, recent.isnan().logical_not());
    const at::Tensor last = departures.slice(1, -kSharedRows);
    const at::Tensor time = calendar.select(1, 0).to(recent.options()).unsqueeze(-1);
    const at::Tensor inputs = at::cat({departures, last.mean(-1, true).expand_as(last),
                                       in_deviations(centred_.slice(1, -kLevelRows), observed_ > 0),
                                       in_deviations(mean_ - state_["scaling.mean"], observed_ > 0),
                                       time.expand_symint({-1, -1, recent.sym_size(2)})},
                                      1);
    Tensors medians;
    for (const auto& [values, observed] : medians_)
      medians.push_back(in_deviations(values - mean_, (observed > 0) & (observed_ > 0)).mT());
    return {inputs.mT(), at::stack(medians, -1), mean_.masked_fill(is_usual_.logical_not(), NAN)};
  }

  // [B, horizon, N, K]: how far each of them pulls the model's forecast. One that has under half
  // of its rows pulls less. None pulls a random walk, or a level on an excursion.
  [[nodiscard]] at::Tensor pulls(const at::Tensor& calendar, const at::Tensor& forecast) const {
    const at::Tensor linear = state_["blend.linear"].to(centred_.scalar_type());
    std::vector<SimpleForecast> all = medians_;
    all.insert(all.begin(), {mean_ + centred_.mT().matmul(linear).mT(), observed_});
    if (state_.has("blend.hidden_weight")) {
      const Tensors inputs = network_inputs(calendar);
      const at::Tensor deviations = small_network(state_, inputs[0], inputs[1]).mT();
      all.push_back({mean_ + deviations * state_["scaling.spread"],
                     at::minimum(observed_, medians_.back().observed)});
    }
    Tensors found;
    for (const auto& [values, observed] : all) {
      const at::Tensor pull = (values - forecast) * (2 * observed).clamp_max(1);
      found.push_back(pull.masked_fill(((observed > 0) & is_usual_).logical_not(), 0));
    }
    return at::stack(found, -1);
  }

 private:
  [[nodiscard]] at::Tensor in_deviations(const at::Tensor& values, const at::Tensor& exist) const {
    return (values / state_["scaling.spread"]).masked_fill((exist & is_usual_).logical_not(), 0);
  }

  const State& state_;
  at::Tensor levels_, is_usual_;
  at::Tensor mean_, centred_, observed_;  // of the linear map's rows; a missing one is at the mean
  std::vector<SimpleForecast> medians_;
};

Tensors blend_inputs(const State& state, const at::Tensor& history, const at::Tensor& calendar) {
  return SimpleForecasts(state, history).network_inputs(calendar);
}

at::Tensor blend_pulls(const State& state, const at::Tensor& history, const at::Tensor& calendar,
                       const at::Tensor& forecast) {
  return SimpleForecasts(state, history).pulls(calendar, forecast);
}

}  // namespace

at::Tensor blended(const State& state, const at::Tensor& history, const at::Tensor& calendar,
                   const at::Tensor& forecast) {
  const at::Tensor shares = state["blend.shares"].to(forecast.scalar_type()).unsqueeze(1);
  return forecast + (blend_pulls(state, history, calendar, forecast) * shares).sum(-1);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_step<blend_pulls>(library, "_blend_pulls",
                           "Tensor history, Tensor calendar, Tensor forecast) -> Tensor");
  define_step<blend_inputs>(library, "_blend_inputs",
                            "Tensor history, Tensor calendar) -> Tensor[]");
  define_step<small_network>(library, "_small_network", "Tensor inputs, Tensor medians) -> Tensor");
}

}  // namespace torch_ginar::pipeline
