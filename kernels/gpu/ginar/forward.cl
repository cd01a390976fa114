// A GinAR layer's steps before its attention and before its adaptive convolution. docs/kernels.md
// has the derivation.

// The first blocks take a variable each, for all that depends on the parameters alone: its rows of
// the learned graph, of the neighbours and of the embedding's bias. The others project x.
KERNEL ginar_prepare(GLOBAL const store_t* x, GLOBAL const flag_t* mask,
                     GLOBAL const store_t* weight, GLOBAL const store_t* score,
                     GLOBAL const store_t* source, GLOBAL const store_t* target,
                     GLOBAL const store_t* embedding, GLOBAL const store_t* embedding_weight,
                     GLOBAL const store_t* conv_bias, GLOBAL const store_t* adjacency,
                     OUTPUT(projected), GLOBAL real* saved, GLOBAL real* node_bias,
                     index_t learned_start, index_t learned_stride, index_t neighbours_start,
                     index_t rows, index_t nodes, index_t channels, index_t rank, index_t features,
                     index_t embedding_size) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  // Each block also passes through the other kind's steps, with nothing to do: PoCL 3.1 miscompiles
  // them as the two arms of a branch.
  const bool has_variable = BLOCK_ID < nodes;
  const Matrix projected = MATRIX(projected, has_variable ? 0 : rows, has_variable ? 0 : channels);
  Matrix seen = NARROW_MATRIX(x, rows, channels);
  seen.mask = mask;
  project_rows(projected, seen, weight, score, has_variable ? 0 : (BLOCK_ID - nodes) * BLOCK, left,
               right);

  FOR_MY_COLUMNS (feature, has_variable ? features : 0) {
    real total = load(conv_bias, feature);
    for (index_t k = 0; k < embedding_size; ++k) {
      total += load(embedding, BLOCK_ID * embedding_size + k) *
               load(embedding_weight, feature * embedding_size + k);
    }
    node_bias[BLOCK_ID * features + feature] = total;
  }
  const LearnedGraph learned = {source, target, has_variable ? nodes : 0, rank};
  GLOBAL real* row = saved + learned_start + least(BLOCK_ID, nodes) * learned_stride;
  write_learned_row(row, learned, false, left);
  if (has_variable && BLOCK_ID % BLOCK == THREAD_ID) row[BLOCK_ID] += 1;
  if (has_variable && nodes + THREAD_ID < learned_stride) row[nodes + THREAD_ID] = 0;
  const GivenGraph given = {has_variable ? adjacency : NONE, NONE, nodes};
  list_neighbours(saved + neighbours_start, given, left);
}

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
KERNEL ginar_restore(GLOBAL const store_t* x, GLOBAL const flag_t* own_mask, INPUT(attended),
                     GLOBAL const flag_t* unused, GLOBAL const flag_t* kept,
                     GLOBAL const store_t* weight, GLOBAL const real* node_bias, OUTPUT(restored),
                     OUTPUT(embedded), real kept_scale, index_t rows, index_t nodes,
                     index_t channels, index_t features) {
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
