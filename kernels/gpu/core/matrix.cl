// Small dense helpers for projections and for sums over samples.

// out[split] = a[rows, depth part] b[depth part, columns], in TILE x TILE squares. The result goes
// to whichever of `wide` and `narrow` is given.
KERNEL multiply(GLOBAL const real* a, GLOBAL const real* b, GLOBAL real* wide,
                GLOBAL store_t* narrow, index_t rows, index_t columns, index_t depth, index_t a_row,
                index_t a_depth, index_t b_depth, index_t b_column, index_t a_start,
                index_t b_start, index_t part_depth) {
  SHARED real left[TILE][TILE + 1];
  SHARED real right[TILE][TILE + 1];
  const index_t across = ceil_div(columns, TILE);
  const index_t down = ceil_div(rows, TILE);
  const index_t first_column = BLOCK_ID % across * TILE;
  const index_t first_row = BLOCK_ID / across % down * TILE;
  const index_t part = BLOCK_ID / across / down;
  const index_t end = least(depth, (part + 1) * part_depth);
  const int column = THREAD_ID % TILE;
  const int row = THREAD_ID / TILE;
  real sums[TILE * TILE / BLOCK] = {0};

  for (index_t start = part * part_depth; start < end; start += TILE) {
    BARRIER();
    for (int slow = row; slow < TILE; slow += BLOCK / TILE) {
      // Neighbouring threads read along each operand's contiguous axis.
      const int i = a_depth == 1 ? slow : column;
      const int k = a_depth == 1 ? column : slow;
      const bool in_a = first_row + i < rows && start + k < end;
      left[i][k] = in_a ? a[a_start + (first_row + i) * a_row + (start + k) * a_depth] : 0;
      const bool in_b = start + slow < end && first_column + column < columns;
      right[slow][column] =
          in_b ? b[b_start + (start + slow) * b_depth + (first_column + column) * b_column] : 0;
    }
    BARRIER();
    FOR_UNROLLED (k, TILE) {
      FOR_UNROLLED (s, TILE * TILE / BLOCK) {
        sums[s] += left[row + s * (BLOCK / TILE)][k] * right[k][column];
      }
    }
  }
  FOR_UNROLLED (s, TILE * TILE / BLOCK) {
    const index_t i = first_row + row + (index_t)s * (BLOCK / TILE);
    const index_t at = (part * rows + i) * columns + first_column + column;
    if (i < rows && first_column + column < columns) {
      if (wide) wide[at] = sums[s];
      if (narrow) store(narrow, at, sums[s]);
    }
  }
}

// Adds partial results in a fixed order, which is what atomics would not do.
DEVICE real sum_over_parts(GLOBAL const real* partial, index_t at, index_t size, index_t parts) {
  real total = 0;
  for (index_t part = 0; part < parts; ++part) total += partial[part * size + at];
  return total;
}

KERNEL sum_parts(GLOBAL const real* partial, GLOBAL real* wide, GLOBAL store_t* narrow,
                 index_t size, index_t parts) {
  const index_t at = thread_index();
  if (at >= size) return;
  const real total = sum_over_parts(partial, at, size, parts);
  if (wide) wide[at] = total;
  if (narrow) store(narrow, at, total);
}

// Lets threads that each own a row of a square matrix read it coalesced.
KERNEL transpose_square(GLOBAL const store_t* source, GLOBAL real* target, index_t side) {
  SHARED real tile[TILE][TILE + 1];
  const index_t across = ceil_div(side, TILE);
  const index_t top = BLOCK_ID / across * TILE;
  const index_t left = BLOCK_ID % across * TILE;
  const int column = THREAD_ID % TILE;
  for (int row = THREAD_ID / TILE; row < TILE; row += BLOCK / TILE) {
    const bool inside = top + row < side && left + column < side;
    tile[row][column] = inside ? load(source, (top + row) * side + left + column) : 0;
  }
  BARRIER();
  for (int row = THREAD_ID / TILE; row < TILE; row += BLOCK / TILE) {
    if (left + row < side && top + column < side) {
      target[(left + row) * side + top + column] = tile[column][row];
    }
  }
}

KERNEL masked_rows(GLOBAL const store_t* x, GLOBAL const flag_t* mask, GLOBAL real* target,
                   index_t size, index_t columns) {
  const index_t at = thread_index();
  if (at < size) target[at] = is_observed(mask, at / columns) ? load(x, at) : 0;
}
