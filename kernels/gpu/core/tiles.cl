// Matrices in global memory, their tiles in shared memory, and products of tiles in registers.
//
// A block's result has BLOCK rows. A thread holds four neighbouring rows of it and, of each GROUP
// of 16 columns, four neighbouring ones: a *quad*. So four threads share a row.
// The quad for a thread's row r in group g is at `sums + 16 g + 4 r`.

#define FOR_ROWS(r) FOR_UNROLLED (r, 4)
#define FOR_QUAD(c) FOR_UNROLLED (c, 4)
#define QUAD_OF(sums, group, r) ((sums) + (size_t)(GROUP * (group) + 4 * (r)))

DEVICE int my_row(int r) { return (THREAD_ID & ~3) + r; }
DEVICE int my_column(int group) { return GROUP * group + (THREAD_ID & 3) * 4; }

// Visits this thread's quads of rows that have `columns` columns.
// NOLINTBEGIN(bugprone-macro-parentheses): `column` is declared, not evaluated.
#define FOR_MY_QUADS(column, columns, r) \
  ROLLED for (index_t column = my_column(0); column < (columns); column += GROUP) FOR_ROWS (r)
// NOLINTEND(bugprone-macro-parentheses)

// Each four rows start four words later, which spreads the rows that a warp reads over the banks.
#define TILE_SIZE(rows, columns) ((rows) * ((columns) + 1))
DEVICE int in_tile(int row, int column, int columns) { return row * columns + (row & ~3) + column; }

// It reads as zero past its ends, in the rows that `mask` drops, and if it has no buffer.
typedef struct {
  GLOBAL const void* buffer;
  GLOBAL const flag_t* mask;
  index_t start, stride, rows, columns;
  bool is_wide;  // it holds `real`, and not `store_t`
} Matrix;

// Of a kernel's INPUT or OUTPUT.
#define MATRIX(name, rows, columns) \
  {name##_buffer, NONE, name##_start, name##_stride, rows, columns, name##_is_wide != 0}
#define WIDE_MATRIX(buffer, rows, columns) {buffer, NONE, 0, columns, rows, columns, true}
#define NARROW_MATRIX(buffer, rows, columns) {buffer, NONE, 0, columns, rows, columns, false}

DEVICE bool holds_reals(Matrix matrix) { return sizeof(store_t) == sizeof(real) || matrix.is_wide; }

DEVICE real entry_at(Matrix matrix, index_t at) {
  return holds_reals(matrix) ? ((GLOBAL const real*)matrix.buffer)[at]
                             : load((GLOBAL const store_t*)matrix.buffer, at);
}

DEVICE void put_entry_at(Matrix matrix, index_t at, real value) {
  if (holds_reals(matrix)) {
    ((GLOBAL real*)matrix.buffer)[at] = value;
  } else {
    store((GLOBAL store_t*)matrix.buffer, at, value);
  }
}

DEVICE index_t position(Matrix matrix, index_t row, index_t column) {
  return matrix.start + row * matrix.stride + column;
}

// For an entry that is known to exist.
DEVICE real entry(Matrix matrix, index_t row, index_t column) {
  return entry_at(matrix, position(matrix, row, column));
}

// Whether its quads can move in one instruction each.
DEVICE bool has_aligned_quads(Matrix matrix) {
  const size_t quad_bytes = 4 * (holds_reals(matrix) ? sizeof(real) : sizeof(store_t));
  return (size_t)matrix.buffer % quad_bytes == 0 && ((matrix.start | matrix.stride) & 3) == 0;
}

DEVICE void aligned_quad_at(real* quad, Matrix matrix, index_t at) {
  if (holds_reals(matrix)) {
    load_wide_quad(quad, (GLOBAL const real*)matrix.buffer + at);
  } else {
    load_quad(quad, (GLOBAL const store_t*)matrix.buffer + at);
  }
}

DEVICE void put_aligned_quad_at(Matrix matrix, index_t at, const real* quad) {
  if (holds_reals(matrix)) {
    store_wide_quad((GLOBAL real*)matrix.buffer + at, quad);
  } else {
    store_quad((GLOBAL store_t*)matrix.buffer + at, quad);
  }
}

// Here and below, a column is a multiple of four.
DEVICE void read_quad(real* quad, Matrix matrix, index_t row, index_t column) {
  FOR_QUAD (c) quad[c] = 0;
  if (!matrix.buffer || row >= matrix.rows || !is_observed(matrix.mask, row)) return;
  const index_t at = position(matrix, row, column);
  if (has_aligned_quads(matrix) && column + 4 <= matrix.columns) {
    aligned_quad_at(quad, matrix, at);
    return;
  }
  FOR_QUAD (c) {
    if (column + c < matrix.columns) quad[c] = entry_at(matrix, at + c);
  }
}

DEVICE void add_quad(real* quad, Matrix matrix, index_t row, index_t column) {
  real term[4];
  read_quad(term, matrix, row, column);
  FOR_QUAD (c) quad[c] += term[c];
}

DEVICE void write_quad(Matrix matrix, index_t row, index_t column, const real* quad) {
  if (!matrix.buffer || row >= matrix.rows) return;
  const index_t at = position(matrix, row, column);
  if (!has_aligned_quads(matrix) || column + 4 > matrix.columns) {
    FOR_QUAD (c) {
      if (column + c < matrix.columns) put_entry_at(matrix, at + c, quad[c]);
    }
  } else {
    put_aligned_quad_at(matrix, at, quad);
  }
}

// These two take a thread's part of a result that has `columns` columns.
DEVICE void add_to_sums(real* sums, int columns, Matrix matrix, index_t first_row,
                        index_t first_column) {
  FOR_UNROLLED (group, columns / GROUP) {
    FOR_ROWS (r) {
      add_quad(QUAD_OF(sums, group, r), matrix, first_row + my_row(r),
               first_column + my_column(group));
    }
  }
}

DEVICE void write_sums(Matrix matrix, index_t first_row, index_t first_column, const real* sums,
                       int columns) {
  FOR_UNROLLED (group, columns / GROUP) {
    FOR_ROWS (r) {
      write_quad(matrix, first_row + my_row(r), first_column + my_column(group),
                 QUAD_OF(sums, group, r));
    }
  }
}

// How many of the `most` rows or columns from `first` on come before `end`.
DEVICE int count_inside(index_t first, index_t end, int most) {
  return first < end ? (int)least(most, end - first) : 0;
}

// The whole block copies a piece of a matrix.
DEVICE void fill_tile(LOCAL real* tile, int rows, int columns, Matrix source, index_t first_row,
                      index_t first_column) {
  const int rows_inside = source.buffer ? count_inside(first_row, source.rows, rows) : 0;
  const int columns_inside = count_inside(first_column, source.columns, columns);
  const index_t corner = position(source, first_row, first_column);
  const int column = (int)((unsigned)THREAD_ID * 4 % columns);
  const int top_row = (int)((unsigned)THREAD_ID * 4 / columns);
  const int rows_apart = 4 * BLOCK / columns;
  if (has_aligned_quads(source) && columns_inside % 4 == 0) {
    FOR_UNROLLED (turn, rows / rows_apart) {
      const int row = top_row + turn * rows_apart;
      real quad[4] = {0};
      if (row < rows_inside && column < columns_inside && is_observed(source.mask, first_row + row))
        aligned_quad_at(quad, source, corner + row * source.stride + column);
      store_shared_quad(tile + in_tile(row, column, columns), quad);
    }
    return;
  }
  ROLLED
  for (int row = top_row; row < rows; row += rows_apart) {
    const bool exists = row < rows_inside && is_observed(source.mask, first_row + row);
    const index_t at = corner + row * source.stride + column;
    real quad[4];
    FOR_QUAD (c) quad[c] = exists && column + c < columns_inside ? entry_at(source, at + c) : 0;
    store_shared_quad(tile + in_tile(row, column, columns), quad);
  }
}

// A tile as a factor of a product. A transposed one is stored with its two axes swapped.
typedef struct {
  LOCAL const real* tile;
  int columns;  // as it is stored
  bool is_transposed;
} Factor;

// piece[4 i + j] = factor[row + i, column + j]
DEVICE void load_piece(real* piece, Factor factor, int row, int column) {
  FOR_UNROLLED (line, 4) {
    real quad[4];
    const int at = factor.is_transposed ? in_tile(column, row, factor.columns)
                                        : in_tile(row, column, factor.columns);
    load_shared_quad(quad, factor.tile + (at + line * factor.columns));
    FOR_QUAD (c) piece[factor.is_transposed ? 4 * c + line : 4 * line + c] = quad[c];
  }
}

// sums[rows, columns] += a[rows, depth] b[depth, columns]. Each sum takes its terms in order, so
// it comes to the same bits in any kernel, and with its factors swapped.
DEVICE void add_tile_product(real* sums, int rows, int columns, int depth, Factor a, Factor b) {
  if (my_row(0) >= rows) return;
  FOR_UNROLLED (step, depth / 4) {
    real left[16];
    load_piece(left, a, my_row(0), 4 * step);
    FOR_UNROLLED (group, columns / GROUP) {
      real right[16];
      load_piece(right, b, 4 * step, my_column(group));
      FOR_UNROLLED (k, 4) {
        FOR_ROWS (r) {
          real* quad = QUAD_OF(sums, group, r);
          FOR_QUAD (c) quad[c] = MULTIPLY_ADD(left[4 * r + k], right[4 * k + c], quad[c]);
        }
      }
    }
  }
}

// Each of a thread's four values becomes its sum, or maximum, over the threads that share that
// row. The whole block must call it. `exchange` has 4 BLOCK entries.
DEVICE void reduce_rows(real* values, bool maximum, LOCAL real* exchange) {
#ifdef WARP
  FOR_ROWS (r) values[r] = team_reduce(values[r], 4, maximum, exchange);
#else
  FOR_ROWS (r) exchange[4 * my_row(r) + (THREAD_ID & 3)] = values[r];
  BARRIER();
  FOR_ROWS (r) {
    real quad[4];
    load_shared_quad(quad, exchange + 4 * my_row(r));
    values[r] = maximum ? fmax(fmax(quad[0], quad[1]), fmax(quad[2], quad[3]))
                        : (quad[0] + quad[1]) + (quad[2] + quad[3]);
  }
  BARRIER();
#endif
}

// The value for the row that has this thread's own number.
DEVICE real of_own_row(const real* values) {
  real value = values[0];
  FOR_ROWS (r) value = (THREAD_ID & 3) == r ? values[r] : value;
  return value;
}
