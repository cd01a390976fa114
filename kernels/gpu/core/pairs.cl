// For kernels over pairs of variables, compiled once per WIDTH. A thread owns one variable and
// keeps WIDTH of its channels in registers; the others pass by in shared tiles of TILE rows,
// which every thread reads at the same address. Wider tensors take several chunks of WIDTH.

#define FOR_CHANNELS(c) FOR_UNROLLED (c, WIDTH)
#define FOR_TILE(k) FOR_UNROLLED (k, TILE)

typedef struct {
  index_t node;   // may lie past the last one: such a thread only helps to fill tiles
  index_t base;   // the sample's first row
  index_t row;    // this thread's, clamped to the sample
  index_t chunk;  // the first channel that the block writes
} Place;

DEVICE Place my_place(index_t nodes, index_t chunks) {
  const index_t blocks = ceil_div(nodes, BLOCK);
  Place place;
  place.node = BLOCK_ID % blocks * BLOCK + THREAD_ID;
  place.chunk = BLOCK_ID / blocks % chunks * WIDTH;
  place.base = BLOCK_ID / blocks / chunks * nodes;
  place.row = place.base + least(place.node, nodes - 1);
  return place;
}

// For sums over samples: a block takes BLOCK variables, one tile of others, and a run of samples.
typedef struct {
  index_t node, first_other, part, begin, end;
} SampleRun;

DEVICE SampleRun my_sample_run(index_t nodes, index_t samples, index_t part_samples) {
  const index_t blocks = ceil_div(nodes, BLOCK);
  const index_t tiles = ceil_div(nodes, TILE);
  SampleRun run;
  run.node = BLOCK_ID % blocks * BLOCK + THREAD_ID;
  run.first_other = BLOCK_ID / blocks % tiles * TILE;
  run.part = BLOCK_ID / blocks / tiles;
  run.begin = run.part * part_samples;
  run.end = least(samples, run.begin + part_samples);
  return run;
}

// Each reads `count` channels from `at` on, or WIDTH if there are more; the rest are zero.
DEVICE void read_row(real* own, GLOBAL const store_t* source, index_t at, index_t count) {
#ifdef VECTOR_LOADS
  if (count >= WIDTH && read_vectors<WIDTH>(own, source + at)) return;
#endif
  FOR_CHANNELS (c) own[c] = c < count ? load(source, at + c) : 0;
}

DEVICE void read_wide_row(real* own, GLOBAL const real* source, index_t at, index_t count) {
#ifdef VECTOR_LOADS
  if (count >= WIDTH && read_vectors<WIDTH>(own, source + at)) return;
#endif
  FOR_CHANNELS (c) own[c] = c < count ? source[at + c] : 0;
}

DEVICE void write_row(GLOBAL store_t* target, index_t at, index_t count, const real* own) {
  FOR_CHANNELS (c) {
    if (c < count) store(target, at + c, own[c]);
  }
}

DEVICE void write_wide_row(GLOBAL real* target, index_t at, index_t count, const real* own) {
  FOR_CHANNELS (c) {
    if (c < count) target[at + c] = own[c];
  }
}

// The whole block fills a tile with `rows` rows, `stride` apart; the rest are zero.
DEVICE void fill_tile(LOCAL real* tile, GLOBAL const store_t* source, index_t at, index_t stride,
                      index_t rows, index_t count) {
  for (int i = THREAD_ID; i < TILE * WIDTH; i += BLOCK) {
    const bool inside = i / WIDTH < rows && i % WIDTH < count;
    tile[i] = inside ? load(source, at + i / WIDTH * stride + i % WIDTH) : 0;
  }
}

DEVICE void fill_wide_tile(LOCAL real* tile, GLOBAL const real* source, index_t at, index_t stride,
                           index_t rows, index_t count) {
  for (int i = THREAD_ID; i < TILE * WIDTH; i += BLOCK) {
    const bool inside = i / WIDTH < rows && i % WIDTH < count;
    tile[i] = inside ? source[at + i / WIDTH * stride + i % WIDTH] : 0;
  }
}

// dots[k] += own . tile[k]
DEVICE void add_dots(real* dots, const real* own, LOCAL const real* tile) {
  FOR_TILE (k)
    FOR_CHANNELS (c) dots[k] += own[c] * tile[k * WIDTH + c];
}

// sums += weights . tile
DEVICE void add_rows(real* sums, const real* weights, LOCAL const real* tile) {
  FOR_TILE (k)
    FOR_CHANNELS (c) sums[c] += weights[k] * tile[k * WIDTH + c];
}
