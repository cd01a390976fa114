// For kernels in which each thread walks along a *segment*: one window of windows.cl, without a
// team. The block moves STEPS entries of all its segments at a time through shared memory, so that
// neighbouring threads touch neighbouring addresses whichever dimension the segments run along.

#define STEPS 8
#define STEP_TILE (BLOCK * (STEPS + 1))
#define FOR_STEPS(i) FOR_UNROLLED (i, STEPS)

typedef struct {
  LOCAL index_t* offsets;
  LOCAL index_t* sizes;
  LOCAL real* tile;
  index_t stride;
} Segments;

// Declares `own`, this thread's segment, and `segments`, the block's.
#define LOCATE_SEGMENTS()                \
  SHARED index_t offsets[BLOCK];         \
  SHARED index_t sizes[BLOCK];           \
  SHARED real tile[2 * STEP_TILE];       \
  Window own;                            \
  locate_window(&own, WINDOW_ARGUMENTS); \
  const Segments segments = {offsets, sizes, tile, stride}

// Says where this thread's next reads and writes go. The whole block must call this, read_steps and
// write_steps.
DEVICE void aim_at(Segments segments, index_t offset, index_t size) {
  segments.offsets[THREAD_ID] = offset;
  segments.sizes[THREAD_ID] = size;
  BARRIER();
}

// The entry that this thread moves in a turn, or -1 past a segment's end, and its place in the
// tile.
DEVICE index_t moved_entry(int* slot, Segments segments, index_t first, int turn) {
  const bool goes_along = segments.stride < STEPS;
  const int segment = goes_along ? (turn * BLOCK + THREAD_ID) / STEPS : THREAD_ID;
  const int step = goes_along ? THREAD_ID % STEPS : turn;
  *slot = segment * (STEPS + 1) + step;
  const index_t at = segments.offsets[segment] + (first + step) * segments.stride;
  return first + step < segments.sizes[segment] ? at : -1;
}

// The segment's entries from `first` on. Those that are masked or absent read as 0, and have no bit
// in the result.
DEVICE int read_steps(real* values, GLOBAL const store_t* buffer, GLOBAL const flag_t* mask,
                      Segments segments, index_t first) {
  FOR_STEPS (turn) {
    int slot = 0;
    const index_t at = moved_entry(&slot, segments, first, turn);
    const bool is_seen = buffer && at >= 0 && is_observed(mask, at);
    segments.tile[slot] = is_seen ? load(buffer, at) : 0;
    segments.tile[STEP_TILE + slot] = is_seen ? 1 : 0;
  }
  BARRIER();
  int seen = 0;
  FOR_STEPS (i) {
    values[i] = segments.tile[THREAD_ID * (STEPS + 1) + i];
    seen |= segments.tile[STEP_TILE + THREAD_ID * (STEPS + 1) + i] != 0 ? 1 << i : 0;
  }
  BARRIER();
  return seen;
}

DEVICE bool has_bit(int bits, int i) { return (bits >> i & 1) != 0; }

DEVICE void write_steps(GLOBAL store_t* buffer, const real* values, Segments segments,
                        index_t first) {
  FOR_STEPS (i) segments.tile[THREAD_ID * (STEPS + 1) + i] = values[i];
  BARRIER();
  FOR_STEPS (turn) {
    int slot = 0;
    const index_t at = moved_entry(&slot, segments, first, turn);
    if (at >= 0) store(buffer, at, segments.tile[slot]);
  }
  BARRIER();
}
