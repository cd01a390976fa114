// What is known of a row whatever is missing: its calendar, its profile and its covariates.
#include <numbers>

#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

constexpr int64_t kDay = 86'400;  // seconds
constexpr int64_t kThursday = 3;  // the first day of 1970, counted from Monday
constexpr double kFurthest = 10;  // deviations of a covariate

at::Tensor whole(const at::Tensor& numbers, int64_t divisor) {
  return at::div(numbers, divisor, "floor");
}

at::Tensor day_of_year(const at::Tensor& days) {
  const auto new_year = [](const at::Tensor& year) {
    const at::Tensor leap_days =
        whole(year - 1969, 4) - whole(year - 1901, 100) + whole(year - 1601, 400);
    return 365 * (year - 1970) + leap_days;
  };
  // 400 years have 146,097 days. Three days early, the guess is this year or the next.
  const at::Tensor guess = 1970 + whole((days + 3) * 400, 146'097);
  return 1 + days - new_year(guess - (days < new_year(guess)).to(at::kLong));
}

at::Tensor calendar_channels(const at::Tensor& times, const std::vector<std::string>& features) {
  const at::Tensor days = whole(times, kDay);
  const at::Tensor weekday = (days + kThursday).remainder(7);
  const at::Tensor time_of_day = (times - days * kDay).to(at::kDouble) / kDay;
  Tensors channels;
  const auto add_waves = [&](const at::Tensor& turns) {
    // Some ONNX runtimes have no cosine in float64.
    for (const double lead : {0.0, 0.25})
      channels.push_back((2 * std::numbers::pi * (turns + lead)).sin());
  };
  for (const std::string& feature : features) {
    if (feature == "day") {
      add_waves(time_of_day);
      add_waves(2 * time_of_day);
    } else if (feature == "weekend") {
      channels.push_back((weekday >= 5).to(at::kDouble));
    } else if (feature == "week") {
      add_waves((weekday + time_of_day) / 7);
    } else {
      TORCH_CHECK(feature == "year", "the calendar has no feature '", feature, "'");
      add_waves(day_of_year(days).to(at::kDouble) / 365.25);
    }
  }
  return (channels.empty() ? times.unsqueeze(-1).slice(-1, 0, 0) : at::stack(channels, -1))
      .to(at::kFloat);
}

at::Tensor profile_at(const State& state, const at::Tensor& times) {
  const at::Tensor time_of_week = (times + kThursday * kDay).remainder(7 * kDay);
  return at::embedding(state["profile.medians"], whole(time_of_week, state.settings.profile_slot));
}

at::Tensor scaled_covariates(const State& state, const std::string& kind,
                             const at::Tensor& values) {
  const at::Tensor deviations = (values - state[kind + ".mean"]) / state[kind + ".spread"];
  at::Tensor is_missing = deviations.isnan();  // ONNX does not say what clipping makes of NaN
  if (state.settings.drops_outliers)
    is_missing = is_missing | ((deviations.abs() > kFurthest) & looks_like_marker(values));
  return deviations.clamp(-kFurthest, kFurthest).masked_fill(is_missing, NAN).to(at::kFloat);
}

}  // namespace

at::Tensor known_rows(const State& state, const at::Tensor& times, const OptionalTensor& past,
                      const OptionalTensor& future) {
  Tensors parts{calendar_channels(times, state.settings.features)};
  if (state.has("profile.medians")) parts.push_back(profile_at(state, times));
  if (past) parts.push_back(scaled_covariates(state, "past_covariates", *past));
  if (future) parts.push_back(scaled_covariates(state, "future_covariates", *future));
  // ONNX runtimes stumble over empty parts.
  if (parts.size() > 1 && state.settings.features.empty()) parts.erase(parts.begin());
  return parts.size() > 1 ? at::cat(parts, -1) : parts[0];
}

std::array<at::Tensor, 4> parts_of_known(const State& state, const at::Tensor& known) {
  int64_t end = length_of(known, -1);
  const auto last_like = [&](std::string_view name) {
    const int64_t width = state.has(name) ? length_of(state[name], -1) : 0;
    end -= width;
    return known.narrow(-1, end, width);
  };
  const at::Tensor future = last_like("future_covariates.mean");
  const at::Tensor past = last_like("past_covariates.mean");
  const at::Tensor profile = last_like("profile.medians");
  return {known.narrow(-1, 0, end), profile, past, future};
}

at::Tensor with_calendar(const at::Tensor& values, const at::Tensor& calendar) {
  const at::Tensor shared = calendar.unsqueeze(2).expand_symint({-1, -1, values.sym_size(2), -1});
  return calendar.sym_size(-1) == 0 ? values.unsqueeze(-1)
                                    : at::cat({values.unsqueeze(-1), shared}, -1);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  using functional::define_composite;
  define_composite(library, "_calendar_channels", "(Tensor times, str[] features) -> Tensor",
                   calendar_channels);
  define_step<known_rows>(library, "_known_rows",
                          "Tensor times, Tensor? past, Tensor? future) -> Tensor");
  define_composite(library, "_with_calendar", "(Tensor values, Tensor calendar) -> Tensor",
                   with_calendar);
}

}  // namespace torch_ginar::pipeline
