// A thread follows one column through time; neighbours read neighbouring columns.

DEVICE real elu(real x) { return x > 0 ? x : expm1(x); }

KERNEL(scan_forward) {
  const index_t column = thread_index();
  if (column >= batch * width) return;
  real state = load_or_zero(initial, column);
  index_t at = column / width * steps * width + column % width;
  for (index_t t = 0; t < steps; ++t, at += width) {
    const real f = load(forget, at);
    const real r = load(reset, at);
    state = f * state + (1 - f) * load(candidate, at);
    store(hidden, at, r * elu(state) + (1 - r) * load(skip, at));
  }
  store(final_state, column, state);
}

KERNEL(scan_backward) {
  const index_t column = thread_index();
  if (column >= batch * width) return;
  real state = load_or_zero(initial, column);
  index_t at = column / width * steps * width + column % width;
  for (index_t t = 0; t < steps; ++t, at += width) {
    const real f = load(forget, at);
    earlier[at] = state;
    state = f * state + (1 - f) * load(candidate, at);
  }
  real carried = load_or_zero(grad_final, column);
  for (index_t t = 0; t < steps; ++t) {
    at -= width;
    const real f = load(forget, at);
    const real r = load(reset, at);
    const real upstream = load_or_zero(grad_hidden, at);
    carried += upstream * r * exp(at_most(state, 0));
    store(grad_reset, at, upstream * (elu(state) - load(skip, at)));
    store(grad_skip, at, upstream * (1 - r));
    state = earlier[at];
    store(grad_candidate, at, carried * (1 - f));
    store(grad_forget, at, carried * (state - load(candidate, at)));
    carried *= f;
  }
  if (grad_initial) store(grad_initial, column, carried);
}
