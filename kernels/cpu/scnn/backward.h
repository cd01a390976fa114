// One group's way back through an SCNN block: its spatial parts before the neighbours meet, and
// all the others after.
#pragma once

#include "kernels/cpu/inner_products.h"
#include "kernels/cpu/scnn/spatial.h"
#include "kernels/cpu/scnn/temporal_backward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class Backward {
 public:
  using G = Group<T>;

  Backward(const BlockBackward& call, const Layer& layer, const Taps<T>& weight,
           const G* grad_tails)
      : call_(call),
        layer_(layer),
        channels_(layer.channels),
        length_(layer.kept + layer.horizon),
        weight_(weight),
        series_(layer),
        series_gradient_(series_),
        grad_tails_(grad_tails),
        parts_(kParts * channels_, layer.widest_span),
        grad_parts_(kParts * channels_, layer.widest_span),
        grad_taps_(4 * channels_, layer.widest_span),
        grad_gates_(2 * channels_, length_ + 1),
        grad_x_(channels_, layer.steps),
        product_(channels_, layer.kept),
        grad_weight_(4 * channels_ * kParts * channels_),
        grad_mix_(channels_ * channels_),
        grad_biases_(3 * channels_) {}

  void through_spatial(Index sample, Index group, const Exchange<T>& exchange) {
    const Saved<T> saved(layer_, call_.statistics, sample, group);
    through_gates(Place(layer_, sample, group), saved.gates);
    through_parts(
        kSpatial, sample, group, [&](Span span) { fill_spatial(layer_, saved, span, parts_); },
        [&](Span span) { absorb_spatial(layer_, saved, span, parts_, grad_parts_, exchange); });
  }

  void through_temporal(Index sample, Index group, const Exchange<T>& exchange) {
    const Saved<T> saved(layer_, call_.statistics, sample, group);
    const Place place(layer_, sample, group);
    through_gates(place, saved.gates);
    if (layer_.mix != nullptr) accumulate_mix(saved.gates);
    series_.load(place);
    series_gradient_.start();
    through_parts(
        kTemporal, sample, group, [&](Span span) { series_.fill_temporal(span, parts_); },
        [&](Span span) {
          series_gradient_.absorb(span, parts_, grad_parts_, exchange.grad_y, grad_x_);
        });
    through_periodic();
    series_gradient_.finish(grad_parts_, grad_x_);
    place.write(grad_x_, layer_.steps, call_.grad_x, layer_.steps, 0);
  }

  void add_fusion_gradients() const {
    for_each_weight(layer_, [&](Index at, Index tap, Index row) {
      as<T>(call_.grad_weight)[at] += sum_lanes(grad_weight_[tap * kParts * channels_ + row]);
    });
    const auto add = [](const auto* sums, Index count, void* target) {
      for (Index i = 0; target != nullptr && i < count; ++i) as<T>(target)[i] += sum_lanes(sums[i]);
    };
    add(grad_biases_.data(), 2 * channels_, call_.grad_bias);
    add(grad_biases_ + 2 * channels_, channels_, call_.grad_mix_bias);
    add(grad_mix_.data(), channels_ * channels_, call_.grad_mix);
  }

 private:
  // Also starts grad_x_ with what the residual stream passes through.
  [[gnu::noinline]] void through_gates(const Place& place, const G* gates) {
    place.read(call_.grad_history, layer_.steps, grad_x_, 0);
    if (layer_.mix != nullptr) {
      multiply<T>(channels_, layer_.steps * kSeriesGroup, channels_,
                  {as<T>(layer_.mix), 1, channels_}, grad_x_.from(0), grad_gates_.from(0));
    }
    place.read(call_.grad_future, layer_.horizon, grad_gates_, layer_.kept);
    const Index first = layer_.mix != nullptr ? 0 : layer_.kept;
    for (Index c = 0; c < channels_; ++c) {
      const G* left = gates + c * length_ + first;
      const G* right = left + channels_ * length_;
      G* grad_left = grad_gates_[c] + first;
      G* grad_right = grad_gates_[channels_ + c] + first;
      along<T>(length_ - first, [=](auto at) {
        at(grad_right) = at(grad_left) * at(left);
        at(grad_left) *= at(right);
      });
    }
  }

  void accumulate_mix(const G* gates) {
    const Index steps = layer_.steps;
    for (Index c = 0; c < channels_; ++c) {
      const G* left = gates + c * length_;
      const G* right = left + channels_ * length_;
      const G* upstream = grad_x_[c];
      G* product = product_[c];
      along<T>(steps, [=](auto at) { at(product) = at(left) * at(right); });
      grad_biases_[2 * channels_ + c] += sum_along<T>(steps, [=](auto at) { return at(upstream); });
    }
    add_inner_products<T>(channels_, channels_, steps * kSeriesGroup, grad_x_.from(0),
                          product_.from(0), {grad_mix_, channels_});
  }

  void through_parts(Parts range, Index sample, Index group, const auto& fill, const auto& absorb) {
    const G* tails = grad_tails_ + (sample * layer_.groups + group) * kExtrapolated * layer_.tail;
    for_each_span(layer_.kept, [&](Span span) {
      fill(span);
      through_convolution(range, span);
      for_each_recent(layer_, range, span, grad_parts_,
                      [=](G& entry, Index at) { entry += tails[at]; });
      absorb(span);
    });
  }

  void through_convolution(Parts range, Span span) {
    for (Index g = 0; g < 2 * channels_; ++g) {
      const G* grad = grad_gates_[g] + span.first;
      G* to_next = grad_taps_[g];
      G* own = grad_taps_[2 * channels_ + g];
      along<T>(span.count, [=](auto at) {
        at(to_next) = at(grad + 1);
        at(own) = at(grad);
      });
    }
    through_taps(range, span.count);
  }

  void through_periodic() {
    const Index gates = 2 * channels_;
    const Index cycle = layer_.cycle;
    series_.fill_periodic(parts_);
    for (Index g = 0; g < gates; ++g) {
      const G* grad = grad_gates_[g];
      G* own = grad_taps_[gates + g];
      std::memset(own, 0, cycle * sizeof(G));
      for (Index k = 0, p = layer_.skipped % cycle, length = length_; k < length;
           ++k, p = p + 1 < cycle ? p + 1 : 0) {
        own[p] += grad[k];
      }
      for (Index p = 0; p < cycle; ++p) grad_taps_[g][p] = own[p + 1 < cycle ? p + 1 : 0];
    }
    through_taps(kRepeated, cycle);
    for (Index g = 0; g < gates; ++g) {
      G total{};
      for (Index p = 0; p < cycle; ++p) total += grad_taps_[g][p];
      grad_taps_[g][0] = grad_taps_[gates + g][0] = total;
      grad_biases_[g] += total;
    }
    through_taps(kHeld, 1);
  }

  void through_taps(Parts range, Index steps) {
    const Index first = range.begin * channels_;
    const Index rows = range.end * channels_ - first;
    const Index taps = 4 * channels_;
    for (Index tap = 0; tap < taps; ++tap) grad_taps_[tap][steps] = G{};  // a wide vector reads it
    add_inner_products<T>(taps, rows, steps * kSeriesGroup, grad_taps_.from(0), parts_.from(first),
                          {grad_weight_ + first, kParts * channels_});
    multiply<T>(rows, steps * kSeriesGroup, taps, {weight_[0] + first, 1, weight_.stride()},
                grad_taps_.from(0), grad_parts_.from(first));
  }

  const BlockBackward& call_;
  const Layer& layer_;
  Index channels_, length_;
  const Taps<T>& weight_;
  Series<T> series_;
  SeriesGradient<T> series_gradient_;
  const G* grad_tails_;
  Tracks<T> parts_, grad_parts_, grad_taps_, grad_gates_, grad_x_, product_;
  Scratch<Vec<T>> grad_weight_, grad_mix_;  // the lanes are summed at the end
  Scratch<G> grad_biases_;                  // the gates', then the mix's
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
