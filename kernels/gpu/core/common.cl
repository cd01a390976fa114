// Shared by all GPU kernels. The dialect (kernels/cuda/dialect.h, kernels/opencl/dialect.cl)
// supplies the macros and three types: index_t, store_t (tensors) and real (arithmetic).
// Every launch is one-dimensional, in blocks of BLOCK threads.

DEVICE index_t least(index_t a, index_t b) { return a < b ? a : b; }
DEVICE index_t ceil_div(index_t value, index_t divisor) { return (value + divisor - 1) / divisor; }
DEVICE index_t thread_index(void) { return BLOCK_ID * BLOCK + THREAD_ID; }

// The block shares out a row.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `j` is declared, not evaluated.
#define FOR_MY_COLUMNS(j, count) for (index_t j = THREAD_ID; j < (count); j += BLOCK)

DEVICE real leaky_relu(real x, real slope) { return x > 0 ? x : x * slope; }
DEVICE real reciprocal_or_zero(real x) { return x == 0 ? 0 : 1 / x; }

DEVICE real clamped(real x, real limit) { return at_least(at_most(x, limit), -limit); }

// With nothing to weigh, any finite shift gives zeros.
DEVICE real usable_shift(real top) { return top == -INFINITY ? 0 : top; }

DEVICE bool is_observed(GLOBAL const flag_t* mask, index_t at) { return !mask || mask[at]; }
DEVICE real load_or_zero(GLOBAL const store_t* buffer, index_t at) {
  return buffer ? load(buffer, at) : 0;
}

// The sum, or maximum, over each `team` threads that lie `spacing` apart; both are powers of two.
// The whole block must call it.
DEVICE real spaced_reduce(real value, int team, int spacing, bool maximum, LOCAL real* exchange) {
  const int span = team * spacing;
  int step = spacing;
#ifdef WARP
  for (; step < span && step < WARP; step *= 2) {
    const real other = SHUFFLE_XOR(value, step);
    value = maximum ? fmax(value, other) : value + other;
  }
  if (span <= WARP) return value;
#endif
  exchange[THREAD_ID] = value;
  BARRIER();
  const int first = THREAD_ID & ~(span - spacing);
  value = exchange[first];
  for (int i = step; i < span; i += step) {
    value = maximum ? fmax(value, exchange[first + i]) : value + exchange[first + i];
  }
  BARRIER();
  return value;
}

DEVICE real team_reduce(real value, int team, bool maximum, LOCAL real* exchange) {
  return spaced_reduce(value, team, 1, maximum, exchange);
}

// A division in 32 bits is several times quicker, and nearly always enough.
DEVICE index_t quotient(index_t value, index_t divisor) {
  return ((value | divisor) >> 32) == 0 ? (index_t)((unsigned)value / (unsigned)divisor)
                                        : value / divisor;
}
