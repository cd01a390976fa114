// The attention's values as a row for each variable, and their two scores: what the kernels that
// visit variables one at a time start from and end with.
#pragma once

#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

template <class T>
class ProjectedRows {
 public:
  static constexpr T kMasked = -kInfinity<T>;  // as a key's score

  // `in` is the inputs of either attention.
  ProjectedRows(const auto& in, Index nodes)
      : nodes(nodes),
        in_channels(in.in_channels),
        channels(in.channels),
        inputs(in.x, in.mask, nodes, in_channels),
        values(padded<T>(nodes), channels),
        score(2, channels),
        has_mask_(in.mask != nullptr),
        map_(in_channels, channels),
        node_scores_(2, nodes) {
    transpose(as<T>(in.weight), in_channels, channels, in_channels, map_[0], map_.stride(), true);
    copy_rows(as<T>(in.score), channels, 2, channels, score[0], score.stride());
  }

  [[gnu::noinline]] void project(Index sample) {
    x = inputs.load_sample(sample);
    for (Index first = 0; first < nodes; first += kRowsInCache) {
      const Index rows = least(kRowsInCache, nodes - first);
      multiply<T>(rows, channels, in_channels, {x.from(first).data, x.stride, 1}, rows_of(map_),
                  rows_of(values, first));
      for (Index row = first; row < first + rows; row += kLanes<T>) find_scores(row);
    }
    for (Index row = 0; row < nodes && has_mask_; ++row)
      node_scores_[1][row] = inputs.is_observed(row) ? node_scores_[1][row] : kMasked;
  }

  [[nodiscard]] const T* as_query() const { return node_scores_[0]; }
  [[nodiscard]] const T* as_key() const { return node_scores_[1]; }

  static constexpr Index kRowsInCache = 96;
  Index nodes, in_channels, channels;
  ObservedRows<T> inputs;
  Rows<const T> x{};
  Matrix<T> values, score;

 private:
  TORCH_GINAR_INLINE void find_scores(Index first) const {
    for (Index side = 0; side < 2; ++side) {
      Vec<T> terms[kLanes<T>] = {};
      for (Index c = 0; c < channels; c += kLanes<T>) {
        const Vec<T> factor = load(score[side] + c);
        unrolled<kLanes<T>>([&](int i) { terms[i] += factor * load(values[first + i] + c); });
      }
      store(node_scores_[side] + first, fold_square(terms));
    }
  }

  bool has_mask_;
  Matrix<T> map_, node_scores_;
};

// The caller fills the gradients for one sample's values and scores, and send_back() does the rest.
template <class T>
class ProjectedRowsGradient {
 public:
  ProjectedRowsGradient(const ProjectedRows<T>& rows, const void* weight)
      : values(padded<T>(rows.nodes), rows.channels),
        scores(2, rows.nodes),
        rows_(rows),
        weight_(weight_rows_.of(as<T>(weight), rows.channels)) {}

  [[gnu::noinline]] void send_back(T* grad_x) {
    const Index channels = rows_.channels, in_channels = rows_.in_channels;
    for (Index first = 0; first < rows_.nodes; first += kRows) {
      const Index count = least(kRows, rows_.nodes - first);
      multiply<T>(2, channels, count, {scores[0] + first, scores.stride(), 1},
                  rows_of(rows_.values, first), rows_of(grad_score_), Into::kAdd);
      multiply<T>(count, channels, 2, {scores[0] + first, 1, scores.stride()}, rows_of(rows_.score),
                  rows_of(values, first), Into::kAdd);
      for (Index row = first; row < first + count; ++row) {
        if (!rows_.inputs.is_observed(row))
          std::memset(values[row], 0, values.stride() * sizeof(T));
      }
      multiply<T>(channels, in_channels, count, {values[first], 1, values.stride()},
                  rows_.x.from(first), rows_of(grad_weight_), Into::kAdd);
      grad_rows_.write(grad_x + first * in_channels, count, [&](Rows<T> target) {
        multiply<T>(count, in_channels, channels, {values[first], values.stride(), 1}, weight_,
                    target);
      });
    }
  }

  void store_parameter_gradients(T* weight, T* score) const {
    copy_rows(grad_weight_[0], grad_weight_.stride(), rows_.channels, rows_.in_channels, weight,
              rows_.in_channels);
    copy_rows(grad_score_[0], grad_score_.stride(), 2, rows_.channels, score, rows_.channels);
  }

  Matrix<T> values, scores;  // the scores as a query, then as a key

 private:
  static constexpr Index kRows = ProjectedRows<T>::kRowsInCache;
  const ProjectedRows<T>& rows_;
  Matrix<T> grad_weight_{rows_.channels, rows_.in_channels}, grad_score_{2, rows_.channels};
  WholeRows<T> grad_rows_{kRows, rows_.in_channels},
      weight_rows_{rows_.channels, rows_.in_channels};
  Rows<const T> weight_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
