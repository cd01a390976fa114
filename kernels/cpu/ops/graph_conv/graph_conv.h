// The adaptive convolution's calls, and those of its transpose.
#pragma once

#include "kernels/cpu/ops/graph_conv/backward.h"
#include "kernels/cpu/ops/graph_conv/forward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace graph_conv {

template <class T>
void run(const GraphConvForward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  Partition(pool, in.samples * parts, in.nodes * in.nodes * (in.channels + in.features) / parts)
      .balance([&](Index, const auto& for_each_item) {
        Forward<T> forward(call);
        for_each_item([&](Index item) { forward.run(item / parts, item % parts, parts); });
      });
}

template <class T>
void run(const GraphConvBackward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  const auto summed = [&](void* target, Index columns) {
    return SummedOutput<T>(target, in.samples * in.nodes * columns, target != nullptr ? parts : 1);
  };
  const SummedOutput<T> grad_x = summed(call.grad_x, in.channels);
  const SummedOutput<T> grad_embedding = summed(call.grad_embedding, in.features);
  Partition(pool, in.samples * parts, 2 * in.nodes * in.nodes * (in.channels + in.features) / parts)
      .balance([&](Index, const auto& for_each_item) {
        Backward<T> backward(call);
        for_each_item([&](Index item) {
          const Index part = item % parts;
          backward.run(item / parts, part, parts, grad_x.part(part), grad_embedding.part(part));
        });
      });
  grad_x.finish();
  grad_embedding.finish();
}

// Weights lie up to 2^20 from 1, and the backward pass multiplies them by a value and a gradient.
// So in float32 each channel of those two must be 0, or have its largest entry within 2^45 of 1.
inline bool is_extreme(const void* samples, Index sample, const GraphConvInputs& in) {
  const float* rows = as<float>(samples) + sample * in.nodes * in.channels;
  for (Index c = 0; c < in.channels; c += kLanes<float>) {
    Vec<float> top{};
    for (Index row = 0; row < in.nodes; ++row) {
      const Vec<float> value = load(rows + row * in.channels + c, in.channels - c);
      top = max(max(value, -value), top);
    }
    if (lanes_set((top > 0x1p45F) | ((top < 0x1p-45F) & (top > 0))) != 0) return true;
  }
  return false;
}

// One sample of a float32 tensor in float64.
class Widened {
 public:
  Widened(const void* samples, Index sample, Index size)
      : first_(sample * size), size_(size), items_(size) {
    for (Index i = 0; samples != nullptr && i < size; ++i)
      items_[i] = as<float>(samples)[first_ + i];
  }
  [[nodiscard]] double* data() const { return items_; }
  void narrow_into(void* samples) const {
    for (Index i = 0; samples != nullptr && i < size_; ++i)
      as<float>(samples)[first_ + i] = static_cast<float>(items_[i]);
  }

 private:
  Index first_, size_;
  Scratch<double> items_;
};

// The forward pass of one such sample, and what its backward pass needs.
struct WideSample {
  WideSample(const GraphConvInputs& all, Index sample, const ThreadPool& pool)
      : x(all.x, sample, all.nodes * all.channels),
        embedding(all.embedding, sample, all.nodes * all.features),
        out(nullptr, sample, all.nodes * all.channels),
        statistics(2 * all.nodes),
        in{1, all.nodes, all.channels, all.features, x.data(), embedding.data()} {
    run<double>(GraphConvForward{in, out.data(), nullptr, statistics.data()}, pool);
  }

  Widened x, embedding, out;
  Scratch<double> statistics;
  GraphConvInputs in;
};

}  // namespace graph_conv

template <class T>
void compute(const GraphConvForward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  graph_conv::run<T>(call, pool);
  for (Index sample = 0; kIsFloat<T> && sample < in.samples; ++sample) {
    if (graph_conv::is_extreme(in.x, sample, in))
      graph_conv::WideSample(in, sample, pool).out.narrow_into(call.out);
  }
  copy_if_wanted<T>(call.out, in.samples * in.nodes * in.channels, call.unrounded_out);
}

template <class T>
void compute(const GraphConvBackward& call, const ThreadPool& pool) {
  using graph_conv::is_extreme, graph_conv::Widened;
  const GraphConvInputs& in = call.in;
  graph_conv::run<T>(call, pool);
  for (Index sample = 0; kIsFloat<T> && sample < in.samples; ++sample) {
    if (!is_extreme(in.x, sample, in) && !is_extreme(call.grad_out, sample, in)) continue;
    const graph_conv::WideSample wide(in, sample, pool);
    const Widened grad_out(call.grad_out, sample, in.nodes * in.channels);
    const Widened grad_x(nullptr, sample, in.nodes * in.channels);
    const Widened grad_embedding(nullptr, sample, in.nodes * in.features);
    graph_conv::run<double>(
        GraphConvBackward{wide.in, wide.out.data(), wide.statistics.data(), grad_out.data(),
                          grad_x.data(), grad_embedding.data()},
        pool);
    grad_x.narrow_into(call.grad_x);
    grad_embedding.narrow_into(call.grad_embedding);
  }
}

template <class T>
void compute(const TransposedConvForward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Scratch<T> unused(in.samples * in.nodes, kUnset);
  const Scratch<T> statistics(2 * in.samples * in.nodes, kUnset);
  GraphConvInputs one_channel = in;  // the statistics do not depend on x
  one_channel.channels = 1;
  graph_conv::run<T>(GraphConvForward{one_channel, unused.data(), nullptr, statistics.data()},
                     pool);
  compute<T>(GraphConvBackward{.in = in,
                               .out = in.x,
                               .statistics = statistics.data(),
                               .grad_out = in.x,
                               .grad_x = call.out,
                               .grad_embedding = nullptr},
             pool);
}

template <class T>
void compute(const TransposedConvBackward& call, const ThreadPool& pool) {
  const Scratch<T> statistics(2 * call.in.samples * call.in.nodes, kUnset);
  GraphConvInputs swapped = call.in;
  swapped.x = call.grad_out;
  compute<T>(GraphConvForward{swapped, call.grad_x, nullptr, statistics.data()}, pool);
  compute<T>(GraphConvBackward{.in = swapped,
                               .out = call.grad_x,
                               .statistics = statistics.data(),
                               .grad_out = call.in.x,
                               .grad_x = nullptr,
                               .grad_embedding = call.grad_embedding},
             pool);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
