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
  Edges(const GraphPropagate& call, Index count) : ends_(call.nodes), edges_(count + 1) {
    const T* entry = as<T>(call.graph);
    Index next = 0;
    for (Index row = 0; row < call.nodes; ++row) {
      for (Index column = 0; column < call.nodes; ++column, ++entry) {
        edges_[next] = {column * call.channels, *entry};
        next += *entry != 0;
      }
      ends_[row] = next;
    }
  }

  // For Vectors of channels, the last of which holds `count`.
  template <int Vectors>
  void apply(const T* x, Index nodes, Index channels, Index count, T* out) const {
    const auto lanes = [count](int v) { return v + 1 < Vectors ? kLanes<T> : count; };
    const Edge* edge = edges_;
    for (Index row = 0; row < nodes; ++row, out += channels) {
      Vec<T> sums[Vectors] = {};
      for (const Edge* end = edges_ + ends_[row]; edge < end; ++edge) {
        unrolled<Vectors>([&](int v) {
          sums[v] += edge->weight * load(x + edge->offset + v * kLanes<T>, lanes(v));
        });
      }
      unrolled<Vectors>([&](int v) { store(out + v * kLanes<T>, sums[v], lanes(v)); });
    }
  }

 private:
  struct Edge {
    Index offset;
    T weight;
  };

  Scratch<Index> ends_;
  Scratch<Edge> edges_;
};

template <class T>
void sparse(const GraphPropagate& call, Index count, const ThreadPool& pool) {
  const Edges<T> edges(call, count);
  const Index channels = call.channels;
  Partition(pool, call.samples, 4 * count * channels).run([&](Index, Index begin, Index end) {
    for (Index sample = begin; sample < end; ++sample) {
      for (Index first = 0; first < channels; first += kBlock<T>) {
        const Index at = sample * call.nodes * channels + first;
        with_block_vectors<T>(channels - first, [&]<int Vectors>() {
          edges.template apply<Vectors>(as<T>(call.x) + at, call.nodes, channels,
                                        channels - first - (Vectors - 1) * kLanes<T>,
                                        as<T>(call.out) + at);
        });
      }
    }
  });
}

template <class T>
void dense(const GraphPropagate& call, const ThreadPool& pool) {
  const Index nodes = call.nodes;
  const Index channels = call.channels;
  Partition(pool, call.samples, nodes * nodes * channels).run([&](Index, Index begin, Index end) {
    const Matrix<T> x(nodes, channels);
    const Matrix<T> out(nodes, channels);
    for (Index at = begin * nodes * channels; at < end * nodes * channels; at += nodes * channels) {
      copy_rows(as<T>(call.x) + at, channels, nodes, channels, x[0], x.stride());
      multiply<T>(nodes, channels, nodes, {as<T>(call.graph), nodes, 1}, rows_of(x), rows_of(out));
      copy_rows(out[0], out.stride(), nodes, channels, as<T>(call.out) + at, channels);
    }
  });
}

}  // namespace propagate

template <class T>
void compute(const GraphPropagate& call, const ThreadPool& pool) {
  const Index entries = call.nodes * call.nodes;
  Index edges = 0;
  for (Index i = 0; i < entries; ++i) edges += as<T>(call.graph)[i] != 0;
  if (edges * propagate::kSparseBelow < entries) {
    propagate::sparse<T>(call, edges, pool);
  } else {
    propagate::dense<T>(call, pool);
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
