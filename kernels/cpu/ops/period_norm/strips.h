// Disjoint windows that lie side by side in memory, normalised where they are. A strip of them
// comes from memory once, and the later passes find it in the second cache.
#pragma once

#include "kernels/cpu/core/layout.h"
#include "kernels/cpu/ops/period_norm/entry.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period {

// Longer windows would leave a strip too narrow, and their sums need two levels.
template <class T>
bool has_strips(const PeriodNormInputs& in) {
  return !in.sliding && in.windows.inner >= 4 * kLanes<T> && in.windows.period <= 1024;
}

struct Strip {
  Index origin, stride, steps, columns;
  Index first_window;
};

template <class T>
inline constexpr Index kWidestStrip = 4096 / sizeof(T);

// Calls `body(strip)` for strips of which `arrays` fit the cache together.
template <class T>
void for_each_strip(const Windows& windows, Index arrays, const ThreadPool& pool,
                    const auto& body) {
  constexpr Index kCache = (Index{384} << 10U) / sizeof(T);
  constexpr Index kLine = 64 / sizeof(T);
  const Index per_series = windows.per_series();
  const Index rows = windows.outer * per_series;
  const Index fitting = least(kWidestStrip<T>, round_up(kCache / (arrays * windows.period), kLine));
  const Index wanted = most(ceil_div(windows.inner, fitting),
                            parts_per_sample(pool, rows, ceil_div(windows.inner, kLine)));
  const Index width = round_up(ceil_div(windows.inner, wanted), kLine);
  const Index strips = ceil_div(windows.inner, width);
  Partition(pool, rows * strips, 8 * width * windows.period)
      .run([&](Index, Index begin, Index end) {
        for (Index item = begin; item < end; ++item) {
          const Index row = item / strips;
          const Index column = item % strips * width;
          const Index window = row % per_series;
          const Index start = window / windows.dilation * windows.period * windows.dilation +
                              window % windows.dilation;
          body(Strip{
              .origin = (row / per_series * windows.length + start) * windows.inner + column,
              .stride = windows.dilation * windows.inner,
              .steps = least(windows.period, ceil_div(windows.length - start, windows.dilation)),
              .columns = least(width, windows.inner - column),
              .first_window = row * windows.inner + column});
        }
      });
}

template <class T, bool Masked>
class StripMoments {
 public:
  using V = Vec<T>;

  using Window = DisjointWindow<V>;
  using StripEntry = Entry<T, Masked>;  // adjacent windows at one step

  // Makes both passes; `grad_y` may be null.
  TORCH_GINAR_INLINE StripMoments(const PeriodNormInputs& in, const Strip& strip,
                                  const void* grad_y)
      : strip_(strip), mask_(as<std::uint8_t>(in.mask)) {
    const void* x = in.x;
    const Index vectors = ceil_div(strip.columns, kLanes<T>);
    std::memset(static_cast<void*>(windows_), 0, vectors * sizeof(Window));
    sweep([=](Window& window, const auto& each_row) {
      each_row([&](const StripEntry& entry) {
        window.pivot += entry.observed(entry.read(x));
        if constexpr (Masked) window.count += entry.observed(V{} + 1);
      });
    });
    for (Window* window = windows_; window < windows_ + vectors; ++window) {
      window->set_pivot(window->pivot, Masked ? window->count : splat(static_cast<T>(strip.steps)));
    }
    // The sums are copied, so that they stay in registers from row to row.
    const auto second_pass = [&]<bool WithGrads>() {
      sweep([=](Window& window, const auto& each_row) {
        const V pivot = window.pivot;
        Sums<V> deviations = window.deviations;
        Sums<V> grads = window.grads;
        each_row([&](const StripEntry& entry) {
          const V deviation = entry.observed(entry.read(x) - pivot);
          deviations += Sums<V>::of(deviation, deviation);
          if constexpr (WithGrads)
            grads += Sums<V>::of(entry.observed(entry.read(grad_y)), deviation);
        });
        window.deviations = deviations;
        if constexpr (WithGrads) window.grads = grads;
      });
    };
    grad_y != nullptr ? second_pass.template operator()<true>()
                      : second_pass.template operator()<false>();
  }

  // Calls `body(window, each_row)` for a few steps at a time. `each_row` visits their entries.
  TORCH_GINAR_INLINE void sweep(const auto& body) {
    constexpr int kRows = 4;
    const Strip strip = strip_;
    const std::uint8_t* mask = mask_;
    const auto rows = [&]<int Rows>(Index origin) {
      const auto column = [&](Index i, Index count) {
        body(windows_[i / kLanes<T>], [&](const auto& visit) {
          unrolled<Rows>(
              [&](int row) { visit(StripEntry{mask, origin + row * strip.stride + i, count}); });
        });
      };
      Index i = 0;
      for (; i + kLanes<T> <= strip.columns; i += kLanes<T>) column(i, kLanes<T>);
      if (i < strip.columns) column(i, strip.columns - i);
    };
    Index t = 0;
    for (; t + kRows <= strip.steps; t += kRows)
      rows.template operator()<kRows>(strip.origin + t * strip.stride);
    for (; t < strip.steps; ++t) rows.template operator()<1>(strip.origin + t * strip.stride);
  }

  // Calls `body(window, its place among the means, how many are real)`.
  TORCH_GINAR_INLINE void for_each_window(const auto& body) {
    for (Index i = 0; i < strip_.columns; i += kLanes<T>)
      body(windows_[i / kLanes<T>], strip_.first_window + i, strip_.columns - i);
  }

 private:
  Strip strip_;
  const std::uint8_t* mask_;
  Window windows_[kWidestStrip<T> / kLanes<T>];
};

template <class T, bool Masked>
[[gnu::noinline, gnu::flatten]] void normalise_strip(const PeriodNormForward call,
                                                     const Strip& strip) {
  StripMoments<T, Masked> moments(call.in, strip, nullptr);
  moments.for_each_window([&](auto& window, Index at, Index count) {
    store(as<T>(call.std) + at, window.finish(static_cast<T>(call.in.eps)), count);
    store(as<T>(call.mean) + at, window.mean(), count);
  });
  moments.sweep([=](const auto window, const auto& each_row) {
    each_row(
        [&](const auto& entry) { entry.write(call.y, window.normalised(entry.read(call.in.x))); });
  });
}

template <class T, bool Masked>
[[gnu::noinline, gnu::flatten]] void normalise_strip(const PeriodNormBackward call,
                                                     const Strip& strip) {
  StripMoments<T, Masked> moments(call.in, strip, call.grad_y);
  moments.for_each_window([&](auto& window, Index at, Index count) {
    window.finish_backward(static_cast<T>(call.in.eps),
                           load_or_zero(as<T>(call.grad_mean), at, count),
                           load_or_zero(as<T>(call.grad_std), at, count));
  });
  moments.sweep([=](const auto window, const auto& each_row) {
    each_row([&](const auto& entry) {
      entry.write(call.grad_x,
                  window.gradient(entry.read(call.in.x), entry.read_or_zero(call.grad_y)));
    });
  });
}

template <class T>
void normalise_strips(const auto& call, Index arrays, const ThreadPool& pool) {
  for_each_strip<T>(call.in.windows, arrays, pool, [&](const Strip& strip) {
    call.in.mask != nullptr ? normalise_strip<T, true>(call, strip)
                            : normalise_strip<T, false>(call, strip);
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
