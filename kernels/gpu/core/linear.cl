// Products of whole matrices, linear maps of rows, and sums of partial results.

// out[part, item] = a[item] b[item], over that part of the depth. Items lie `step` apart.
KERNEL(multiply) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const Corner me = corner_of(BLOCK_ID, rows, columns);
  Matrix a = MATRIX(a, a_is_transposed ? depth : rows, a_is_transposed ? rows : depth);
  Matrix b = MATRIX(b, b_is_transposed ? columns : depth, b_is_transposed ? depth : columns);
  Matrix out = MATRIX(out, rows, columns);
  a.start += me.result % items * a_step;
  b.start += me.result % items * b_step;
  out.start += me.result * out_step;
  const index_t begin = me.result / items * part_depth;
  real sums[OTHERS] = {0};
  add_matrix_product(sums, a, a_is_transposed != 0, b, b_is_transposed != 0, me.row, me.column,
                     begin, least(depth, begin + part_depth), left, right);
  write_sums(out, me.row, me.column, sums, OTHERS);
}

// Adds a matrix whose rows repeat down the result.
DEVICE void add_repeated_rows(real* sums, Matrix repeated, index_t first_row,
                              index_t first_column) {
  index_t row = (first_row + my_row(0)) % repeated.rows;
  FOR_ROWS (r) {
    FOR_UNROLLED (group, OTHERS / GROUP)
      add_quad(QUAD_OF(sums, group, r), repeated, row, first_column + my_column(group));
    row = row + 1 < repeated.rows ? row + 1 : 0;
  }
}

// out[row] = x[row] weight^T + bias[row % nodes] + addend[row]. Each mask drops rows of its matrix.
KERNEL(linear_forward) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const Corner me = corner_of(BLOCK_ID, rows, channels);
  Matrix x = MATRIX(x, rows, in_channels);
  Matrix addend = MATRIX(addend, rows, channels);
  x.mask = mask;
  addend.mask = addend_mask;
  const Matrix weight = MATRIX(weight, channels, in_channels);
  const Matrix bias = MATRIX(bias, nodes, channels);
  const Matrix out = MATRIX(out, rows, channels);
  real sums[OTHERS] = {0};
  add_matrix_product(sums, x, false, weight, true, me.row, me.column, 0, in_channels, left, right);
  add_repeated_rows(sums, bias, me.row, me.column);
  add_to_sums(sums, OTHERS, addend, me.row, me.column);
  write_sums(out, me.row, me.column, sums, OTHERS);
}

// One map of a linear_backward launch, in the blocks from `first_block` on. Each run of `part_rows`
// rows leaves a term of the weight's gradient, and maybe of a bias's.
typedef struct {
  Matrix x, grad_out, parts;
  GLOBAL real* bias_parts;
  index_t part_rows, first_block;
} Map;

#define TAKE_MAP(name)                                                                      \
  {                                                                                         \
    const Map its = {MATRIX(x_##name, rows_##name, in_channels_##name),                     \
                     MATRIX(grad_out_##name, rows_##name, channels_##name),                 \
                     WIDE_MATRIX(weight_parts_##name, channels_##name, in_channels_##name), \
                     bias_parts_##name,                                                     \
                     part_rows_##name,                                                      \
                     first_block_##name};                                                   \
    map = its;                                                                              \
    map.x.mask = map.grad_out.mask = mask_##name;                                           \
  }

DEVICE void write_map_gradient(Map map, LOCAL real* left, LOCAL real* right) {
  Matrix parts = map.parts;
  const Corner me = corner_of(BLOCK_ID - map.first_block, parts.rows, parts.columns);
  const index_t end = least(map.x.rows, (me.result + 1) * map.part_rows);
  real sums[OTHERS] = {0};
  real bias_sum = 0;
  const Factor by_output = {left, BLOCK, true};
  const Factor by_input = {right, OTHERS, false};
  ROLLED
  for (index_t first = me.result * map.part_rows; first < end; first += GROUP) {
    fill_tile(left, GROUP, BLOCK, map.grad_out, first, me.row);
    fill_tile(right, GROUP, OTHERS, map.x, first, me.column);
    BARRIER();
    add_tile_product(sums, count_inside(me.row, parts.rows, BLOCK), OTHERS, GROUP, by_output,
                     by_input);
    FOR_UNROLLED (k, GROUP) bias_sum += left[in_tile(k, THREAD_ID, BLOCK)];
    BARRIER();
  }
  parts.start += me.result * parts.rows * parts.stride;
  write_sums(parts, me.row, me.column, sums, OTHERS);
  if (map.bias_parts && me.column == 0 && me.row + THREAD_ID < parts.rows)
    map.bias_parts[me.result * parts.rows + me.row + THREAD_ID] = bias_sum;
}

// The first `weight_blocks` blocks take the parameters' gradients, of up to six maps. The others
// give the first map's grad_x = grad_out weight + addend.
KERNEL(linear_backward) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  Map map;
  TAKE_MAP(first)
  if (BLOCK_ID < weight_blocks) {
    if (BLOCK_ID >= first_block_second) TAKE_MAP(second)
    if (BLOCK_ID >= first_block_third) TAKE_MAP(third)
    if (BLOCK_ID >= first_block_fourth) TAKE_MAP(fourth)
    if (BLOCK_ID >= first_block_fifth) TAKE_MAP(fifth)
    if (BLOCK_ID >= first_block_sixth) TAKE_MAP(sixth)
    write_map_gradient(map, left, right);
  } else {
    const Corner me = corner_of(BLOCK_ID - weight_blocks, rows_first, in_channels_first);
    const Matrix weight = MATRIX(weight, channels_first, in_channels_first);
    const Matrix grad_x = MATRIX(grad_x, rows_first, in_channels_first);
    Matrix addend = MATRIX(addend, rows_first, in_channels_first);
    addend.mask = addend_mask;
    real sums[OTHERS] = {0};
    add_matrix_product(sums, map.grad_out, false, weight, false, me.row, me.column, 0,
                       channels_first, left, right);
    add_to_sums(sums, OTHERS, addend, me.row, me.column);
    write_sums(grad_x, me.row, me.column, sums, OTHERS);
  }
}

// One sum of a sum_parts launch: `parts` rows of `size` entries, with `team` threads for each
// entry, in the blocks from `first_block` on.
#define TAKE_IF_MINE(name)                                                        \
  if (BLOCK_ID >= first_block_##name) {                                           \
    const Matrix its_partial = MATRIX(partial_##name, parts_##name, size_##name); \
    const Matrix its_total = MATRIX(total_##name, 1, size_##name);                \
    partial = its_partial;                                                        \
    total = its_total;                                                            \
    team = (int)team_##name;                                                      \
    block = BLOCK_ID - first_block_##name;                                        \
  }

// Adds partial results in a fixed order, which is what atomics would not do.
KERNEL(sum_parts) {
  SHARED real exchange[BLOCK];
  Matrix partial = MATRIX(partial_first, parts_first, size_first);
  Matrix total = MATRIX(total_first, 1, size_first);
  int team = (int)team_first;
  index_t block = BLOCK_ID - first_block_first;
  TAKE_IF_MINE(second)
  TAKE_IF_MINE(third)
  TAKE_IF_MINE(fourth)
  TAKE_IF_MINE(fifth)
  TAKE_IF_MINE(sixth)
  TAKE_IF_MINE(seventh)
  TAKE_IF_MINE(eighth)
  TAKE_IF_MINE(ninth)
  TAKE_IF_MINE(tenth)
  const int across = BLOCK / team;
  const index_t column = block * across + THREAD_ID % across;
  real sum = 0;
  if (column < partial.columns) {
    for (index_t part = THREAD_ID / across; part < partial.rows; part += team)
      sum += entry(partial, part, column);
  }
  exchange[THREAD_ID] = sum;
  BARRIER();
  if (THREAD_ID >= across || column >= partial.columns) return;
  for (int member = 1; member < team; ++member) sum += exchange[THREAD_ID + member * across];
  put_entry_at(total, position(total, 0, column), sum);
}
