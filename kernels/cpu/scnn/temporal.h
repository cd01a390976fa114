// The long-term, seasonal and short-term normalisations of one group. Both disjoint ones follow
// from the moments of each phase, so the whole series is visited once.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/scnn/layer.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class G>
TORCH_GINAR_INLINE G share_of(G count) {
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
  struct Phase {
    G mean, std;
    G squares;  // of the seasonal residual
  };

  explicit Series(const Layer& shared)
      : layer(shared),
        x(layer.channels, layer.steps),
        window_share(layer.steps + kTogether),
        phase_count(layer.cycle),
        phase_share(layer.cycle),
        levels(layer.channels),
        phases(layer.channels * layer.cycle),
        padded_(layer.channels + 1, layer.recent + layer.steps + kTogether),
        gain_(layer.cycle) {}

  // Both can be read up to a window before step 0.
  [[nodiscard]] G* observed() const { return padded_[layer.channels] + layer.recent; }
  [[nodiscard]] G* seasonal_y(Index channel) const { return padded_[channel] + layer.recent; }

  void load(const Place& place) {
    place.read(layer.x, layer.steps, x, 0);
    count_observed(place);
    for (Index c = 0; c < layer.channels; ++c) normalise(c);
  }

  // Calls `visit(index in the span, y, mean, std)` with the short-term normalisation.
  TORCH_GINAR_INLINE void slide(Index channel, Span span, const auto& visit) const {
    const Index period = layer.recent;
    const Index start = layer.skipped + span.first;
    const G* values = seasonal_y(channel) + start + 1 - period;
    const G* seen = observed() + start + 1 - period;
    const G* shares = window_share + start;
    for (Index k = 0; k < span.count; k += kTogether) {
      G mean[kTogether] = {};
      G squares[kTogether] = {};
      for (Index s = k; s < k + period; ++s) {
        unrolled<kTogether>([&](int i) { mean[i] += values[s + i]; });
      }
      unrolled<kTogether>([&](int i) { mean[i] *= shares[k + i]; });
      const auto deviation = [&](Index s, int i) { return values[s + i] - seen[s + i] * mean[i]; };
      for (Index s = k; s < k + period; ++s) {
        unrolled<kTogether>([&](int i) { squares[i] += deviation(s, i) * deviation(s, i); });
      }
      unrolled<kTogether>([&](int i) {
        const G std = deviation_of(squares[i] * shares[k + i]);
        if (k + i < span.count) visit(k + i, deviation(k + period - 1, i) / std, mean[i], std);
      });
    }
  }

  [[gnu::noinline]] void fill_temporal(Span span, const Tracks<T>& parts) const {
    const Index start = layer.skipped + span.first;
    const Index cycle = layer.cycle;
    const Index part = layer.channels * parts.stride();
    const G* seen = observed() + start;
    for (Index c = 0; c < layer.channels; ++c) {
      G* row = parts[c];
      const G* input = x[c] + start;
      const G* y = seasonal_y(c) + start;
      const Phase* by_phase = phases + c * cycle;
      for (Index k = 0, p = start % cycle; k < span.count; ++k, p = p + 1 < cycle ? p + 1 : 0) {
        row[kInput * part + k] = input[k];
        row[kLongY * part + k] = y[k] * by_phase[p].std + seen[k] * by_phase[p].mean;
        row[kSeasonalY * part + k] = y[k];
      }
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
      for (Index p = 0; p < layer.cycle; ++p) {
        parts[kSeasonalMean * channels + c][p] = phases[c * layer.cycle + p].mean;
        parts[kSeasonalStd * channels + c][p] = phases[c * layer.cycle + p].std;
      }
    }
  }

  const Layer& layer;
  Tracks<T> x;
  G share{};
  Scratch<G> window_share, phase_count, phase_share;
  Scratch<Level> levels;
  Scratch<Phase> phases;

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
      window += seen[t] - seen[t - layer.recent];
      window_share[t] = share_of(window);
    }
    G total{};
    for (Index p = 0; p < layer.cycle; ++p) {
      G count{};
      for (Index t = p; t < layer.steps; t += layer.cycle) count += seen[t];
      phase_count[p] = count;
      phase_share[p] = share_of(count);
      total += count;
    }
    share = share_of(total);
  }

  // Calls `body(step, phase)` in time order, so that the sums of the phases overlap.
  TORCH_GINAR_INLINE void for_each_step(const auto& body) const {
    for (Index start = 0, steps = layer.steps, cycle = layer.cycle; start < steps; start += cycle) {
      for (Index p = 0, end = least(cycle, steps - start); p < end; ++p) body(start + p, p);
    }
  }

  [[gnu::noinline]] void normalise(Index channel) {
    const Index cycle = layer.cycle;
    const G* seen = observed();
    G* input = x[channel];
    G* y = seasonal_y(channel);
    G* gain = gain_;
    Phase* phase = phases + channel * cycle;
    const G* values = input;
    if (layer.mask != nullptr) {
      G* cleaned = layer.keep_masked ? y : input;
      for (Index t = 0, steps = layer.steps; t < steps; ++t)
        cleaned[t] = seen[t] != 0 ? input[t] : G{};
      values = cleaned;
    }
    // Deviations are taken from a pivot near the data, so that a large level costs no digits.
    for (Index p = 0; p < cycle; ++p) phase[p] = Phase();
    for_each_step([=](Index t, Index p) { phase[p].std += values[t]; });
    G pivot{};
    for (Index p = 0; p < cycle; ++p) pivot += phase[p].std;
    pivot *= share;
    for_each_step([=](Index t, Index p) { phase[p].mean += y[t] = values[t] - seen[t] * pivot; });
    G offset{};
    for (Index p = 0; p < cycle; ++p) {
      offset += phase[p].mean;
      phase[p].mean *= phase_share[p];
    }
    offset *= share;
    for_each_step([=](Index t, Index p) {
      const G deviation = y[t] -= seen[t] * phase[p].mean;
      phase[p].squares += deviation * deviation;
    });
    G squares{};
    for (Index p = 0; p < cycle; ++p) {
      phase[p].mean -= offset;
      squares += phase[p].squares + phase_count[p] * phase[p].mean * phase[p].mean;
    }
    const G std = deviation_of(squares * share);
    const G scale = 1 / std;
    levels[channel] = {pivot + offset, std, scale};
    for (Index p = 0; p < cycle; ++p) {
      phase[p].mean *= min(phase_count[p], G{} + 1) * scale;
      phase[p].std = deviation_of(phase[p].squares * scale * scale * phase_share[p]);
      gain[p] = scale / phase[p].std;
      phase[p].squares *= gain[p] * gain[p];
    }
    for_each_step([=](Index t, Index p) { y[t] *= gain[p]; });
  }

  Tracks<T> padded_;
  Scratch<G> gain_;
  bool counted_ = false;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
