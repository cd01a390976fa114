// For the kernels over pairs of variables, compiled once per WIDTH, with and without TENSOR_CORES.
// A block owns BLOCK variables of one sample and up to WIDTH of their channels. The other variables
// pass by, OTHERS at a time. Tensors with more channels take several chunks of WIDTH.

ENUM {
  kNeitherFactor,
  kLeftFactor,
  kRightFactor
};

typedef struct {
  index_t base;   // the sample's first row
  index_t node;   // the block's first variable
  index_t chunk;  // counted from 0
  int rows;       // how many of its variables exist
} Place;

DEVICE Place my_place(index_t nodes, index_t chunks) {
  const unsigned blocks = (unsigned)ceil_div(nodes, BLOCK);
  Place place;
  place.node = (index_t)((unsigned)BLOCK_ID % blocks) * BLOCK;
  place.chunk = (unsigned)BLOCK_ID / blocks % (unsigned)chunks;
  place.base = (unsigned)BLOCK_ID / blocks / (unsigned)chunks * nodes;
  place.rows = count_inside(place.node, nodes, BLOCK);
  return place;
}

// One of this thread's rows, or the sample's last for one past that.
DEVICE index_t existing_row(Place place, int r) {
  return place.base + place.node + (my_row(r) < place.rows ? my_row(r) : place.rows - 1);
}

// e^x for a `penalty` of 0, and 0 for one of -INFINITY, at the price of one.
DEVICE real pair_exp(real x, real penalty) {
  return quick_exp2(MULTIPLY_ADD(x, LIMIT(kLog2E), penalty));
}

// What a product makes of a factor. A sum that must cancel against a product uses this too.
DEVICE real as_factor(real x) {
#if TENSOR_CORES
  return rounded_to_tf32(x);
#else
  return x;
#endif
}

#if TENSOR_CORES
// A warp's 32 rows, 8 columns and 16 depths are four products of 16 x 8 x 8. Their rows, columns
// and depths are dealt out so that each thread's sums lie where they do without tensor cores:
// `sums` is the first of two columns, and the other lies two further on.
DEVICE void add_warp_product(real* sums, const real* left, const real* right) {
  FOR_UNROLLED (product, 4) {
    const int k = product / 2 * 2;
    const int r = product % 2 * 2;
    real* upper = QUAD_OF(sums, 0, r);
    const real rows[4] = {left[4 * r + k], left[4 * r + 4 + k], left[4 * r + k + 1],
                          left[4 * r + 5 + k]};
    add_tensor_product(upper[0], upper[2], upper[4], upper[6], rows, right + k);
  }
}

DEVICE void split_factors(real* values, real* rests, int count) {
  FOR_UNROLLED (i, count) {
    const real whole = values[i];
    values[i] = as_factor(whole);
    rests[i] = as_factor(whole - values[i]);
  }
}
#endif

// add_tile_product, on tensor cores if this variant has them. `depth` is a multiple of GROUP.
// `with_level` names the factor whose entries may share a high level. TF32 has no more digits than
// float16, too few for their differences, so in float16 that factor's rest gets a product too.
DEVICE void add_pair_product(real* sums, int rows, int columns, int depth, Factor a, Factor b,
                             int with_level) {
#if TENSOR_CORES
  if (THREAD_ID / WARP * WARP >= rows) return;
  FOR_UNROLLED (step, depth / GROUP) {
    const int first = my_column(step);
    real left[16];
    real left_rests[16];
    load_piece(left, a, my_row(0), first);
    split_factors(left, left_rests, 16);
    FOR_UNROLLED (group, columns / GROUP) {
      FOR_UNROLLED (odd, 2) {
        const int column = GROUP * group + THREAD_ID % WARP / 4 * 2 + odd;
        real right[4];
        real right_rests[4];
        if (b.is_transposed) {
          load_shared_quad(right, b.tile + in_tile(column, first, b.columns));
        } else {
          FOR_QUAD (k) right[k] = b.tile[in_tile(first, column, b.columns) + k * b.columns];
        }
        split_factors(right, right_rests, 4);
        real* own = QUAD_OF(sums, group, 0) + odd;
        add_warp_product(own, left, right);
        if (IS_FLOAT16 && with_level == kLeftFactor) add_warp_product(own, left_rests, right);
        if (IS_FLOAT16 && with_level == kRightFactor) add_warp_product(own, left, right_rests);
      }
    }
  }
#else
  (void)with_level;
  add_tile_product(sums, rows, columns, depth, a, b);
#endif
}

// dots[BLOCK, OTHERS] += own . others, from tiles of GROUP channels
DEVICE void add_dots(real* dots, int rows, LOCAL const real* own, LOCAL const real* others,
                     int with_level) {
  const Factor a = {own, GROUP, false};
  const Factor b = {others, GROUP, true};
  add_pair_product(dots, rows, OTHERS, GROUP, a, b, with_level);
}

// The same over all channels of two matrices. The whole block must call it.
DEVICE void add_row_dots(real* dots, Matrix own, index_t own_row, Matrix others, index_t other_row,
                         LOCAL real* own_tile, LOCAL real* other_tile, int with_level) {
  ROLLED
  for (index_t first = 0; first < own.columns; first += GROUP) {
    fill_tile(own_tile, BLOCK, GROUP, own, own_row, first);
    fill_tile(other_tile, OTHERS, GROUP, others, other_row, first);
    BARRIER();
    add_dots(dots, count_inside(own_row, own.rows, BLOCK), own_tile, other_tile, with_level);
    BARRIER();
  }
}

// sums[BLOCK, columns] += weights[BLOCK, OTHERS] values[OTHERS, columns]
DEVICE void add_weighted_rows(real* sums, int rows, int columns, LOCAL const real* weights,
                              LOCAL const real* values, int with_level) {
  const Factor a = {weights, OTHERS, false};
  const Factor b = {values, columns, false};
  add_pair_product(sums, rows, columns, OTHERS, a, b, with_level);
}

// Where this thread's quad lies in a [BLOCK, OTHERS] tile.
DEVICE int my_pairs(int group, int r) {
  return in_tile(my_row(0), my_column(group), OTHERS) + r * OTHERS;
}

// A softmax's row leaves its shift and the reciprocal of its total.
DEVICE void write_statistics(GLOBAL real* statistics, Place place, const real* shifts,
                             const real* scales) {
  if (place.chunk != 0 || THREAD_ID >= place.rows) return;
  const index_t row = place.base + place.node + THREAD_ID;
  statistics[2 * row] = of_own_row(shifts);
  statistics[2 * row + 1] = of_own_row(scales);
}
