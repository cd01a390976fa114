// Normalisation over windows in time. Deviations are always taken from a pivot near the data, so
// that a large level costs no digits. The backward pass recomputes the statistics from x.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/panel.h"
#include "kernels/cpu/period_rows.h"
#include "kernels/cpu/period_strips.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace period {

// The panel's arrays. Results overwrite the inputs.
enum Array : std::uint8_t { kValues, kObserved, kY, kMean, kStd, kArrays };

template <class V>
struct Disjoint {
  // Replaces x by its deviation from the mean, and by 0 where it is not observed.
  TORCH_GINAR_INLINE Disjoint(V* x, const V* observed, Index size, Element<V> eps) {
    const auto total = [&](const auto& term) {
      return sum_steps(size, [&](Index t) { return x[t] = observed[t] != 0 ? term(x[t]) : V{}; });
    };
    const V count = max(sum_steps(size, [&](Index t) { return observed[t]; }), V{} + 1);
    share = 1 / count;
    const V pivot = total([](V value) { return value; }) * share;
    const V offset = total([&](V value) { return value - pivot; }) / count;
    const V squares = sum_steps(size, [&](Index t) {
      x[t] = observed[t] != 0 ? x[t] - offset : V{};
      return x[t] * x[t];
    });
    mean = pivot + offset;
    std = sqrt(squares * share + eps);
  }

  V share, mean, std;
};

// Welford's running moments, around the first value that was observed.
template <class V>
struct Run {
  TORCH_GINAR_INLINE void add(V value, V observed) {
    pivot = ((observed != 0) & (count == 0)) ? value : pivot;
    const V step = observed != 0 ? value - pivot - offset : V{};
    count += observed;
    const V move = step * (1 / max(count, V{} + 1));
    offset += move;
    squares += step * (step - move);
  }

  V count{}, pivot{}, offset{}, squares{};
};

// Time is cut into blocks of one period, so each window is a tail of one block plus a head of the
// next. Nothing is ever subtracted from a sum: a spike leaves no trace once it has left.
template <class V>
class Sliding {
 public:
  struct Window {
    V share, std;
    V head_pivot, tail_pivot;
    V from_head, from_tail;  // the mean, less each pivot
    V mean;
  };

  Sliding(Index period, Element<V> eps) : period_(period), eps_(eps), tails_(period + 1) {}

  // Calls `visit(t, window)` for each step of the block at `start`.
  TORCH_GINAR_INLINE void block(const V* x, const V* observed, Index start, Index end,
                                const auto& visit) {
    Run<V> run;
    for (Index i = period_ - 1; i > 0; --i) {
      if (start > 0) run.add(x[start - period_ + i], observed[start - period_ + i]);
      tails_[i] = run;
    }
    Run<V> head;
    for (Index t = start; t < end; ++t) {
      head.add(x[t], observed[t]);
      const Run<V>& tail = tails_[t - start + 1];
      const V share = 1 / max(head.count + tail.count, V{} + 1);
      const V head_pivot = head.count != 0 ? head.pivot : tail.pivot;
      const V pivots = tail.count != 0 ? head_pivot - tail.pivot : V{};
      const V gap = pivots + (head.offset - tail.offset);
      const V tail_gap = gap * tail.count * share;
      const V squares = head.squares + tail.squares + gap * tail_gap * head.count;
      const V from_head = head.offset - tail_gap;
      visit(t, Window{.share = share,
                      .std = sqrt(squares * share + eps_),
                      .head_pivot = head_pivot,
                      .tail_pivot = tail.pivot,
                      .from_head = from_head,
                      .from_tail = from_head + pivots,
                      .mean = head_pivot + from_head});
    }
  }

 private:
  Index period_;
  Element<V> eps_;
  Scratch<Run<V>> tails_;
};

// Window t sends `constant + slope * (x - mean)` to each observed x in it. Summing both terms
// over runs of windows, around a pivot that all of them hold, serves each x in constant time.
template <class V>
class SlidingBackward {
 public:
  SlidingBackward(Index period, Element<V> eps)
      : period_(period), sliding_(period, eps), terms_(period) {}

  // `grad` comes in as the gradient for y and leaves as the gradient for x.
  void run(const V* x, const V* observed, const V* grad_mean, const V* grad_std, Index size,
           V* grad) {
    for (Index start = 0; start < size; start += period_) {
      const Index end = least(size, start + period_);
      Terms tails;
      sliding_.block(x, observed, start, end, [&](Index t, const auto& window) {
        const V scale = 1 / window.std;
        const V direct = observed[t] != 0 ? grad[t] * scale : V{};
        const V y = observed[t] != 0 ? (x[t] - window.head_pivot - window.from_head) * scale : V{};
        const V constant = (grad_mean[t] - direct) * window.share;
        const V slope = (grad_std[t] - direct * y) * scale * window.share;
        grad[t] = direct;
        terms_[t - start] = {constant - slope * window.from_head, slope, window.head_pivot};
        tails = {tails.constant + (constant - slope * window.from_tail), tails.slope + slope,
                 t == start ? window.tail_pivot : tails.pivot};
        // The last window to hold step s is s + period - 1.
        if (start > 0 && t - start + 1 < period_) tails.send(x, observed, t - period_ + 1, grad);
      });
      for (Index s = end - period_ + 1; start > 0 && s < start; ++s)
        tails.send(x, observed, s, grad);
      Terms heads;
      for (Index s = end - 1; s >= start; --s) {
        const Terms& own = terms_[s - start];
        heads = {heads.constant + own.constant, heads.slope + own.slope, own.pivot};
        heads.send(x, observed, s, grad);
      }
    }
  }

 private:
  struct Terms {
    TORCH_GINAR_INLINE void send(const V* x, const V* observed, Index step, V* grad) const {
      grad[step] += observed[step] != 0 ? constant + slope * (x[step] - pivot) : V{};
    }
    V constant{}, slope{}, pivot{};
  };

  Index period_;
  Sliding<V> sliding_;
  Scratch<Terms> terms_;
};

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
    const Disjoint window(x, observed, size, static_cast<T>(call.in.eps));
    const Vec<T> scale = 1 / window.std;
    for (Index t = 0; t < size; ++t) x[t] = observed[t] != 0 ? x[t] * scale : Vec<T>{};
    store(as<T>(call.mean) + panel.first_window(group), window.mean, panel.lanes(group));
    store(as<T>(call.std) + panel.first_window(group), window.std, panel.lanes(group));
  }
  panel.scatter(kValues, as<T>(call.y));
}

template <class T>
void disjoint_backward(const PeriodNormBackward& call, const Panel<T>& panel) {
  using V = Vec<T>;
  const Index size = call.in.windows.period;
  for (Index group = 0; group < panel.groups(); ++group) {
    V* x = panel.steps(kValues, group);
    V* grad = panel.steps(kY, group);
    const V* observed = panel.steps(kObserved, group);
    const Disjoint window(x, observed, size, static_cast<T>(call.in.eps));
    const V scale = 1 / window.std;
    const auto upstream = [&](const void* buffer) {
      return load_or_zero(as<T>(buffer), panel.first_window(group), panel.lanes(group));
    };
    const V total = sum_steps(
        size, [&](Index t) { return grad[t] = observed[t] != 0 ? grad[t] * scale : V{}; });
    const V along = sum_steps(size, [&](Index t) { return grad[t] * x[t]; }) * scale;
    const V constant = (upstream(call.grad_mean) - total) * window.share;
    const V slope = (upstream(call.grad_std) - along) * scale * window.share;
    for (Index t = 0; t < size; ++t) {
      grad[t] = observed[t] != 0 ? grad[t] + constant + slope * x[t] : V{};
    }
  }
}

template <class T>
void sliding_forward(const PeriodNormForward& call, const Panel<T>& panel) {
  const Index size = call.in.windows.whole_series().period;
  const Index period = call.in.windows.period;
  Sliding<Vec<T>> sliding(period, static_cast<T>(call.in.eps));
  for (Index group = 0; group < panel.groups(); ++group) {
    const Vec<T>* x = panel.steps(kValues, group);
    const Vec<T>* observed = panel.steps(kObserved, group);
    Vec<T>* y = panel.steps(kY, group);
    Vec<T>* mean = panel.steps(kMean, group);
    Vec<T>* std = panel.steps(kStd, group);
    for (Index start = 0; start < size; start += period) {
      sliding.block(x, observed, start, least(size, start + period),
                    [&](Index t, const auto& window) {
                      const Vec<T> deviation = x[t] - window.head_pivot - window.from_head;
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
                 panel.steps(kMean, group), panel.steps(kStd, group),
                 call.in.windows.whole_series().period, panel.steps(kY, group));
  }
}

template <class T>
void for_each_input_panel(const PeriodNormInputs& in, const ThreadPool& pool, const auto& body) {
  for_each_panel<T>(in.sliding ? in.windows.whole_series() : in.windows,
                    in.sliding ? kArrays : kY + 1, pool, [&](const Panel<T>& panel) {
                      gather_inputs(panel, in);
                      body(panel);
                    });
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
  period::for_each_input_panel<T>(call.in, pool, [&](const Panel<T>& panel) {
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
  period::for_each_input_panel<T>(call.in, pool, [&](const Panel<T>& panel) {
    panel.gather(as<T>(call.grad_y), period::kY);
    call.in.sliding ? period::sliding_backward(call, panel)
                    : period::disjoint_backward(call, panel);
    panel.scatter(period::kY, as<T>(call.grad_x));
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
