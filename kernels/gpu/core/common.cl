// Shared by all GPU kernels. The dialect (kernels/cuda/dialect.h, kernels/opencl/dialect.cl)
// supplies the macros and three types: index_t, store_t (tensors) and real (arithmetic).
// Every launch is one-dimensional, in blocks of BLOCK threads.

DEVICE index_t least(index_t a, index_t b) { return a < b ? a : b; }
DEVICE index_t ceil_div(index_t value, index_t divisor) { return (value + divisor - 1) / divisor; }
DEVICE index_t thread_index(void) { return BLOCK_ID * BLOCK + THREAD_ID; }

// Unlike fmax and fmin, these keep a NaN in `x`.
DEVICE real at_least(real x, real bound) { return x < bound ? bound : x; }
DEVICE real at_most(real x, real bound) { return x > bound ? bound : x; }
DEVICE real leaky_relu(real x, real slope) { return x > 0 ? x : x * slope; }
DEVICE real reciprocal_or_zero(real x) { return x == 0 ? 0 : 1 / x; }

// One of `terms` that add up to a graph's gradient.
DEVICE real saturated(real term, index_t terms) {
  const real limit = LIMIT(kLargestGradient) / (real)terms;
  return at_least(at_most(term, limit), -limit);
}

// With nothing to weigh, any finite shift gives zeros.
DEVICE real usable_shift(real top) { return top == -INFINITY ? 0 : top; }

DEVICE bool is_observed(GLOBAL const flag_t* mask, index_t at) { return !mask || mask[at]; }
DEVICE real load_or_zero(GLOBAL const store_t* buffer, index_t at) {
  return buffer ? load(buffer, at) : 0;
}

// The sum, or maximum, over each `team` consecutive threads, a power of two. The whole block
// must call it.
DEVICE real team_reduce(real value, int team, bool maximum, LOCAL real* exchange) {
  int step = 1;
#ifdef WARP
  for (; step < team && step < WARP; step *= 2) {
    const real other = SHUFFLE_XOR(value, step);
    value = maximum ? fmax(value, other) : value + other;
  }
  if (team <= WARP) return value;
#endif
  exchange[THREAD_ID] = value;
  BARRIER();
  const int first = THREAD_ID / team * team;
  value = exchange[first];
  for (int i = step; i < team; i += step) {
    value = maximum ? fmax(value, exchange[first + i]) : value + exchange[first + i];
  }
  BARRIER();
  return value;
}

// A window of an [outer, length, inner] tensor, numbered as its means are laid out.
typedef struct {
  index_t offset, stride, size;
} Window;

#define WINDOW_PARAMETERS \
  index_t windows, index_t per_series, index_t series_size, index_t stride, index_t period
#define WINDOW_ARGUMENTS windows, per_series, series_size, stride, period

// Past the last window it is empty, so that its threads still reach the barriers.
DEVICE Window window_at(index_t number, WINDOW_PARAMETERS) {
  const index_t within = number % per_series;
  const index_t start = within / stride * stride * period + within % stride;
  Window window;
  window.offset = number / per_series * series_size + start;
  window.stride = stride;
  window.size = number < windows ? least(period, ceil_div(series_size - start, stride)) : 0;
  return window;
}

// Visits this thread's part of a window that `team` threads work on together.
// NOLINTBEGIN(bugprone-macro-parentheses): `at` is declared, not evaluated.
#define FOR_MY_ENTRIES(at, window, team)                                     \
  for (index_t at = (window).offset + THREAD_ID % (team) * (window).stride,  \
               at##_end = (window).offset + (window).size * (window).stride; \
       at < at##_end; at += (team) * (window).stride)
// NOLINTEND(bugprone-macro-parentheses)
