// The two graphs that all samples of a GinAR layer share, built where their kernels read them.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/ops/attention/graph.h"
#include "kernels/cpu/ops/graph_propagate.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::mix {

// I + D^-1/2 A D^-1/2, or its transpose. A variable without neighbours keeps only itself.
template <class T>
class Propagation {
 public:
  Propagation(const MixInputs& in, bool transposed)
      : matrix_(in.nodes * in.nodes, kUnset),
        graph_(filled(in, transposed), in.nodes, in.channels) {}

  [[nodiscard]] const propagate::Graph<T>& graph() const { return graph_; }

 private:
  const T* filled(const MixInputs& in, bool transposed) {
    const Index nodes = in.nodes;
    const T* entries = as<T>(in.adjacency);
    const Scratch<T> scales(padded<T>(nodes));
    for (Index row = 0; row < nodes; ++row) {
      Vec<T> degree{};
      for (Index i = 0; i < nodes; i += kLanes<T>)
        degree += load(entries + row * nodes + i, nodes - i);
      scales[row] = sum_lanes(degree);
    }
    for (Index i = 0; i < nodes; i += kLanes<T>) {
      const Vec<T> degree = load(scales + i);
      store(scales + i, degree > 0 ? 1 / sqrt(degree) : Vec<T>{});
    }
    if (transposed) {
      transpose(entries, nodes, nodes, nodes, matrix_.data(), nodes, false);
      entries = matrix_;
    }
    T* target = matrix_;
    for (Index row = 0; row < nodes; ++row, entries += nodes, target += nodes) {
      const T scale = scales[row];
      for (Index i = 0; i < nodes; i += kLanes<T>)
        store(target + i, load(entries + i, nodes - i) * scale * load(scales + i), nodes - i);
      target[row] += 1;
    }
    return matrix_;
  }

  Scratch<T> matrix_;
  propagate::Graph<T> graph_;
};

// I + softmax(ReLU(source target)). With a block's queries in the lanes, no sum crosses them.
template <class T>
class LearnedGraph : public attention::PackedGraph<T> {
 public:
  explicit LearnedGraph(const MixInputs& in) : attention::PackedGraph<T>(in.nodes), in_(in) {}

  void fill(Index first) const {
    T* weights = this->block(first);
    score(first, weights);
    with_block_vectors<T>(rows_at(first), [&]<int Vectors>() {
      Vec<T> top[Vectors] = {};
      Vec<T> scale[Vectors] = {};
      for_each_entry<Vectors>([&](int v, Index at) { top[v] = max(load(weights + at), top[v]); });
      for_each_entry<Vectors>([&](int v, Index at) {
        const Vec<T> weight = exp(max(Vec<T>{}, load(weights + at)) - top[v]);
        store(weights + at, weight);
        scale[v] += weight;
      });
      unrolled<Vectors>([&](int v) { scale[v] = 1 / scale[v]; });
      for_each_entry<Vectors>(
          [&](int v, Index at) { store(weights + at, load(weights + at) * scale[v]); });
    });
    add_identity(first, 1);
  }

  // Leaves the graph unusable.
  void send_back(const attention::GraphGradient<T>& gradient, const MixBackward& call,
                 const ThreadPool& pool) const {
    const Index nodes = in_.nodes;
    const Index rank = in_.rank;
    const Partition work(pool, ceil_div(nodes, kBlock<T>), 3 * nodes * kBlock<T> * rank);
    const SummedOutput<T> grad_target(call.grad_target, rank * nodes, work.tasks());
    work.run([&](Index task, Index begin, Index end) {
      const Scratch<T> scores(nodes * kBlock<T>, kUnset);
      const Matrix<T> source_lanes(rank, kBlock<T>);
      const Matrix<T> by_key(nodes, rank);
      const WholeRows<T> source(kBlock<T>, rank);
      for (Index first = begin * kBlock<T>; first < end * kBlock<T>; first += kBlock<T>) {
        const Index rows = rows_at(first);
        through_softmax(first, gradient.block_total(first), scores);
        multiply<T>(rank, rows, nodes, {as<T>(in_.target), nodes, 1}, {scores, kBlock<T>},
                    rows_of(source_lanes));
        from_lanes(source_lanes[0], rows, rank, as<T>(call.grad_source) + first * rank);
        multiply<T>(nodes, rank, rows, {scores, kBlock<T>, 1},
                    source.of(as<T>(in_.source) + first * rank, rows), rows_of(by_key), Into::kAdd);
      }
      transpose(by_key[0], by_key.stride(), nodes, rank, grad_target.part(task), nodes, false);
    });
    grad_target.finish();
  }

 private:
  [[nodiscard]] Index rows_at(Index first) const { return least(kBlock<T>, in_.nodes - first); }

  template <int Vectors>
  TORCH_GINAR_INLINE void for_each_entry(const auto& body) const {
    for (Index at = 0, end = in_.nodes * kBlock<T>; at < end; at += kBlock<T>) {
      unrolled<Vectors>([&](int v) { body(v, at + v * kLanes<T>); });
    }
  }

  void score(Index first, T* scores) const {
    const Matrix<T> lanes(in_.rank, kBlock<T>);
    to_lanes(as<T>(in_.source) + first * in_.rank, rows_at(first), in_.rank, lanes[0]);
    multiply<T>(in_.nodes, rows_at(first), in_.rank, {as<T>(in_.target), 1, in_.nodes},
                rows_of(lanes), {scores, kBlock<T>});
  }

  void add_identity(Index first, T sign) const {
    for (Index i = 0; i < rows_at(first); ++i)
      this->block(first)[(first + i) * kBlock<T> + i] += sign;
  }

  void through_softmax(Index first, const T* grad, T* grad_scores) const {
    const T* weights = this->block(first);
    add_identity(first, -1);
    score(first, grad_scores);
    with_block_vectors<T>(rows_at(first), [&]<int Vectors>() {
      Vec<T> average[Vectors] = {};
      for_each_entry<Vectors>(
          [&](int v, Index at) { average[v] += load(weights + at) * load(grad + at); });
      for_each_entry<Vectors>([&](int v, Index at) {
        const Vec<T> through = load(weights + at) * (load(grad + at) - average[v]);
        store(grad_scores + at, load(grad_scores + at) <= 0 ? Vec<T>{} : through);
      });
    });
  }

  const MixInputs& in_;
};

template <class T>
struct Graphs {
  Graphs(const MixInputs& in, bool transposed, const ThreadPool& pool) : learned(in) {
    const Index blocks = ceil_div(in.nodes, kBlock<T>);
    Partition(pool, 1 + blocks, in.nodes * kBlock<T> * (in.rank + 20))
        .balance([&](Index, const auto& for_each_item) {
          for_each_item([&](Index item) {
            if (item > 0) {
              learned.fill((item - 1) * kBlock<T>);
            } else if (in.adjacency != nullptr) {
              given = std::make_unique<Propagation<T>>(in, transposed);
            }
          });
        });
  }

  LearnedGraph<T> learned;
  std::unique_ptr<Propagation<T>> given;  // null stands for the identity
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::mix
