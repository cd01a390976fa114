// spatial_norm on edges, by direct sums around a pivot.
#pragma once

#include "kernels/cpu/core/faint.h"
#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/edges/edges.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace edges {

// One task's sample, and the moments of one variable at a time.
template <class T>
class NormSample {
 public:
  using V = Vec<T>;

  struct Moments {
    V pivot, offset, variance, std;
  };

  NormSample(const EdgeNormInputs& in, const Graph& graph, const Weights<T>& weights)
      : inputs(in.x, in.mask, graph.nodes, in.channels),
        shares(padded<T>(graph.most_edges)),
        eps_(static_cast<T>(in.eps)),
        weights_(weights) {}

  void load_sample(Index sample) { x = inputs.load_sample(sample); }

  [[gnu::noinline]] void weigh(const Incoming edges) {
    const T* weights = weights_.of(edges);
    for (Index k = 0; k < edges.count; ++k)
      shares[k] = inputs.is_observed(edges.sources[k]) ? weights[k] : 0;
    V tops{};
    for_each_edges<T>(
        edges, [&](Index k, auto exists) { tops = max(exists ? load(shares + k) : V{}, tops); });
    lift = max_lanes(tops) < Limits<T>::kFaint ? Limits<T>::kLift : 1;
    for_each_edges<T>(edges, [&](Index k, auto exists) {
      store(shares + k, exists ? load(shares + k) * lift : V{});
    });
    total = normalise(edges, shares.data());
  }

  [[nodiscard]] TORCH_GINAR_INLINE Moments moments(const Incoming& edges, Index c) const {
    const V pivot = gather(edges, shares.data(), x, c);
    const auto [offset, squares] = sum_along<Sums<V>>(
        edges, shares.data(), x, c,
        [pivot](T share, V value) { return Sums<V>::of(share * (value - pivot), value - pivot); });
    const V variance = max(V{}, squares - offset * offset);
    return {pivot, offset, variance, sqrt(variance + eps_)};
  }

  [[nodiscard]] TORCH_GINAR_INLINE V normalised(Index row, Index c, const Moments& found) const {
    const V y = (load(x.from(row).data + c) - found.pivot - found.offset) / found.std;
    return inputs.is_observed(row) ? y : V{};
  }

  ObservedRows<T> inputs;
  Rows<const T> x{};
  Scratch<T> shares;
  T total = 0, lift = 1;  // the total of the weights, each times `lift`

 private:
  T eps_;
  const Weights<T>& weights_;
};

template <class T>
class NormBackward {
 public:
  using V = Vec<T>;

  NormBackward(const EdgeNormBackward& call, const Graph& graph, const Weights<T>& weights)
      : call_(call), graph_(graph), sample_(in_, graph, weights) {}

  void run(const Share& share, Index task, const WeightGradient<T>& grad_weights,
           const RowGradient<T>& grad_x) {
    sample_.load_sample(share.sample);
    for (Index row = share.first_row; row < share.end_row; ++row) {
      const Incoming edges = graph_.into(row);
      through_moments(share.sample, row, edges);
      if (grad_weights.is_wanted() && sample_.total != 0)
        through_weights(edges, grad_weights.of(task, edges));
    }
    for (Index row = 0; row < graph_.nodes; ++row) {
      if (!sample_.inputs.is_observed(row)) std::memset(sent_[row], 0, sent_.stride() * sizeof(T));
    }
    grad_x.take(share, sent_);
  }

 private:
  // A source at `deviation` from the mean gets its share of `constant + slope * deviation`.
  struct Terms {
    typename NormSample<T>::Moments moments;
    V constant, slope;
  };

  [[gnu::noinline]] void through_moments(Index sample, Index row, const Incoming edges) {
    sample_.weigh(edges);
    const Index at = (sample * graph_.nodes + row) * in_.channels;
    for (Index c = 0; c < in_.channels; c += kLanes<T>) {
      const Index count = in_.channels - c;
      const auto read = [&](const void* grad) { return load_or_zero(as<T>(grad), at + c, count); };
      const auto found = sample_.moments(edges, c);
      const V direct = sample_.inputs.is_observed(row) ? read(call_.grad_y) / found.std : V{};
      const auto sent =
          moment_gradient(read(call_.grad_mean), read(call_.grad_std),
                          Sums<V>::of(direct, sample_.normalised(row, c, found)), splat<T>(1));
      // Past the last channel, eps = 0 would give NaN.
      const V constant = first_lanes<T>(count) ? sent.constant : V{};
      const V slope = first_lanes<T>(count) ? sent.slope / found.std : V{};
      terms_[c / kLanes<T>] = {found, constant, slope};
      add_to(sent_[row] + c, direct);
      const Rows<const T> x = sample_.x;
      const Rows<T> target = rows_of(sent_);
      const T* shares = sample_.shares;
      for (Index k = 0; k < edges.count; ++k) {
        const V deviation = load(x.from(edges.sources[k]).data + c) - found.pivot - found.offset;
        add_to(target.from(edges.sources[k]).data + c, shares[k] * (constant + slope * deviation));
      }
    }
  }

  [[gnu::noinline]] void through_weights(const Incoming edges, T* grad_weights) const {
    sum_columns(edges, sample_.x, in_.channels, grads_.data(), [&](Index c, V value) {
      const auto& [found, constant, slope] = terms_[c / kLanes<T>];
      const V deviation = value - found.pivot - found.offset;
      return constant * deviation + slope / 2 * (deviation * deviation - found.variance);
    });
    for (Index k = 0; k < edges.count; ++k)
      grads_[k] = sample_.inputs.is_observed(edges.sources[k]) ? grads_[k] : 0;
    const T limit = largest_gradient_term<T>(in_.samples);
    for_each_edges<T>(edges, [&](Index k, auto exists) {
      const V term = saturated(load(grads_ + k) / sample_.total * sample_.lift, limit);
      add_to(grad_weights + k, exists ? term : V{});
    });
  }

  const EdgeNormBackward& call_;
  const EdgeNormInputs& in_ = call_.in;
  const Graph& graph_;
  NormSample<T> sample_;
  Matrix<T> sent_{graph_.nodes, in_.channels};
  Scratch<Terms> terms_{ceil_div(in_.channels, kLanes<T>)};
  Scratch<T> grads_{padded<T>(graph_.most_edges)};
};

}  // namespace edges

template <class T>
void compute(const EdgeNormForward& call, const ThreadPool& pool) {
  const EdgeNormInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, 4 * in.channels + 10, pool);
  const edges::Weights<T> weights(graph, in.weights);
  graph.work.balance([&](Index, const auto& for_each_item) {
    edges::NormSample<T> sample(in, graph, weights);
    for_each_item([&](Index item) {
      const edges::Share share = graph.share(item);
      sample.load_sample(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        const edges::Incoming edges = graph.into(row);
        const Index at = (share.sample * graph.nodes + row) * in.channels;
        sample.weigh(edges);
        for (Index c = 0; c < in.channels; c += kLanes<T>) {
          const auto found = sample.moments(edges, c);
          store(as<T>(call.y) + at + c, sample.normalised(row, c, found), in.channels - c);
          store(as<T>(call.mean) + at + c, found.pivot + found.offset, in.channels - c);
          store(as<T>(call.std) + at + c, found.std, in.channels - c);
        }
      }
    });
  });
}

template <class T>
void compute(const EdgeNormBackward& call, const ThreadPool& pool) {
  const EdgeNormInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, 12 * in.channels + 10, pool);
  const edges::Weights<T> weights(graph, in.weights);
  const edges::WeightGradient<T> grad_weights(graph, call.grad_weights);
  const edges::RowGradient<T> grad_x(graph, call.grad_x, in.samples, in.channels);
  graph.work.run([&](Index task, Index begin, Index end) {
    edges::NormBackward<T> backward(call, graph, weights);
    for (Index item = begin; item < end; ++item)
      backward.run(graph.share(item), task, grad_weights, grad_x);
  });
  grad_x.finish();
  grad_weights.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
