// interposition_attention on edges.
#pragma once

#include "kernels/cpu/core/faint.h"
#include "kernels/cpu/edges/edges.h"
#include "kernels/cpu/ops/attention/projected_rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace edges {

// One task's projected sample, and the softmax of one variable at a time.
template <class T>
class AttentionSample {
 public:
  AttentionSample(const EdgeAttentionInputs& in, const Graph& graph, const Weights<T>& weights)
      : slope(static_cast<T>(in.negative_slope)),
        output_slope(static_cast<T>(in.output_slope)),
        rows(in, graph.nodes),
        pairs(padded<T>(graph.most_edges)),
        exponentials(padded<T>(graph.most_edges)),
        shares(padded<T>(graph.most_edges)),
        weights_(weights) {}

  // Returns the total of the weights.
  [[gnu::noinline]] T weigh(Index row, const Incoming edges) const {
    const T* graph = weights_.of(edges);
    const T* keys = rows.as_key();
    const T query = rows.as_query()[row];
    Vec<T> tops = splat(kMasked);
    for_each_edges<T>(edges, [&](Index k, auto) {
      const Vec<T> pair = query + load_at(keys, edges.sources + k, edges.count - k, kMasked);
      const Vec<T> edge = load(graph + k);
      const Vec<T> activated = leaky_relu(pair, slope);
      // A key behind a faint edge counts as scoring less, which lifts its weight if it is the top.
      const Vec<T> rank = edge < Limits<T>::kFaint ? activated - Limits<T>::kLogLift : activated;
      tops = ((edge != 0) & (pair != kMasked)) ? max(rank, tops) : tops;
      store(pairs + k, pair);
    });
    const T top = max_lanes(tops);
    const T shift = top == kMasked ? 0 : top;
    for_each_edges<T>(edges, [&](Index k, auto exists) {
      const Vec<T> pair = load(pairs + k);
      const Vec<T> exponent = min(splat(Limits<T>::kExponentCap), leaky_relu(pair, slope) - shift);
      const Vec<T> exponential = (exists & (pair != kMasked)) ? exp(exponent) : Vec<T>{};
      store(exponentials + k, exponential);
      store(shares + k, exists ? load(graph + k) * exponential : Vec<T>{});
    });
    return normalise(edges, shares.data());
  }

  // Calls `take(column, a vector of the variable's output)` along its row.
  TORCH_GINAR_INLINE void attend(Index row, const Incoming edges, const auto& take) const {
    weigh(row, edges);
    for (Index c = 0; c < rows.channels; c += kLanes<T>)
      take(c, leaky_relu(gather<T>(edges, shares, rows_of(rows.values), c), output_slope));
  }

  T slope, output_slope;
  attention::ProjectedRows<T> rows;
  Scratch<T> pairs, exponentials, shares;  // `pairs` are the scores before their activation

 private:
  static constexpr T kMasked = attention::ProjectedRows<T>::kMasked;

  const Weights<T>& weights_;
};

template <class T>
class AttentionBackward {
 public:
  AttentionBackward(const EdgeAttentionInputs& in, const Graph& graph, const Weights<T>& weights)
      : in_(in), graph_(graph), sample_(in, graph, weights) {}

  // One sample's output, and the gradient for it.
  struct Upstream {
    Rows<const T> out, grad_out;
  };

  void run(const Share& share, Index task, const Upstream& upstream,
           const WeightGradient<T>& grad_graph, T* grad_x) {
    sample_.rows.project(share.sample);
    gradient_.values.clear();
    gradient_.scores.clear();
    for (Index row = share.first_row; row < share.end_row; ++row) {
      const Incoming edges = graph_.into(row);
      through_row(upstream, row, edges,
                  grad_graph.is_wanted() ? grad_graph.of(task, edges) : nullptr);
    }
    gradient_.send_back(grad_x);
  }

  [[nodiscard]] const attention::ProjectedRowsGradient<T>& gradient() const { return gradient_; }

 private:
  [[gnu::noinline]] void through_row(const Upstream& upstream, Index row, const Incoming edges,
                                     T* grad_graph) {
    const T total = sample_.weigh(row, edges);
    if (total == 0) return;
    const T slope = sample_.slope;
    for_each_vector<T>(in_.channels, [&](Index c, Index count) {
      const Vec<T> grad = load(upstream.grad_out.from(row).data + c, count);
      store(upstream_ + c,
            load(upstream.out.from(row).data + c, count) > 0 ? grad : grad * sample_.output_slope);
    });
    dot_with_sources<T>(edges, upstream_, rows_of(sample_.rows.values), in_.channels, grads_);
    centre<T>(edges, sample_.shares, grads_);
    const T limit = largest_gradient_term<T>(in_.samples);
    Vec<T> as_query{};
    for_each_edges<T>(edges, [&](Index k, auto exists) {
      const Vec<T> grad = load(grads_ + k);
      if (grad_graph != nullptr) {
        const Vec<T> term = saturated(load(sample_.exponentials + k) * grad / total, limit);
        add_to(grad_graph + k, exists ? term : Vec<T>{});
      }
      const Vec<T> through = load(sample_.shares + k) * grad;
      const Vec<T> to_pair = load(sample_.pairs + k) > 0 ? through : through * slope;
      store(grads_ + k, to_pair);
      as_query += to_pair;
    });
    gradient_.scores[0][row] = sum_lanes(as_query);
    T* as_key = gradient_.scores[1];
    for (Index k = 0; k < edges.count; ++k) as_key[edges.sources[k]] += grads_[k];
    scatter<T>(edges, sample_.shares, upstream_, in_.channels, rows_of(gradient_.values));
  }

  const EdgeAttentionInputs& in_;
  const Graph& graph_;
  AttentionSample<T> sample_;
  Scratch<T> upstream_{padded<T>(in_.channels)}, grads_{padded<T>(graph_.most_edges)};
  attention::ProjectedRowsGradient<T> gradient_{sample_.rows, in_.weight};
};

}  // namespace edges

template <class T>
void compute(const EdgeAttentionForward& call, const ThreadPool& pool) {
  const EdgeAttentionInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, in.channels + 30, pool);
  const edges::Weights<T> weights(graph, in.graph);
  graph.work.balance([&](Index, const auto& for_each_item) {
    edges::AttentionSample<T> sample(in, graph, weights);
    for_each_item([&](Index item) {
      const edges::Share share = graph.share(item);
      sample.rows.project(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        T* out = as<T>(call.out) + (share.sample * graph.nodes + row) * in.channels;
        sample.attend(row, graph.into(row),
                      [&](Index c, Vec<T> found) { store(out + c, found, in.channels - c); });
      }
    });
  });
}

template <class T>
void compute(const EdgeAttentionBackward& call, const ThreadPool& pool) {
  const EdgeAttentionInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, 3 * in.channels + 40, pool);
  const edges::Weights<T> weights(graph, in.graph);
  const edges::WeightGradient<T> grad_graph(graph, call.grad_graph);
  const edges::RowGradient<T> grad_x(graph, call.grad_x, in.samples, in.in_channels);
  const SummedOutput<T> weight(call.grad_weight, in.channels * in.in_channels, graph.work.tasks());
  const SummedOutput<T> score(call.grad_score, 2 * in.channels, graph.work.tasks());
  graph.work.run([&](Index task, Index begin, Index end) {
    edges::AttentionBackward<T> backward(in, graph, weights);
    for (Index item = begin; item < end; ++item) {
      const edges::Share share = graph.share(item);
      const auto of_sample = [&](const void* rows) -> Rows<const T> {
        return {as<T>(rows) + share.sample * graph.nodes * in.channels, in.channels};
      };
      backward.run(share, task, {.out = of_sample(call.out), .grad_out = of_sample(call.grad_out)},
                   grad_graph, grad_x.of(share));
    }
    backward.gradient().store_parameter_gradients(weight.part(task), score.part(task));
  });
  grad_x.finish();
  weight.finish();
  score.finish();
  grad_graph.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
