// out = graph x for each sample. A given graph is usually sparse, and then only its edges count.
#pragma once

#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace propagate {

// Above one edge in this many entries, the dense product's register tiles win.
inline constexpr Index kSparseBelow = 4;

template <class T>
class Graph {
 public:
  // Stops listing edges once the graph has proved dense.
  Graph(const T* entries, Index nodes, Index channels)
      : entries_(entries), ends_(nodes), edges_(nodes * (nodes / kSparseBelow + 2), kUnset) {
    Edge* const edges = edges_;
    Index next = 0;
    for (Index row = 0; row < nodes; ++row, entries += nodes) {
      for (Index first = 0; first < nodes; first += kLanes<T>) {
        for (unsigned found = lanes_set(load(entries + first, nodes - first) != 0); found != 0;
             found &= found - 1) {
          const Index column = first + __builtin_ctz(found);
          edges[next++] = {column * channels, entries[column]};
        }
      }
      ends_[row] = next;
      if (next > nodes * (nodes / kSparseBelow)) return;
    }
    sparse_ = true;
  }

  [[nodiscard]] const T* entries() const { return entries_; }
  [[nodiscard]] bool sparse() const { return sparse_; }
  [[nodiscard]] Index cost(Index nodes) const {
    return sparse_ ? 2 * ends_[nodes - 1] : nodes * nodes;
  }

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

  const T* entries_;
  Scratch<Index> ends_;
  Scratch<Edge> edges_;
  bool sparse_ = false;
};

// One task's scratch.
template <class T>
class Propagator {
 public:
  Propagator(Index nodes, Index channels)
      : nodes_(nodes), channels_(channels), x_(nodes, channels), out_(nodes, channels) {}

  void run(const Graph<T>& graph, const T* x, Index samples, T* out) const {
    constexpr int kTogether = 3;
    const Index size = nodes_ * channels_;
    Index at = 0;
    for (; graph.sparse() && at + kTogether * size <= samples * size; at += kTogether * size)
      sparse<kTogether>(graph, x + at, out + at);
    for (; at < samples * size; at += size)
      graph.sparse() ? sparse<1>(graph, x + at, out + at) : dense(graph, x + at, out + at);
  }

 private:
  template <int Samples>
  [[gnu::noinline]] void sparse(const Graph<T>& graph, const T* x, T* out) const {
    for (Index rest = channels_; rest > 0; rest -= kBlock<T>, x += kBlock<T>, out += kBlock<T>) {
      with_block_vectors<T>(rest, [&]<int Vectors>() {
        const Index count = rest - (Vectors - 1) * kLanes<T>;
        count >= kLanes<T>
            ? graph.template apply<Samples, Vectors>(x, nodes_, channels_, kLanes<T>, out)
            : graph.template apply<Samples, Vectors>(x, nodes_, channels_, count, out);
      });
    }
  }

  void dense(const Graph<T>& graph, const T* x, T* out) const {
    out_.write(out, nodes_, [&](Rows<T> target) {
      multiply<T>(nodes_, channels_, nodes_, {graph.entries(), nodes_, 1}, x_.of(x, nodes_),
                  target);
    });
  }

  Index nodes_, channels_;
  WholeRows<T> x_, out_;
};

}  // namespace propagate

template <class T>
void compute(const GraphPropagate& call, const ThreadPool& pool) {
  const propagate::Graph<T> graph(as<T>(call.graph), call.nodes, call.channels);
  Partition(pool, call.samples, graph.cost(call.nodes) * call.channels)
      .run([&](Index, Index begin, Index end) {
        const Index at = begin * call.nodes * call.channels;
        propagate::Propagator<T>(call.nodes, call.channels)
            .run(graph, as<T>(call.x) + at, end - begin, as<T>(call.out) + at);
      });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
