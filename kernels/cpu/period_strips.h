// Disjoint windows that lie side by side in memory, normalised where they are. A strip of them
// comes from memory once, and the later passes find it in the second cache.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/layout.h"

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

  // A vector of adjacent windows at one step.
  struct Entry {
    [[nodiscard]] TORCH_GINAR_INLINE V read(const void* buffer) const {
      return load(as<T>(buffer) + at, count);
    }
    [[nodiscard]] TORCH_GINAR_INLINE V observed(V value) const {
      if constexpr (Masked) return load_flags<T>(mask + at, count) != 0 ? value : V{};
      return value;
    }

    const std::uint8_t* mask;
    Index at, count;
  };

  struct Window {
    V pivot, count, offset, squares;
    V grad, along;  // sums of the upstream gradient, and of its product with the deviation
    V scale, constant, slope;  // for the last pass
  };

  // Afterwards `offset` is the mean less the pivot, and the other sums are around the mean.
  TORCH_GINAR_INLINE StripMoments(const PeriodNormInputs& in, const Strip& strip,
                                  const void* grad_y)
      : strip_(strip), mask_(as<std::uint8_t>(in.mask)) {
    const void* x = in.x;
    const Index vectors = ceil_div(strip.columns, kLanes<T>);
    std::memset(static_cast<void*>(windows_), 0, vectors * sizeof(Window));
    sweep([=](Window& window, const Entry& entry) {
      window.pivot += entry.observed(entry.read(x));
      if constexpr (Masked) window.count += entry.observed(V{} + 1);
    });
    for (Window* window = windows_; window < windows_ + vectors; ++window) {
      window->count = Masked ? max(window->count, V{} + 1) : splat(static_cast<T>(strip.steps));
      window->pivot /= window->count;
    }
    const auto add = [=](Window& window, const Entry& entry) {
      const V deviation = entry.observed(entry.read(x) - window.pivot);
      window.offset += deviation;
      window.squares += deviation * deviation;
      return deviation;
    };
    if (grad_y == nullptr) {
      sweep(add);
    } else {
      sweep([=](Window& window, const Entry& entry) {
        const V grad = entry.observed(entry.read(grad_y));
        window.grad += grad;
        window.along += grad * add(window, entry);
      });
    }
    for (Window* window = windows_; window < windows_ + vectors; ++window) {
      const V offset = window->offset / window->count;
      window->squares = max(V{}, window->squares - window->offset * offset);
      window->along -= window->grad * offset;
      window->offset = offset;
    }
  }

  // Calls `body(window, entry)` for every step, a few rows at a time.
  TORCH_GINAR_INLINE void sweep(const auto& body) {
    constexpr int kRows = 4;
    const Strip strip = strip_;
    const std::uint8_t* mask = mask_;
    const auto rows = [&]<int Rows>(Index origin) {
      const auto column = [&](Index i, Index count) {
        Window& window = windows_[i / kLanes<T>];
        unrolled<Rows>(
            [&](int row) { body(window, Entry{mask, origin + row * strip.stride + i, count}); });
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

  // Calls `body(window, its place among the statistics, how many are real)`.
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
    const Vec<T> std = sqrt(window.squares / window.count + static_cast<T>(call.in.eps));
    store(as<T>(call.mean) + at, window.pivot + window.offset, count);
    store(as<T>(call.std) + at, std, count);
    window.scale = 1 / std;
  });
  moments.sweep([=](const auto& window, const auto& entry) {
    const Vec<T> y = (entry.read(call.in.x) - window.pivot - window.offset) * window.scale;
    store(as<T>(call.y) + entry.at, entry.observed(y), entry.count);
  });
}

template <class T, bool Masked>
[[gnu::noinline, gnu::flatten]] void normalise_strip(const PeriodNormBackward call,
                                                     const Strip& strip) {
  StripMoments<T, Masked> moments(call.in, strip, call.grad_y);
  moments.for_each_window([&](auto& window, Index at, Index count) {
    const Vec<T> scale = 1 / sqrt(window.squares / window.count + static_cast<T>(call.in.eps));
    window.scale = scale;
    window.constant =
        (load_or_zero(as<T>(call.grad_mean), at, count) - window.grad * scale) / window.count;
    window.slope = (load_or_zero(as<T>(call.grad_std), at, count) - window.along * scale * scale) *
                   scale / window.count;
  });
  moments.sweep([=](const auto& window, const auto& entry) {
    const Vec<T> deviation = entry.read(call.in.x) - window.pivot - window.offset;
    const Vec<T> direct = load_or_zero(as<T>(call.grad_y), entry.at, entry.count) * window.scale;
    store(as<T>(call.grad_x) + entry.at,
          entry.observed(direct + window.constant + window.slope * deviation), entry.count);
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
