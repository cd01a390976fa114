#include "csrc/forecast/simple_forecasts.h"

#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

// Of the small network's inputs.
constexpr int64_t kSharedRows = 24, kNearRows = 48, kProfileSteps = 6;
constexpr double kLeastSupport = 0.02;  // so that one faint neighbour counts for little

// history [B, T, N] -> [B, lags..., N]. The last row has lag 1, and the first stands for all
// before it.
at::Tensor lagged(const at::Tensor& history, const at::Tensor& lags) {
  const at::Tensor rows = (length_of(history) - lags).clamp_min(0);
  return history.index_select(1, rows.flatten()).unflatten_symint(1, lags.sym_sizes());
}

at::Tensor last_rows(const at::Tensor& history, int64_t count) {
  return lagged(history, at::arange(count, 0, -1, history.options().dtype(at::kLong)));
}

SimpleForecast rolling_median(const at::Tensor& history, const at::Tensor& lags) {
  const at::Tensor values = lagged(history, lags);
  const at::Tensor is_missing = values.isnan();
  const at::Tensor count = is_missing.logical_not().sum(1, true);
  const at::Tensor sorted = std::get<0>(values.masked_fill(is_missing, INFINITY).sort(1));
  const auto middle = [&](const at::Tensor& twice) {
    return sorted.gather(1, at::div(twice.clamp_min(0), 2, "floor")).squeeze(1);
  };
  const at::Tensor seen = count.squeeze(1).to(history.scalar_type());
  return {((middle(count - 1) + middle(count)) / 2).masked_fill(seen == 0, NAN),
          seen / length_of(lags, 0)};
}

// [B, T, N] -> [B, 4, N]: the sums over the last 1, 3, 12 and all rows.
at::Tensor pooled(const at::Tensor& rows) {
  Tensors sums;
  for (const int64_t count : {int64_t{1}, int64_t{3}, int64_t{12}, kNearRows})
    sums.push_back(rows.slice(1, -count).sum(1));
  return at::stack(sums, 1);
}

// inputs [..., F] and curves [..., horizon, K] -> [..., horizon]. It weighs the curves and the
// levels, with weights that it gives at a few knots of the horizon, and then shifts each step.
at::Tensor small_network(const State& state, const at::Tensor& inputs, const at::Tensor& curves) {
  const auto layer = [&](const std::string& name, const at::Tensor& x) {
    return x.matmul(state[name + "_weight"]) + state[name + "_bias"];
  };
  const at::Tensor& knots = state["blend.knots"];  // [knots, horizon]
  const int64_t horizon = length_of(knots);
  const int64_t count = length_of(curves, -1);
  const at::Tensor out = layer("blend.output", layer("blend.hidden", inputs).relu());
  const at::Tensor weights =
      out.slice(-1, horizon).unflatten(-1, {count + kernels::kSmallNetworkLevels, -1});
  const at::Tensor of_curves =
      weights.slice(-2, 0, count).matmul(knots) + 1 / static_cast<double>(count);
  const at::Tensor levels = inputs.slice(-1, 0, kernels::kSmallNetworkLevels).unsqueeze(-1);
  return (of_curves * curves.mT()).sum(-2) +
         (weights.slice(-2, count) * levels).sum(-2).matmul(knots) + out.slice(-1, 0, horizon);
}

Tensors network_inputs(const State& state, const at::Tensor& history, const at::Tensor& known) {
  return SimpleForecasts(state, history, known).network_inputs();
}

}  // namespace

SimpleForecasts::SimpleForecasts(const State& state, const at::Tensor& history,
                                 const at::Tensor& known)
    : state_(state) {
  std::tie(levels_, is_usual_) = usual_levels(state, history);
  levels_ = at::constant_pad_nd(levels_, {0, 0, 1, 0}, NAN);  // for lags beyond the history
  const int64_t rows = length_of(state["blend.linear"], 0);
  const at::Tensor values = last_rows(levels_, rows);
  const at::Tensor is_missing = values.isnan();
  const at::Tensor count = is_missing.logical_not().sum(1, true).to(history.scalar_type());
  mean_ = at::where(count > 0, values.masked_fill(is_missing, 0).sum(1, true) / count,
                    state["scaling.mean"]);
  centred_ = (values - mean_).masked_fill(is_missing, 0);
  observed_ = count / rows;
  for (size_t i = 0; state.has("blend.lags_" + std::to_string(i)); ++i)
    medians_.push_back(rolling_median(levels_, state["blend.lags_" + std::to_string(i)]));

  const int64_t first = length_of(known) - length_of(state["blend.linear"]);
  const auto parts = parts_of_known(state, known);
  calendar_ = parts[0].select(1, first).unsqueeze(-1);
  const at::Tensor usual =
      state.has("profile.medians")
          ? parts[1]
          : at::zeros_like(mean_, at::kFloat).expand({-1, length_of(known), -1});
  usual_past_ = usual.slice(1, std::max<int64_t>(first - kNearRows, 0), first);
  usual_ahead_ = usual.slice(1, first);
}

std::vector<SimpleForecast> SimpleForecasts::all() const {
  const at::Tensor& spread = state_["scaling.spread"];
  const at::Tensor linear = state_["blend.linear"].to(centred_.scalar_type());
  std::vector<SimpleForecast> found = medians_;
  found.insert(found.begin(), {mean_ + centred_.mT().matmul(linear).mT(), observed_});
  if (state_.has("profile.medians"))
    found.push_back({state_["scaling.mean"] + usual_ahead_ * spread, at::ones_like(observed_)});
  const Tensors inputs = network_inputs();
  // It has learned from whole histories and from none, but not from short ones.
  const at::Tensor observed =
      medians_.empty() ? observed_ : at::minimum(observed_, medians_.back().observed);
  found.push_back({mean_ + small_network(state_, inputs[0], inputs[1]).mT() * spread,
                   observed.masked_fill(is_silent(), 1)});
  return found;
}

Tensors SimpleForecasts::network_inputs() const {
  const at::Tensor near = last_rows(levels_, length_of(usual_past_));
  const at::Tensor seen = (near.isnan().logical_not() & is_usual_).to(at::kFloat);
  const at::Tensor departures =
      (in_deviations(near - state_["scaling.mean"]) - usual_past_) * seen;  // from the profile
  const at::Tensor counts = pooled(seen);
  const at::Tensor own = pooled(departures) / counts.clamp_min(1);
  const at::Tensor reports = counts.clamp_max(1);
  const at::Tensor support = of_neighbours(reports);
  const at::Tensor nearby = of_neighbours(own) / (support + kLeastSupport);
  const at::Tensor of_all = own.sum(-1, true) / reports.sum(-1, true).clamp_min(1);
  const at::Tensor level = in_deviations(mean_ - state_["scaling.mean"]);
  const at::Tensor centred = in_deviations(centred_.slice(1, -kNearRows));
  const at::Tensor offset = own.slice(1, -1);
  const int64_t stride = (length_of(usual_ahead_) + kProfileSteps - 1) / kProfileSteps;
  Tensors inputs{level, offset, own.slice(1, 0, 1), centred.slice(1, -1), nearby.slice(1, 0, 1)};
  inputs.insert(inputs.end(), {departures, centred, seen.slice(1, -2), observed_.to(at::kFloat),
                               nearby, support, of_all.expand_as(own), usual_past_.slice(1, -1),
                               usual_ahead_.slice(1, 0, std::nullopt, stride)});
  if (length_of(calendar_) > 0)
    inputs.push_back(calendar_.expand_symint({-1, -1, near.sym_size(2)}));
  if (state_.has("blend.past_lags")) {
    const at::Tensor& lags = state_["blend.past_lags"];
    const at::Tensor from_median =
        in_deviations(last_rows(levels_, length_of(lags)) - rolling_median(levels_, lags).values);
    const at::Tensor last = from_median.slice(1, -kSharedRows);
    inputs.insert(inputs.end(), {from_median, last.mean(-1, true).expand_as(last)});
  }
  Tensors curves{usual_ahead_ + offset - level};
  curves.push_back(at::where(seen.slice(1, -1) > 0, centred.slice(1, -1), curves[0]));
  for (const auto& [values, observed] : medians_)
    curves.push_back(at::where(observed > 0, in_deviations(values - mean_), curves[0]));
  return {at::cat(inputs, 1).mT(), at::stack(curves, -1).transpose(1, 2),
          mean_.masked_fill(is_usual_.logical_not(), NAN)};
}

// In float32, with 0 for whatever is missing.
at::Tensor SimpleForecasts::in_deviations(const at::Tensor& values) const {
  return (values / state_["scaling.spread"])
      .masked_fill(values.isnan() | is_usual_.logical_not(), 0)
      .to(at::kFloat);
}

// [B, F, N] -> [B, 2 F, N]: each variable's two weighted sums over its neighbours.
at::Tensor SimpleForecasts::of_neighbours(const at::Tensor& values) const {
  const at::Tensor& neighbours = state_["blend.neighbours"];  // [K, N]
  const at::Tensor theirs =
      values.index_select(2, neighbours.flatten()).unflatten_symint(2, neighbours.sym_sizes());
  return (theirs.unsqueeze(2) * state_["blend.closeness"]).sum(3).flatten(1, 2);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_step<network_inputs>(library, "_network_inputs",
                              "Tensor history, Tensor known) -> Tensor[]");
  define_step<small_network>(library, "_small_network", "Tensor inputs, Tensor curves) -> Tensor");
}

}  // namespace torch_ginar::pipeline
