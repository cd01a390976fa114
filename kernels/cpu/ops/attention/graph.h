// The attention's graph and its gradient, as [query block][key][kBlock], so that a tile reads them
// in order.
#pragma once

#include "kernels/cpu/core/square_sum.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

template <class T>
class PackedGraph {
 public:
  // For the caller to fill.
  explicit PackedGraph(Index nodes) : PackedGraph(nodes, kBlock<T>) {}

  PackedGraph(const AttentionInputs& in, const ThreadPool& pool)
      : PackedGraph(in.nodes, in.graph != nullptr ? kBlock<T> : 0) {
    if (in.graph == nullptr) {
      for (Index i = 0; i < kBlock<T>; ++i) items_[i] = 1;
      return;
    }
    Partition(pool, ceil_div(nodes_, kBlock<T>), 8 * nodes_ * kBlock<T>)
        .run([&](Index, Index begin, Index end) {
          for (Index first = begin * kBlock<T>; first < end * kBlock<T>; first += kBlock<T>) {
            to_lanes(as<T>(in.graph) + first * nodes_, least(kBlock<T>, nodes_ - first), nodes_,
                     block(first));
            note_strongest(as<T>(in.graph), first);
          }
        });
  }

  [[nodiscard]] T* block(Index first_query) const {
    return items_.data() + first_query / kBlock<T> * nodes_ * key_stride_;
  }
  [[nodiscard]] Index key_stride() const { return key_stride_; }
  // A block's row with a smaller total may have lost weights to underflow. An edge scales that
  // loss.
  [[nodiscard]] T safe_total(Index first_query) const {
    const T strongest = strongest_[first_query / kBlock<T>];
    return Limits<T>::kFaint * (strongest > 1 ? strongest : 1);
  }

 private:
  PackedGraph(Index nodes, Index key_stride)
      : key_stride_(key_stride),
        nodes_(nodes),
        items_(most(kBlock<T>, ceil_div(nodes, kBlock<T>) * nodes * key_stride), kUnset),
        strongest_(ceil_div(nodes, kBlock<T>)) {}

  void note_strongest(const T* graph, Index first_query) const {
    const Index end = least(first_query + kBlock<T>, nodes_) * nodes_;
    Vec<T> tops{};
    for (Index i = first_query * nodes_; i < end; i += kLanes<T>)
      tops = max(load(graph + i, end - i), tops);
    strongest_[first_query / kBlock<T>] = max_lanes(tops);
  }

  Index key_stride_, nodes_;
  Scratch<T> items_, strongest_;
};

// Its rows are the blocks of queries.
template <class T>
class GraphGradient : public SquareSum<T> {
 public:
  GraphGradient(const ThreadPool& pool, Index tasks, Index nodes, bool is_wanted)
      : SquareSum<T>(pool, tasks, is_wanted ? ceil_div(nodes, kBlock<T>) : 0, nodes * kBlock<T>) {}

  // The block's sum over all tasks. Call it once.
  [[nodiscard]] T* block_total(Index first_query) const {
    const Rows<T> block = this->of(0).from(first_query / kBlock<T>);
    this->total(first_query / kBlock<T>, block.stride, block.data);
    return block.data;
  }
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
