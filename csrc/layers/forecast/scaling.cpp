// Between the user's units and the model's.
#include "csrc/layers/forecast/pipeline.h"

namespace torch_ginar::pipeline {
namespace {

constexpr double kWildSpreads = 100;  // where the training range is not known
constexpr double kWildMoves = 100;    // of a walk's usual deviation in its window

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

// A walk may go anywhere, so it is judged by the rest of its window.
at::Tensor is_wild(const at::Tensor& values, const Scaling& scaling) {
  at::Tensor of_levels = (values - scaling.mean).abs() > scaling.reach;
  if (!scaling.has_walks) return of_levels;
  const at::Tensor apart = (values - median_of_steps(values)).abs();
  const at::Tensor of_walks = (apart > scaling.reach) &
                              (apart > kWildMoves * median_of_steps(apart)) &
                              (count_observed(values) > 2);
  return (of_walks & scaling.is_walk) | (of_levels & scaling.is_walk.logical_not());
}

// Each observation less the one before it in the window, across gaps; NaN for the first.
at::Tensor changes_of(const at::Tensor& history) {
  const auto delayed = [](const at::Tensor& values, int64_t steps) {
    return at::constant_pad_nd(values.slice(1, 0, -steps), {0, 0, steps, 0}, NAN);
  };
  at::Tensor filled = history;
  for (int64_t reach = 1; reach < length_of(history); reach *= 2) {
    filled = at::where(filled.isnan(), delayed(filled, reach), filled);
  }
  return history - delayed(filled, 1);
}

at::Tensor wild_readings(const at::Tensor& values, at::TensorList scaling, bool has_walks) {
  return is_wild(values, Scaling::of(scaling, has_walks));
}

Tensors scaled_as_list(const at::Tensor& history, const at::Tensor& latest, at::TensorList scaling,
                       bool has_walks, bool tames) {
  const Scaled found = scaled(history, latest, Scaling::of(scaling, has_walks), tames);
  return {found.inputs, found.origin, found.unit, found.history};
}

}  // namespace

Scaling Scaling::of(at::TensorList named, bool has_walks) {
  TORCH_CHECK(named.size() == kNames.size(), "a scaling has ", kNames.size(), " tensors");
  return {named[0], named[1], named[2], named[3], named[4], named[5], has_walks};
}

at::Tensor reach_of(const at::Tensor& spread) {
  return (kWildSpreads * spread).masked_fill((spread > 0).logical_not(), INFINITY);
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

Scaled scaled(at::Tensor history, at::Tensor latest, const Scaling& scaling, bool tames) {
  if (tames) {
    history = history.masked_fill(is_wild(history, scaling), NAN);
    if (scaling.has_walks) latest = last_observed(history, latest);
  }
  const at::Tensor levels = (history - scaling.mean) / scaling.spread;
  if (!scaling.has_walks) {
    return {levels, scaling.mean.expand_as(latest), scaling.spread.expand_as(latest), history};
  }
  const at::Tensor changes = changes_of(history);
  const at::Tensor count = count_observed(changes);
  const at::Tensor known = changes.masked_fill(changes.isnan(), 0);
  // The floor stops a quiet window from blowing up the next ordinary move.
  const at::Tensor typical =
      at::where(count > 0, known.abs().sum(1, true) / count + scaling.usual_change / 100,
                scaling.usual_change);
  const at::Tensor moves =
      (known / typical.masked_fill(typical == 0, 1)).masked_fill(history.isnan(), NAN);
  return {at::where(scaling.is_walk, moves, levels),
          at::where(scaling.is_walk, latest, scaling.mean),
          at::where(scaling.is_walk, typical, scaling.spread), history};
}

at::Tensor accumulated(const at::Tensor& steps, const at::Tensor& is_walk) {
  return at::where(is_walk.to(steps.device()), steps.cumsum(1), steps);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  using functional::define_composite;
  define_composite(library, "_reach_of", "(Tensor spread) -> Tensor", reach_of);
  define_composite(library, "_last_observed", "(Tensor history, Tensor before) -> Tensor",
                   last_observed);
  define_composite(library, "_rows_since_observed", "(Tensor history) -> Tensor",
                   rows_since_observed);
  define_composite(library, "_wild_readings",
                   "(Tensor values, Tensor[] scaling, bool has_walks) -> Tensor", wild_readings);
  define_composite(
      library, "_scaled",
      "(Tensor history, Tensor latest, Tensor[] scaling, bool has_walks, bool tames) -> Tensor[]",
      scaled_as_list);
  define_composite(library, "_accumulated", "(Tensor steps, Tensor is_walk) -> Tensor",
                   accumulated);
}

}  // namespace torch_ginar::pipeline
