// Between a GinAR layer's attention and its graph convolutions. docs/kernels.md has the derivation.

// restored = x + attended, and embedding = restored weight^T + bias. `own_mask` drops rows of x,
// and `unused` marks the rows of `attended` to leave out. `rounded` gets a copy of `restored`.
KERNEL mix_embed(GLOBAL const store_t* x, GLOBAL const flag_t* own_mask,
                 GLOBAL const real* attended, GLOBAL const flag_t* unused,
                 GLOBAL const store_t* weight, GLOBAL const store_t* bias, GLOBAL real* restored,
                 GLOBAL store_t* rounded, GLOBAL real* embedding, index_t rows, index_t nodes,
                 index_t channels, index_t features) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  Matrix own = NARROW_MATRIX(x, rows, channels);
  own.mask = own_mask;
  const Matrix rebuilt = WIDE_MATRIX(attended, rows, channels);
  const Matrix sum = WIDE_MATRIX(restored, rows, channels);
  const Matrix copy = NARROW_MATRIX(rounded, rows, channels);
  FOR_MY_QUADS (column, channels, r) {
    const index_t row = first_row + my_row(r);
    real quad[4];
    read_quad(quad, own, row, column);
    if (row < rows && !(unused && unused[row])) add_quad(quad, rebuilt, row, column);
    write_quad(sum, row, column, quad);
    write_quad(copy, row, column, quad);
  }
  GLOBAL_BARRIER();

  const Matrix map = NARROW_MATRIX(weight, features, channels);
  const Matrix biases = NARROW_MATRIX(bias, nodes, features);
  const Matrix out = WIDE_MATRIX(embedding, rows, features);
  ROLLED
  for (index_t first = 0; first < features; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, sum, false, map, true, first_row, first, 0, channels, left, right);
    add_repeated_rows(sums, biases, first_row, first);
    write_sums(out, first_row, first, sums, OTHERS);
    BARRIER();
  }
}
