// A thread's *portion* of a window of windows.cl, in chunks of up to eight quads. It keeps a chunk
// in registers, so a window whose portions are one chunk each is read only once.
//
// A quad is four neighbours in memory, and moves in one instruction, in two cases. Where a window
// is contiguous they are four of its entries. Where windows lie *side by side* they are one entry
// of four windows, which windows.cl then counts as one. Otherwise a quad is four separate entries.

#define CHUNK_QUADS 8
#define CHUNK_SIZE (4 * CHUNK_QUADS)

typedef struct {
  index_t begin, end;  // of the window
  index_t first, quad_step, lane_step;
  index_t size;  // of the tensor
  bool is_one_chunk, is_side_by_side;
} Portion;

DEVICE void locate_portion(Portion* portion, Window window, bool is_side_by_side, index_t size) {
  const index_t lanes = is_side_by_side ? 4 : 1;
  const index_t step = lanes * window.stride;
  portion->begin = lanes * window.offset;
  portion->end = portion->begin + window.size * step;
  portion->lane_step = is_side_by_side || step == 1 ? 1 : window.team * step;
  portion->quad_step = (is_side_by_side ? 1 : 4) * step * window.team;
  portion->first = step == 1 ? (portion->begin & ~(index_t)3) + 4 * (index_t)window.member
                             : portion->begin + window.member * step;
  portion->size = size;
  portion->is_one_chunk = portion->first + CHUNK_QUADS * portion->quad_step >= portion->end;
  portion->is_side_by_side = is_side_by_side;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define FOR_MY_CHUNKS(at, portion)                              \
  ROLLED for (index_t at = (portion).first; at < (portion).end; \
              at += CHUNK_QUADS * (portion).quad_step)
#define FOR_CHUNK_QUADS(q, portion, at) \
  FOR_UNROLLED (q, CHUNK_QUADS)         \
    if ((at) + q * (portion).quad_step < (portion).end)
// Entry i of a chunk is in lane i % 4. The last quad, or the first, may reach past the window.
#define FOR_CHUNK_ENTRIES(i, portion, at) \
  FOR_CHUNK_QUADS (i##_quad, portion, at) \
  UNROLL for (int i = 4 * i##_quad; i < 4 * i##_quad + 4; ++i)
// NOLINTEND(bugprone-macro-parentheses)

DEVICE bool is_in_window(Portion portion, index_t at) {
  return at >= portion.begin && at < portion.end;
}

DEVICE bool moves_whole(Portion portion, Matrix tensor, index_t at) {
  return portion.lane_step == 1 && has_aligned_quads(tensor) && at + 4 <= portion.size;
}

// An entry that is masked or outside the window reads as `filler`, as does all of an absent tensor.
// The others have a bit in the result.
DEVICE unsigned load_chunk(real* values, GLOBAL const store_t* buffer, GLOBAL const flag_t* mask,
                           real filler, Portion portion, index_t at) {
  const Matrix tensor = NARROW_MATRIX(buffer, 1, 4);
  unsigned seen = 0;
  FOR_CHUNK_QUADS (q, portion, at) {
    const index_t first = at + q * portion.quad_step;
    const bool is_whole = buffer && moves_whole(portion, tensor, first);
    real quad[4] = {0};
    if (is_whole) aligned_quad_at(quad, tensor, first);
    FOR_QUAD (c) {
      const index_t own = first + c * portion.lane_step;
      const bool is_seen = buffer && is_in_window(portion, own) && is_observed(mask, own);
      if (is_seen && !is_whole) quad[c] = load(buffer, own);
      values[4 * q + c] = is_seen ? quad[c] : filler;
      seen |= is_seen ? 1U << (4 * q + c) : 0;
    }
  }
  return seen;
}

DEVICE bool was_seen(unsigned seen, int i) { return (seen >> i & 1) != 0; }

DEVICE void store_chunk(GLOBAL store_t* buffer, const real* values, Portion portion, index_t at) {
  const Matrix tensor = NARROW_MATRIX(buffer, 1, 4);
  FOR_CHUNK_QUADS (q, portion, at) {
    const index_t first = at + q * portion.quad_step;
    if (moves_whole(portion, tensor, first) && first >= portion.begin && first + 4 <= portion.end) {
      put_aligned_quad_at(tensor, first, values + (size_t)(4 * q));
    } else {
      FOR_QUAD (c) {
        const index_t own = first + c * portion.lane_step;
        if (is_in_window(portion, own)) store(buffer, own, values[4 * q + c]);
      }
    }
  }
}

DEVICE real combined(real a, real b, bool maximum) { return maximum ? fmax(a, b) : a + b; }

// Each lane gets the sum, or maximum, over its window. The whole block must call it. `exchange` has
// 4 BLOCK entries.
DEVICE void reduce_lanes(real* lanes, Window window, Portion portion, bool maximum,
                         LOCAL real* exchange) {
  const real all = combined(combined(lanes[0], lanes[1], maximum),
                            combined(lanes[2], lanes[3], maximum), maximum);
  FOR_QUAD (c) lanes[c] = portion.is_side_by_side ? lanes[c] : all;
#ifdef WARP
  FOR_QUAD (c) {
    const bool is_own = c == 0 || portion.is_side_by_side;
    lanes[c] = is_own ? window_reduce(lanes[c], window, maximum, exchange) : lanes[0];
  }
#else
  store_shared_quad(exchange + 4 * THREAD_ID, lanes);
  BARRIER();
  const int first = THREAD_ID - window.member * window.spacing;
  load_shared_quad(lanes, exchange + 4 * first);
  for (int member = 1; member < window.team; ++member) {
    real quad[4];
    load_shared_quad(quad, exchange + 4 * (first + member * window.spacing));
    FOR_QUAD (c) lanes[c] = combined(lanes[c], quad[c], maximum);
  }
  BARRIER();
#endif
}
