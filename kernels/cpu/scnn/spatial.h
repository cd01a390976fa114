// The co-evolving normalisation, as matrix products on [y | y^2 | observed] for a few steps of all
// variables. Raw moments are safe here alone: the short-term residual y lies within
// sqrt(recent) of zero, and kComponentEps bounds the variance from below.
#pragma once

#include "kernels/cpu/scnn/temporal.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

// One group's scratch between the phases of the backward pass.
template <class T>
struct Exchange {
  static Index rows(const Layer& layer) { return (3 * layer.channels + 1) * layer.kept; }
  Exchange(const Layer& layer, Group<T>* all, Index index)
      : grad_y(all + index * rows(layer)), coefficients(grad_y + layer.channels * layer.kept) {}

  Group<T>* grad_y;        // [channels][kept], for the short-term residual
  Group<T>* coefficients;  // [2 channels + 1][kept], for the weighted sums
};

template <class T>
[[gnu::noinline]] void fill_spatial(const Layer& layer, const Saved<T> saved, Span span,
                                    const Tracks<T>& parts) {
  const Index part = layer.channels * parts.stride();
  for (Index c = 0; c < layer.channels; ++c) {
    Group<T>* row = parts[c];
    for (Index k = 0, at = c * layer.kept + span.first; k < span.count; ++k, ++at) {
      const Group<T> mean = saved.mean[at];
      const Group<T> std = saved.std[at];
      row[kSpatialY * part + k] = (saved.short_y[at] - saved.observed[span.first + k] * mean) / std;
      row[kSpatialMean * part + k] = mean;
      row[kSpatialStd * part + k] = std;
    }
  }
}

// From a span's gradients for the spatial parts to those for the weighted sums.
template <class T>
[[gnu::noinline]] void absorb_spatial(const Layer& layer, const Saved<T> saved, Span span,
                                      const Tracks<T>& parts, const Tracks<T>& grads,
                                      const Exchange<T> exchange) {
  using G = Group<T>;
  const Index part = layer.channels * parts.stride();
  const Index size = layer.channels * layer.kept;
  const G* seen = saved.observed + span.first;
  const G* share = saved.share + span.first;
  G* to_total = exchange.coefficients + 2 * size + span.first;
  std::memset(to_total, 0, span.count * sizeof(G));
  for (Index c = 0; c < layer.channels; ++c) {
    const G* value = parts[c];
    const G* grad = grads[c];
    for (Index k = 0, at = c * layer.kept + span.first; k < span.count; ++k, ++at) {
      const G mean = value[kSpatialMean * part + k];
      const G std = value[kSpatialStd * part + k];
      const G scale = 1 / std;
      const G direct = grad[kSpatialY * part + k] * seen[k] * scale;
      const G to_square = (grad[kSpatialStd * part + k] - direct * value[kSpatialY * part + k]) *
                          scale * share[k] * T(0.5);
      const G to_sum = (grad[kSpatialMean * part + k] - direct) * share[k] - 2 * to_square * mean;
      const G mean_square = mean * mean + (std * std - static_cast<T>(kComponentEps));
      exchange.grad_y[at] = direct;
      exchange.coefficients[at] = to_sum;
      exchange.coefficients[size + at] = to_square;
      to_total[k] -= to_sum * mean + to_square * mean_square;
    }
  }
}

template <class T>
class Neighbours {
 public:
  using G = Group<T>;

  // About a hundred rows repay each pass over the graph.
  static Index steps_at_once(const Layer& layer) { return layer.channels <= 8 ? 8 : 4; }

  // `graph` is transposed for the forward pass.
  Neighbours(const Layer& layer, const void* statistics, const Strips<T>& graph,
             bool with_grad_graph)
      : layer_(layer),
        statistics_(statistics),
        graph_(graph),
        features_((2 * layer.channels + 1) * steps_at_once(layer), layer.groups),
        sums_((2 * layer.channels + 1) * steps_at_once(layer), layer.groups),
        grad_graph_(with_grad_graph ? layer.nodes : 0, layer.groups),
        with_grad_graph_(with_grad_graph) {}

  void forward(Index sample, Span span) {
    const Index squares = layer_.channels * span.count;
    gather_features(sample, span);
    graph_.multiply(2 * squares + span.count, left(features_), sums_.from(0));
    const Index stride = sums_.stride();
    for (Index group = 0; group < layer_.groups; ++group) {
      const Saved<T> saved(layer_, statistics_, sample, group);
      const G* sums = sums_[0] + group;
      G* share = saved.share + span.first;
      for (Index k = 0; k < span.count; ++k)
        share[k] = reciprocal_or_zero(sums[(2 * squares + k) * stride]);
      for_each_entry(layer_.channels, span, [=](Index row, Index at, Index k) {
        const G mean = sums[row * stride] * share[k];
        saved.mean[at] = mean;
        saved.std[at] =
            deviation_of(max(G{}, sums[(squares + row) * stride] * share[k] - mean * mean));
      });
    }
  }

  // `exchanges` starts at this sample's first group.
  void backward(Index sample, Span span, G* exchanges) {
    const Index squares = layer_.channels * span.count;
    const Index stride = sums_.stride();
    for (Index group = 0; group < layer_.groups; ++group) {
      const G* coefficients = Exchange<T>(layer_, exchanges, group).coefficients;
      G* sums = sums_[0] + group;
      for_each_entry(2 * layer_.channels + 1, span,
                     [=](Index row, Index at, Index) { sums[row * stride] = coefficients[at]; });
    }
    if (with_grad_graph_) {
      gather_features(sample, span);
      const Rows<T> coefficients = sums_.from(0);
      multiply<T>(layer_.nodes, layer_.nodes, 2 * squares + span.count,
                  {coefficients.data, 1, coefficients.stride}, features_.from(0),
                  grad_graph_.from(0), Into::kAdd);
    }
    graph_.multiply(2 * squares, left(sums_), features_.from(0));
    for (Index group = 0; group < layer_.groups; ++group) {
      const G* y = Saved<T>(layer_, statistics_, sample, group).short_y;
      const G* sent = features_[0] + group;
      G* grad_y = Exchange<T>(layer_, exchanges, group).grad_y;
      for_each_entry(layer_.channels, span, [=](Index row, Index at, Index) {
        grad_y[at] += sent[row * stride] + 2 * y[at] * sent[(squares + row) * stride];
      });
    }
  }

  void add_grad_graph(T* target) const {
    add_rows<T>(grad_graph_.from(0), layer_.nodes, layer_.nodes, target);
  }

 private:
  static Left<T> left(const Tracks<T>& tracks) {
    return {tracks.from(0).data, tracks.from(0).stride, 1};
  }

  // Calls `body(row here, offset in a [tracks][kept] array, index in the span)`.
  TORCH_GINAR_INLINE void for_each_entry(Index tracks, Span span, const auto& body) const {
    for (Index track = 0, kept = layer_.kept; track < tracks; ++track) {
      for (Index k = 0; k < span.count; ++k)
        body(track * span.count + k, track * kept + span.first + k, k);
    }
  }

  void gather_features(Index sample, Span span) {
    const Index squares = layer_.channels * span.count;
    const Index stride = features_.stride();
    for (Index group = 0; group < layer_.groups; ++group) {
      const Saved<T> saved(layer_, statistics_, sample, group);
      G* features = features_[0] + group;
      for_each_entry(layer_.channels, span, [=](Index row, Index at, Index) {
        const G y = saved.short_y[at];
        features[row * stride] = y;
        features[(squares + row) * stride] = y * y;
      });
      for_each_entry(1, span, [=](Index row, Index at, Index) {
        features[(2 * squares + row) * stride] = saved.observed[at];
      });
    }
  }

  const Layer& layer_;
  const void* statistics_;
  const Strips<T>& graph_;
  Tracks<T> features_, sums_, grad_graph_;  // the variables lie along these rows
  bool with_grad_graph_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
