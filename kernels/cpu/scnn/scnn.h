// A whole SCNN layer. Only the co-evolving normalisation joins the variables, so each direction
// has three phases: every group through time, the neighbours step by step, and every group again.
// The future follows the forward phases, and precedes the backward ones.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/scnn/backward.h"
#include "kernels/cpu/scnn/forward.h"
#include "kernels/cpu/scnn/future_backward.h"
#include "kernels/cpu/scnn/spatial_on_edges.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace scnn {

// Samples pass through all phases a few at a time, so that what one phase leaves is still in cache.
template <class T>
class Waves {
 public:
  // Where tasks keep sums, each must take fixed items for the results to repeat.
  Waves(const Layer& layer, const ThreadPool& pool, bool fixed_items)
      : layer_(layer), pool_(pool), fixed_items_(fixed_items) {
    constexpr Index kBytesPerThread = Index{2} << 20U;
    const Index bytes = layer.groups * Exchange<T>::rows(layer) * sizeof(Group<T>);
    const Index wanted = ceil_div(pool.threads * kBytesPerThread, bytes);
    size_ = ceil_div(layer.batch, ceil_div(layer.batch, wanted));
  }

  [[nodiscard]] Index size() const { return size_; }

  struct Steps {
    Index sample;
    Span span;
  };

  // Calls `on_group(task, sample, group)` for each group, then `on_spans(work, the Steps of an
  // item)` once, then `on_group_again` for each group.
  void run(const auto& on_group, const auto& on_spans, const auto& on_group_again) const {
    const Index at_once = steps_at_once(layer_);
    const Index group_cost = 20 * kSeriesGroup * (layer_.steps + layer_.horizon) * layer_.channels;
    const Index pairs = layer_.is_on_edges() ? 8 * layer_.edges.count : layer_.nodes * layer_.nodes;
    const Index span_cost = at_once * layer_.channels * (pairs + 20 * layer_.nodes);
    for (Index first = 0; first < layer_.batch; first += size_) {
      phase(first, layer_.groups, group_cost, on_group);
      const Index spans = ceil_div(layer_.kept, at_once);
      on_spans(Partition(pool_, least(size_, layer_.batch - first) * spans, span_cost),
               [&](Index item) {
                 const Index step = item % spans * at_once;
                 return Steps{first + item / spans, {step, least(at_once, layer_.kept - step)}};
               });
      phase(first, layer_.groups, group_cost, on_group_again);
    }
  }

 private:
  void phase(Index first, Index per_sample, Index cost, const auto& body) const {
    const Partition work(pool_, least(size_, layer_.batch - first) * per_sample, cost);
    const auto visit = [&](Index task, Index item) {
      body(task, first + item / per_sample, item % per_sample);
    };
    if (fixed_items_) {
      work.run([&](Index task, Index begin, Index end) {
        for (Index item = begin; item < end; ++item) visit(task, item);
      });
    } else {
      work.balance([&](Index task, const auto& for_each_item) {
        for_each_item([&](Index item) { visit(task, item); });
      });
    }
  }

  const Layer& layer_;
  const ThreadPool& pool_;
  bool fixed_items_;
  Index size_;
};

template <class T>
void zero(void* buffer, Index size) {
  if (buffer != nullptr) std::memset(buffer, 0, size * sizeof(T));
}

template <class T, class Neighbours>
void run(const ScnnForward& call, const ThreadPool& pool) {
  const Layer layer(call.in);
  const Taps<T> weight(layer);
  const typename Neighbours::Graph graph(layer, pool, /*is_forward=*/true);
  const Workers<Forward<T>> groups(pool);
  const Workers<Neighbours> neighbours(pool);
  Waves<T>(layer, pool, /*fixed_items=*/false)
      .run([&](Index task, Index sample,
               Index group) { groups.of(task, call, layer, weight).normalise(sample, group); },
           [&](const Partition& work, const auto& steps_of) {
             work.balance([&](Index task, const auto& for_each_item) {
               for_each_item([&](Index item) {
                 const auto [sample, span] = steps_of(item);
                 neighbours.of(task, layer, call.statistics, graph).forward(sample, span);
               });
             });
           },
           [&](Index task, Index sample, Index group) {
             groups.of(task, call, layer, weight).fuse(sample, group);
           });
  forecast(call, FoldedMaps<T>(layer, pool));
}

template <class T, class Neighbours>
void run(const ScnnBackward& call, const ThreadPool& pool) {
  const Layer layer(call.in);
  const Taps<T> weight(layer);
  zero<T>(call.grad_weight, 4 * layer.channels * kParts * layer.channels);
  zero<T>(call.grad_bias, 2 * layer.channels);
  zero<T>(call.grad_out_weight, layer.channels * layer.channels);
  zero<T>(call.grad_out_bias, layer.channels);
  const Scratch<Group<T>> grad_tails(layer.batch * layer.groups * kExtrapolatedParts * layer.tail,
                                     kUnset);
  FutureGradient<T>(call, FoldedMaps<T>(layer, pool)).run(grad_tails);

  const typename Neighbours::Graph graph(layer, pool, /*is_forward=*/false);
  const Workers<Backward<T>> groups(pool);
  const Workers<Neighbours> neighbours(pool);
  const Waves<T> waves(layer, pool, /*fixed_items=*/true);
  const Index per_sample = layer.groups * Exchange<T>::rows(layer);
  const Scratch<Group<T>> exchanges(waves.size() * per_sample, kUnset);
  const auto exchanges_of = [&](Index sample) {
    return exchanges + sample % waves.size() * per_sample;
  };
  const bool with_grad_graph = call.grad_graph != nullptr;
  const SquareSum<T> grad_graph = graph.new_gradient(pool, with_grad_graph);
  waves.run(
      [&](Index task, Index sample, Index group) {
        groups.of(task, call, layer, weight, grad_tails.data())
            .through_spatial(sample, group, {layer, exchanges_of(sample), group});
      },
      [&](const Partition& work, const auto& steps_of) {
        grad_graph.fill(
            work, layer.nodes,
            [&](Index task, Index item) {
              const auto [sample, span] = steps_of(item);
              neighbours.of(task, layer, call.statistics, graph)
                  .start_backward(sample, span, exchanges_of(sample), with_grad_graph);
            },
            [&](Index task, Index item, Index begin, Index end) {
              const auto [sample, span] = steps_of(item);
              neighbours[task].through_targets(sample, span, exchanges_of(sample),
                                               grad_graph.of(task), begin, end);
            },
            [&](Index task, Index item) {
              const auto [sample, span] = steps_of(item);
              neighbours[task].finish_backward(sample, span, exchanges_of(sample));
            });
      },
      [&](Index task, Index sample, Index group) {
        groups.of(task, call, layer, weight, grad_tails.data())
            .through_temporal(sample, group, {layer, exchanges_of(sample), group});
      });
  groups.for_each([](const auto& worker) { worker.add_fusion_gradients(); });
  graph.write_gradient(grad_graph, call.grad_graph);
}

}  // namespace scnn

template <class T, class Call>
  requires std::is_same_v<decltype(Call::in), ScnnInputs>
void compute(const Call& call, const ThreadPool& pool) {
  call.in.is_on_edges() ? scnn::run<T, scnn::EdgeNeighbours<T>>(call, pool)
                        : scnn::run<T, scnn::DenseNeighbours<T>>(call, pool);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
