// Products of whole matrices, linear maps of rows, and sums of partial results.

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

// out[part, item] = a[item] b[item], over that part of the depth. Items lie `step` apart.
KERNEL multiply(INPUT(a), INPUT(b), OUTPUT(out), index_t a_is_transposed, index_t b_is_transposed,
                index_t a_step, index_t b_step, index_t out_step, index_t items, index_t rows,
                index_t columns, index_t depth, index_t part_depth) {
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
KERNEL linear_forward(INPUT(x), GLOBAL const flag_t* mask, INPUT(weight), INPUT(bias),
                      INPUT(addend), GLOBAL const flag_t* addend_mask, OUTPUT(out), index_t rows,
                      index_t nodes, index_t in_channels, index_t channels) {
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

// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define MAP(name)                                                                            \
  INPUT(name##_x), INPUT(name##_grad_out), GLOBAL const flag_t *name##_mask,                 \
      GLOBAL real *name##_weight_parts, GLOBAL real *name##_bias_parts, index_t name##_rows, \
      index_t name##_in_channels, index_t name##_channels, index_t name##_part_rows,         \
      index_t name##_first_block
#define TAKE_MAP(name)                                                                      \
  {                                                                                         \
    const Map its = {MATRIX(name##_x, name##_rows, name##_in_channels),                     \
                     MATRIX(name##_grad_out, name##_rows, name##_channels),                 \
                     WIDE_MATRIX(name##_weight_parts, name##_channels, name##_in_channels), \
                     name##_bias_parts,                                                     \
                     name##_part_rows,                                                      \
                     name##_first_block};                                                   \
    map = its;                                                                              \
    map.x.mask = map.grad_out.mask = name##_mask;                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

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
KERNEL linear_backward(MAP(first), MAP(second), MAP(third), MAP(fourth), MAP(fifth), MAP(sixth),
                       INPUT(weight), INPUT(addend), GLOBAL const flag_t* addend_mask,
                       OUTPUT(grad_x), index_t weight_blocks) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  Map map;
  TAKE_MAP(first)
  if (BLOCK_ID < weight_blocks) {
    if (BLOCK_ID >= second_first_block) TAKE_MAP(second)
    if (BLOCK_ID >= third_first_block) TAKE_MAP(third)
    if (BLOCK_ID >= fourth_first_block) TAKE_MAP(fourth)
    if (BLOCK_ID >= fifth_first_block) TAKE_MAP(fifth)
    if (BLOCK_ID >= sixth_first_block) TAKE_MAP(sixth)
    write_map_gradient(map, left, right);
  } else {
    const Corner me = corner_of(BLOCK_ID - weight_blocks, first_rows, first_in_channels);
    const Matrix weight = MATRIX(weight, first_channels, first_in_channels);
    const Matrix grad_x = MATRIX(grad_x, first_rows, first_in_channels);
    Matrix addend = MATRIX(addend, first_rows, first_in_channels);
    addend.mask = addend_mask;
    real sums[OTHERS] = {0};
    add_matrix_product(sums, map.grad_out, false, weight, false, me.row, me.column, 0,
                       first_channels, left, right);
    add_to_sums(sums, OTHERS, addend, me.row, me.column);
    write_sums(grad_x, me.row, me.column, sums, OTHERS);
  }
}

// One sum of a sum_parts launch: `parts` rows of `size` entries, with `team` threads for each
// entry, in the blocks from `first_block` on.
// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define SUM(name)                                                                         \
  INPUT(name##_partial), OUTPUT(name##_total), index_t name##_parts, index_t name##_size, \
      index_t name##_team, index_t name##_first_block
#define TAKE_IF_MINE(name)                                                        \
  if (BLOCK_ID >= name##_first_block) {                                           \
    const Matrix its_partial = MATRIX(name##_partial, name##_parts, name##_size); \
    const Matrix its_total = MATRIX(name##_total, 1, name##_size);                \
    partial = its_partial;                                                        \
    total = its_total;                                                            \
    team = (int)name##_team;                                                      \
    block = BLOCK_ID - name##_first_block;                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Adds partial results in a fixed order, which is what atomics would not do.
KERNEL sum_parts(SUM(first), SUM(second), SUM(third), SUM(fourth), SUM(fifth), SUM(sixth),
                 SUM(seventh), SUM(eighth), SUM(ninth), SUM(tenth)) {
  SHARED real exchange[BLOCK];
  Matrix partial = MATRIX(first_partial, first_parts, first_size);
  Matrix total = MATRIX(first_total, 1, first_size);
  int team = (int)first_team;
  index_t block = BLOCK_ID - first_first_block;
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
