// Launches of matrix.cl.
#pragma once

#include "kernels/gpu/core/grids.h"

namespace torch_ginar::kernels::gpu {

struct Operand {
  const void* data;
  Index row_stride, column_stride;
  Index start = 0;
};

// a [rows, depth] times b [depth, columns], both in the accumulation type.
struct Product {
  Operand a, b;
  Index rows, columns, depth;
};

// A result goes to a buffer of the accumulation type, or to one of the tensors' type.
struct Target {
  void* wide = nullptr;
  void* narrow = nullptr;
};

// A sum that is still in parts.
struct Partial {
  const void* data;
  Index parts;
};

inline void multiply_in_parts(Launcher& gpu, const Product& product, Index part_depth,
                              Target target) {
  const auto& [a, b, rows, columns, depth] = product;
  kernel::multiply{.a = a.data,
                   .b = b.data,
                   .wide = target.wide,
                   .narrow = target.narrow,
                   .rows = rows,
                   .columns = columns,
                   .depth = depth,
                   .a_row = a.row_stride,
                   .a_depth = a.column_stride,
                   .b_depth = b.row_stride,
                   .b_column = b.column_stride,
                   .a_start = a.start,
                   .b_start = b.start,
                   .part_depth = part_depth}
      .launch(gpu,
              {ceil_div(rows, kTile) * ceil_div(columns, kTile) * ceil_div(depth, part_depth)});
}

inline void multiply(Launcher& gpu, const Product& product, Target target) {
  multiply_in_parts(gpu, product, product.depth, target);
}

// For a small result of a long sum, which alone would not fill the card.
inline Partial deep_product(Launcher& gpu, const Product& product) {
  const Index blocks = ceil_div(product.rows, kTile) * ceil_div(product.columns, kTile);
  const Parts parts(product.depth, blocks, Index{8} * kTile);
  void* products = gpu.scratch(parts.count * product.rows * product.columns);
  multiply_in_parts(gpu, product, parts.length, {.wide = products});
  return {products, parts.count};
}

inline void sum_parts(Launcher& gpu, Partial partial, Index size, Target target) {
  kernel::sum_parts{.partial = partial.data,
                    .wide = target.wide,
                    .narrow = target.narrow,
                    .size = size,
                    .parts = partial.parts}
      .launch(gpu, per_item(size));
}

// In the accumulation type. Null stays null.
inline const void* transposed(Launcher& gpu, const void* square, Index side) {
  if (square == nullptr) return nullptr;
  void* result = gpu.scratch(side * side);
  const Index tiles = ceil_div(side, kTile);
  kernel::transpose_square{.source = square, .target = result, .side = side}.launch(
      gpu, {tiles * tiles});
  return result;
}

}  // namespace torch_ginar::kernels::gpu
