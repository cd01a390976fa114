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

// Adds them to a dense [rows, columns] array.
template <class T>
void add_rows(Rows<T> source, Index rows, Index columns, T* target) {
  for (Index row = 0; row < rows; ++row, source.data += source.stride, target += columns) {
    for (Index i = 0; i < columns; i += kLanes<T>) {
      store(target + i, load(target + i, columns - i) + load(source.data + i), columns - i);
    }
  }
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
  const Index pass = depth > kDepth ? ceil_div(depth, ceil_div(depth, kDepth)) : depth;
  for (Index start = 0; start < depth; start += pass, into = Into::kAdd) {
    const Left<T> left{a.data + start * a.depth_stride, a.row_stride, a.depth_stride};
    for (Index column = 0, width = 0; column < columns; column += width) {
      const Index rest = padded<T>(columns - column);
      width = rest == 4 * kLanes<T> ? 2 * kLanes<T> : least(rest, kBlock<T>);
      with_block_vectors<T>(width, [&]<int Vectors>() {
        constexpr int kHeight = kManyRegisters || Vectors == 1 ? 8 : 12 / Vectors;
        multiply_strip<kHeight, Vectors, T>(rows, least(pass, depth - start), left,
                                            {b.data + start * b.stride + column, b.stride},
                                            {c.data + column, c.stride}, into);
      });
    }
  }
}

// A right operand that serves many products, laid out as [strip][depth][kBlock] to be read in
// order.
template <class T>
class Strips {
 public:
  // `source` is [depth, columns], or with `transposed` [columns, depth].
  Strips(const T* source, Index depth, Index columns, bool transposed)
      : depth_(depth), columns_(columns), items_(round_up(columns, kBlock<T>) * depth) {
    for (Index first = 0; first < columns; first += kBlock<T>) {
      const Index width = least(kBlock<T>, columns - first);
      if (transposed) {
        to_lanes(source + first * depth, width, depth, items_ + first * depth);
      } else {
        copy_rows(source + first, columns, depth, width, items_ + first * depth, kBlock<T>);
      }
    }
  }

  // c[rows, columns] = a[rows, depth] times these.
  void multiply(Index rows, Left<T> a, Rows<T> c) const {
    for (Index first = 0; first < columns_; first += kBlock<T>) {
      TORCH_GINAR_ISA::multiply<T>(rows, least(kBlock<T>, columns_ - first), depth_, a,
                                   {items_ + first * depth_, kBlock<T>},
                                   {c.data + first, c.stride});
    }
  }

 private:
  Index depth_, columns_;
  Scratch<T> items_;
};

template <int Height, int Width, class T>
[[gnu::noinline]] void add_inner_tiles(Index a_rows, Index b_rows, Index columns, Rows<T> a,
                                       Rows<T> b, Rows<Vec<T>> c) {
  for (; a_rows >= Height;
       a_rows -= Height, a.data += Height * a.stride, c.data += Height * c.stride) {
    Index j = 0;
    for (; j + Width <= b_rows; j += Width) {
      const T* others = b.data + j * b.stride;
      Vec<T> sums[Height][Width] = {};
      Index column = 0;
      do {  // NOLINT(cppcoreguidelines-avoid-do-while): as in multiply_tile
        Vec<T> right[Width];
        unrolled<Width>([&](int v) { right[v] = load(others + v * b.stride + column); });
        unrolled<Height>([&](int row) {
          const Vec<T> left = in_register(load(a.data + row * a.stride + column));
          unrolled<Width>([&](int v) { sums[row][v] += left * right[v]; });
        });
      } while ((column += kLanes<T>) < columns);
      unrolled<Height>([&](int row) {
        unrolled<Width>([&](int v) { c.data[row * c.stride + j + v] += sums[row][v]; });
      });
    }
    if constexpr (Width > 1) {
      if (j < b_rows) {
        add_inner_tiles<Height, Width - 1, T>(Height, b_rows - j, columns, a,
                                              {b.data + j * b.stride, b.stride},
                                              {c.data + j, c.stride});
      }
    }
  }
  if constexpr (Height > 1) {
    if (a_rows > 0) add_inner_tiles<1, Width>(a_rows, b_rows, columns, a, b, c);
  }
}

// Adds the inner product of a's row i and b's row j, over whole vectors, to the lanes of c[i][j].
template <class T>
void add_inner_products(Index a_rows, Index b_rows, Index columns, Rows<T> a, Rows<T> b,
                        Rows<Vec<T>> c) {
  add_inner_tiles<4, 3>(a_rows, b_rows, columns, a, b, c);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
