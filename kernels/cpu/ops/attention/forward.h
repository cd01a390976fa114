// The attention's outputs, a block of queries at a time.
#pragma once

#include "kernels/cpu/ops/attention/sample.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

template <class T>
class Forward {
 public:
  Forward(const AttentionForward& call, const PackedGraph<T>& graph)
      : call_(call),
        in_(call.in),
        graph_(graph),
        sample_(in_),
        tile_(kKeys, kBlock<T>),
        sums_(in_.channels, kBlock<T>) {}

  void run(Index sample, Index part, Index parts) {
    sample_.project(sample);
    for (Index first = part * kBlock<T>; first < in_.nodes; first += parts * kBlock<T>) {
      const Index rows = least(kBlock<T>, in_.nodes - first);
      const Index at = sample * in_.nodes + first;
      prefetch(as<T>(in_.x) + (at + in_.nodes) * in_.in_channels, rows * in_.in_channels);
      prefetch(as<T>(call_.out) + at * in_.channels, rows * in_.channels);
      with_block_vectors<T>(rows, [&]<int Vectors>() { weigh<Vectors>(first, rows); });
      finish(sample, first, rows);
    }
  }

 private:
  template <int Vectors>
  void weigh(Index first, Index rows) {
    if (sample_.slope <= 1) {
      for (Index i = 0; i < rows; i += kLanes<T>) {
        store(shift_ + i, sample_.bound(load(sample_.query_score + first + i)));
      }
      aggregate<Vectors, true>(first, rows);
      // A sparse graph can exclude the top key, and then the rest may have underflowed.
      bool safe = true;
      for (Index i = 0; i < rows; ++i) safe &= total_[i] >= graph_.safe_total(first);
      if (safe) return;
    }
    shift_by_row_maximum(first, rows);
    aggregate<Vectors, false>(first, rows);
  }

  // A key behind a faint edge counts as scoring less, which lifts its weight if it is the top one.
  void shift_by_row_maximum(Index first, Index rows) {
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> score = load(sample_.query_score + first + i);
      const T* edges = graph_.block(first) + i;
      Vec<T> top = splat(-kInfinity<T>);
      for (Index k = 0; k < sample_.keys; ++k) {
        const Vec<T> edge = load(edges + sample_.node[k] * graph_.key_stride());
        const Vec<T> pair = leaky_relu(score + sample_.key_score[k], sample_.slope);
        const Vec<T> rank = edge < Limits<T>::kFaint ? pair - Limits<T>::kLogLift : pair;
        top = edge != 0 ? max(rank, top) : top;
      }
      store(shift_ + i, top == -kInfinity<T> ? sample_.bound(score) : top);
    }
  }

  template <int Vectors, bool Factored>
  void aggregate(Index first, Index rows) {
    const typename Sample<T>::template Weights<Vectors, Factored> weights(sample_, first, shift_);
    const Matrix<T>& values = sample_.projected;
    std::memset(total_, 0, sizeof total_);
    Index key = 0;
    do {  // NOLINT(cppcoreguidelines-avoid-do-while): without keys, one empty product gives zeros
      const Index keys = least(kKeys, sample_.keys - key);
      fill_tile<Vectors>(weights, first, key, keys);
      multiply<T>(in_.channels, rows, keys, {values[0] + key, values.stride(), 1}, rows_of(tile_),
                  rows_of(sums_), key > 0 ? Into::kAdd : Into::kOverwrite);
    } while ((key += kKeys) < sample_.keys);
  }

  template <int Vectors>
  [[gnu::noinline]] void fill_tile(const auto& shared, Index first, Index key, Index keys) {
    const auto weights = shared;  // a copy cannot alias the tile, and so stays in registers
    const T* graph = graph_.block(first);
    const Index stride = graph_.key_stride();
    const Index* node = sample_.node;
    T* tile = tile_[0];
    Vec<T> total[Vectors] = {};
    for (Index k = key; k < key + keys; ++k, tile += kBlock<T>) {
      const T* edges = graph + node[k] * stride;
      Vec<T> weight[Vectors];
      unrolled<Vectors>([&](int v) { weight[v] = weights(k, v) * load(edges + v * kLanes<T>); });
      unrolled<Vectors>([&](int v) {
        store(tile + v * kLanes<T>, weight[v]);
        total[v] += weight[v];
      });
    }
    unrolled<Vectors>([&](int v) { add_to(total_ + v * kLanes<T>, total[v]); });
  }

  void finish(Index sample, Index first, Index rows) {
    const T slope = sample_.output_slope;
    T* const end = sums_[in_.channels];
    T* statistics = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> scale = reciprocal_or_zero(load(total_ + i));
      store(statistics + i, load(shift_ + i), rows - i);
      store(statistics + in_.nodes + i, scale, rows - i);
      for (T* sums = sums_[0] + i; sums < end; sums += kBlock<T>) {
        store(sums, leaky_relu(load(sums) * scale, slope));
      }
    }
    from_lanes(sums_[0], rows, in_.channels,
               as<T>(call_.out) + (sample * in_.nodes + first) * in_.channels);
  }

  const AttentionForward& call_;
  const AttentionInputs& in_;
  const PackedGraph<T>& graph_;
  Sample<T> sample_;
  Matrix<T> tile_, sums_;
  T shift_[kBlock<T>] = {};
  T total_[kBlock<T>] = {};
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
