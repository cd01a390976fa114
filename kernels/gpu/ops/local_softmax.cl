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
