// The long-term, seasonal and short-term normalisations of one group. Both disjoint ones follow
// from the moments of each phase, so the whole series is visited once.
#pragma once

#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/scnn/layer.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class G>
TORCH_GINAR_INLINE G inverse_of_count(G count) {
  return 1 / max(count, G{} + 1);
}

template <class G>
TORCH_GINAR_INLINE G deviation_of(G variance) {
  return sqrt(variance + static_cast<Element<G>>(kComponentEps));
}

// Steps that are not observed hold 0 in every residual, so `observed` works as a factor.
template <class T>
class Series {
 public:
  using G = Group<T>;

  struct Level {
    G mean, std, scale;
  };
  struct Phases {
    G* mean;
    G* std;
    G* squares;  // of the seasonal residual
  };

  explicit Series(const Layer& shared)
      : layer(shared),
        x(layer.channels, layer.steps),
        inverse_window_count(layer.steps + kTogether),
        phase_count(layer.cycle),
        inverse_phase_count(layer.cycle),
        levels(layer.channels),
        phases_(3 * layer.channels, layer.cycle),
        padded_(layer.channels + 1, layer.short_period + layer.steps + kTogether),
        gain_(layer.cycle) {}

  // Both can be read up to a window before step 0.
  [[nodiscard]] G* observed() const { return padded_[layer.channels] + layer.short_period; }
  [[nodiscard]] G* seasonal_y(Index channel) const { return padded_[channel] + layer.short_period; }
  [[nodiscard]] Phases phases(Index channel) const {
    return {phases_[3 * channel], phases_[3 * channel + 1], phases_[3 * channel + 2]};
  }

  // Calls `body(at the steps, at their phases)` for `count` steps from `start` on, in time order.
  TORCH_GINAR_INLINE void for_each_step(Index start, Index count, const auto& body) const {
    const Index cycle = layer.cycle;
    for (Index k = 0, p = start % cycle; k < count; k += cycle - p, p = 0) {
      along<T>(least(cycle - p, count - k),
               [=]<class Steps>(Steps at) { body(Steps{at.step + k}, Steps{at.step + p}); });
    }
  }

  void load(const Place& place) {
    place.read(layer.x, layer.steps, x, 0);
    count_observed(place);
    for (Index c = 0; c < layer.channels; ++c) normalise(c);
  }

  // Calls `visit(index in the span, y, mean, std)` with the short-term normalisation.
  TORCH_GINAR_INLINE void slide(Index channel, Span span, const auto& visit) const {
    const Index period = layer.short_period;
    const Index start = layer.skipped + span.first;
    const G* values = seasonal_y(channel) + start + 1 - period;
    const G* seen = observed() + start + 1 - period;
    const G* inverse_counts = inverse_window_count + start;
    for (Index k = 0; k < span.count; k += kTogether) {
      G mean[kTogether] = {};
      G squares[kTogether] = {};
      for (Index s = k; s < k + period; ++s) {
        unrolled<kTogether>([&](int i) { mean[i] += values[s + i]; });
      }
      unrolled<kTogether>([&](int i) { mean[i] *= inverse_counts[k + i]; });
      const auto deviation = [&](Index s, int i) { return values[s + i] - seen[s + i] * mean[i]; };
      for (Index s = k; s < k + period; ++s) {
        unrolled<kTogether>([&](int i) { squares[i] += deviation(s, i) * deviation(s, i); });
      }
      unrolled<kTogether>([&](int i) {
        const G std = deviation_of(squares[i] * inverse_counts[k + i]);
        if (k + i < span.count) visit(k + i, deviation(k + period - 1, i) / std, mean[i], std);
      });
    }
  }

  [[gnu::noinline]] void fill_temporal(Span span, const Tracks<T>& parts) const {
    const Index start = layer.skipped + span.first;
    const Index part = layer.channels * parts.stride();
    const G* seen = observed() + start;
    for (Index c = 0; c < layer.channels; ++c) {
      G* row = parts[c];
      const G* input = x[c] + start;
      const G* y = seasonal_y(c) + start;
      const Phases phase = phases(c);
      for_each_step(start, span.count, [=](auto at, auto at_phase) {
        at(row + kInput * part) = at(input);
        at(row + kLongY * part) = at(y) * at_phase(phase.std) + at(seen) * at_phase(phase.mean);
        at(row + kSeasonalY * part) = at(y);
      });
      slide(c, span, [=](Index k, G short_y, G mean, G std) {
        row[kShortY * part + k] = short_y;
        row[kShortMean * part + k] = mean;
        row[kShortStd * part + k] = std;
      });
    }
  }

  // The held parts take one column, and the repeated ones a column for each phase.
  void fill_periodic(const Tracks<T>& parts) const {
    const Index channels = layer.channels;
    for (Index c = 0; c < channels; ++c) {
      parts[kLongMean * channels + c][0] = levels[c].mean;
      parts[kLongStd * channels + c][0] = levels[c].std;
      copy_groups(phases(c).mean, 1, layer.cycle, parts[kSeasonalMean * channels + c], 1);
      copy_groups(phases(c).std, 1, layer.cycle, parts[kSeasonalStd * channels + c], 1);
    }
  }

  const Layer& layer;
  Tracks<T> x;
  G inverse_count{};
  Scratch<G> inverse_window_count, phase_count, inverse_phase_count;
  Scratch<Level> levels;

 private:
  static constexpr int kTogether = 4;  // windows, to hide the latency of their sums

  void count_observed(const Place& place) {
    const auto* mask = as<std::uint8_t>(layer.mask);
    if (mask == nullptr && counted_) return;
    counted_ = true;
    G* seen = observed();
    for (Index t = 0; t < layer.steps; ++t) {
      std::uint8_t flags[kSeriesGroup] = {1, 1, 1, 1, 1, 1, 1, 1};
      if (mask != nullptr) {
        const Index at = (place.sample * layer.steps + t) * layer.nodes + place.first_node;
        copy_few<kSeriesGroup>(flags, mask + at, place.nodes);
      }
      for (Index i = 0; i < kSeriesGroup; ++i) items(seen + t)[i] = flags[i] != 0;
    }
    G window{};
    for (Index t = 0; t < layer.steps; ++t) {
      window += seen[t] - seen[t - layer.short_period];
      inverse_window_count[t] = inverse_of_count(window);
    }
    G total{};
    for (Index p = 0; p < layer.cycle; ++p) {
      G count{};
      for (Index t = p; t < layer.steps; t += layer.cycle) count += seen[t];
      phase_count[p] = count;
      inverse_phase_count[p] = inverse_of_count(count);
      total += count;
    }
    inverse_count = inverse_of_count(total);
  }

  [[gnu::noinline]] void normalise(Index channel) {
    const Index steps = layer.steps;
    const Index cycle = layer.cycle;
    const G* seen = observed();
    const G* count = phase_count;
    const G* inverse_counts = inverse_phase_count;
    G* input = x[channel];
    G* y = seasonal_y(channel);
    G* gain = gain_;
    const Phases phase = phases(channel);
    const G* values = input;
    if (layer.mask != nullptr) {
      G* cleaned = layer.keep_masked ? y : input;
      along<T>(steps, [=](auto at) { at(cleaned) = at(seen) != 0 ? at(input) : 0; });
      values = cleaned;
    }
    // Deviations are taken from a pivot near the data, so that a large level costs no digits.
    const G pivot = sum_along<T>(steps, [=](auto at) { return at(values); }) * inverse_count;
    along<T>(cycle, [=](auto at) { at(phase.mean) = at(phase.squares) = at.repeated(G{}); });
    for_each_step(0, steps, [=](auto at, auto at_phase) {
      at_phase(phase.mean) += at(y) = at(values) - at(seen) * at.repeated(pivot);
    });
    const G offset = sum_along<T>(cycle, [=](auto at) { return at(phase.mean); }) * inverse_count;
    along<T>(cycle, [=](auto at) { at(phase.mean) *= at(inverse_counts); });
    for_each_step(0, steps, [=](auto at, auto at_phase) {
      const auto deviation = at(y) -= at(seen) * at_phase(phase.mean);
      at_phase(phase.squares) += deviation * deviation;
    });
    const G squares = sum_along<T>(cycle, [=](auto at) {
      const auto mean = at(phase.mean) -= at.repeated(offset);
      return at(phase.squares) + at(count) * mean * mean;
    });
    const G std = deviation_of(squares * inverse_count);
    const Level level = levels[channel] = {pivot + offset, std, 1 / std};
    along<T>(cycle, [=](auto at) {
      const auto scale = at.repeated(level.scale);
      at(phase.mean) = at(count) != 0 ? at(phase.mean) * scale : 0;
      at(phase.std) = deviation_of(at(phase.squares) * scale * scale * at(inverse_counts));
      at(gain) = scale / at(phase.std);
      at(phase.squares) *= at(gain) * at(gain);
    });
    for_each_step(0, steps, [=](auto at, auto at_phase) { at(y) *= at_phase(gain); });
  }

  Tracks<T> phases_, padded_;
  Scratch<G> gain_;
  bool counted_ = false;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
