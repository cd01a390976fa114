// Disjoint windows: a team of threads takes each. Long sliding windows: a thread takes one period
// of one series, by the method in docs/kernels.md.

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

KERNEL disjoint_forward(GLOBAL const store_t* x, GLOBAL const flag_t* mask, GLOBAL store_t* y,
                        GLOBAL store_t* mean, GLOBAL store_t* std, real eps, WINDOW_PARAMETERS) {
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

KERNEL disjoint_backward(GLOBAL const store_t* x, GLOBAL const flag_t* mask,
                         GLOBAL const store_t* grad_y, GLOBAL const store_t* grad_mean,
                         GLOBAL const store_t* grad_std, GLOBAL store_t* grad_x, real eps,
                         WINDOW_PARAMETERS) {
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

DEVICE Run extended(Run run, GLOBAL const store_t* x, GLOBAL const flag_t* mask, index_t at) {
  if (is_observed(mask, at)) extend(&run, load(x, at));
  return run;
}

// Leaves at each step of a segment the moments of its window's part in the segment before.
DEVICE void put_tails(GLOBAL const store_t* x, GLOBAL const flag_t* mask, Window segment,
                      bool is_first, index_t period, GLOBAL real* planes, index_t size) {
  Run tail = {0, 0, 0, 0};
  for (index_t i = period - 1; i >= 0; --i) {
    const index_t at = segment.offset + i * segment.stride;
    if (i < segment.size)
      put_planes(planes, size, at, tail.count, tail.pivot, tail.offset, tail.squares);
    if (!is_first) tail = extended(tail, x, mask, at - period * segment.stride);
  }
}

// The window's moments around the head's pivot. `pivots` is that pivot less the tail's.
DEVICE Moments merged(Run head, GLOBAL const real* planes, index_t size, index_t at, real eps,
                      real* pivots) {
  const Run tail = {planes[at], planes[size + at], planes[2 * size + at], planes[3 * size + at]};
  Moments window;
  window.inverse_count = 1 / fmax(head.count + tail.count, (real)1);
  window.pivot = head.count != 0 ? head.pivot : tail.pivot;
  *pivots = tail.count != 0 ? window.pivot - tail.pivot : 0;
  const real gap = *pivots + (head.offset - tail.offset);
  const real tail_gap = gap * tail.count * window.inverse_count;
  window.offset = head.offset - tail_gap;
  window.std = sqrt(
      (head.squares + tail.squares + gap * tail_gap * head.count) * window.inverse_count + eps);
  return window;
}

KERNEL sliding_forward(GLOBAL const store_t* x, GLOBAL const flag_t* mask, GLOBAL real* planes,
                       GLOBAL store_t* y, GLOBAL store_t* mean, GLOBAL store_t* std, real eps,
                       index_t size, WINDOW_PARAMETERS) {
  if (thread_index() >= windows) return;
  Window segment;
  locate_window(&segment, WINDOW_ARGUMENTS);
  put_tails(x, mask, segment, thread_index() % per_series < stride, period, planes, size);
  Run head = {0, 0, 0, 0};
  FOR_MY_ENTRIES (at, segment) {
    head = extended(head, x, mask, at);
    real pivots = 0;
    const Moments window = merged(head, planes, size, at, eps, &pivots);
    store(y, at, is_observed(mask, at) ? normalised(load(x, at), window) : 0);
    store(mean, at, window.pivot + window.offset);
    store(std, at, window.std);
  }
}

// Leaves in the planes what each window sends to its steps: a direct part for its own, then a
// slope, and its constants for the steps in its head and in its tail.
KERNEL sliding_terms(GLOBAL const store_t* x, GLOBAL const flag_t* mask,
                     GLOBAL const store_t* grad_y, GLOBAL const store_t* grad_mean,
                     GLOBAL const store_t* grad_std, GLOBAL real* planes, real eps, index_t size,
                     WINDOW_PARAMETERS) {
  if (thread_index() >= windows) return;
  Window segment;
  locate_window(&segment, WINDOW_ARGUMENTS);
  put_tails(x, mask, segment, thread_index() % per_series < stride, period, planes, size);
  Run head = {0, 0, 0, 0};
  FOR_MY_ENTRIES (at, segment) {
    head = extended(head, x, mask, at);
    real pivots = 0;
    const Moments window = merged(head, planes, size, at, eps, &pivots);
    const bool observed = is_observed(mask, at);
    const real direct = observed ? load_or_zero(grad_y, at) / window.std : 0;
    const real y = observed ? normalised(load(x, at), window) : 0;
    MomentGradient sent;
    moment_gradient(&sent, load_or_zero(grad_mean, at), load_or_zero(grad_std, at), direct,
                    direct * y, window.inverse_count);
    const real slope = sent.slope / window.std;
    put_planes(planes, size, at, direct, slope, sent.constant_part - slope * window.offset,
               sent.constant_part - slope * (window.offset + pivots));
  }
}

KERNEL sliding_backward(GLOBAL const store_t* x, GLOBAL const flag_t* mask, GLOBAL real* planes,
                        GLOBAL store_t* grad_x, index_t size, WINDOW_PARAMETERS) {
  if (thread_index() >= windows) return;
  Window segment;
  locate_window(&segment, WINDOW_ARGUMENTS);
  const index_t series_end = (thread_index() / per_series + 1) * series_size;
  real first_seen = 0;
  real last_seen = 0;
  bool any_seen = false;
  FOR_MY_ENTRIES (at, segment) {
    if (is_observed(mask, at)) {
      last_seen = load(x, at);
      if (!any_seen) first_seen = last_seen;
      any_seen = true;
    }
  }

  real constant_part = 0;
  real slope = 0;
  FOR_MY_ENTRIES (at, segment) {  // from the next segment's windows
    planes[at] += constant_part + slope * (load(x, at) - last_seen);
    const index_t next = at + period * stride;
    if (next < series_end) {
      slope += planes[size + next];
      constant_part += planes[3 * size + next];
    }
  }
  constant_part = slope = 0;
  for (index_t at = segment.offset + (segment.size - 1) * stride; at >= segment.offset;
       at -= stride) {
    slope += planes[size + at];
    constant_part += planes[2 * size + at];
    const real grad = planes[at] + constant_part + slope * (load(x, at) - first_seen);
    store(grad_x, at, is_observed(mask, at) ? grad : 0);
  }
}
