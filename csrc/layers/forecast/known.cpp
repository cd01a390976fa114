// What is known of a row whatever is missing: its calendar, its profile and its covariates.
#include <numbers>

#include "csrc/layers/forecast/pipeline.h"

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

}  // namespace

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

at::Tensor profile_at(const at::Tensor& times, const at::Tensor& medians, int64_t slot) {
  return at::embedding(medians, whole((times + kThursday * kDay).remainder(7 * kDay), slot));
}

at::Tensor scaled_covariates(const at::Tensor& values, const at::Tensor& mean,
                             const at::Tensor& spread) {
  const at::Tensor deviations = (values - mean) / spread;
  // ONNX does not say what clipping makes of NaN.
  return deviations.clamp(-kFurthest, kFurthest)
      .masked_fill(deviations.isnan(), NAN)
      .to(at::kFloat);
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
  define_composite(library, "_profile_at", "(Tensor times, Tensor medians, int slot) -> Tensor",
                   profile_at);
  define_composite(library, "_scaled_covariates",
                   "(Tensor values, Tensor mean, Tensor spread) -> Tensor", scaled_covariates);
  define_composite(library, "_with_calendar", "(Tensor values, Tensor calendar) -> Tensor",
                   with_calendar);
}

}  // namespace torch_ginar::pipeline
