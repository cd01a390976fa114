// Moves between callers' dense rows and the two scratch layouts: padded rows, and "lanes", where
// consecutive rows sit side by side in a vector so that sums over channels need no shuffles.
#pragma once

#include "kernels/cpu/workspace.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// Kernels take this many rows into lanes at once: the width of the matrix product's tile.
inline constexpr int kBlockVectors = 3;
template <class T>
inline constexpr Index kBlock = kBlockVectors * kLanes<T>;

// Calls `body.operator()<Vectors>()` with the number of vectors that hold a block's rows.
template <class T>
TORCH_GINAR_INLINE void with_block_vectors(Index rows, auto&& body) {
  if (rows > 2 * kLanes<T>) {
    body.template operator()<3>();
  } else if (rows > kLanes<T>) {
    body.template operator()<2>();
  } else {
    body.template operator()<1>();
  }
}

template <int Lanes, int Size, bool Upper>
constexpr int swapped_block_lane(int lane) {
  const bool second = (lane & Size) != 0;
  if (Upper) return second ? Lanes + lane - Size : lane;
  return second ? Lanes + lane : lane + Size;
}

// Transposes a square in registers by swapping ever smaller off-diagonal blocks.
template <class V, int Size = kWidth<V> / 2>
TORCH_GINAR_INLINE void transpose_square(V* rows) {
  unrolled<kWidth<V> / 2>([&](int pair) {
    const int row = pair / Size * 2 * Size + pair % Size;
    const V upper = rows[row];
    const V lower = rows[row + Size];
    rows[row] = shuffle<swapped_block_lane<kWidth<V>, Size, true>>(upper, lower);
    rows[row + Size] = shuffle<swapped_block_lane<kWidth<V>, Size, false>>(upper, lower);
  });
  if constexpr (Size > 1) transpose_square<V, Size / 2>(rows);
}

// Reads up to a square of `rows` by `columns` and writes its transpose, `written` items a row.
template <class T>
TORCH_GINAR_INLINE void transpose_piece(const T* source, Index source_stride, Index rows,
                                        Index columns, T* target, Index target_stride,
                                        Index written) {
  constexpr Index kSide = kLanes<T>;
  Vec<T> square[kSide];
  if (rows >= kSide && columns >= kSide) {
    unrolled<kSide>([&](int i) { square[i] = load(source + i * source_stride); });
    transpose_square(square);
    unrolled<kSide>([&](int i) { store(target + i * target_stride, square[i]); });
    return;
  }
  for (Index i = 0; i < kSide; ++i) {
    square[i] = i < rows ? load(source + i * source_stride, columns) : Vec<T>{};
  }
  transpose_square(square);
  for (Index i = 0; i < least(columns, kSide); ++i) {
    store(target + i * target_stride, square[i], written);
  }
}

// target[column][row] = source[row][column]. With `pad`, zeros fill each target row's last vector.
template <class T>
[[gnu::noinline]] void transpose(const T* source, Index source_stride, Index rows, Index columns,
                                 T* target, Index target_stride, bool pad) {
  for (Index row = 0; row < rows; row += kLanes<T>) {
    for (Index column = 0; column < columns; column += kLanes<T>) {
      transpose_piece(source + row * source_stride + column, source_stride, rows - row,
                      columns - column, target + column * target_stride + row, target_stride,
                      pad ? kLanes<T> : rows - row);
    }
  }
}

// Dense [rows, channels] to [channels][kBlock].
template <class T>
void to_lanes(const T* source, Index rows, Index channels, T* block) {
  transpose(source, channels, rows, channels, block, kBlock<T>, true);
}

// [channels][kBlock] to dense [rows, channels].
template <class T>
void from_lanes(const T* block, Index rows, Index channels, T* target) {
  transpose(block, kBlock<T>, channels, rows, target, channels, false);
}

template <class T>
TORCH_GINAR_INLINE void copy_row(const T* source, Index count, T* target) {
  for (Index i = 0; i < count; i += kLanes<T>) {
    store(target + i, load(source + i, count - i), count - i);
  }
}

template <class T>
void copy_rows(const T* source, Index source_stride, Index rows, Index columns, T* target,
               Index target_stride) {
  if (columns == kLanes<T>) {
    for (Index row = 0; row < rows; ++row)
      store(target + row * target_stride, load(source + row * source_stride));
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    copy_row(source + row * source_stride, columns, target + row * target_stride);
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
