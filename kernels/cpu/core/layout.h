// Moves between callers' dense rows and the two scratch layouts: padded rows, and "lanes", where
// consecutive rows sit side by side in a vector so that sums over channels need no shuffles.
#pragma once

#include "kernels/cpu/core/workspace.h"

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

template <int Lanes, bool Upper>
constexpr int zipped_lane(int lane) {
  return (lane & ~3) + (lane & 3) / 2 + (Upper ? 0 : 2) + (lane & 1) * Lanes;
}

// Transposes a square in registers by swapping ever smaller off-diagonal blocks. Blocks of four
// floats are zipped twice instead, which takes one instruction for each row and round.
template <class V, int Size = kWidth<V> / 2>
TORCH_GINAR_INLINE void transpose_square(V* rows) {
  constexpr int kSide = kWidth<V>;
  if constexpr (kIsFloat<Element<V>> && Size == 2) {
    unrolled<2 * kSide / 4>([&](int round) {
      V* four = rows + round / 2 * 4;
      const V old[4] = {four[0], four[1], four[2], four[3]};
      unrolled<2>([&](Index i) {
        four[2 * i] = shuffle<zipped_lane<kSide, true>>(old[i], old[i + 2]);
        four[2 * i + 1] = shuffle<zipped_lane<kSide, false>>(old[i], old[i + 2]);
      });
    });
  } else {
    unrolled<kSide / 2>([&](int pair) {
      const int row = pair / Size * 2 * Size + pair % Size;
      const V upper = rows[row];
      const V lower = rows[row + Size];
      rows[row] = shuffle<swapped_block_lane<kSide, Size, true>>(upper, lower);
      rows[row + Size] = shuffle<swapped_block_lane<kSide, Size, false>>(upper, lower);
    });
    if constexpr (Size > 1) transpose_square<V, Size / 2>(rows);
  }
}

// Reads less than a square, of `rows` by `columns`, and writes its transpose, `written` items a
// row.
template <class T>
[[gnu::noinline]] void transpose_edge(const T* source, Index source_stride, Index rows,
                                      Index columns, T* target, Index target_stride,
                                      Index written) {
  Vec<T> square[kLanes<T>];
  unrolled<kLanes<T>>(
      [&](int i) { square[i] = i < rows ? load(source + i * source_stride, columns) : Vec<T>{}; });
  transpose_square(square);
  unrolled<kLanes<T>>([&](int i) {
    if (i < columns) store(target + i * target_stride, square[i], written);
  });
}

// target[column][row] = source[row][column]. With `pad`, zeros fill each target row's last vector.
template <class T>
TORCH_GINAR_INLINE void transpose_inline(const T* source, Index source_stride, Index rows,
                                         Index columns, T* target, Index target_stride, bool pad) {
  constexpr Index kSide = kLanes<T>;
  for (Index row = 0; row < rows; row += kSide) {
    const T* from = source + row * source_stride;
    T* to = target + row;
    Index rest = columns;
    for (; rest >= kSide && rows - row >= kSide;
         rest -= kSide, from += kSide, to += kSide * target_stride) {
      Vec<T> square[kSide];
      unrolled<kSide>([&](int i) { square[i] = load(from + i * source_stride); });
      transpose_square(square);
      unrolled<kSide>([&](int i) { store(to + i * target_stride, square[i]); });
    }
    for (; rest > 0; rest -= kSide, from += kSide, to += kSide * target_stride) {
      transpose_edge(from, source_stride, rows - row, rest, to, target_stride,
                     pad ? kSide : rows - row);
    }
  }
}

template <class T>
[[gnu::noinline]] void transpose(const T* source, Index source_stride, Index rows, Index columns,
                                 T* target, Index target_stride, bool pad) {
  transpose_inline(source, source_stride, rows, columns, target, target_stride, pad);
}

// Dense [rows, channels] to [channels][kBlock].
template <class T>
[[gnu::noinline]] void to_lanes(const T* source, Index rows, Index channels, T* block) {
  transpose_inline(source, channels, rows, channels, block, kBlock<T>, true);
}

// [channels][kBlock] to dense [rows, channels].
template <class T>
[[gnu::noinline]] void from_lanes(const T* block, Index rows, Index channels, T* target) {
  transpose_inline(block, kBlock<T>, channels, rows, target, channels, false);
}

// Lane i of the result is the sum of the lanes of rows[i], out of 2 Size. Each round folds the
// vectors' halves and packs two of them into one.
template <class V, int Size = kWidth<V> / 2>
TORCH_GINAR_INLINE V fold_square(V* rows) {
  unrolled<Size>([&](int i) {
    rows[i] = shuffle<swapped_block_lane<kWidth<V>, Size, true>>(rows[i], rows[i + Size]) +
              shuffle<swapped_block_lane<kWidth<V>, Size, false>>(rows[i], rows[i + Size]);
  });
  if constexpr (Size > 1) return fold_square<V, Size / 2>(rows);
  return rows[0];
}

// The same for at most `count` vectors, which stay as they are.
template <class V>
TORCH_GINAR_INLINE V sum_each(const V* vectors, Index count) {
  V square[kWidth<V>];
  unrolled<kWidth<V>>([&](int i) { square[i] = i < count ? vectors[i] : V{}; });
  return fold_square(square);
}

// Calls `body(row, column, count)` for each vector of a [rows, columns] array.
template <class T>
TORCH_GINAR_INLINE void for_each_vector(Index rows, Index columns, const auto& body) {
  for (Index column = 0; column < columns; column += kLanes<T>) {
    if (columns - column >= kLanes<T>) {
      for (Index row = 0; row < rows; ++row) body(row, column, kLanes<T>);
    } else {
      for (Index row = 0; row < rows; ++row) body(row, column, columns - column);
    }
  }
}

// Calls `body(offset, count)` for each vector of a run of items.
template <class T>
TORCH_GINAR_INLINE void for_each_vector(Index size, const auto& body) {
  Index i = 0;
  for (; i + kLanes<T> <= size; i += kLanes<T>) body(i, kLanes<T>);
  if (i < size) body(i, size - i);
}

template <class T>
TORCH_GINAR_INLINE void add_row(const T* source, Index size, T* target) {
  for_each_vector<T>(size, [=](Index i, Index count) {
    store(target + i, load(target + i, count) + load(source + i, count), count);
  });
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
  if (source_stride == columns && target_stride == columns) {
    std::memcpy(target, source, rows * columns * sizeof(T));
  } else if (columns > kBlock<T> || columns % kLanes<T> != 0) {
    for (Index row = 0; row < rows; ++row) {
      copy_row(source + row * source_stride, columns, target + row * target_stride);
    }
  } else {
    with_block_vectors<T>(columns, [&]<int Vectors>() {
      for (Index row = 0; row < rows; ++row, source += source_stride, target += target_stride) {
        unrolled<Vectors>(
            [&](int v) { store(target + v * kLanes<T>, load(source + v * kLanes<T>)); });
      }
    });
  }
}

// Kernels compute for long between short reads, so the hardware prefetcher never gets ahead.
template <class T>
TORCH_GINAR_INLINE void prefetch(const T* start, Index count) {
  for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(start + i, 0, 2);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
