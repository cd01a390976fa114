// One group's way back through an SCNN layer: its spatial parts before the co-evolving sums, and
// all the others after.
#pragma once

#include "kernels/cpu/core/inner_products.h"
#include "kernels/cpu/scnn/spatial.h"
#include "kernels/cpu/scnn/temporal_backward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class Backward {
 public:
  using G = Group<T>;

  Backward(const ScnnBackward& call, const Layer& layer, const Taps<T>& weight, const G* grad_tails)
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
        grad_out_weight_(channels_ * channels_),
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
    if (layer_.out_weight != nullptr) through_output_map(saved.gates);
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
    add(grad_biases_ + 2 * channels_, channels_, call_.grad_out_bias);
    add(grad_out_weight_.data(), channels_ * channels_, call_.grad_out_weight);
  }

 private:
  // From the outputs to the gates. The history's gradient is also the first term of grad_x_.
  [[gnu::noinline]] void through_gates(const Place& place, const G* gates) {
    place.read(call_.grad_history, layer_.steps, grad_x_, 0);
    if (layer_.out_weight != nullptr) {
      multiply<T>(channels_, layer_.steps * kSeriesGroup, channels_,
                  {as<T>(layer_.out_weight), 1, channels_}, grad_x_.from(0), grad_gates_.from(0));
    }
    place.read(call_.grad_future, layer_.horizon, grad_gates_, layer_.kept);
    const Index first = layer_.out_weight != nullptr ? 0 : layer_.kept;
    for (Index c = 0; c < channels_; ++c) {
      const T* left = items(gates + c * length_ + first);
      const T* right = left + channels_ * length_ * kSeriesGroup;
      T* grad_left = items(grad_gates_[c] + first);
      T* grad_right = items(grad_gates_[channels_ + c] + first);
      for_each_value(length_ - first, [=](Index i) {
        grad_right[i] = grad_left[i] * left[i];
        grad_left[i] *= right[i];
      });
    }
  }

  void through_output_map(const G* gates) {
    const Index steps = layer_.steps;
    for (Index c = 0; c < channels_; ++c) {
      const T* left = items(gates + c * length_);
      const T* right = left + channels_ * length_ * kSeriesGroup;
      const G* upstream = grad_x_[c];
      T* product = items(product_[c]);
      for_each_value(steps, [=](Index i) { product[i] = left[i] * right[i]; });
      grad_biases_[2 * channels_ + c] += sum_along<T>(steps, [=](auto at) { return at(upstream); });
    }
    add_inner_products<T>(channels_, channels_, steps * kSeriesGroup, grad_x_.from(0),
                          product_.from(0), {grad_out_weight_, channels_});
  }

  void through_parts(Parts range, Index sample, Index group, const auto& fill, const auto& absorb) {
    const G* tails =
        grad_tails_ + (sample * layer_.groups + group) * kExtrapolatedParts * layer_.tail;
    for_each_span(layer_.kept, [&](Span span) {
      fill(span);
      through_convolution(range, span);
      for_each_in_tail(layer_, range, span, grad_parts_,
                       [=](G& entry, Index at) { entry += tails[at]; });
      absorb(span);
    });
  }

  void through_convolution(Parts range, Span span) {
    for (Index g = 0; g < 2 * channels_; ++g) {
      const T* grad = items(grad_gates_[g] + span.first);
      T* to_next = items(grad_taps_[g]);
      T* own = items(grad_taps_[2 * channels_ + g]);
      for_each_value(span.count, [=](Index i) {
        to_next[i] = grad[i + kSeriesGroup];
        own[i] = grad[i];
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

  const ScnnBackward& call_;
  const Layer& layer_;
  Index channels_, length_;
  const Taps<T>& weight_;
  Series<T> series_;
  SeriesGradient<T> series_gradient_;
  const G* grad_tails_;
  Tracks<T> parts_, grad_parts_, grad_taps_, grad_gates_, grad_x_, product_;
  Scratch<Vec<T>> grad_weight_, grad_out_weight_;  // the lanes are summed at the end
  Scratch<G> grad_biases_;                         // the gates', then the output map's
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
