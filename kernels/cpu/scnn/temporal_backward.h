// The gradient of a group's three temporal normalisations. Each window sends `constant + slope *
// residual` to its observed steps, so the chain collapses into one such pair for each phase.
#pragma once

#include "kernels/cpu/scnn/temporal.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class SeriesGradient {
 public:
  using G = Group<T>;

  explicit SeriesGradient(const Series<T>& series)
      : series_(series),
        layer_(series.layer),
        seasonal_(layer_.channels, layer_.steps),
        constants_(layer_.channels, layer_.steps + layer_.short_period + kTogether),
        slopes_(layer_.channels, layer_.steps + layer_.short_period + kTogether),
        long_sums_(layer_.channels),
        phase_sums_(layer_.cycle),
        phase_terms_(layer_.cycle),
        phase_scale_(layer_.cycle) {}

  void start() { long_sums_.clear(); }

  // Takes a span's gradients for the temporal parts. `from_neighbours` [channels][kept] is what
  // the spatial parts sent to the short-term residual.
  [[gnu::noinline]] void absorb(Span span, const Tracks<T>& parts, const Tracks<T>& grads,
                                const G* from_neighbours, const Tracks<T>& grad_x) {
    const Index start = layer_.skipped + span.first;
    const Index part = layer_.channels * parts.stride();
    const G* seen = series_.observed() + start;
    for (Index c = 0; c < layer_.channels; ++c) {
      const G* value = parts[c];
      const G* grad = grads[c];
      const G* spatial = from_neighbours + c * layer_.kept + span.first;
      prefetch_span(spatial, 1, 0, {span.count, span.count});
      G* input = grad_x[c] + start;
      const G long_scale = series_.levels[c].scale;
      const auto long_y = [=](auto at) { return at(grad + kLongY * part) * at(seen); };
      long_sums_[c].total += sum_along<T>(span.count, long_y);
      long_sums_[c].along +=
          sum_along<T>(span.count, [=](auto at) { return long_y(at) * at(value + kLongY * part); });
      along<T>(span.count, [=](auto at) {
        at(input) += at(grad + kInput * part) + long_y(at) * at.repeated(long_scale);
      });
      absorb_short_term(c, span, {parts, c, layer_.channels}, {grads, c, layer_.channels},
                        items(spatial));
    }
  }

  // `grads` holds the gradients for the held and the repeated parts.
  void finish(const Tracks<T>& grads, const Tracks<T>& grad_x) {
    for (Index c = 0; c < layer_.channels; ++c) {
      through_windows(c, grad_x[c]);
      through_moments(c, grads, grad_x[c]);
    }
  }

 private:
  static constexpr int kTogether = 4;

  // Each sliding window leaves `constant + slope * value` for the seasonal residuals in it.
  TORCH_GINAR_INLINE void absorb_short_term(Index channel, Span span, PartRows<T> value,
                                            PartRows<T> grad, const T* from_neighbours) {
    const Index start = layer_.skipped + span.first;
    const T* seen = items(series_.observed() + start);
    const T* inverse_count = items(series_.inverse_window_count + start);
    T* seasonal = items(seasonal_[channel] + start);
    T* constants = items(constants_[channel] + start);
    T* slopes = items(slopes_[channel] + start);
    for_each_value(span.count, [=](Index i) {
      const T scale = 1 / value[kShortStd][i];
      const T direct = (grad[kShortY][i] + from_neighbours[i]) * seen[i] * scale;
      const auto [constant, slope] =
          moment_gradient(grad[kShortMean][i], grad[kShortStd][i],
                          Sums<T>::of(direct, value[kShortY][i]), inverse_count[i]);
      const T per_value = slope * scale;
      constants[i] = constant - per_value * value[kShortMean][i];
      slopes[i] = per_value;
      seasonal[i] = grad[kSeasonalY][i] + direct;
    });
  }

  // Adds up what the sliding windows send to each step, and sums that by phase.
  [[gnu::noinline]] void through_windows(Index channel, G* grad_x) {
    const Index cycle = layer_.cycle;
    const Index period = layer_.short_period;
    const Index steps = layer_.steps;
    const G* seen = series_.observed();
    const G* y = series_.seasonal_y(channel);
    const G* seasonal = seasonal_[channel];
    const G* constants = constants_[channel];
    const G* slopes = slopes_[channel];
    const G long_scale = series_.levels[channel].scale;
    G* scale = phase_scale_;
    Sums<G>* sums = phase_sums_;
    for (Index p = 0; p < cycle; ++p) {
      scale[p] = 1 / series_.phases(channel).std[p];
      sums[p] = Sums<G>();
    }
    const Index start = most(0, layer_.skipped + 1 - period);
    for (Index t = start, p = start % cycle; t < steps; t += kTogether) {
      G constant[kTogether] = {};
      G slope[kTogether] = {};
      for (Index window = t; window < t + period; ++window) {
        unrolled<kTogether>([&](int i) {
          constant[i] += constants[window + i];
          slope[i] += slopes[window + i];
        });
      }
      unrolled<kTogether>([&](int i) {
        if (t + i >= steps) return;
        const G grad =
            (seasonal[t + i] + constant[i] + slope[i] * y[t + i]) * seen[t + i] * scale[p];
        sums[p] += Sums<G>::of(grad, y[t + i]);
        grad_x[t + i] += grad * long_scale;
        p = p + 1 < cycle ? p + 1 : 0;
      });
    }
  }

  // Through the seasonal moments, and then the long-term ones.
  [[gnu::noinline]] void through_moments(Index channel, const Tracks<T>& grads, G* grad_x) {
    const Index cycle = layer_.cycle;
    const auto upstream = [&](Part part) { return grads[part * layer_.channels + channel]; };
    const auto phase = series_.phases(channel);
    const G long_scale = series_.levels[channel].scale;
    const Sums<G>* direct = phase_sums_;
    MomentGradient<G>* sent = phase_terms_;
    // Of the long-term residual's whole gradient, in closed form from each phase's.
    Sums<G> whole = long_sums_[channel];
    for (Index p = 0; p < cycle; ++p) {
      const G to_mean = upstream(kSeasonalMean)[p] * min(series_.phase_count[p], G{} + 1);
      sent[p] = moment_gradient(to_mean, upstream(kSeasonalStd)[p], direct[p],
                                series_.inverse_phase_count[p]);
      whole += {to_mean, phase.std[p] * (direct[p].along + sent[p].slope * phase.squares[p]) +
                             phase.mean[p] * to_mean};
    }
    const auto [constant, slope] = moment_gradient<G>(
        upstream(kLongMean)[0], upstream(kLongStd)[0],
        {whole.total * long_scale, whole.along * long_scale}, series_.inverse_count);
    // The long-term residual is the phase's mean plus its deviation times y.
    for (Index p = 0; p < cycle; ++p) {
      sent[p] = {sent[p].constant * long_scale + constant + slope * phase.mean[p],
                 sent[p].slope * long_scale + slope * phase.std[p]};
    }
    const G* seen = series_.observed();
    const G* y = series_.seasonal_y(channel);
    const Index steps = layer_.steps;
    for (Index t = 0, p = 0; t < steps; ++t, p = p + 1 < cycle ? p + 1 : 0) {
      grad_x[t] += seen[t] * sent[p].constant + y[t] * sent[p].slope;
    }
    if (layer_.mask == nullptr || layer_.keep_masked) return;
    for (Index t = 0; t < steps; ++t) grad_x[t] = seen[t] != 0 ? grad_x[t] : G{};
  }

  const Series<T>& series_;
  const Layer& layer_;
  Tracks<T> seasonal_, constants_, slopes_;  // zero outside the kept steps
  Scratch<Sums<G>> long_sums_, phase_sums_;
  Scratch<MomentGradient<G>> phase_terms_;
  Scratch<G> phase_scale_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
