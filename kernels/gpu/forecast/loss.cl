// The absolute error of a forecast, and the pinball loss of the quantiles around it.

// How far the truth lies above each quantile, and the slope of the pinball loss there.
DEVICE void find_misses(real* misses, real* slopes, real error, Matrix spacings, index_t at,
                        real outer_level, real inner_level) {
  real apart[4];
  read_quad(apart, spacings, at, 0);
  misses[1] = apart[1] - error;
  misses[0] = misses[1] + apart[0];
  misses[2] = -error - apart[2];
  misses[3] = misses[2] - apart[3];
  const real levels[4] = {outer_level, inner_level, 1 - inner_level, 1 - outer_level};
  FOR_QUAD (k) slopes[k] = misses[k] > 0 ? levels[k] : levels[k] - 1;
}

KERNEL(loss_forward) {
  const index_t at = thread_index();
  if (at >= size) return;
  const Matrix apart = NARROW_MATRIX(spacings, size, 4);
  const real error = load(x, at);
  const real weight = load(weights, at);
  real misses[4];
  real slopes[4];
  find_misses(misses, slopes, error, apart, at, outer_level, inner_level);
  real total = 0;
  FOR_QUAD (k) total += misses[k] * slopes[k];
  store(absolute, at, weight == 0 ? 0 : weight * fabs(error));
  store(pinball, at, weight == 0 ? 0 : total);
}

KERNEL(loss_backward) {
  const index_t at = thread_index();
  if (at >= size) return;
  const Matrix apart = NARROW_MATRIX(spacings, size, 4);
  const Matrix grad_apart = NARROW_MATRIX(grad_spacings, size, 4);
  const real weight = load(weights, at);
  const real error = weight == 0 ? 0 : load(x, at);
  const real upstream = error == 0 ? 0 : load_or_zero(grad_absolute, at * grad_step);
  store(grad_x, at, weight * (error < 0 ? -upstream : upstream));
  if (grad_weights) store(grad_weights, at, upstream * fabs(error));
  real misses[4];
  real slopes[4];
  find_misses(misses, slopes, error, apart, at, outer_level, inner_level);
  const real grad = weight == 0 ? 0 : load_or_zero(grad_pinball, at * grad_step);
  const real grads[4] = {grad * slopes[0], grad * (slopes[0] + slopes[1]),
                         -grad * (slopes[2] + slopes[3]), -grad * slopes[3]};
  write_quad(grad_apart, at, 0, grads);
}
