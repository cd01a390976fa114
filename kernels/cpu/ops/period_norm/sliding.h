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

// Time is cut into segments of one period, so each window is a tail of one segment plus a head of
// the next. Nothing is ever subtracted from a sum: a spike leaves no trace once it has left.
template <class V>
class Sliding {
 public:
  struct Window {
    V inverse_count, std;
    V head_pivot, tail_pivot;
    V from_head, from_tail;  // the mean, less each pivot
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
    Run<V> head;
    for (Index t = start; t < end; ++t) {
      head.add(x[t], observed[t]);
      const Run<V>& tail = tails_[t - start + 1];
      const V inverse_count = 1 / max(head.count + tail.count, V{} + 1);
      const V head_pivot = head.count != 0 ? head.pivot : tail.pivot;
      const V pivots = tail.count != 0 ? head_pivot - tail.pivot : V{};
      const V gap = pivots + (head.offset - tail.offset);
      const V tail_gap = gap * tail.count * inverse_count;
      const V squares = head.squares + tail.squares + gap * tail_gap * head.count;
      const V from_head = head.offset - tail_gap;
      visit(t, Window{.inverse_count = inverse_count,
                      .std = sqrt(squares * inverse_count + eps_),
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
      sliding_.segment(x, observed, start, end, [&](Index t, const auto& window) {
        const V scale = 1 / window.std;
        const V direct = observed[t] != 0 ? grad[t] * scale : V{};
        const V y = observed[t] != 0 ? (x[t] - window.head_pivot - window.from_head) * scale : V{};
        const auto sent = moment_gradient(grad_mean[t], grad_std[t], Sums<V>::of(direct, y),
                                          window.inverse_count);
        const V constant = sent.constant;
        const V slope = sent.slope * scale;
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

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
