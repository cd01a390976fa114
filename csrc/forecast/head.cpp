// The layers around a model. They take the profile off its input, correct its forecast from the
// horizon's calendar, profile and covariates, and give the spacings between its quantiles.
#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

constexpr int64_t kRecentRows = 12;  // of the history, which the head reads itself
constexpr double kLeastSpacing = 1e-3;

class Head {
 public:
  explicit Head(const State& state) : state_(&state) {}

  [[nodiscard]] const at::Tensor& operator[](const std::string& name) const {
    return (*state_)["head." + name];
  }
  [[nodiscard]] at::Tensor linear(const std::string& layer, const at::Tensor& x) const {
    return at::linear(x, (*this)[layer + ".weight"], (*this)[layer + ".bias"]);
  }

 private:
  const State* state_;
};

at::Tensor zero_filled(const at::Tensor& values) { return values.masked_fill(values.isnan(), 0); }

// Along the last dimension. ONNX runtimes stumble over empty parts.
at::Tensor side_by_side(Tensors parts) {
  std::erase_if(parts,
                [](const at::Tensor& part) { return !part.defined() || part.sym_size(-1) == 0; });
  return parts.empty() ? at::Tensor() : at::cat(parts, -1);
}

// [B, T, M] -> [B, T, N, 2 K]: each variable's covariates, and whether each is missing.
at::Tensor by_variable(const State& state, const std::string& kind, const at::Tensor& columns) {
  if (!state.has(kind + ".places")) return {};
  const at::Tensor& places = state[kind + ".places"];
  const at::Tensor padded = at::constant_pad_nd(columns, {0, 1}, NAN);
  const at::Tensor values =
      padded.index_select(-1, places.flatten()).unflatten_symint(-1, places.sym_sizes());
  return at::cat({zero_filled(values), values.isnan().to(values.scalar_type())}, -1);
}

// `known` by its parts. One that the model lacks is undefined.
struct HeadInputs {
  HeadInputs(const State& state, const at::Tensor& inputs, const at::Tensor& known)
      : steps(length_of(inputs)) {
    const auto parts = parts_of_known(state, known);
    calendar = parts[0];
    if (state.has("profile.medians")) profile = parts[1];
    departures = profile.defined() ? inputs - history_of(profile) : inputs;
    const at::Tensor earlier = by_variable(state, "past_covariates", history_of(parts[2]));
    const at::Tensor throughout = by_variable(state, "future_covariates", parts[3]);
    past = side_by_side({earlier, history_of(throughout)});
    if (throughout.defined()) future = throughout.slice(1, steps);
  }

  [[nodiscard]] at::Tensor history_of(const at::Tensor& rows) const {
    return rows.defined() ? rows.slice(1, 0, steps) : rows;
  }

  int64_t steps;
  at::Tensor calendar, profile;  // of the history and the horizon
  at::Tensor departures;         // [B, T, N], from the profile
  at::Tensor past, future;       // [B, T or horizon, N, channels]
};

// A variable without any value takes a learned mix of the others' departures.
at::Tensor with_silent_ones(const at::Tensor& departures, const Head& head) {
  const at::Tensor seen = departures.isnan().logical_not().to(departures.scalar_type());
  const at::Tensor shares = head["to_hubs"].exp();
  const at::Tensor hubs = zero_filled(departures).matmul(shares) / (seen.matmul(shares) + 1e-3);
  const at::Tensor guesses = hubs.matmul(head["from_hubs"].softmax(1).t()) * head["hub_gains"];
  return at::where(seen.sum(1, true) > 0, departures, guesses);
}

}  // namespace

at::Tensor head_input(const State& state, const at::Tensor& inputs, const at::Tensor& known) {
  const HeadInputs window(state, inputs, known);
  if (!state.settings.has_channels) return with_silent_ones(window.departures, Head(state));
  Tensors parts{with_calendar(window.departures, window.history_of(window.calendar))};
  if (window.profile.defined()) {
    parts.push_back(at::stack({window.history_of(window.profile), zero_filled(inputs)}, -1));
  }
  parts.push_back(window.past);
  return side_by_side(parts);
}

functional::TensorPair head_output(const State& state, const at::Tensor& inputs,
                                   const at::Tensor& known, const at::Tensor& forecast,
                                   at::TensorList states) {
  const Head layers(state);
  const HeadInputs window(state, inputs, known);
  const auto recent_of = [&](const at::Tensor& rows) {
    return rows.slice(1, std::max<int64_t>(window.steps - kRecentRows, 0))
        .transpose(1, 2)
        .flatten(2);
  };
  const at::Tensor recent = recent_of(window.departures);
  Tensors parts = states.vec();
  parts.insert(parts.end(),
               {zero_filled(recent), recent.isnan().logical_not().to(recent.scalar_type())});
  if (window.past.defined()) parts.push_back(recent_of(window.past));
  const at::Tensor context = side_by_side(parts);

  const at::Tensor usual =
      window.profile.defined() ? window.profile.slice(1, window.steps) : at::zeros_like(forecast);
  const at::Tensor mean = forecast + usual;
  const int64_t horizon = length_of(forecast);
  parts = {at::stack({mean, usual.to(mean.scalar_type())}, -1), window.future};
  if (window.future.defined()) {
    // Weather acts over time, so each step also sees the mean up to it.
    const at::Tensor values =
        window.future.slice(-1, 0, length_of(state["future_covariates.places"]));
    parts.push_back(values.cumsum(1) /
                    at::arange(1, horizon + 1, values.options()).view({-1, 1, 1}));
  }
  const at::Tensor calendar =
      side_by_side({window.calendar.slice(1, window.steps), at::ones_like(usual.slice(2, 0, 1))});
  // In place: this is the one large tensor, and mapping a fresh one costs more than filling it.
  const at::Tensor hidden = at::linear(side_by_side(parts), layers["of_step.weight"]);
  hidden.add_((layers.linear("of_history", context) + layers["variables"]).unsqueeze(1));
  hidden.add_((at::linear(calendar, layers["of_calendar.weight"]) + layers["steps"]).unsqueeze(2));
  hidden.relu_();

  // Detached, so that learning the quantiles costs the forecast nothing.
  const at::Tensor evidence = at::cat({context, zero_filled(recent).abs()}, -1).detach();
  const at::Tensor doubt = (layers.linear("doubt", evidence) + layers["variable_doubts"]).relu();
  const at::Tensor spacings =
      layers.linear("spacings_by_step", doubt).unflatten(-1, {horizon, 4}).transpose(1, 2) +
      at::linear(hidden.detach(), layers["spacings_of_step.weight"]);
  return {mean + layers.linear("correction", hidden).squeeze(-1),
          at::softplus(spacings - 1) + kLeastSpacing};
}

}  // namespace torch_ginar::pipeline
