// The mean and deviation of a window, and their gradient. docs/kernels.md derives both.

// The mean is pivot + offset, which keeps digits that one number would lose.
typedef struct {
  real pivot, offset, std, inverse_count;
} Moments;

DEVICE real normalised(real x, Moments window) {
  return (x - window.pivot - window.offset) / window.std;
}

// Welford's running moments, around the first value.
typedef struct {
  real count, pivot, offset, squares;
} Run;

DEVICE void extend(Run* run, real value) {
  if (run->count == 0) run->pivot = value;
  run->count += 1;
  const real step = value - run->pivot - run->offset;
  const real share = quick_quotient(step, run->count);
  run->offset += share;
  run->squares += step * (step - share);
}

DEVICE real run_std(Run run, real eps) {
  return sqrt(quick_quotient(run.squares, fmax(run.count, (real)1)) + eps);
}

// Through the mean and the deviation, a window sends `constant_part + slope * y` to each of its
// values, where y is that value normalised by this window.
typedef struct {
  real constant_part, slope;
} MomentGradient;

// `total` and `along` sum grad_y / std, alone and times y, over the outputs that it normalised.
// Not returned by value: Oclgrind 21.10 cannot run the aliasing hints that clang would then emit.
DEVICE void moment_gradient(MomentGradient* sent, real grad_mean, real grad_std, real total,
                            real along, real inverse_count) {
  sent->constant_part = (grad_mean - total) * inverse_count;
  sent->slope = (grad_std - along) * inverse_count;
}

// Scratch for the norms' backward passes has four planes of `size` entries.
DEVICE void put_planes(GLOBAL real* planes, index_t size, index_t at, real a, real b, real c,
                       real d) {
  planes[at] = a;
  planes[size + at] = b;
  planes[2 * size + at] = c;
  planes[3 * size + at] = d;
}
