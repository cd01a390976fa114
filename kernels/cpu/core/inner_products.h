// a b^T for operands whose long dimension is contiguous, without transposing either.
#pragma once

#include "kernels/cpu/core/rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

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
      do {  // NOLINT(cppcoreguidelines-avoid-do-while): a skippable loop makes GCC spill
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
