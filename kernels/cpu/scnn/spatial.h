// The co-evolving normalisation, as matrix products on [y | y^2 | observed] for a few steps of all
// variables. Raw moments are safe here alone: the short-term residual y lies within
// sqrt(short_period) of zero, and kComponentEps bounds the variance from below.
#pragma once

#include "kernels/cpu/core/square_sum.h"
#include "kernels/cpu/scnn/faint_rows.h"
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
  const T* seen = items(saved.observed + span.first);
  for (Index c = 0; c < layer.channels; ++c) {
    prefetch_span(saved.short_y + c * layer.kept, 3, layer.channels * layer.kept,
                  {span.first + span.count, span.count});
    const Index first = c * layer.kept + span.first;
    const T* y = items(saved.short_y + first);
    const T* mean = items(saved.mean + first);
    const T* std = items(saved.std + first);
    const PartRows<T> rows(parts, c, layer.channels);
    for_each_value(span.count, [=](Index i) {
      rows[kSpatialY][i] = (y[i] - seen[i] * mean[i]) / std[i];
      rows[kSpatialMean][i] = mean[i];
      rows[kSpatialStd][i] = std[i];
    });
  }
}

// From a span's gradients for the spatial parts to those for the weighted sums.
template <class T>
[[gnu::noinline]] void absorb_spatial(const Layer& layer, const Saved<T> saved, Span span,
                                      const Tracks<T>& parts, const Tracks<T>& grads,
                                      const Exchange<T> exchange) {
  const Index size = layer.channels * layer.kept;
  const T* seen = items(saved.observed + span.first);
  const T* inverse_total = items(saved.inverse_total + span.first);
  T* to_total = items(exchange.coefficients + 2 * size + span.first);
  std::memset(to_total, 0, span.count * sizeof(Group<T>));
  for (Index c = 0; c < layer.channels; ++c) {
    const PartRows<T> value(parts, c, layer.channels);
    const PartRows<T> grad(grads, c, layer.channels);
    const Index first = c * layer.kept + span.first;
    T* direct = items(exchange.grad_y + first);
    T* to_sum = items(exchange.coefficients + first);
    T* to_square = items(exchange.coefficients + size + first);
    for_each_value(span.count, [=](Index i) {
      const T mean = value[kSpatialMean][i];
      const T std = value[kSpatialStd][i];
      const T scale = 1 / std;
      const T own = grad[kSpatialY][i] * seen[i] * scale;
      const auto [constant, slope] =
          moment_gradient(grad[kSpatialMean][i], grad[kSpatialStd][i],
                          Sums<T>::of(own, value[kSpatialY][i]), inverse_total[i]);
      const T for_square = slope * scale / 2;
      const T for_sum = constant - 2 * for_square * mean;
      const T mean_square = mean * mean + (std * std - static_cast<T>(kComponentEps));
      direct[i] = own;
      to_sum[i] = for_sum;
      to_square[i] = for_square;
      to_total[i] -= for_sum * mean + for_square * mean_square;
    });
  }
}

// About a hundred rows repay each pass over the graph.
inline Index steps_at_once(const Layer& layer) { return layer.channels <= 8 ? 8 : 4; }

template <class T>
class DenseNeighbours {
 public:
  using G = Group<T>;

  // What the tasks share. It is transposed for the forward pass.
  struct Graph {
    Graph(const Layer& layer, const ThreadPool& /*pool*/, bool is_forward)
        : nodes(layer.nodes), strips(as<T>(layer.graph), nodes, nodes, is_forward) {}

    [[nodiscard]] SquareSum<T> new_gradient(const ThreadPool& pool, bool is_wanted) const {
      return {pool, pool.threads, is_wanted ? nodes : 0, unaliased<T>(nodes)};
    }
    void write_gradient(const SquareSum<T>& sum, void* target) const { sum.write_square(target); }

    Index nodes;
    Strips<T> strips;
  };

  DenseNeighbours(const Layer& layer, const void* statistics, const Graph& graph)
      : layer_(layer),
        statistics_(statistics),
        graph_(graph.strips),
        features_((2 * layer.channels + 1) * steps_at_once(layer), layer.groups),
        sums_((2 * layer.channels + 1) * steps_at_once(layer), layer.groups),
        faint_(layer) {}

  void forward(Index sample, Span span) {
    const Index squares = layer_.channels * span.count;
    gather_features(sample, span);
    graph_.multiply(2 * squares + span.count, left(features_), sums_.from(0));
    redo_faint_sums(span);
    const Index stride = sums_.stride();
    for (Index group = 0; group < layer_.groups; ++group) {
      const Saved<T> saved(layer_, statistics_, sample, group);
      prefetch_span(Saved<T>(layer_, statistics_, sample, ahead(group)).mean, 2 * layer_.channels,
                    layer_.kept, span);
      const G* sums = sums_[0] + group;
      G* inverse_total = saved.inverse_total + span.first;
      for (Index k = 0; k < span.count; ++k)
        inverse_total[k] = reciprocal_or_zero(sums[(2 * squares + k) * stride]);
      for_each_entry(layer_.channels, span, [=](Index row, Index at, Index k) {
        const G mean = sums[row * stride] * inverse_total[k];
        saved.mean[at] = mean;
        saved.std[at] =
            deviation_of(max(G{}, sums[(squares + row) * stride] * inverse_total[k] - mean * mean));
      });
    }
  }

  // The backward pass of a span is this, then through_targets until each variable has had its turn,
  // then finish_backward. `exchanges` starts at this sample's first group.
  void start_backward(Index sample, Span span, G* exchanges, bool with_grad_graph) {
    const Index stride = sums_.stride();
    for (Index group = 0; group < layer_.groups; ++group) {
      const G* coefficients = Exchange<T>(layer_, exchanges, group).coefficients;
      prefetch_span(Exchange<T>(layer_, exchanges, ahead(group)).coefficients,
                    2 * layer_.channels + 1, layer_.kept, span);
      G* sums = sums_[0] + group;
      for_each_entry(2 * layer_.channels + 1, span,
                     [=](Index row, Index at, Index) { sums[row * stride] = coefficients[at]; });
    }
    // The products leave faint variables out, and those are then served one by one.
    any_faint_ = false;
    for_each_faint(sample, span, [&](Index node, Index k) {
      any_faint_ = true;
      for (Index row = 0; row <= 2 * layer_.channels; ++row)
        at_step(sums_, span, k).from(row).data[node] = 0;
    });
    if (with_grad_graph) gather_features(sample, span);
  }

  void through_targets(Index sample, Span span, G* exchanges, Rows<T> grad_graph, Index begin,
                       Index end) const {
    if (grad_graph.data == nullptr || begin == end) return;
    const Rows<T> coefficients = sums_.from(0);
    multiply<T>(end - begin, layer_.nodes, (2 * layer_.channels + 1) * span.count,
                {coefficients.data + begin, 1, coefficients.stride}, features_.from(0),
                grad_graph.from(begin), Into::kAdd);
    if (!any_faint_) return;
    for_each_faint(sample, span, [&](Index node, Index k) {
      if (node < begin || node >= end) return;
      faint_.add_grad_weights(coefficients_of(exchanges, node, span.first + k),
                              coefficient_stride(), at_step(features_, span, k),
                              grad_graph.from(node).data);
    });
  }

  void finish_backward(Index sample, Span span, G* exchanges) {
    const Index squares = layer_.channels * span.count;
    const Index stride = sums_.stride();
    graph_.multiply(2 * squares, left(sums_), features_.from(0));
    if (any_faint_) {
      for_each_faint(sample, span, [&](Index node, Index k) {
        faint_.send(node, coefficients_of(exchanges, node, span.first + k), coefficient_stride(),
                    at_step(features_, span, k));
      });
    }
    for (Index group = 0; group < layer_.groups; ++group) {
      const G* y = Saved<T>(layer_, statistics_, sample, group).short_y;
      prefetch_span(Saved<T>(layer_, statistics_, sample, ahead(group)).short_y, layer_.channels,
                    layer_.kept, span);
      prefetch_span(Exchange<T>(layer_, exchanges, ahead(group)).grad_y, layer_.channels,
                    layer_.kept, span);
      const G* sent = features_[0] + group;
      G* grad_y = Exchange<T>(layer_, exchanges, group).grad_y;
      for_each_entry(layer_.channels, span, [=](Index row, Index at, Index) {
        grad_y[at] += sent[row * stride] + 2 * y[at] * sent[(squares + row) * stride];
      });
    }
  }

 private:
  [[nodiscard]] const T* coefficients_of(G* exchanges, Index node, Index step) const {
    const Exchange<T> exchange(layer_, exchanges, node / kSeriesGroup);
    return items(exchange.coefficients + step) + node % kSeriesGroup;
  }
  [[nodiscard]] Index coefficient_stride() const { return layer_.kept * kSeriesGroup; }

  static Left<T> left(const Tracks<T>& tracks) {
    return {tracks.from(0).data, tracks.from(0).stride, 1};
  }

  // The rows of the span's step k.
  static Rows<T> at_step(const Tracks<T>& tracks, Span span, Index k) {
    return {tracks.from(k).data, tracks.from(k).stride * span.count};
  }

  // Calls `body(index)` for each of `count` values that is below `bound`, which few are.
  TORCH_GINAR_INLINE static void for_each_below(const T* values, Index count, T bound,
                                                const auto& body) {
    for_each_vector<T>(count, [&](Index first, Index lanes) {
      unsigned found = lanes_set((load(values + first, lanes) < bound) & first_lanes<T>(lanes));
      for (; found != 0; found &= found - 1) body(first + __builtin_ctz(found));
    });
  }

  void redo_faint_sums(Span span) const {
    for (Index k = 0; k < span.count; ++k) {
      const Rows<T> sums = at_step(sums_, span, k);
      for_each_below(sums.from(2 * layer_.channels).data, layer_.nodes, Limits<T>::kFaint,
                     [&](Index node) { faint_.sum(node, at_step(features_, span, k), sums); });
    }
  }

  // Calls `body(variable, step in the span)` where the forward pass lifted the weights.
  void for_each_faint(Index sample, Span span, const auto& body) const {
    for (Index group = 0; group < layer_.groups; ++group) {
      const G* inverse_totals =
          Saved<T>(layer_, statistics_, sample, group).inverse_total + span.first;
      for_each_below(items(inverse_totals), span.count * kSeriesGroup, 0, [&](Index at) {
        body(group * kSeriesGroup + at % kSeriesGroup, at / kSeriesGroup);
      });
    }
  }

  [[nodiscard]] Index ahead(Index group) const { return least(group + 2, layer_.groups - 1); }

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
      prefetch_span(Saved<T>(layer_, statistics_, sample, ahead(group)).observed,
                    layer_.channels + 2, layer_.kept, span);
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
  Tracks<T> features_, sums_;  // the variables lie along these rows
  bool any_faint_ = false;
  FaintRows<T> faint_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
