// The co-evolving normalisation along edges, with the methods of DenseNeighbours. Its sums are
// centred: with few neighbours the variance is often near 0, where raw moments lose the weights'
// gradient. A vector holds several channels and steps of one variable.
#pragma once

#include "kernels/cpu/edges/edges.h"
#include "kernels/cpu/scnn/spatial.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class EdgeNeighbours {
 public:
  using G = Group<T>;
  using V = Vec<T>;

  // What the tasks share. The gradient is one row, by position.
  struct Graph {
    Graph(const Layer& layer, const ThreadPool& pool, bool /*is_forward*/)
        : list(layer.edges, 1, 0, pool), weights(list, layer.graph) {}

    [[nodiscard]] SquareSum<T> new_gradient(const ThreadPool& pool, bool is_wanted) const {
      return {pool, pool.threads, is_wanted ? 1 : 0, unaliased<T>(list.count)};
    }
    void write_gradient(const SquareSum<T>& sum, void* target) const {
      if (target == nullptr) return;
      const Scratch<T> total(list.count);
      sum.total(0, list.count, total);
      for (Index k = 0; k < list.count; ++k) as<T>(target)[list.number(k)] = total[k];
    }

    edges::Graph list;
    edges::Weights<T> weights;
  };

  EdgeNeighbours(const Layer& layer, const void* statistics, const Graph& graph)
      : layer_(layer), statistics_(statistics), graph_(graph) {}

  void forward(Index sample, Span span) {
    for_each_vector<T>(layer_.channels * span.count, [&](Index first, Index count) {
      load_sources(sample, span, first, count);
      for (Index node = 0; node < layer_.nodes; ++node) find_moments(node);
      write(mean_, [](const Entry& entry, G mean) { entry.saved.mean[entry.at] = mean; });
      write(variance_, [](const Entry& entry, G variance) {
        entry.saved.std[entry.at] = deviation_of(variance);
      });
      write(inverse_total_,
            [](const Entry& entry, G inverse) { entry.saved.inverse_total[entry.step] = inverse; });
    });
  }

  void start_backward(Index /*sample*/, Span /*span*/, G* /*exchanges*/, bool /*with_grad_graph*/) {
  }
  void finish_backward(Index /*sample*/, Span /*span*/, G* /*exchanges*/) {}

  void through_targets(Index sample, Span span, G* exchanges, Rows<T> grad_graph, Index begin,
                       Index end) {
    const auto exchange = [&](const Entry& entry) {
      return Exchange<T>(layer_, exchanges, entry.group);
    };
    const Index squares = layer_.channels * layer_.kept;
    for_each_vector<T>(layer_.channels * span.count, [&](Index first, Index count) {
      load_sources(sample, span, first, count);
      read(mean_, [](const Entry& entry) { return entry.saved.mean[entry.at]; });
      read(variance_, [](const Entry& entry) {
        const G std = entry.saved.std[entry.at];
        return std * std - static_cast<T>(kComponentEps);
      });
      read(inverse_total_,
           [](const Entry& entry) { return entry.saved.inverse_total[entry.step]; });
      read(for_sum_, [&](const Entry& entry) { return exchange(entry).coefficients[entry.at]; });
      read(for_square_,
           [&](const Entry& entry) { return exchange(entry).coefficients[squares + entry.at]; });
      sent_.clear();
      for (Index node = begin; node < end; ++node) through_moments(node, grad_graph.data);
      write(sent_, [&](const Entry& entry, G sent) { exchange(entry).grad_y[entry.at] += sent; });
    });
  }

 private:
  // One lane of one group. `at` is its offset in a [channels][kept] array.
  struct Entry {
    const Saved<T>& saved;
    Index group, at, step;
  };

  // Chooses the sample and the entries that the lanes stand for.
  void load_sources(Index sample, Span span, Index first, Index count) {
    sample_ = sample;
    lanes_ = count;
    for (Index lane = 0; lane < count; ++lane) {
      steps_[lane] = span.first + (first + lane) % span.count;
      offsets_[lane] = (first + lane) / span.count * layer_.kept + steps_[lane];
    }
    read(y_, [](const Entry& entry) { return entry.saved.short_y[entry.at]; });
    read(observed_, [](const Entry& entry) { return entry.saved.observed[entry.step]; });
  }

  TORCH_GINAR_INLINE void for_each_entry(const auto& body) const {
    for (Index group = 0; group < layer_.groups; ++group) {
      const Saved<T> saved(layer_, statistics_, sample_, group);
      for (Index lane = 0; lane < lanes_; ++lane)
        body(Entry{saved, group, offsets_[lane], steps_[lane]}, by_lane_[lane][group]);
    }
  }
  void read(const Matrix<T>& by_node, const auto& value) const {
    for_each_entry([&](const Entry& entry, G& slot) { slot = value(entry); });
    transpose<T>(by_lane_.from(0).data, by_lane_.from(0).stride, lanes_, slots_, by_node[0],
                 by_node.stride(), true);
  }
  void write(const Matrix<T>& by_node, const auto& put) const {
    transpose<T>(by_node[0], by_node.stride(), slots_, lanes_, by_lane_.from(0).data,
                 by_lane_.from(0).stride, false);
    for_each_entry(put);
  }

  // Calls `body(source, its weight in the lanes where it is observed, its residual)`.
  TORCH_GINAR_INLINE void for_each_source(Index node, const auto& body) const {
    const edges::Incoming into = graph_.list.into(node);
    const T* weights = graph_.weights.of(into);
    const T* observed = observed_[0];
    const T* y = y_[0];
    for (Index k = 0; k < into.count; ++k) {
      const Index at = into.sources[k] * kLanes<T>;
      body(at, weights[k] * load(observed + at), load(y + at));
    }
  }

  TORCH_GINAR_INLINE void find_moments(Index node) const {
    V total{};
    V sum{};
    for_each_source(node, [&](Index, V weight, V y) {
      total += weight;
      sum += weight * y;
    });
    const V pivot = total != 0 ? sum / total : V{};
    const V lift = total < Limits<T>::kFaint ? splat(kFaintLift<T>) : splat<T>(1);
    const V inverse_total = total != 0 ? 1 / (total * lift) : V{};
    Sums<V> sums{};
    for_each_source(node, [&](Index, V weight, V y) {
      sums += Sums<V>::of(weight * lift * (y - pivot), y - pivot);
    });
    const auto [offsets, squares] = sums;
    const V offset = offsets * inverse_total;
    store(mean_[node], pivot + offset);
    store(variance_[node], max(V{}, squares * inverse_total - offset * offset));
    store(inverse_total_[node], inverse_total);
  }

  [[gnu::noinline]] void through_moments(Index node, T* grad_graph) const {
    const V mean = load(mean_[node]);
    const V for_square = load(for_square_[node]);
    const V constant = load(for_sum_[node]) + 2 * for_square * mean;
    const V lift = load(inverse_total_[node]) < 0 ? splat(kFaintLift<T>) : splat<T>(1);
    T* sent = sent_[0];
    for_each_source(node, [&](Index at, V weight, V y) {
      add_to(sent + at, weight * lift * (constant + 2 * for_square * (y - mean)));
    });
    if (grad_graph == nullptr) return;
    const V spread = for_square * load(variance_[node]);
    const T limit = largest_gradient_term<T>(layer_.batch * layer_.kept * layer_.channels);
    const edges::Incoming into = graph_.list.into(node);
    for (Index k = 0; k < into.count; k += kLanes<T>) {
      V terms[kLanes<T>];
      unrolled<kLanes<T>>([&](int i) {
        const Index at = into.sources[least(k + i, into.count - 1)] * kLanes<T>;
        const V deviation = load(y_[0] + at) - mean;
        const V term = (constant + for_square * deviation) * deviation - spread;
        terms[i] = saturated(term * load(observed_[0] + at) * lift, limit);
      });
      T* target = grad_graph + into.first + k;
      store(target, load(target, into.count - k) + fold_square(terms), into.count - k);
    }
  }

  const Layer& layer_;
  const void* statistics_;
  const Graph& graph_;
  Index slots_ = layer_.groups * kSeriesGroup, sample_ = 0, lanes_ = 0;
  Index steps_[kLanes<T>] = {}, offsets_[kLanes<T>] = {};
  Tracks<T> by_lane_{kLanes<T>, layer_.groups};
  // A vector for each variable.
  Matrix<T> y_{slots_, kLanes<T>}, observed_{slots_, kLanes<T>}, sent_{slots_, kLanes<T>};
  Matrix<T> mean_{slots_, kLanes<T>}, variance_{slots_, kLanes<T>},
      inverse_total_{slots_, kLanes<T>};
  Matrix<T> for_sum_{slots_, kLanes<T>}, for_square_{slots_, kLanes<T>};
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
