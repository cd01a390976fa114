// Normalisation over windows in time. Disjoint windows that are contiguous (rows.h) or adjacent
// (strips.h) are served where they lie, and all others through a panel. The backward pass
// recomputes the moments from x.
#pragma once

#include "kernels/cpu/core/panel.h"
#include "kernels/cpu/ops/period_norm/rows.h"
#include "kernels/cpu/ops/period_norm/sliding.h"
#include "kernels/cpu/ops/period_norm/strips.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace period {

// The panel's arrays. Results overwrite the inputs.
enum Array : std::uint8_t { kValues, kObserved, kY, kMean, kStd, kArrays };

// Makes both passes over the group's windows, without the sums of a gradient.
template <class V>
TORCH_GINAR_INLINE DisjointWindow<V> summed(const V* x, const V* observed, Index size) {
  DisjointWindow<V> window{};
  window.set_pivot(sum_steps(size, [&](Index t) { return observed[t] != 0 ? x[t] : V{}; }),
                   sum_steps(size, [&](Index t) { return observed[t]; }));
  window.deviations = sum_steps(size, [&](Index t) {
    const V deviation = observed[t] != 0 ? x[t] - window.pivot : V{};
    return Sums<V>::of(deviation, deviation);
  });
  return window;
}

template <class T>
void gather_inputs(const Panel<T>& panel, const PeriodNormInputs& in) {
  panel.gather(as<T>(in.x), kValues);
  panel.gather_observed(in.mask, kObserved);
}

template <class T>
void disjoint_forward(const PeriodNormForward& call, const Panel<T>& panel) {
  const Index size = call.in.windows.period;
  for (Index group = 0; group < panel.groups(); ++group) {
    Vec<T>* x = panel.steps(kValues, group);
    const Vec<T>* observed = panel.steps(kObserved, group);
    auto window = summed(x, observed, size);
    const Vec<T> std = window.finish(static_cast<T>(call.in.eps));
    for (Index t = 0; t < size; ++t) x[t] = observed[t] != 0 ? window.normalised(x[t]) : Vec<T>{};
    store(as<T>(call.mean) + panel.first_window(group), window.mean(), panel.lanes(group));
    store(as<T>(call.std) + panel.first_window(group), std, panel.lanes(group));
  }
  panel.scatter(kValues, as<T>(call.y));
}

template <class T>
void disjoint_backward(const PeriodNormBackward& call, const Panel<T>& panel) {
  using V = Vec<T>;
  const Index size = call.in.windows.period;
  for (Index group = 0; group < panel.groups(); ++group) {
    const V* x = panel.steps(kValues, group);
    V* grad = panel.steps(kY, group);
    const V* observed = panel.steps(kObserved, group);
    auto window = summed(x, observed, size);
    const auto upstream = [&](const void* buffer) {
      return load_or_zero(as<T>(buffer), panel.first_window(group), panel.lanes(group));
    };
    window.grads = sum_steps(size, [&](Index t) {
      const auto seen = observed[t] != 0;
      return Sums<V>::of(seen ? grad[t] : V{}, seen ? x[t] - window.pivot : V{});
    });
    window.finish_backward(static_cast<T>(call.in.eps), upstream(call.grad_mean),
                           upstream(call.grad_std));
    for (Index t = 0; t < size; ++t) {
      grad[t] = observed[t] != 0 ? window.gradient(x[t], grad[t]) : V{};
    }
  }
}

template <class T>
void sliding_forward(const PeriodNormForward& call, const Panel<T>& panel) {
  const Index size = panel.size();
  const Index period = call.in.windows.period;
  Sliding<Vec<T>> sliding(period, static_cast<T>(call.in.eps));
  for (Index group = 0; group < panel.groups(); ++group) {
    const Vec<T>* x = panel.steps(kValues, group);
    const Vec<T>* observed = panel.steps(kObserved, group);
    Vec<T>* y = panel.steps(kY, group);
    Vec<T>* mean = panel.steps(kMean, group);
    Vec<T>* std = panel.steps(kStd, group);
    for (Index start = 0; start < size; start += period) {
      sliding.segment(x, observed, start, least(size, start + period),
                      [&](Index t, const auto& window) {
                        const Vec<T> deviation = x[t] - window.prefix_pivot - window.from_prefix;
                        y[t] = observed[t] != 0 ? deviation / window.std : Vec<T>{};
                        mean[t] = window.mean;
                        std[t] = window.std;
                      });
    }
  }
  panel.scatter(kY, as<T>(call.y));
  panel.scatter(kMean, as<T>(call.mean));
  panel.scatter(kStd, as<T>(call.std));
}

template <class T>
void sliding_backward(const PeriodNormBackward& call, const Panel<T>& panel) {
  panel.gather(as<T>(call.grad_mean), kMean);
  panel.gather(as<T>(call.grad_std), kStd);
  SlidingBackward<Vec<T>> backward(call.in.windows.period, static_cast<T>(call.in.eps));
  for (Index group = 0; group < panel.groups(); ++group) {
    backward.run(panel.steps(kValues, group), panel.steps(kObserved, group),
                 panel.steps(kMean, group), panel.steps(kStd, group), panel.size(),
                 panel.steps(kY, group));
  }
}

// The steps of a series that one lane slides along. A long series is cut, so that even a single one
// fills the lanes and its scratch stays in cache. Each piece then repeats a period at its ends.
template <class T>
Index steps_per_piece(const Windows& windows) {
  const Windows series = windows.whole_series();
  const Index filling = ceil_div(series.period, ceil_div(kLanes<T>, series.count()));
  const Index steps = most(windows.period, least(filling, most(16 * windows.period, 1000)));
  return 2 * steps > series.period ? series.period : steps;
}

// A gradient needs the windows that come after a step too.
template <class T>
void for_each_input_panel(const PeriodNormInputs& in, bool is_backward, const ThreadPool& pool,
                          const auto& body) {
  Windows windows = in.windows;
  Halo halo;
  if (in.sliding) {
    windows.period = steps_per_piece<T>(in.windows);
    if (windows.period < windows.whole_series().period)
      halo = {in.windows.period - 1, is_backward ? in.windows.period - 1 : 0};
  }
  const auto with_inputs = [&](const Panel<T>& panel) {
    gather_inputs(panel, in);
    body(panel);
  };
  for_each_panel<T>(windows, in.sliding ? kArrays : kY + 1, pool, with_inputs, halo);
}

}  // namespace period

template <class T>
void compute(const PeriodNormForward& call, const ThreadPool& pool) {
  if (period::has_rows<T>(call.in)) {
    period::normalise_rows<T>(call, pool);
    return;
  }
  if (period::has_strips<T>(call.in)) {
    period::normalise_strips<T>(call, 1, pool);
    return;
  }
  period::for_each_input_panel<T>(call.in, false, pool, [&](const Panel<T>& panel) {
    call.in.sliding ? period::sliding_forward(call, panel) : period::disjoint_forward(call, panel);
  });
}

template <class T>
void compute(const PeriodNormBackward& call, const ThreadPool& pool) {
  if (period::has_rows<T>(call.in)) {
    period::normalise_rows<T>(call, pool);
    return;
  }
  if (period::has_strips<T>(call.in)) {
    period::normalise_strips<T>(call, 2, pool);
    return;
  }
  period::for_each_input_panel<T>(call.in, true, pool, [&](const Panel<T>& panel) {
    panel.gather(as<T>(call.grad_y), period::kY);
    call.in.sliding ? period::sliding_backward(call, panel)
                    : period::disjoint_backward(call, panel);
    panel.scatter(period::kY, as<T>(call.grad_x));
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
