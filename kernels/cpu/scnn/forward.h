// One group's way through an SCNN layer, before and after the co-evolving sums.
#pragma once

#include "kernels/cpu/scnn/spatial.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class Forward {
 public:
  using G = Group<T>;

  Forward(const ScnnForward& call, const Layer& layer, const Taps<T>& weight)
      : call_(call),
        layer_(layer),
        weight_(weight),
        series_(layer),
        parts_(kParts * layer.channels, layer.widest_span),
        taps_(4 * layer.channels, layer.widest_span),
        periodic_(2 * layer.channels, layer.cycle),
        product_(layer.channels, kSpan),
        history_(layer.channels, kSpan),
        carried_(2 * layer.channels) {}

  // Leaves in the statistics what the neighbours need.
  void normalise(Index sample, Index group) {
    const Saved<T> saved(layer_, call_.statistics, sample, group);
    series_.load(Place(layer_, sample, group));
    std::memcpy(saved.observed, series_.observed() + layer_.skipped, layer_.kept * sizeof(G));
    for (Index c = 0; c < layer_.channels; ++c) {
      G* short_y = saved.short_y + c * layer_.kept;
      series_.slide(c, {0, layer_.kept}, [=](Index k, G y, G, G) { short_y[k] = y; });
    }
  }

  void fuse(Index sample, Index group) {
    const Saved<T> saved(layer_, call_.statistics, sample, group);
    const Place place(layer_, sample, group);
    series_.load(place);
    convolve_periodic();
    carried_.clear();
    for_each_span(layer_.kept, [&](Span span) {
      series_.fill_temporal(span, parts_);
      fill_spatial(layer_, saved, span, parts_);
      for_each_in_tail(layer_, kVarying, span, parts_,
                       [=](G& entry, Index at) { saved.tails[at] = entry; });
      convolve(kVarying, span.count);
      gate(span, saved.gates);
      if (layer_.out_weight != nullptr) write_history(place, span);
    });
    start_future(saved.gates);
  }

 private:
  // taps_ = weight x parts. Its first half goes to the next step's gates, its second to its own.
  void convolve(Parts range, Index steps) {
    const Index channels = layer_.channels;
    multiply<T>(4 * channels, steps * kSeriesGroup, (range.end - range.begin) * channels,
                {weight_[0] + range.begin * channels, weight_.stride(), 1},
                parts_.from(range.begin * channels), taps_.from(0));
  }

  // What the bias, the held and the repeated parts add to the gates at each phase.
  void convolve_periodic() {
    const Index gates = 2 * layer_.channels;
    const Index cycle = layer_.cycle;
    series_.fill_periodic(parts_);
    convolve(kHeld, 1);
    for (Index g = 0; g < gates; ++g)
      carried_[g] = taps_[g][0] + taps_[gates + g][0] + as<T>(layer_.bias)[g];
    convolve(kRepeated, cycle);
    for (Index g = 0; g < gates; ++g) {
      for (Index p = 0; p < cycle; ++p) {
        periodic_[g][p] = carried_[g] + taps_[g][p > 0 ? p - 1 : cycle - 1] + taps_[gates + g][p];
      }
    }
  }

  [[gnu::noinline]] void gate(Span span, G* saved_gates) {
    const Index channels = layer_.channels;
    const Index cycle = layer_.cycle;
    const Index first_phase = (layer_.skipped + span.first) % cycle;
    for (Index g = 0; g < 2 * channels; ++g) {
      const G* to_next = taps_[g];
      const G* own = taps_[2 * channels + g];
      const G* periodic = periodic_[g];
      G* gates = saved_gates + g * (layer_.kept + layer_.horizon) + span.first;
      G* product = product_[g % channels];
      G carried = carried_[g];
      for (Index k = 0, p = first_phase; k < span.count; ++k, p = p + 1 < cycle ? p + 1 : 0) {
        const G value = gates[k] = carried + own[k] + periodic[p];
        product[k] = g < channels ? value : product[k] * value;
        carried = to_next[k];
      }
      carried_[g] = carried;
    }
  }

  // The future's gates start with the periodic terms and the last step's; future.h adds the rest.
  void start_future(G* saved_gates) const {
    const Index cycle = layer_.cycle;
    const Index horizon = layer_.horizon;
    for (Index g = 0, first_phase = layer_.steps % cycle; g < 2 * layer_.channels; ++g) {
      const G* periodic = periodic_[g];
      G* gates = saved_gates + g * (layer_.kept + horizon) + layer_.kept;
      for (Index k = 0, p = first_phase; k < horizon; ++k, p = p + 1 < cycle ? p + 1 : 0)
        gates[k] = periodic[p];
      gates[0] += carried_[g];
    }
  }

  void write_history(const Place& place, Span span) {
    const Index channels = layer_.channels;
    for (Index c = 0; c < channels; ++c) {
      const T bias = as<T>(layer_.out_bias)[c];
      const G* x = series_.x[c] + span.first;
      G* history = history_[c];
      for (Index k = 0; k < span.count; ++k) history[k] = x[k] + bias;
    }
    multiply<T>(channels, span.count * kSeriesGroup, channels,
                {as<T>(layer_.out_weight), channels, 1}, product_.from(0), history_.from(0),
                Into::kAdd);
    place.write(history_, span.count, call_.history, layer_.steps, span.first);
  }

  const ScnnForward& call_;
  const Layer& layer_;
  const Taps<T>& weight_;
  Series<T> series_;
  Tracks<T> parts_, taps_, periodic_, product_, history_;
  Scratch<G> carried_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
