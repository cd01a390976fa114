// A team of threads takes each group.

DEVICE real masked_score(GLOBAL const store_t* x, GLOBAL const flag_t* mask, index_t at) {
  return is_observed(mask, at) ? load(x, at) : -INFINITY;
}

KERNEL(softmax_forward) {
  SHARED real exchange[BLOCK];
  Window group;
  locate_window(&group, WINDOW_ARGUMENTS);
  real top = -INFINITY;
  FOR_MY_ENTRIES (at, group) top = fmax(top, masked_score(x, mask, at));
  const real shift = usable_shift(window_reduce(top, group, true, exchange));
  real total = 0;
  FOR_MY_ENTRIES (at, group) total += exp(masked_score(x, mask, at) - shift);
  const real scale = 1 / window_reduce(total, group, false, exchange);
  FOR_MY_ENTRIES (at, group) {
    const real score = masked_score(x, mask, at);
    store(y, at, score == -INFINITY ? 0 : exp(score - shift) * scale);
  }
}

// An entry whose output is zero takes no part, whatever its upstream gradient holds.
DEVICE real weighted(real y, real value) { return y == 0 ? 0 : y * value; }

KERNEL(softmax_backward) {
  SHARED real exchange[BLOCK];
  Window group;
  locate_window(&group, WINDOW_ARGUMENTS);
  real total = 0;
  FOR_MY_ENTRIES (at, group) total += weighted(load(y, at), load(grad_y, at));
  const real average = window_reduce(total, group, false, exchange);
  FOR_MY_ENTRIES (at, group) {
    store(grad_x, at, weighted(load(y, at), load(grad_y, at) - average));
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
