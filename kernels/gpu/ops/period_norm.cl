// Disjoint windows, each taken by a team of threads.

// Exact where the quotient is representable, even on a device whose division is a little off.
DEVICE real exact_quotient(real total, real count) {
  const real near = total / count;
  return near + fma(-near, count, total) / count;
}

DEVICE Moments window_moments(GLOBAL const store_t* x, GLOBAL const flag_t* mask, Window window,
                              real eps, LOCAL real* exchange) {
  real count = 0;
  real total = 0;
  FOR_MY_ENTRIES (at, window) {
    if (is_observed(mask, at)) {
      count += 1;
      total += load(x, at);
    }
  }
  count = fmax(window_reduce(count, window, false, exchange), (real)1);
  Moments found;
  found.inverse_count = 1 / count;
  found.pivot = window_reduce(total, window, false, exchange) * found.inverse_count;
  total = 0;
  FOR_MY_ENTRIES (at, window) total += is_observed(mask, at) ? load(x, at) - found.pivot : 0;
  found.offset = exact_quotient(window_reduce(total, window, false, exchange), count);
  total = 0;
  FOR_MY_ENTRIES (at, window) {
    const real deviation = is_observed(mask, at) ? load(x, at) - found.pivot - found.offset : 0;
    total += deviation * deviation;
  }
  found.std = sqrt(window_reduce(total, window, false, exchange) * found.inverse_count + eps);
  return found;
}

KERNEL(disjoint_forward) {
  SHARED real exchange[BLOCK];
  Window window;
  locate_window(&window, WINDOW_ARGUMENTS);
  const Moments found = window_moments(x, mask, window, eps, exchange);
  FOR_MY_ENTRIES (at, window) {
    store(y, at, is_observed(mask, at) ? normalised(load(x, at), found) : 0);
  }
  if (window.number < windows && window.member == 0) {
    store(mean, window.number, found.pivot + found.offset);
    store(std, window.number, found.std);
  }
}

KERNEL(disjoint_backward) {
  SHARED real exchange[BLOCK];
  Window window;
  locate_window(&window, WINDOW_ARGUMENTS);
  const Moments found = window_moments(x, mask, window, eps, exchange);
  real total = 0;
  real along = 0;
  FOR_MY_ENTRIES (at, window) {
    if (is_observed(mask, at)) {
      const real direct = load_or_zero(grad_y, at) / found.std;
      total += direct;
      along += direct * normalised(load(x, at), found);
    }
  }
  total = window_reduce(total, window, false, exchange);
  along = window_reduce(along, window, false, exchange);
  if (window.number >= windows) return;
  MomentGradient sent;
  moment_gradient(&sent, load_or_zero(grad_mean, window.number),
                  load_or_zero(grad_std, window.number), total, along, found.inverse_count);
  FOR_MY_ENTRIES (at, window) {
    const real direct = load_or_zero(grad_y, at) / found.std;
    const real grad = direct + sent.constant_part + sent.slope * normalised(load(x, at), found);
    store(grad_x, at, is_observed(mask, at) ? grad : 0);
  }
}
