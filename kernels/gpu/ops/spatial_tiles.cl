// spatial_norm sums directly, around a pivot for each variable, so it is no matrix product. A
// thread owns one variable and keeps CHUNK of its channels in registers; the others pass by in
// shared tiles of GROUP rows, which every thread reads at the same address.

#define CHUNK kSpatialChannels
#define FOR_CHANNELS(c) FOR_UNROLLED (c, CHUNK)
#define FOR_TILE(k) FOR_UNROLLED (k, GROUP)

typedef struct {
  index_t node;   // may lie past the last one: such a thread only helps to fill tiles
  index_t base;   // the sample's first row
  index_t row;    // this thread's, clamped to the sample
  index_t chunk;  // the first channel that the block writes
} Variable;

DEVICE Variable my_variable(index_t nodes, index_t channels) {
  const index_t blocks = ceil_div(nodes, BLOCK);
  const index_t chunks = ceil_div(channels, CHUNK);
  Variable me;
  me.node = BLOCK_ID % blocks * BLOCK + THREAD_ID;
  me.chunk = BLOCK_ID / blocks % chunks * CHUNK;
  me.base = BLOCK_ID / blocks / chunks * nodes;
  me.row = me.base + least(me.node, nodes - 1);
  return me;
}

// For sums over samples: a block takes BLOCK variables, one tile of others, and a run of samples.
typedef struct {
  index_t node, first_other, part, begin, end;
} SampleRun;

DEVICE SampleRun my_sample_run(index_t nodes, index_t samples, index_t part_samples) {
  const index_t blocks = ceil_div(nodes, BLOCK);
  const index_t tiles = ceil_div(nodes, GROUP);
  SampleRun run;
  run.node = BLOCK_ID % blocks * BLOCK + THREAD_ID;
  run.first_other = BLOCK_ID / blocks % tiles * GROUP;
  run.part = BLOCK_ID / blocks / tiles;
  run.begin = run.part * part_samples;
  run.end = least(samples, run.begin + part_samples);
  return run;
}

DEVICE void read_chunk(real* own, Matrix source, index_t row, index_t first) {
  FOR_UNROLLED (quad, CHUNK / 4)
    read_quad(own + (size_t)(4 * quad), source, row, first + (index_t)4 * quad);
}

// Lets threads that each own a row of a square matrix read it coalesced.
KERNEL(transpose_square) {
  SHARED real tile[GROUP][GROUP + 1];
  const index_t across = ceil_div(side, GROUP);
  const index_t top = BLOCK_ID / across * GROUP;
  const index_t left = BLOCK_ID % across * GROUP;
  const int column = THREAD_ID % GROUP;
  for (int row = THREAD_ID / GROUP; row < GROUP; row += BLOCK / GROUP) {
    const bool inside = top + row < side && left + column < side;
    tile[row][column] = inside ? load(source, (top + row) * side + left + column) : 0;
  }
  BARRIER();
  for (int row = THREAD_ID / GROUP; row < GROUP; row += BLOCK / GROUP) {
    if (left + row < side && top + column < side) {
      target[(left + row) * side + top + column] = tile[column][row];
    }
  }
}
