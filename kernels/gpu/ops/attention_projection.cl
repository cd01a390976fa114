// The rows that the attention works on: h = x weight^T, then h's score as a query and as a key.

// The whole block projects BLOCK rows of x into h, and a thread gets the two scores of its row.
DEVICE void project_rows(real* own, Matrix projected, Matrix x, GLOBAL const store_t* weight,
                         GLOBAL const store_t* score, index_t first_row, LOCAL real* left,
                         LOCAL real* right) {
  const Matrix map = NARROW_MATRIX(weight, projected.columns, x.columns);
  const Matrix scores = NARROW_MATRIX(score, 2, projected.columns);
  real totals[2][4] = {{0}};
  ROLLED
  for (index_t first = 0; first < projected.columns; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, x, false, map, true, first_row, first, 0, x.columns, left, right);
    write_sums(projected, first_row, first, sums, OTHERS);
    FOR_UNROLLED (side, 2) {
      FOR_UNROLLED (group, OTHERS / GROUP) {
        real factors[4];
        read_quad(factors, scores, side, first + my_column(group));
        FOR_ROWS (r) {
          FOR_QUAD (c) totals[side][r] += QUAD_OF(sums, group, r)[c] * factors[c];
        }
      }
    }
    BARRIER();
  }
  reduce_rows(totals[0], false, left);
  reduce_rows(totals[1], false, left);
  FOR_UNROLLED (side, 2) own[side] = of_own_row(totals[side]);
}

KERNEL(attention_project) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const Matrix projected = MATRIX(projected, rows, channels);
  Matrix seen = NARROW_MATRIX(x, rows, in_channels);
  seen.mask = mask;
  real own[2];
  project_rows(own, projected, seen, weight, score, BLOCK_ID * BLOCK, left, right);
  if (thread_index() >= rows) return;
  const index_t at = position(projected, thread_index(), channels);
  FOR_UNROLLED (side, 2) put_entry_at(projected, at + side, own[side]);
}
