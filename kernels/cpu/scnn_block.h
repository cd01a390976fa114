// A whole SCNN layer. Only the co-evolving normalisation joins the variables, so each direction
// has three phases: every group through time, the neighbours step by step, and every group again.
#pragma once

#include "kernels/cpu/scnn/backward.h"
#include "kernels/cpu/scnn/forward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace scnn {

// Samples pass through all phases a few at a time, so that what one phase leaves is still in cache.
template <class T>
class Waves {
 public:
  Waves(const Layer& layer, const ThreadPool& pool) : layer_(layer), pool_(pool) {
    constexpr Index kBytesPerThread = Index{4} << 20U;
    const Index bytes = layer.groups * Exchange<T>::rows(layer) * sizeof(Group<T>);
    const Index wanted = ceil_div(pool.threads * kBytesPerThread, bytes);
    size_ = ceil_div(layer.batch, ceil_div(layer.batch, wanted));
  }

  [[nodiscard]] Index size() const { return size_; }

  // Calls `on_group(task, sample, group)`, then `on_span(task, sample, span)`, then
  // `on_group_again`.
  void run(const auto& on_group, const auto& on_span, const auto& on_group_again) const {
    const Index at_once = Neighbours<T>::steps_at_once(layer_);
    const Index group_cost =
        20 * kSeriesGroup * (layer_.steps + 4 * layer_.horizon) * layer_.channels;
    const Index span_cost = at_once * layer_.channels * layer_.nodes * (layer_.nodes + 20);
    for (Index first = 0; first < layer_.batch; first += size_) {
      phase(first, layer_.groups, group_cost, on_group);
      phase(first, ceil_div(layer_.kept, at_once), span_cost,
            [&](Index task, Index sample, Index index) {
              on_span(task, sample,
                      Span{index * at_once, least(at_once, layer_.kept - index * at_once)});
            });
      phase(first, layer_.groups, group_cost, on_group_again);
    }
  }

 private:
  void phase(Index first, Index per_sample, Index cost, const auto& body) const {
    Partition(pool_, least(size_, layer_.batch - first) * per_sample, cost)
        .run([&](Index task, Index begin, Index end) {
          for (Index item = begin; item < end; ++item)
            body(task, first + item / per_sample, item % per_sample);
        });
  }

  const Layer& layer_;
  const ThreadPool& pool_;
  Index size_;
};

template <class T>
void zero_parameter_gradients(const BlockBackward& call) {
  const BlockInputs& in = call.in;
  const auto zero = [](void* buffer, Index size) {
    if (buffer != nullptr) std::memset(buffer, 0, size * sizeof(T));
  };
  const Index extended = (kFusionParts - 1) * in.horizon * in.channels;
  zero(call.grad_graph, in.nodes * in.nodes);
  zero(call.grad_extrapolation, extended * in.recent * in.channels);
  zero(call.grad_extrapolation_bias, extended);
  zero(call.grad_weight, 4 * in.channels * kParts * in.channels);
  zero(call.grad_bias, 2 * in.channels);
  zero(call.grad_mix, in.channels * in.channels);
  zero(call.grad_mix_bias, in.channels);
}

}  // namespace scnn

template <class T>
void compute(const BlockForward& call, const ThreadPool& pool) {
  const scnn::Layer layer(call.in);
  const scnn::Taps<T> weight(layer);
  const scnn::Maps<T> maps(layer, true);
  const Strips<T> graph(as<T>(layer.graph), layer.nodes, layer.nodes, true);
  const Workers<scnn::Forward<T>> groups(pool);
  const Workers<scnn::Neighbours<T>> neighbours(pool);
  scnn::Waves<T>(layer, pool)
      .run(
          [&](Index task, Index sample, Index group) {
            groups.of(task, call, layer, weight, maps).normalise(sample, group);
          },
          [&](Index task, Index sample, scnn::Span span) {
            neighbours.of(task, layer, call.statistics, graph, false).forward(sample, span);
          },
          [&](Index task, Index sample, Index group) {
            groups.of(task, call, layer, weight, maps).fuse(sample, group);
          });
}

template <class T>
void compute(const BlockBackward& call, const ThreadPool& pool) {
  const scnn::Layer layer(call.in);
  const scnn::Taps<T> weight(layer);
  const scnn::Maps<T> maps(layer, false);
  const Strips<T> graph(as<T>(layer.graph), layer.nodes, layer.nodes, false);
  const Workers<scnn::Backward<T>> groups(pool);
  const Workers<scnn::Neighbours<T>> neighbours(pool);
  const scnn::Waves<T> waves(layer, pool);
  const Index per_sample = layer.groups * scnn::Exchange<T>::rows(layer);
  const Scratch<scnn::Group<T>> exchanges(waves.size() * per_sample, kUnset);
  const auto exchanges_of = [&](Index sample) {
    return exchanges + sample % waves.size() * per_sample;
  };
  const bool with_grad_graph = call.grad_graph != nullptr;
  waves.run(
      [&](Index task, Index sample, Index group) {
        groups.of(task, call, layer, weight, maps)
            .through_spatial(sample, group, {layer, exchanges_of(sample), group});
      },
      [&](Index task, Index sample, scnn::Span span) {
        neighbours.of(task, layer, call.statistics, graph, with_grad_graph)
            .backward(sample, span, exchanges_of(sample));
      },
      [&](Index task, Index sample, Index group) {
        groups.of(task, call, layer, weight, maps)
            .through_temporal(sample, group, {layer, exchanges_of(sample), group});
      });
  scnn::zero_parameter_gradients<T>(call);
  groups.for_each([](const auto& worker) { worker.add_parameter_gradients(); });
  if (!with_grad_graph) return;
  neighbours.for_each([&](const auto& worker) { worker.add_grad_graph(as<T>(call.grad_graph)); });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
