// out = graph x for each sample. A given graph is usually sparse, and then only its edges count.
#pragma once

#include "kernels/cpu/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace propagate {

// Above one edge in this many entries, the dense product's register tiles win.
inline constexpr Index kSparseBelow = 4;

template <class T>
class Edges {
 public:
  // Gives up, and is then not complete, once the graph has proved dense.
  explicit Edges(const GraphPropagate& call)
      : ends_(call.nodes), edges_(call.nodes * (call.nodes / kSparseBelow + 2), kUnset) {
    const Index nodes = call.nodes;
    const T* entries = as<T>(call.graph);
    Edge* const edges = edges_;
    Index next = 0;
    for (Index row = 0; row < nodes; ++row, entries += nodes) {
      for (Index first = 0; first < nodes; first += kLanes<T>) {
        for (unsigned found = lanes_set(load(entries + first, nodes - first) != 0); found != 0;
             found &= found - 1) {
          const Index column = first + __builtin_ctz(found);
          edges[next++] = {column * call.channels, entries[column]};
        }
      }
      ends_[row] = next;
      if (next > nodes * (nodes / kSparseBelow)) return;
    }
    complete_ = true;
  }

  [[nodiscard]] bool complete() const { return complete_; }
  [[nodiscard]] Index count(Index nodes) const { return ends_[nodes - 1]; }

  // For Vectors of channels, the last of which holds `count`. Samples that go together share the
  // mispredicted end of each row, and hide the latency of each other's sums.
  template <int Samples, int Vectors>
  TORCH_GINAR_INLINE void apply(const T* x, Index nodes, Index channels, Index count,
                                T* out) const {
    const auto lanes = [count](int v) { return v + 1 < Vectors ? kLanes<T> : count; };
    const Index size = nodes * channels;
    const auto each = [](const auto& body) {
      unrolled<Samples * Vectors>([&](int i) { body(i / Vectors, i % Vectors); });
    };
    const Edge* edge = edges_;
    for (Index row = 0; row < nodes; ++row, out += channels) {
      Vec<T> sums[Samples][Vectors] = {};
      unrolled<Samples>(
          [&](int s) { __builtin_prefetch(x + (Samples + s) * size + row * channels, 0, 2); });
      for (const Edge* end = edges_ + ends_[row]; edge < end; ++edge) {
        each([&](int s, int v) {
          sums[s][v] += edge->weight * load(x + s * size + edge->offset + v * kLanes<T>, lanes(v));
        });
      }
      each([&](int s, int v) { store(out + s * size + v * kLanes<T>, sums[s][v], lanes(v)); });
    }
  }

 private:
  struct Edge {
    Index offset;
    T weight;
  };

  Scratch<Index> ends_;
  Scratch<Edge> edges_;
  bool complete_ = false;
};

template <int Samples, class T>
void sparse_samples(const GraphPropagate& call, const Edges<T>& edges, Index sample) {
  const Index channels = call.channels;
  for (Index first = 0; first < channels; first += kBlock<T>) {
    const Index at = sample * call.nodes * channels + first;
    const T* x = as<T>(call.x) + at;
    T* out = as<T>(call.out) + at;
    with_block_vectors<T>(channels - first, [&]<int Vectors>() {
      const Index count = channels - first - (Vectors - 1) * kLanes<T>;
      count >= kLanes<T>
          ? edges.template apply<Samples, Vectors>(x, call.nodes, channels, kLanes<T>, out)
          : edges.template apply<Samples, Vectors>(x, call.nodes, channels, count, out);
    });
  }
}

template <class T>
void sparse(const GraphPropagate& call, const Edges<T>& edges, const ThreadPool& pool) {
  constexpr int kTogether = 3;
  Partition(pool, call.samples, 2 * edges.count(call.nodes) * call.channels)
      .run([&](Index, Index begin, Index end) {
        for (; begin + kTogether <= end; begin += kTogether)
          sparse_samples<kTogether>(call, edges, begin);
        for (; begin < end; ++begin) sparse_samples<1>(call, edges, begin);
      });
}

template <class T>
void dense(const GraphPropagate& call, const ThreadPool& pool) {
  const Index nodes = call.nodes;
  const Index channels = call.channels;
  Partition(pool, call.samples, nodes * nodes * channels).run([&](Index, Index begin, Index end) {
    const WholeRows<T> x(nodes, channels);
    const WholeRows<T> out(nodes, channels);
    for (Index at = begin * nodes * channels; at < end * nodes * channels; at += nodes * channels) {
      out.write(as<T>(call.out) + at, nodes, [&](Rows<T> target) {
        multiply<T>(nodes, channels, nodes, {as<T>(call.graph), nodes, 1},
                    x.of(as<T>(call.x) + at, nodes), target);
      });
    }
  });
}

}  // namespace propagate

template <class T>
void compute(const GraphPropagate& call, const ThreadPool& pool) {
  const propagate::Edges<T> edges(call);
  if (edges.complete()) {
    propagate::sparse(call, edges, pool);
  } else {
    propagate::dense<T>(call, pool);
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
