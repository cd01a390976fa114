// The attention's gradients. The weights are recomputed from each row's shift.
#pragma once

#include "kernels/cpu/ops/attention/sample.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

template <class T>
class Backward {
 public:
  // `grad_graph` is laid out like PackedGraph, or null. Its entries have `samples` terms in all.
  Backward(const AttentionBackward& call, const PackedGraph<T>& graph, T* grad_graph, Index samples)
      : call_(call),
        in_(call.in),
        graph_(graph),
        grad_graph_(grad_graph),
        largest_term_(largest_gradient_term<T>(samples)),
        sample_(in_),
        grad_projection_(in_.channels + 2, in_.in_channels),
        tile_(kKeys, kBlock<T>),
        grad_lanes_(in_.channels, kBlock<T>),
        grad_rows_(kBlock<T>, in_.channels),
        grad_projected_(in_.nodes, in_.channels + 2),
        grad_x_(in_.nodes, in_.in_channels),
        grad_key_score_(in_.nodes),
        grad_query_score_(padded<T>(in_.nodes)) {}

  // A sample takes this, then add_blocks until each block has had its turn, then finish.
  void start(Index sample) {
    sample_.project(sample);
    grad_projected_.clear();
    grad_key_score_.clear();
    grad_query_score_.clear();
  }

  // Of the blocks of queries from `begin` to `end`, those that are this part's.
  void add_blocks(Index sample, Index part, Index parts, Index begin, Index end, const T* grad_x) {
    for (Index block = begin; block < end; ++block) {
      if (block % parts != part) continue;
      const Index first = block * kBlock<T>;
      const Index rows = least(kBlock<T>, in_.nodes - first);
      const Index at = sample * in_.nodes + first;
      const bool factored = load_upstream(sample, first, rows);
      prefetch(as<T>(call_.out) + (at + rows) * in_.channels, kBlock<T> * in_.channels);
      prefetch(as<T>(call_.grad_out) + (at + rows) * in_.channels, kBlock<T> * in_.channels);
      with_block_vectors<T>(rows, [&]<int Vectors>() {
        factored ? through_block<Vectors, true>(first, rows)
                 : through_block<Vectors, false>(first, rows);
      });
      prefetch(as<T>(in_.x) + (at + in_.nodes) * in_.in_channels, rows * in_.in_channels);
      prefetch(grad_x + at * in_.in_channels, rows * in_.in_channels);
    }
  }

  void finish(Index sample, T* grad_x) {
    through_projection(grad_x + sample * in_.nodes * in_.in_channels);
  }

  void store_parameter_gradients(T* weight, T* score) const {
    send_back(in_, grad_projection_, weight, score);
  }

 private:
  template <int Vectors, bool Factored>
  void through_block(Index first, Index rows) {
    const typename Sample<T>::template Weights<Vectors, Factored> weights(sample_, first, shift_);
    const Matrix<T>& values = sample_.projected;
    for (Index key = 0; key < sample_.keys; key += kKeys) {
      const Index keys = least(kKeys, sample_.keys - key);
      multiply<T>(keys, rows, in_.channels, {values[0] + key, 1, values.stride()},
                  rows_of(grad_lanes_), rows_of(tile_));
      through_weights<Vectors, Factored>(weights, first, key, keys);
      multiply<T>(keys, in_.channels, rows, {tile_[0], kBlock<T>, 1}, rows_of(grad_rows_),
                  rows_of(grad_projected_, key), Into::kAdd);
    }
  }

  // Takes the gradient back through the activation and the division by the row's total.
  // Returns whether the block's shifts allow factored weights.
  bool load_upstream(Index sample, Index first, Index rows) {
    const Index channels = in_.channels;
    const T slope = sample_.output_slope;
    const T* out = as<T>(call_.out) + (sample * in_.nodes + first) * channels;
    const T* grad_out = as<T>(call_.grad_out) + (sample * in_.nodes + first) * channels;
    const T* shifts = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    const T* scales = shifts + in_.nodes;
    const Rows<T> grad_rows = rows_of(grad_rows_);
    Vec<T> averages[kBlock<T>];
    for_each_vector<T>(rows, channels, [=, &averages](Index i, Index c, Index count) {
      const Vec<T> value = load(out + i * channels + c, count);
      const Vec<T> grad = load(grad_out + i * channels + c, count) * scales[i];
      averages[i] = c > 0 ? averages[i] + grad * value : grad * value;
      store(grad_rows.from(i).data + c, value > 0 ? grad : grad * slope);
    });
    transpose(grad_rows.data, grad_rows.stride, rows, channels, grad_lanes_[0], kBlock<T>, true);
    bool factored = sample_.slope <= 1;
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> bound = sample_.bound(load(sample_.query_score + first + i));
      const Vec<T> shift = first_lanes<T>(rows - i) ? load(shifts + i, rows - i) : bound;
      factored &= max_lanes(bound - shift) <= 1;
      store(shift_ + i, shift);
      store(average_ + i, sum_each(averages + i, rows - i));
    }
    return factored;
  }

  // The tile comes in as the gradient for each weight and leaves as the weights. Factored
  // weights belong to rows that are not faint, where nothing can overflow.
  template <int Vectors, bool Factored>
  [[gnu::noinline]] void through_weights(const auto& shared, Index first, Index key, Index keys) {
    const auto weights = shared;
    const T* graph = graph_.block(first);
    const Index stride = graph_.key_stride();
    const Index* node = sample_.node;
    T* grad_graph = grad_graph_ != nullptr ? grad_graph_ + first * in_.nodes : nullptr;
    T* tile = tile_[0];
    Vec<T>* grad_keys = grad_key_score_;
    Vec<T> grad_query[Vectors] = {};
    for (Index k = key; k < key + keys; ++k, tile += kBlock<T>) {
      const Index edges = node[k] * stride;
      const T threshold = -weights.key_score[k];
      Vec<T> grad_key = grad_keys[k];
      unrolled<Vectors>([&](int v) {
        const Index i = v * kLanes<T>;
        const Vec<T> weight = weights(k, v);
        const Vec<T> edge = load(graph + edges + i);
        const Vec<T> grad = load(tile + i) - load(average_ + i);
        if (grad_graph != nullptr) {
          add_to(grad_graph + edges + i,
                 Factored ? weight * grad : saturated(weight * grad, largest_term_));
        }
        const Vec<T> on_edge = weight * edge;
        store(tile + i, on_edge);
        const Vec<T> gain = weights.score[v] > threshold ? on_edge : on_edge * weights.slope;
        grad_query[v] += grad * gain;
        grad_key += grad * gain;
      });
      grad_keys[k] = grad_key;
    }
    unrolled<Vectors>(
        [&](int v) { add_to(grad_query_score_ + first + v * kLanes<T>, grad_query[v]); });
  }

  void through_projection(T* grad_x) {
    const Index keys = sample_.keys;
    const Index channels = in_.in_channels;
    const Index outputs = in_.channels + 2;
    const Index* node = sample_.node;
    const Rows<T> scores{grad_projected_[0] + in_.channels, grad_projected_.stride()};
    for (Index k = 0; k < keys; k += kLanes<T>) {
      const Vec<T> key_scores = sum_each(grad_key_score_ + k, keys - k);
      for (Index i = 0; i < least(kLanes<T>, keys - k); ++i) {
        scores.from(k + i).data[0] = grad_query_score_[node[k + i]];
        scores.from(k + i).data[1] = key_scores[i];
      }
    }
    multiply<T>(outputs, channels, keys, {grad_projected_[0], 1, grad_projected_.stride()},
                sample_.x, rows_of(grad_projection_), Into::kAdd);
    const bool in_place = keys == in_.nodes && channels % kLanes<T> == 0;
    const Rows<T> rows = in_place ? Rows<T>{grad_x, channels} : rows_of(grad_x_);
    multiply<T>(keys, channels, outputs, {grad_projected_[0], grad_projected_.stride(), 1},
                rows_of(sample_.projection), rows);
    if (in_place) return;
    std::memset(grad_x, 0, in_.nodes * channels * sizeof(T));
    for_each_vector<T>(keys, channels, [=](Index k, Index c, Index count) {
      store(grad_x + node[k] * channels + c, load(rows.from(k).data + c), count);
    });
  }

  const AttentionBackward& call_;
  const AttentionInputs& in_;
  const PackedGraph<T>& graph_;
  T* grad_graph_;
  T largest_term_;
  Sample<T> sample_;
  Matrix<T> grad_projection_, tile_, grad_lanes_, grad_rows_;
  Matrix<T> grad_projected_, grad_x_;
  Scratch<Vec<T>> grad_key_score_;
  Scratch<T> grad_query_score_;
  T shift_[kBlock<T>] = {};
  T average_[kBlock<T>] = {};
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
