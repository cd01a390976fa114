// A block's piece of a product of two matrices in global memory.

#define LEFT_TILE TILE_SIZE(BLOCK, GROUP)
#define RIGHT_TILE TILE_SIZE(OTHERS, GROUP)

// sums[BLOCK, OTHERS] += a piece of a b, over the depths [begin, end). A transposed matrix is
// stored with its axes swapped. `end` is a multiple of GROUP, or the whole depth.
DEVICE void add_matrix_product(real* sums, Matrix a, bool a_is_transposed, Matrix b,
                               bool b_is_transposed, index_t first_row, index_t first_column,
                               index_t begin, index_t end, LOCAL real* left, LOCAL real* right) {
  const int rows = count_inside(first_row, a_is_transposed ? a.columns : a.rows, BLOCK);
  const Factor a_plain = {left, GROUP, false};
  const Factor a_swapped = {left, BLOCK, true};
  const Factor b_plain = {right, OTHERS, false};
  const Factor b_swapped = {right, GROUP, true};
  ROLLED
  for (index_t first = begin; first < end; first += GROUP) {
    if (a_is_transposed) {
      fill_tile(left, GROUP, BLOCK, a, first, first_row);
    } else {
      fill_tile(left, BLOCK, GROUP, a, first_row, first);
    }
    if (b_is_transposed) {
      fill_tile(right, OTHERS, GROUP, b, first_column, first);
    } else {
      fill_tile(right, GROUP, OTHERS, b, first, first_column);
    }
    BARRIER();
    // Four copies, so that each knows its registers' order when it is compiled.
    if (a_is_transposed && b_is_transposed) {
      add_tile_product(sums, rows, OTHERS, GROUP, a_swapped, b_swapped);
    } else if (a_is_transposed) {
      add_tile_product(sums, rows, OTHERS, GROUP, a_swapped, b_plain);
    } else if (b_is_transposed) {
      add_tile_product(sums, rows, OTHERS, GROUP, a_plain, b_swapped);
    } else {
      add_tile_product(sums, rows, OTHERS, GROUP, a_plain, b_plain);
    }
    BARRIER();
  }
}

// Block `number` of those that cover results of one shape, one result after another.
typedef struct {
  index_t row, column, result;
} Corner;

DEVICE Corner corner_of(index_t number, index_t rows, index_t columns) {
  const unsigned across = (unsigned)ceil_div(columns, OTHERS);
  const unsigned down = (unsigned)ceil_div(rows, BLOCK);
  Corner corner;
  corner.column = (index_t)((unsigned)number % across) * OTHERS;
  corner.row = (index_t)((unsigned)number / across % down) * BLOCK;
  corner.result = (unsigned)number / across / down;
  return corner;
}
