// Sliding windows in constant time per step, whatever the period. docs/kernels.md derives them.
#pragma once

#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/core/workspace.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period {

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

// Time is cut into segments of one period, so each window is a suffix of one segment plus a prefix
// of the next. Nothing is ever subtracted from a sum: a spike leaves no trace once it has left.
template <class V>
class Sliding {
 public:
  struct Window {
    V inverse_count, std;
    V prefix_pivot, suffix_pivot;
    V from_prefix, from_suffix;  // the mean, less each pivot
    V mean;
  };

  Sliding(Index period, Element<V> eps) : period_(period), eps_(eps), tails_(period + 1) {}

  // Calls `visit(t, window)` for each step of the segment at `start`.
  TORCH_GINAR_INLINE void segment(const V* x, const V* observed, Index start, Index end,
                                  const auto& visit) {
    Run<V> run;
    for (Index i = period_ - 1; i > 0; --i) {
      if (start > 0) run.add(x[start - period_ + i], observed[start - period_ + i]);
      tails_[i] = run;
    }
    Run<V> prefix;
    for (Index t = start; t < end; ++t) {
      prefix.add(x[t], observed[t]);
      const Run<V>& suffix = tails_[t - start + 1];
      const V inverse_count = 1 / max(prefix.count + suffix.count, V{} + 1);
      const V prefix_pivot = prefix.count != 0 ? prefix.pivot : suffix.pivot;
      const V pivots = suffix.count != 0 ? prefix_pivot - suffix.pivot : V{};
      const V delta = pivots + (prefix.offset - suffix.offset);
      const V suffix_delta = delta * suffix.count * inverse_count;
      const V squares = prefix.squares + suffix.squares + delta * suffix_delta * prefix.count;
      const V from_prefix = prefix.offset - suffix_delta;
      visit(t, Window{.inverse_count = inverse_count,
                      .std = sqrt(squares * inverse_count + eps_),
                      .prefix_pivot = prefix_pivot,
                      .suffix_pivot = suffix.pivot,
                      .from_prefix = from_prefix,
                      .from_suffix = from_prefix + pivots,
                      .mean = prefix_pivot + from_prefix});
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
      Terms suffixes;
      sliding_.segment(x, observed, start, end, [&](Index t, const auto& window) {
        const V scale = 1 / window.std;
        const V direct = observed[t] != 0 ? grad[t] * scale : V{};
        const V y =
            observed[t] != 0 ? (x[t] - window.prefix_pivot - window.from_prefix) * scale : V{};
        const auto sent = moment_gradient(grad_mean[t], grad_std[t], Sums<V>::of(direct, y),
                                          window.inverse_count);
        const V constant = sent.constant;
        const V slope = sent.slope * scale;
        grad[t] = direct;
        terms_[t - start] = {constant - slope * window.from_prefix, slope, window.prefix_pivot};
        suffixes = {suffixes.constant + (constant - slope * window.from_suffix),
                    suffixes.slope + slope, t == start ? window.suffix_pivot : suffixes.pivot};
        // The last window to hold step s is s + period - 1.
        if (start > 0 && t - start + 1 < period_) suffixes.send(x, observed, t - period_ + 1, grad);
      });
      for (Index s = end - period_ + 1; start > 0 && s < start; ++s)
        suffixes.send(x, observed, s, grad);
      Terms prefixes;
      for (Index s = end - 1; s >= start; --s) {
        const Terms& own = terms_[s - start];
        prefixes = {prefixes.constant + own.constant, prefixes.slope + own.slope, own.pivot};
        prefixes.send(x, observed, s, grad);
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

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
