// Disjoint windows, each shared out among a team of threads.

// Exact where the quotient is representable, even on a device whose division is a little off.
DEVICE real exact_quotient(real total, real count) {
  const real near = total / count;
  return near + fma(-near, count, total) / count;
}

// The moments of each lane's window. A portion of one chunk stays in `values`, and what load_chunk
// said of it is returned.
DEVICE unsigned window_moments(Moments* found, real* values, GLOBAL const store_t* x,
                               GLOBAL const flag_t* mask, Window window, Portion portion, real eps,
                               LOCAL real* exchange) {
  unsigned seen = 0;
  real counts[4] = {0};
  real totals[4] = {0};
  FOR_MY_CHUNKS (at, portion) {
    seen = load_chunk(values, x, mask, 0, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) {
      counts[i % 4] += was_seen(seen, i) ? 1 : 0;
      totals[i % 4] += values[i];
    }
  }
  reduce_lanes(counts, window, portion, false, exchange);
  reduce_lanes(totals, window, portion, false, exchange);
  FOR_QUAD (c) {
    counts[c] = fmax(counts[c], (real)1);
    found[c].inverse_count = 1 / counts[c];
    found[c].pivot = totals[c] * found[c].inverse_count;
    totals[c] = 0;
  }
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) seen = load_chunk(values, x, mask, 0, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at)
      totals[i % 4] += was_seen(seen, i) ? values[i] - found[i % 4].pivot : 0;
  }
  reduce_lanes(totals, window, portion, false, exchange);
  FOR_QUAD (c) {
    found[c].offset = exact_quotient(totals[c], counts[c]);
    totals[c] = 0;
  }
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) seen = load_chunk(values, x, mask, 0, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) {
      const real deviation = values[i] - found[i % 4].pivot - found[i % 4].offset;
      totals[i % 4] += was_seen(seen, i) ? deviation * deviation : 0;
    }
  }
  reduce_lanes(totals, window, portion, false, exchange);
  FOR_QUAD (c) found[c].std = sqrt(totals[c] * found[c].inverse_count + eps);
  return seen;
}

// The place of a lane's window among the means.
DEVICE index_t number_of_lane(Window window, Portion portion, int lane) {
  return portion.is_side_by_side ? 4 * window.number + lane : window.number;
}

KERNEL(disjoint_forward) {
  SHARED real exchange[4 * BLOCK];
  Window window;
  locate_window(&window, WINDOW_ARGUMENTS);
  Portion portion;
  locate_portion(&portion, window, is_side_by_side != 0, size);
  real values[CHUNK_SIZE];
  Moments found[4];
  unsigned seen = window_moments(found, values, x, mask, window, portion, eps, exchange);
  if (window.number >= windows) return;
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) seen = load_chunk(values, x, mask, 0, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at)
      values[i] = was_seen(seen, i) ? normalised(values[i], found[i % 4]) : 0;
    store_chunk(y, values, portion, at);
  }
  FOR_QUAD (c) {
    if (window.member == 0 && (c == 0 || portion.is_side_by_side)) {
      store(mean, number_of_lane(window, portion, c), found[c].pivot + found[c].offset);
      store(std, number_of_lane(window, portion, c), found[c].std);
    }
  }
}

// Turns a chunk of x into y, and reads grad_y / std beside it. Both are 0 where x is not seen.
DEVICE void read_terms(real* values, real* directs, unsigned seen, GLOBAL const store_t* grad_y,
                       const Moments* found, Portion portion, index_t at) {
  load_chunk(directs, grad_y, NONE, 0, portion, at);
  FOR_CHUNK_ENTRIES (i, portion, at) {
    values[i] = was_seen(seen, i) ? normalised(values[i], found[i % 4]) : 0;
    directs[i] = was_seen(seen, i) ? directs[i] / found[i % 4].std : 0;
  }
}

KERNEL(disjoint_backward) {
  SHARED real exchange[4 * BLOCK];
  Window window;
  locate_window(&window, WINDOW_ARGUMENTS);
  Portion portion;
  locate_portion(&portion, window, is_side_by_side != 0, size);
  real values[CHUNK_SIZE];
  real directs[CHUNK_SIZE];
  Moments found[4];
  unsigned seen = window_moments(found, values, x, mask, window, portion, eps, exchange);
  real totals[4] = {0};
  real alongs[4] = {0};
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) seen = load_chunk(values, x, mask, 0, portion, at);
    read_terms(values, directs, seen, grad_y, found, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) {
      totals[i % 4] += directs[i];
      alongs[i % 4] += directs[i] * values[i];
    }
  }
  reduce_lanes(totals, window, portion, false, exchange);
  reduce_lanes(alongs, window, portion, false, exchange);
  if (window.number >= windows) return;
  MomentGradient sent[4];
  FOR_QUAD (c) {
    const index_t number = number_of_lane(window, portion, c);
    moment_gradient(&sent[c], load_or_zero(grad_mean, number), load_or_zero(grad_std, number),
                    totals[c], alongs[c], found[c].inverse_count);
  }
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) {
      seen = load_chunk(values, x, mask, 0, portion, at);
      read_terms(values, directs, seen, grad_y, found, portion, at);
    }
    FOR_CHUNK_ENTRIES (i, portion, at) {
      const real grad = directs[i] + sent[i % 4].constant_part + sent[i % 4].slope * values[i];
      values[i] = was_seen(seen, i) ? grad : 0;
    }
    store_chunk(grad_x, values, portion, at);
  }
}
