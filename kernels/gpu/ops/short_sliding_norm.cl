// Sliding windows so short that a thread for each entry can sum its own window from the first
// cache. That is coalesced along any dimension, and the forward pass needs no scratch.

// The window that ends at this thread's entry, for a team of one.
DEVICE void locate_sliding(Window* window, index_t series_size, index_t stride, index_t period) {
  const index_t at = thread_index();
  const index_t step = quotient(at - quotient(at, series_size) * series_size, stride);
  window->number = at;
  window->stride = stride;
  window->size = least(period, step + 1);
  window->offset = at - (window->size - 1) * stride;
  window->member = 0;
  window->team = window->spacing = 1;
}

DEVICE void sliding_moments(Moments* found, GLOBAL const store_t* x, GLOBAL const flag_t* mask,
                            Window window, real eps) {
  Run run = {0, 0, 0, 0};
  for (index_t at = window.offset; at <= window.number; at += window.stride) {
    if (is_observed(mask, at)) extend(&run, load(x, at));
  }
  found->pivot = run.pivot;
  found->offset = run.offset;
  found->std = run_std(run, eps);
  found->inverse_count = 1 / fmax(run.count, (real)1);
}

KERNEL(short_sliding_forward) {
  const index_t at = thread_index();
  if (at >= size) return;
  Window window;
  Moments found;
  locate_sliding(&window, series_size, stride, period);
  sliding_moments(&found, x, mask, window, eps);
  store(y, at, is_observed(mask, at) ? normalised(load(x, at), found) : 0);
  store(mean, at, found.pivot + found.offset);
  store(std, at, found.std);
}

// Leaves in the planes what each window sends: a direct part for its last entry, and for each entry
// a constant and a slope for its distance from a pivot.
KERNEL(short_sliding_terms) {
  const index_t at = thread_index();
  if (at >= size) return;
  Window window;
  Moments found;
  locate_sliding(&window, series_size, stride, period);
  sliding_moments(&found, x, mask, window, eps);
  const bool observed = is_observed(mask, at);
  const real direct = observed ? load_or_zero(grad_y, at) / found.std : 0;
  const real y = observed ? normalised(load(x, at), found) : 0;
  MomentGradient sent;
  moment_gradient(&sent, load_or_zero(grad_mean, at), load_or_zero(grad_std, at), direct,
                  direct * y, found.inverse_count);
  const real slope = sent.slope / found.std;
  put_planes(planes, size, at, direct, sent.constant_part - slope * found.offset, slope,
             found.pivot);
}

KERNEL(short_sliding_backward) {
  const index_t at = thread_index();
  if (at >= size) return;
  const index_t end = least(at + period * stride, (quotient(at, series_size) + 1) * series_size);
  const real value = load(x, at);
  real grad = planes[at];
  for (index_t window = at; window < end; window += stride)
    grad += planes[size + window] + planes[2 * size + window] * (value - planes[3 * size + window]);
  store(grad_x, at, is_observed(mask, at) ? grad : 0);
}
