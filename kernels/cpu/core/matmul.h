// The one matrix product behind every dense loop, for operands that sit in cache.
#pragma once

#include "kernels/cpu/core/rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// The left operand is read one item at a time, so a transpose is only a swap of strides.
template <class T>
struct Left {
  const T* data;
  Index row_stride, depth_stride;
};

enum class Into : std::uint8_t { kOverwrite, kAdd };

template <class T>
struct Product {
  Index depth;
  Left<T> a;
  Rows<const T> b;
  Rows<T> c;
  Into into;
};

template <int Height, int Vectors, class T>
TORCH_GINAR_INLINE void multiply_tile(Index depth, Left<T> a, Rows<const T> b, Rows<T> c,
                                      Into into) {
  Vec<T> sums[Height][Vectors];
  const auto step = [&](const auto& update) {
    Vec<T> right[Vectors];
    unrolled<Vectors>([&](int v) { right[v] = load(b.data + v * kLanes<T>); });
    unrolled<Height>([&](int row) {
      const Vec<T> left = splat(a.data[row * a.row_stride]);
      unrolled<Vectors>([&](int v) { update(sums[row][v], left * right[v]); });
    });
    a.data += a.depth_stride;
    b.data += b.stride;
  };
  const T* const end = b.data + depth * b.stride;
  step([](Vec<T>& sum, Vec<T> term) { sum = term; });
  while (b.data != end) step([](Vec<T>& sum, Vec<T> term) { sum += term; });
  const auto finish = [&](const auto& put) {
    unrolled<Height>([&](int row) {
      unrolled<Vectors>([&](int v) { put(c.data + v * kLanes<T>, sums[row][v]); });
      c.data += c.stride;
    });
  };
  if (into == Into::kAdd) {
    finish([](T* target, Vec<T> sum) { add_to(target, sum); });
  } else {
    finish([](T* target, Vec<T> sum) { store(target, sum); });
  }
}

// RowStride is a's, or 0 to read it from the product.
template <int Height, int Vectors, Index RowStride = 0, class T>
[[gnu::noinline]] void multiply_strip(const Product<T>& product, Index first_row, Index tiles) {
  const auto [depth, a, b, c, into] = product;
  const Index row_stride = RowStride == 0 ? a.row_stride : RowStride;
  for (Index row = first_row; tiles > 0; --tiles, row += Height) {
    multiply_tile<Height, Vectors, T>(
        depth, {a.data + row * row_stride, row_stride, a.depth_stride}, b, c.from(row), into);
  }
}

// In a strip one vector wide every multiply-add reads memory, and on Intel cores it takes a second
// issue slot unless its offset is a constant.
template <int Height, int Vectors, class T>
TORCH_GINAR_INLINE void multiply_whole_tiles(const Product<T>& product, Index tiles) {
  if constexpr (Vectors == 1) {
    if (product.a.row_stride == 1) return multiply_strip<Height, 1, 1>(product, 0, tiles);
    if (product.a.row_stride == kBlock<T>) {
      return multiply_strip<Height, 1, kBlock<T>>(product, 0, tiles);
    }
  }
  multiply_strip<Height, Vectors>(product, 0, tiles);
}

// Runs tiles of Height rows down a strip, then one lower tile over the rows that remain.
template <int Height, int Vectors, class T>
TORCH_GINAR_INLINE void multiply_rows(const Product<T>& product, Index rows) {
  const Index done = rows / Height * Height;
  if (done > 0) multiply_whole_tiles<Height, Vectors>(product, rows / Height);
  if (done == rows) return;
  [&]<int... Lower>(std::integer_sequence<int, Lower...>) {
    ((rows - done == Lower + 1 ? multiply_strip<Lower + 1, Vectors>(product, done, 1) : void()),
     ...);
  }(std::make_integer_sequence<int, Height - 1>{});
}

template <class T>
[[gnu::noinline]] void multiply_strips(Product<T>& product, Index rows, Index columns) {
  // 12 sums fit 16 registers and 24 fit 32.
  constexpr bool kManyRegisters = kVectorBytes == 64;
  for (Index rest = padded<T>(columns); rest > 0;) {
    if constexpr (kManyRegisters) {
      if (rest == 4 * kLanes<T>) {
        multiply_rows<6, 4>(product, rows);
        return;
      }
    }
    const Index width = rest == 4 * kLanes<T> ? 2 * kLanes<T> : least(rest, kBlock<T>);
    with_block_vectors<T>(width, [&]<int Vectors>() {
      multiply_rows<kManyRegisters || Vectors == 1 ? 8 : 12 / Vectors, Vectors>(product, rows);
    });
    product.b.data += width;
    product.c.data += width;
    rest -= width;
  }
}

// A strip of b this deep stays in the first cache.
inline constexpr Index kMostDepth = kVectorBytes == 64 ? 128 : 256;

template <class T>
[[gnu::noinline]] void multiply_in_passes(const Product<T>& product, Index rows, Index columns) {
  auto [depth, a, b, c, into] = product;
  if (depth == 0) {
    for (Index row = 0; row < rows && into == Into::kOverwrite; ++row) {
      std::memset(c.from(row).data, 0, padded<T>(columns) * sizeof(T));
    }
    return;
  }
  const Index pass = ceil_div(depth, ceil_div(depth, kMostDepth));
  for (Index start = 0; start < depth; start += pass, into = Into::kAdd) {
    Product<T> piece{least(pass, depth - start),
                     {a.data + start * a.depth_stride, a.row_stride, a.depth_stride},
                     b.from(start),
                     c,
                     into};
    multiply_strips(piece, rows, columns);
  }
}

// c[rows, columns] = a[rows, depth] b[depth, columns], with columns rounded up to whole vectors.
template <class T>
TORCH_GINAR_INLINE void multiply(Index rows, Index columns, Index depth, Left<T> a, Rows<const T> b,
                                 Rows<T> c, Into into = Into::kOverwrite) {
  Product<T> product{depth, a, b, c, into};
  if (depth > 0 && depth <= kMostDepth) {
    multiply_strips(product, rows, columns);
  } else {
    multiply_in_passes(product, rows, columns);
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

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
