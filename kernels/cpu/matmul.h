// The one matrix product behind every dense loop, for operands that sit in cache.
#pragma once

#include "kernels/cpu/layout.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// The left operand is read one item at a time, so a transpose is only a swap of strides.
template <class T>
struct Left {
  const T* data;
  Index row_stride, depth_stride;
};

// Rows that may be read, or written, in whole vectors.
template <class T>
struct Rows {
  T* data;
  Index stride;
};

template <class T>
Rows<T> rows_of(const Matrix<T>& matrix, Index first = 0) {
  return {matrix[first], matrix.stride()};
}

enum class Into : std::uint8_t { kOverwrite, kAdd };

template <int Height, int Vectors, class T>
TORCH_GINAR_INLINE void multiply_tile(Index depth, Left<T> a, Rows<T> b, Rows<T> c, Into into) {
  Vec<T> sums[Height][Vectors] = {};
  Index step = 0;
  do {  // NOLINT(cppcoreguidelines-avoid-do-while): a skippable loop makes GCC spill the sums
    Vec<T> right[Vectors];
    unrolled<Vectors>([&](int v) { right[v] = load(b.data + v * kLanes<T>); });
    unrolled<Height>([&](int row) {
      const Vec<T> left = splat(a.data[row * a.row_stride]);
      unrolled<Vectors>([&](int v) { sums[row][v] += left * right[v]; });
    });
    a.data += a.depth_stride;
    b.data += b.stride;
  } while (++step < depth);
  unrolled<Height>([&](int row) {
    unrolled<Vectors>([&](int v) {
      T* target = c.data + row * c.stride + v * kLanes<T>;
      store(target, into == Into::kAdd ? sums[row][v] + load(target) : sums[row][v]);
    });
  });
}

// Runs tiles of Height rows down a strip, then lower tiles over the rows that remain.
template <int Height, int Vectors, class T>
[[gnu::noinline]] void multiply_strip(Index rows, Index depth, Left<T> a, Rows<T> b, Rows<T> c,
                                      Into into) {
  for (; rows >= Height; rows -= Height) {
    multiply_tile<Height, Vectors>(depth, a, b, c, into);
    a.data += Height * a.row_stride;
    c.data += Height * c.stride;
  }
  if constexpr (Height > 1) {
    constexpr int kLower = Height > 4 ? 4 : Height / 2;
    if (rows > 0) multiply_strip<kLower, Vectors>(rows, depth, a, b, c, into);
  }
}

// c[rows, columns] = a[rows, depth] b[depth, columns], with columns rounded up to whole vectors.
template <class T>
void multiply(Index rows, Index columns, Index depth, Left<T> a, Rows<T> b, Rows<T> c,
              Into into = Into::kOverwrite) {
  // 12 sums fit 16 registers and 24 fit 32. A strip of b this deep stays in the first cache.
  constexpr bool kManyRegisters = kVectorBytes == 64;
  constexpr Index kDepth = kManyRegisters ? 128 : 256;
  if (depth == 0 && into == Into::kOverwrite) {
    for (Index row = 0; row < rows; ++row) {
      std::memset(c.data + row * c.stride, 0, padded<T>(columns) * sizeof(T));
    }
  }
  for (Index start = 0; start < depth; start += kDepth, into = Into::kAdd) {
    const Left<T> left{a.data + start * a.depth_stride, a.row_stride, a.depth_stride};
    for (Index column = 0, width = 0; column < columns; column += width) {
      const Index rest = padded<T>(columns - column);
      width = rest == 4 * kLanes<T> ? 2 * kLanes<T> : least(rest, kBlock<T>);
      with_block_vectors<T>(width, [&]<int Vectors>() {
        constexpr int kHeight = kManyRegisters || Vectors == 1 ? 8 : 12 / Vectors;
        multiply_strip<kHeight, Vectors, T>(rows, least(kDepth, depth - start), left,
                                            {b.data + start * b.stride + column, b.stride},
                                            {c.data + column, c.stride}, into);
      });
    }
  }
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
