// A GinAR layer's step between its attention and its convolutions. docs/kernels.md has the
// derivation.

// How much of the attention's output enters `restored`: none in the rows that `unused` marks, and
// after dropout `scale` times the entries that `kept` marks.
typedef struct {
  GLOBAL const flag_t* unused;
  GLOBAL const flag_t* kept;
  real scale;
} Share;

DEVICE void read_share(real* quad, Matrix matrix, Share share, index_t row, index_t column) {
  const bool is_used = row < matrix.rows && !(share.unused && share.unused[row]);
  read_quad(quad, matrix, is_used ? row : matrix.rows, column);
  if (!share.kept || !is_used) return;
  FOR_QUAD (c) {
    if (column + c < matrix.columns)
      quad[c] *= share.kept[row * matrix.columns + column + c] ? share.scale : 0;
  }
}

// restored = x + attended, and embedded = restored weight^T + node_bias. `own_mask` drops rows of
// x.
KERNEL(ginar_restore) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  Matrix own = NARROW_MATRIX(x, rows, channels);
  own.mask = own_mask;
  const Matrix attended = MATRIX(attended, rows, channels);
  const Matrix restored = MATRIX(restored, rows, channels);
  const Share share = {unused, kept, kept_scale};
  FOR_MY_QUADS (column, channels, r) {
    real quad[4];
    read_share(quad, attended, share, first_row + my_row(r), column);
    add_quad(quad, own, first_row + my_row(r), column);
    write_quad(restored, first_row + my_row(r), column, quad);
  }
  GLOBAL_BARRIER();

  const Matrix map = NARROW_MATRIX(weight, features, channels);
  const Matrix biases = WIDE_MATRIX(node_bias, nodes, features);
  const Matrix embedded = MATRIX(embedded, rows, features);
  ROLLED
  for (index_t first = 0; first < features; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, restored, false, map, true, first_row, first, 0, channels, left,
                       right);
    add_repeated_rows(sums, biases, first_row, first);
    write_sums(embedded, first_row, first, sums, OTHERS);
    BARRIER();
  }
}
