// Views of rows that end on whole vectors, as the matrix products take them.
#pragma once

#include "kernels/cpu/core/layout.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// Rows that may be read, or written, in whole vectors.
template <class T>
struct Rows {
  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts.
  operator Rows<const T>() const
    requires(!std::is_const_v<T>)
  {
    return {data, stride};
  }
  [[nodiscard]] Rows from(Index row) const { return {data + row * stride, stride}; }

  T* data;
  Index stride;
};

template <class T>
Rows<T> rows_of(const Matrix<T>& matrix, Index first = 0) {
  return {matrix[first], matrix.stride()};
}

// A caller's dense rows as a right operand or a result. They are copied only if they end inside a
// vector.
template <class T>
class WholeRows {
 public:
  WholeRows(Index rows, Index columns)
      : columns_(columns), copy_(columns % kLanes<T> != 0 ? rows : 0, columns) {}

  [[nodiscard]] Rows<const T> of(const T* source, Index rows) const {
    if (columns_ % kLanes<T> == 0) return {source, columns_};
    copy_rows(source, columns_, rows, columns_, copy_[0], copy_.stride());
    return rows_of(copy_);
  }

  // Calls `fill(rows)`, which writes whole vectors.
  TORCH_GINAR_INLINE void write(T* target, Index rows, const auto& fill) const {
    const bool whole = columns_ % kLanes<T> == 0;
    fill(whole ? Rows<T>{target, columns_} : rows_of(copy_));
    if (!whole) copy_rows(copy_[0], copy_.stride(), rows, columns_, target, columns_);
  }

 private:
  Index columns_;
  Matrix<T> copy_;
};

// One sample's rows in whole vectors, with zeros where the mask drops them.
template <class T>
class ObservedRows {
 public:
  ObservedRows(const void* x, const void* mask, Index nodes, Index columns)
      : x_(as<T>(x)),
        mask_(as<std::uint8_t>(mask)),
        nodes_(nodes),
        columns_(columns),
        is_copied_(mask != nullptr || columns % kLanes<T> != 0),
        copy_(is_copied_ ? nodes : 0, columns) {}

  Rows<const T> load_sample(Index sample) {
    const T* x = x_ + sample * nodes_ * columns_;
    seen_ = mask_ != nullptr ? mask_ + sample * nodes_ : nullptr;
    if (!is_copied_) return {x, columns_};
    for_each_vector<T>(nodes_, columns_, [&](Index row, Index c, Index count) {
      store(copy_[row] + c, is_observed(row) ? load(x + row * columns_ + c, count) : Vec<T>{});
    });
    return rows_of(copy_);
  }
  [[nodiscard]] bool is_observed(Index row) const { return seen_ == nullptr || seen_[row] != 0; }

 private:
  const T* x_;
  const std::uint8_t *mask_, *seen_ = nullptr;
  Index nodes_, columns_;
  bool is_copied_;
  Matrix<T> copy_;
};

// Adds them to a dense [rows, columns] array.
template <class T>
void add_rows(Rows<const T> source, Index rows, Index columns, T* target) {
  for (Index row = 0; row < rows; ++row, source.data += source.stride, target += columns) {
    add_row(source.data, columns, target);
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
