// Between the user's units and the model's.
#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/forecast/steps.h"

namespace torch_ginar::pipeline {
namespace {

constexpr double kReachInSpreads = 100;  // where the training range is not known
constexpr double kJump = 100;            // times a random walk's usual move

// Most windows hold no suspect value, which spares the rest of a rule. A trace cannot ask, and a
// device would have to wait.
bool is_surely_none(const at::Tensor& flags) {
  return flags.is_cpu() && !at::isTensorSubclassLike(flags) &&
         !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) &&
         !flags.any().item<bool>();
}

at::Tensor count_observed(const at::Tensor& values) {
  return values.isnan().logical_not().sum(1, true);
}

at::Tensor step_numbers(const at::Tensor& history) {
  return at::arange(history.sym_size(1), history.options().dtype(at::kLong)).unsqueeze(1);
}

// Over the steps that are observed; the lower one of two in the middle.
at::Tensor median_of_steps(const at::Tensor& values) {
  const at::Tensor middle = at::div((count_observed(values) - 1).clamp_min(0), 2, "floor");
  return std::get<0>(values.masked_fill(values.isnan(), INFINITY).sort(1)).gather(1, middle);
}

// The observation before each step, across gaps; NaN if there is none.
at::Tensor previous_values(const at::Tensor& history) {
  const auto delayed = [](const at::Tensor& values, int64_t steps) {
    return at::constant_pad_nd(values.slice(1, 0, -steps), {0, 0, steps, 0}, NAN);
  };
  at::Tensor filled = history;
  for (int64_t steps = 1; steps < length_of(history); steps *= 2) {
    filled = at::where(filled.isnan(), delayed(filled, steps), filled);
  }
  return delayed(filled, 1);
}

std::array<at::Tensor, 2> neighbours_of(const at::Tensor& history) {
  return {previous_values(history), previous_values(history.flip(1)).flip(1)};
}

// A series that never moved has only its size to go by.
at::Tensor finite_reach(const Scaling& scaling) {
  return at::where(scaling.spread > 0, scaling.reach, 4 * scaling.mean.abs());
}

// No training value lay further from the mean.
at::Tensor edge_of(const Scaling& scaling) { return scaling.reach / 4; }

// Of moves [B, T, N]: those that dwarf a random walk's others, in training and in this window.
at::Tensor is_jump(const at::Tensor& sizes, const Scaling& scaling) {
  return (sizes > finite_reach(scaling) / 8) & (sizes > kJump * scaling.usual_change) &
         (sizes > kJump * median_of_steps(sizes));
}

// Far from its series, while neither neighbour has gone a fifth of the way there.
at::Tensor is_lone_spike(const at::Tensor& values, const Scaling& scaling) {
  at::Tensor usual = scaling.mean;
  at::Tensor is_far = (values - usual).abs() > scaling.reach;
  if (scaling.has_walks) {  // a random walk may go anywhere, so its own window is the measure
    usual = at::where(scaling.is_walk, median_of_steps(values), usual);
    const at::Tensor apart = (values - usual).abs();
    const at::Tensor of_walks = is_jump(apart, scaling) & (count_observed(values) > 2) &
                                ((scaling.spread > 0) | (apart > finite_reach(scaling)));
    is_far = (of_walks & scaling.is_walk) | (is_far & scaling.is_walk.logical_not());
  }
  if (is_surely_none(is_far)) return is_far;
  for (const at::Tensor& other : neighbours_of(values))
    is_far = is_far & ((values - other).abs() <= 4 * (other - usual).abs()).logical_not();
  return is_far;
}

// The part of a level that the model is not asked to forecast: none of it within the training
// range, and all of it from twice as far on.
at::Tensor excursion(const at::Tensor& values, const Scaling& scaling) {
  const at::Tensor apart = values - scaling.mean;
  const at::Tensor is_beyond = (apart.abs() > edge_of(scaling)) & scaling.is_walk.logical_not();
  return (apart * (apart.abs() / edge_of(scaling) - 1).clamp_max(1))
      .masked_fill(is_beyond.logical_not(), 0);
}

// A level is measured from its mean, or from where an excursion has taken it.
Scaled scaled_levels(const at::Tensor& history, const Scaling& scaling) {
  const at::Tensor shift = excursion(last_observed(history, scaling.mean), scaling);
  const at::Tensor edge = edge_of(scaling);
  at::Tensor apart = history - scaling.mean;
  apart = at::where(apart * shift.sign() > edge, apart - shift, apart);
  apart = at::where(apart.abs() > edge, apart.sign() * edge, apart);
  return {apart / scaling.spread, scaling.mean + shift, scaling.spread.expand_as(shift), history};
}

at::Tensor lone_spikes(const State& state, const at::Tensor& values) {
  return is_lone_spike(values, Scaling(state));
}

at::Tensor excursion_of(const State& state, const at::Tensor& values) {
  return excursion(values, Scaling(state));
}

}  // namespace

Scaling::Scaling(const State& state)
    : mean(state["scaling.mean"]),
      spread(state["scaling.spread"]),
      is_walk(state["scaling.is_walk"]),
      usual_change(state["scaling.usual_change"]),
      last(state["scaling.last"]),
      reach(state.has("scaling.reach") ? state["scaling.reach"] : reach_of(spread)),
      has_walks(state.settings.has_walks) {}

at::Tensor reach_of(const at::Tensor& spread) {
  return (kReachInSpreads * spread).masked_fill((spread > 0).logical_not(), INFINITY);
}

at::Tensor last_observed(const at::Tensor& history, const at::Tensor& before) {
  const at::Tensor steps = step_numbers(history) * history.isnan().logical_not();
  const at::Tensor last = history.gather(1, steps.amax(1, true));
  return at::where(last.isnan(), before, last);
}

at::Tensor rows_since_observed(const at::Tensor& history) {
  const at::Tensor counts = (step_numbers(history) + 1) * history.isnan().logical_not();
  return length_of(history) - counts.amax(1, true);
}

at::Tensor looks_like_marker(const at::Tensor& values) {
  const at::Tensor size = values.abs();
  const auto below_power_of = [&](double base) {
    const at::Tensor exponent = (size.to(at::kFloat).log() / std::log(base)).round();
    return (exponent.to(at::kDouble) * std::log(base)).exp() - size;
  };
  const at::Tensor is_nines =
      ((below_power_of(10) - 0.505).abs() < 0.5) & ((values < -98) | (values > 998));
  const at::Tensor is_integer_end = ((below_power_of(2) - 0.5).abs() < 0.501) & (size > 32'000);
  return is_nines | is_integer_end | (size >= 1e20);
}

at::Tensor without_markers(const State& state, const at::Tensor& values) {
  const Scaling scaling(state);
  const at::Tensor reach = finite_reach(scaling);
  const at::Tensor apart = (values - scaling.mean).abs();
  const at::Tensor is_negative = values < 0;
  const at::Tensor is_far = (is_negative & (apart > reach / 4)) | (apart > reach / 2);
  if (is_surely_none(is_far)) return values.clone();
  // No measurement repeats to the last digit where its series cannot be.
  const at::Tensor is_impossible =
      (is_negative & (scaling.mean > scaling.spread) & (apart > reach)) |
      ((values > 0) & (reach > 0) & (apart > kJump * reach));
  const auto [previous, next] = neighbours_of(values);
  const at::Tensor repeats = (values == previous) | (values == next);
  const at::Tensor is_odd = looks_like_marker(values);
  at::Tensor is_marker = is_far & is_odd;
  // A price may climb through 999.6.
  for (const at::Tensor& other : neighbours_of(values.masked_fill(is_odd, NAN)))
    is_marker = is_marker & ((values - other).abs() < values.abs() / 10).logical_not();
  return values.masked_fill(is_marker | (is_impossible & repeats), NAN);
}

functional::TensorPair usual_levels(const State& state, const at::Tensor& history) {
  Scaling scaling(state);
  scaling.has_walks = false;  // their values go unused
  const at::Tensor values = state.settings.drops_outliers
                                ? history.masked_fill(is_lone_spike(history, scaling), NAN)
                                : history;
  const at::Tensor low = scaling.mean - edge_of(scaling);
  const at::Tensor high = scaling.mean + edge_of(scaling);
  const at::Tensor shift = excursion(last_observed(values, scaling.mean), scaling);
  return {at::where(values < low, low, at::where(values > high, high, values)),
          (shift == 0) & scaling.is_walk.logical_not() & (scaling.spread > 0)};
}

Scaled scaled(at::Tensor history, at::Tensor latest, const Scaling& scaling, bool drops_spikes) {
  if (drops_spikes) {
    history = history.masked_fill(is_lone_spike(history, scaling), NAN);
    if (scaling.has_walks) latest = last_observed(history, latest);
  }
  Scaled levels = scaled_levels(history, scaling);
  if (!scaling.has_walks) return levels;
  // A meter's reset says nothing of its next move.
  at::Tensor changes = history - previous_values(history);
  changes = changes.masked_fill(is_jump(changes.abs(), scaling) & (scaling.spread > 0), NAN);
  const at::Tensor count = count_observed(changes);
  const at::Tensor known = changes.masked_fill(changes.isnan(), 0);
  // The floor stops a quiet window from blowing up the next ordinary move.
  const at::Tensor typical =
      at::where(count > 0, known.abs().sum(1, true) / count + scaling.usual_change / 100,
                scaling.usual_change);
  const at::Tensor moves =
      (known / typical.masked_fill(typical == 0, 1)).masked_fill(history.isnan(), NAN);
  return {at::where(scaling.is_walk, moves, levels.inputs),
          at::where(scaling.is_walk, latest, levels.origin),
          at::where(scaling.is_walk, typical, scaling.spread), history};
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  using functional::define_composite;
  define_composite(library, "_reach_of", "(Tensor spread) -> Tensor", reach_of);
  define_composite(library, "_last_observed", "(Tensor history, Tensor before) -> Tensor",
                   last_observed);
  define_composite(library, "_rows_since_observed", "(Tensor history) -> Tensor",
                   rows_since_observed);
  define_composite(library, "_looks_like_marker", "(Tensor values) -> Tensor", looks_like_marker);
  define_step<without_markers>(library, "_without_markers", "Tensor values) -> Tensor");
  define_step<lone_spikes>(library, "_lone_spikes", "Tensor values) -> Tensor");
  define_step<excursion_of>(library, "_excursion", "Tensor values) -> Tensor");
}

}  // namespace torch_ginar::pipeline
