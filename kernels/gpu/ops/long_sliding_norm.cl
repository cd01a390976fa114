// Long sliding windows: a thread takes one period of one series, by the method in docs/kernels.md.
// The scratch has four planes of [period, windows].

// Leaves at each step of a segment the moments of its window's part in the segment before.
DEVICE void put_suffixes(GLOBAL real* planes, GLOBAL const store_t* x, GLOBAL const flag_t* mask,
                         Window own, Segments segments, index_t windows, index_t per_series,
                         index_t period) {
  const bool has_suffix = own.size > 0 && own.number % per_series >= own.stride;
  aim_at(segments, own.offset - period * own.stride, has_suffix ? period : 0);
  Run suffix = {0, 0, 0, 0};
  ROLLED
  for (index_t first = (period - 1) / STEPS * STEPS; first >= 0; first -= STEPS) {
    real values[STEPS];
    const int seen = read_steps(values, x, mask, segments, first);
    FOR_STEPS (back) {
      const int i = STEPS - 1 - back;
      if (first + i < own.size) {
        put_planes(planes, period * windows, (first + i) * windows + own.number, suffix.count,
                   suffix.pivot, suffix.offset, suffix.squares);
      }
      if (has_bit(seen, i)) extend(&suffix, values[i]);
    }
    BARRIER();
  }
  aim_at(segments, own.offset, own.size);
}

// The window's moments around the prefix's pivot. `pivots` is that pivot less the suffix's.
DEVICE void merge(Moments* window, real* pivots, Run prefix, GLOBAL const real* planes,
                  index_t size, index_t at, real eps) {
  const Run suffix = {planes[at], planes[size + at], planes[2 * size + at], planes[3 * size + at]};
  window->inverse_count = 1 / fmax(prefix.count + suffix.count, (real)1);
  window->pivot = prefix.count != 0 ? prefix.pivot : suffix.pivot;
  *pivots = suffix.count != 0 ? window->pivot - suffix.pivot : 0;
  const real delta = *pivots + (prefix.offset - suffix.offset);
  const real suffix_delta = delta * suffix.count * window->inverse_count;
  window->offset = prefix.offset - suffix_delta;
  window->std = sqrt((prefix.squares + suffix.squares + delta * suffix_delta * prefix.count) *
                         window->inverse_count +
                     eps);
}

KERNEL(sliding_forward) {
  LOCATE_SEGMENTS();
  put_suffixes(planes, x, mask, own, segments, windows, per_series, period);
  Run prefix = {0, 0, 0, 0};
  ROLLED
  for (index_t first = 0; first < period; first += STEPS) {
    real values[STEPS];
    real means[STEPS] = {0};
    real deviations[STEPS] = {0};
    const int seen = read_steps(values, x, mask, segments, first);
    FOR_STEPS (i) {
      if (first + i >= own.size) continue;
      if (has_bit(seen, i)) extend(&prefix, values[i]);
      Moments window;
      real pivots = 0;
      merge(&window, &pivots, prefix, planes, period * windows, (first + i) * windows + own.number,
            eps);
      values[i] = has_bit(seen, i) ? normalised(values[i], window) : 0;
      means[i] = window.pivot + window.offset;
      deviations[i] = window.std;
    }
    write_steps(y, values, segments, first);
    write_steps(mean, means, segments, first);
    write_steps(std, deviations, segments, first);
  }
}

// Leaves in the planes what each window sends to its steps: a direct part for its own, then a
// slope, and its constants for the steps in its prefix and in its suffix. Those are taken around
// their segment's first and last observed value, which `ends` [2, windows] gets.
KERNEL(sliding_terms) {
  LOCATE_SEGMENTS();
  put_suffixes(planes, x, mask, own, segments, windows, per_series, period);
  Run prefix = {0, 0, 0, 0};
  real last_seen = 0;
  ROLLED
  for (index_t first = 0; first < period; first += STEPS) {
    real values[STEPS];
    real to_y[STEPS];
    real to_mean[STEPS];
    real to_std[STEPS];
    const int seen = read_steps(values, x, mask, segments, first);
    read_steps(to_y, grad_y, mask, segments, first);
    read_steps(to_mean, grad_mean, NONE, segments, first);
    read_steps(to_std, grad_std, NONE, segments, first);
    FOR_STEPS (i) {
      if (first + i >= own.size) continue;
      if (has_bit(seen, i)) {
        extend(&prefix, values[i]);
        last_seen = values[i];
      }
      const index_t at = (first + i) * windows + own.number;
      Moments window;
      real pivots = 0;
      merge(&window, &pivots, prefix, planes, period * windows, at, eps);
      const real direct = has_bit(seen, i) ? to_y[i] / window.std : 0;
      const real y = has_bit(seen, i) ? normalised(values[i], window) : 0;
      MomentGradient sent;
      moment_gradient(&sent, to_mean[i], to_std[i], direct, direct * y, window.inverse_count);
      const real slope = sent.slope / window.std;
      put_planes(planes, period * windows, at, direct, slope,
                 sent.constant_part - slope * window.offset,
                 sent.constant_part - slope * (window.offset + pivots));
    }
    BARRIER();
  }
  if (own.number >= windows) return;
  ends[own.number] = prefix.pivot;
  ends[windows + own.number] = last_seen;
}

KERNEL(sliding_backward) {
  LOCATE_SEGMENTS();
  aim_at(segments, own.offset, own.size);
  const index_t size = period * windows;
  const index_t series_end = (own.number / per_series + 1) * series_size;
  const real first_seen = ends[least(own.number, windows - 1)];
  const real last_seen = ends[windows + least(own.number, windows - 1)];
  real values[STEPS];
  real constant_part = 0;
  real slope = 0;
  ROLLED
  for (index_t first = 0; first < period; first += STEPS) {  // from the next segment's windows
    read_steps(values, x, mask, segments, first);
    FOR_STEPS (i) {
      if (first + i >= own.size) continue;
      const index_t at = (first + i) * windows + own.number;
      planes[at] += constant_part + slope * (values[i] - last_seen);
      if (own.offset + (first + i + period) * stride < series_end) {
        slope += planes[size + at + stride];
        constant_part += planes[3 * size + at + stride];
      }
    }
    BARRIER();
  }
  constant_part = slope = 0;
  ROLLED
  for (index_t first = (period - 1) / STEPS * STEPS; first >= 0; first -= STEPS) {
    const int seen = read_steps(values, x, mask, segments, first);
    FOR_STEPS (back) {
      const int i = STEPS - 1 - back;
      if (first + i >= own.size) continue;
      const index_t at = (first + i) * windows + own.number;
      slope += planes[size + at];
      constant_part += planes[2 * size + at];
      const real grad = planes[at] + constant_part + slope * (values[i] - first_seen);
      values[i] = has_bit(seen, i) ? grad : 0;
    }
    write_steps(grad_x, values, segments, first);
  }
}
