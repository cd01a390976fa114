// A team of threads takes each group.

// An entry that takes no part becomes -1, which no exponential is.
DEVICE void exponentiate(real* scores, const real* shifts, Portion portion, index_t at) {
  FOR_CHUNK_ENTRIES (i, portion, at)
    scores[i] = scores[i] == -INFINITY ? -1 : exp(scores[i] - shifts[i % 4]);
}

KERNEL(softmax_forward) {
  SHARED real exchange[4 * BLOCK];
  Window group;
  locate_window(&group, WINDOW_ARGUMENTS);
  Portion portion;
  locate_portion(&portion, group, is_side_by_side != 0, size);
  real values[CHUNK_SIZE];
  real shifts[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  FOR_MY_CHUNKS (at, portion) {
    load_chunk(values, x, mask, -INFINITY, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) shifts[i % 4] = fmax(shifts[i % 4], values[i]);
  }
  reduce_lanes(shifts, group, portion, true, exchange);
  FOR_QUAD (c) shifts[c] = usable_shift(shifts[c]);
  real scales[4] = {0};
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) load_chunk(values, x, mask, -INFINITY, portion, at);
    exponentiate(values, shifts, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) scales[i % 4] += at_least(values[i], 0);
  }
  reduce_lanes(scales, group, portion, false, exchange);
  FOR_QUAD (c) scales[c] = 1 / scales[c];
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) {
      load_chunk(values, x, mask, -INFINITY, portion, at);
      exponentiate(values, shifts, portion, at);
    }
    FOR_CHUNK_ENTRIES (i, portion, at) values[i] = values[i] < 0 ? 0 : values[i] * scales[i % 4];
    store_chunk(y, values, portion, at);
  }
}

// An entry whose output is zero takes no part, whatever its upstream gradient holds.
DEVICE real weighted(real y, real value) { return y == 0 ? 0 : y * value; }

KERNEL(softmax_backward) {
  SHARED real exchange[4 * BLOCK];
  Window group;
  locate_window(&group, WINDOW_ARGUMENTS);
  Portion portion;
  locate_portion(&portion, group, is_side_by_side != 0, size);
  real outputs[CHUNK_SIZE];
  real grads[CHUNK_SIZE];
  real averages[4] = {0};
  FOR_MY_CHUNKS (at, portion) {
    load_chunk(outputs, y, NONE, 0, portion, at);
    load_chunk(grads, grad_y, NONE, 0, portion, at);
    FOR_CHUNK_ENTRIES (i, portion, at) averages[i % 4] += weighted(outputs[i], grads[i]);
  }
  reduce_lanes(averages, group, portion, false, exchange);
  FOR_MY_CHUNKS (at, portion) {
    if (!portion.is_one_chunk) {
      load_chunk(outputs, y, NONE, 0, portion, at);
      load_chunk(grads, grad_y, NONE, 0, portion, at);
    }
    FOR_CHUNK_ENTRIES (i, portion, at) grads[i] = weighted(outputs[i], grads[i] - averages[i % 4]);
    store_chunk(grad_x, grads, portion, at);
  }
}

// Groups from a list. The windows are those of a table [outer, groups, inner], one entry each.
typedef struct {
  GLOBAL const int* order;
  index_t offset, stride;
  int first, end, team;
} Listed;

DEVICE void locate_listed(Listed* group, Window window, GLOBAL const int* starts,
                          GLOBAL const int* order, index_t length, index_t per_series) {
  const index_t slice = quotient(window.number, per_series);
  const index_t within = window.number - slice * per_series;
  const index_t number = quotient(within, window.stride);
  group->order = order;
  group->offset = (slice * length - number) * window.stride + within;
  group->stride = window.stride;
  group->first = starts[number] + window.member;
  group->end = window.size > 0 ? starts[number + 1] : 0;
  group->team = window.team;
}

DEVICE index_t listed_entry(Listed group, int k) {
  return group.offset + (group.order ? group.order[k] : k) * group.stride;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): `k` is declared, not evaluated.
#define FOR_MY_LISTED(k, group) for (int k = (group).first; k < (group).end; k += (group).team)

DEVICE real masked_score(GLOBAL const store_t* x, GLOBAL const flag_t* mask, index_t at) {
  return is_observed(mask, at) ? load(x, at) : -INFINITY;
}

KERNEL(indexed_softmax_forward) {
  SHARED real exchange[BLOCK];
  Window team;
  locate_window(&team, WINDOW_ARGUMENTS);
  Listed group;
  locate_listed(&group, team, starts, order, length, per_series);
  real top = -INFINITY;
  FOR_MY_LISTED (k, group) top = fmax(top, masked_score(x, mask, listed_entry(group, k)));
  const real shift = usable_shift(window_reduce(top, team, true, exchange));
  real total = 0;
  FOR_MY_LISTED (k, group) total += exp(masked_score(x, mask, listed_entry(group, k)) - shift);
  const real scale = 1 / window_reduce(total, team, false, exchange);
  FOR_MY_LISTED (k, group) {
    const index_t at = listed_entry(group, k);
    const real score = masked_score(x, mask, at);
    store(y, at, score == -INFINITY ? 0 : exp(score - shift) * scale);
  }
}

KERNEL(indexed_softmax_backward) {
  SHARED real exchange[BLOCK];
  Window team;
  locate_window(&team, WINDOW_ARGUMENTS);
  Listed group;
  locate_listed(&group, team, starts, order, length, per_series);
  real total = 0;
  FOR_MY_LISTED (k, group) {
    const index_t at = listed_entry(group, k);
    total += weighted(load(y, at), load(grad_y, at));
  }
  const real average = window_reduce(total, team, false, exchange);
  FOR_MY_LISTED (k, group) {
    const index_t at = listed_entry(group, k);
    store(grad_x, at, weighted(load(y, at), load(grad_y, at) - average));
  }
}
