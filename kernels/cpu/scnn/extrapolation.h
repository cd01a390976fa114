// The learned linear maps from each part's recent steps to its future.
#pragma once

#include "kernels/cpu/scnn/layer.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

// The maps, packed for one direction.
template <class T>
class Maps {
 public:
  Maps(const Layer& layer, bool forward, const ThreadPool& pool)
      : inputs(layer.recent * layer.channels), outputs(layer.horizon * layer.channels) {
    for_each_part(pool, [&](Index part) {
      const T* map = as<T>(layer.extrapolation) + callers(part) * outputs * inputs;
      maps_[part - kLongY] = std::make_unique<Strips<T>>(map, forward ? inputs : outputs,
                                                         forward ? outputs : inputs, forward);
    });
  }

  // With few variables, handling the maps costs as much as applying them.
  void for_each_part(const ThreadPool& pool, const auto& body) const {
    Partition(pool, kFusionParts - 1, 4 * inputs * outputs).run([&](Index, Index begin, Index end) {
      for (Index index = begin; index < end; ++index) body(kLongY + index);
    });
  }

  static Index callers(Index part) { return kCallersPart[part] - kLongY; }

  // target[variable][column], from one group for each of the map's rows.
  void apply(Index part, Group<T>* source, const Matrix<T>& target) const {
    maps_[part - kLongY]->multiply(kSeriesGroup, {items(source), 1, kSeriesGroup}, rows_of(target));
  }

  Index inputs, outputs;

 private:
  std::unique_ptr<Strips<T>> maps_[kFusionParts - 1];
};

// Calls `body(entry of the span's parts, offset in a [8 parts][length][channels] array)` for the
// span's steps from `from` on, which is that array's step 0.
template <class T>
TORCH_GINAR_INLINE void for_each_extended(const Layer& layer, Parts range, Span span, Index from,
                                          Index length, const Tracks<T>& parts, const auto& body) {
  const Index channels = layer.channels;
  for (Index part = range.extended().begin; part < range.end; ++part) {
    for (Index c = 0; c < channels; ++c) {
      Group<T>* row = parts[part * channels + c];
      const Index origin = ((part - kLongY) * length + span.first - from) * channels + c;
      for (Index k = most(0, from - span.first); k < span.count; ++k)
        body(row[k], origin + k * channels);
    }
  }
}

template <class T>
void fill_future(const Layer& layer, Parts range, Span span, const Group<T>* extended,
                 const Tracks<T>& parts) {
  for_each_extended(layer, range, span, 0, layer.horizon, parts,
                    [=](Group<T>& entry, Index at) { entry = extended[at]; });
}

template <class T>
class Extrapolation {
 public:
  using G = Group<T>;

  Extrapolation(const Layer& layer, const Maps<T>& maps)
      : layer_(layer),
        maps_(maps),
        tails_((kFusionParts - 1) * maps.inputs),
        rows_(kSeriesGroup, most(maps.inputs, maps.outputs)) {}

  // Keeps what a span of the history holds of the recent steps.
  void remember(Parts range, Span span, const Tracks<T>& parts) {
    G* tails = tails_;
    for_each_recent(range, span, parts, [=](G& entry, Index at) { tails[at] = entry; });
  }

  void extend(G* extended) {
    const Index outputs = maps_.outputs;
    for (Index part = kLongY; part < kVarying.end; ++part, extended += outputs) {
      maps_.apply(part, tail(part), rows_);
      to_groups<T>({rows_[0], rows_.stride()}, kSeriesGroup, outputs, extended, 1);
      const T* bias = as<T>(layer_.extrapolation_bias) + Maps<T>::callers(part) * outputs;
      for (Index i = 0; i < outputs; ++i) extended[i] += bias[i];
    }
  }

 protected:
  [[nodiscard]] G* tail(Index part) const { return tails_ + (part - kLongY) * maps_.inputs; }

  TORCH_GINAR_INLINE void for_each_recent(Parts range, Span span, const Tracks<T>& parts,
                                          const auto& body) const {
    const Index from = layer_.kept - layer_.recent;
    if (span.first + span.count > from)
      for_each_extended(layer_, range, span, from, layer_.recent, parts, body);
  }

  const Layer& layer_;
  const Maps<T>& maps_;
  Scratch<G> tails_;
  Matrix<T> rows_;
};

// For each group: absorb the future's spans, send the gradient back, and visit the history's.
template <class T>
class ExtrapolationGradient : public Extrapolation<T> {
 public:
  using G = Group<T>;

  ExtrapolationGradient(const Layer& layer, const Maps<T>& maps)
      : Extrapolation<T>(layer, maps),
        grad_future_((kFusionParts - 1) * maps.outputs),
        grad_tails_((kFusionParts - 1) * maps.inputs),
        grad_bias_((kFusionParts - 1) * maps.outputs),
        grad_maps_((kFusionParts - 1) * maps.outputs, maps.inputs) {}

  void absorb(Parts range, Span span, const Tracks<T>& grads) {
    G* future = grad_future_;
    G* bias = grad_bias_;
    for_each_extended(layer_, range, span, 0, layer_.horizon, grads,
                      [=](G& entry, Index at) { bias[at] += future[at] = entry; });
  }

  void send_back(Parts range) {
    for (Index part = range.extended().begin; part < range.end; ++part) {
      maps_.apply(part, grad_future_ + (part - kLongY) * maps_.outputs, rows_);
      to_groups<T>({rows_[0], rows_.stride()}, kSeriesGroup, maps_.inputs,
                   grad_tails_ + (part - kLongY) * maps_.inputs, 1);
    }
  }

  void add_to_history(Parts range, Span span, const Tracks<T>& grads) const {
    const G* tails = grad_tails_;
    this->for_each_recent(range, span, grads, [=](G& entry, Index at) { entry += tails[at]; });
  }

  // Once the recent steps have been remembered.
  void accumulate(Parts range) {
    for (Index part = range.extended().begin; part < range.end; ++part) {
      const Index first = (part - kLongY) * maps_.outputs;
      from_groups<T>(this->tail(part), 1, kSeriesGroup, maps_.inputs, rows_of(rows_));
      multiply<T>(maps_.outputs, maps_.inputs, kSeriesGroup,
                  {items(grad_future_ + first), kSeriesGroup, 1}, rows_of(rows_),
                  rows_of(grad_maps_, first), Into::kAdd);
    }
  }

  // Adds to one part's gradients.
  void add_parameter_gradients(Index part, T* map, T* bias) const {
    const Index outputs = maps_.outputs;
    const Index first = (part - kLongY) * outputs;
    add_rows<T>(rows_of(grad_maps_, first), outputs, maps_.inputs, map);
    for (Index i = 0; i < outputs; ++i) bias[i] += sum_lanes(grad_bias_[first + i]);
  }

 private:
  using Extrapolation<T>::layer_;
  using Extrapolation<T>::maps_;
  using Extrapolation<T>::rows_;

  Scratch<G> grad_future_, grad_tails_, grad_bias_;
  Matrix<T> grad_maps_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
