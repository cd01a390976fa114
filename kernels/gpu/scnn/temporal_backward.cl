// An SCNN layer's backward pass through its three normalisations in time, and out to the graph.
// parts.cl has the layout, and docs/kernels.md the derivation.

// A thread for each kept step of each channel. `spread_back` is the graph's transpose times the
// factors. The step's window leaves what it sends to each of its values, a constant and a factor
// for the value's distance from the mean, in place of its moments' gradients.
KERNEL(scnn_short_term_backward) {
  const Layer layer = THIS_LAYER;
  Channel me;
  const index_t step = first_kept + locate_item(&me, layer, thread_index());
  if (step >= steps) return;
  const real spread = short_term[short_mean_at(layer, me, step) + plane_size(layer)];
  const real residual = powers[spatial_column(layer, me, step, 1)];
  const real grad = sent[sent_at(layer, me, step, kToShortY)] +
                    spread_back[spatial_column(layer, me, step, 1)] +
                    2 * residual * spread_back[spatial_column(layer, me, step, 2)];
  const real direct = is_seen(layer, me, step) ? quick_quotient(grad, spread) : 0;
  real count = 0;
  for (index_t t = step < short_period ? 0 : step + 1 - short_period; t <= step; ++t)
    count += is_seen(layer, me, t) ? 1 : 0;
  MomentGradient moments;
  moment_gradient(&moments, sent[sent_at(layer, me, step, kToShortMean)],
                  sent[sent_at(layer, me, step, kToShortStd)], direct, direct * residual,
                  quick_quotient(1, fmax(count, (real)1)));
  sent[sent_at(layer, me, step, kToSeasonalY)] += direct;
  sent[sent_at(layer, me, step, kToShortMean)] = moments.constant_part;
  sent[sent_at(layer, me, step, kToShortStd)] = quick_quotient(moments.slope, spread);
}

DEVICE real sent_or_zero(Layer layer, Channel me, GLOBAL const real* sent, index_t step,
                         int plane) {
  return step >= layer.first_kept ? sent[sent_at(layer, me, step, plane)] : 0;
}

// A thread takes one channel through the steps of one phase, and leaves the long-term residual's
// gradient in `grad_long` [step, series, C]. `long_terms` [phase, 3, series, C] gets the phase's
// count and its shares of the long-term mean's and deviation's gradients.
KERNEL(scnn_seasonal_backward) {
  const Layer layer = THIS_LAYER;
  Channel me;
  const index_t phase = locate_item(&me, layer, thread_index());
  if (phase >= cycle) return;
  const index_t plane = plane_size(layer);
  real grads[kParts] = {0};  // of the parts that are held or repeated
  FOR_UNROLLED (tap, 2) {
    GLOBAL const real* sums =
        phase_sums + 2 * (phase_of(layer, phase + 1 - tap) * plane + me.at - me.channel);
    for (index_t column = 0; column < 2 * channels; ++column) {
      const index_t at = weight_at(layer, tap, column, kLongMean, me.channel);
      FOR_UNROLLED (k, kParts - kLongMean)
        grads[kLongMean + k] += sums[column] * load(weight, at + k * channels);
    }
  }

  real count = 0;
  real total = 0;
  real along = 0;
  for (index_t t = phase; t < steps; t += cycle) {
    if (!is_seen(layer, me, t)) continue;
    const real y =
        seasonal_residual(layer, me, long_residual(layer, me, x_at(layer, me, t)), phase);
    real grad = sent_or_zero(layer, me, sent, t, kToSeasonalY);
    for (index_t window = t < first_kept ? first_kept : t; window < least(steps, t + short_period);
         ++window) {
      grad += sent[sent_at(layer, me, window, kToShortMean)] +
              sent[sent_at(layer, me, window, kToShortStd)] *
                  (y - short_term[short_mean_at(layer, me, window)]);
    }
    const real direct = quick_quotient(grad, seasonal_std(layer, me, phase));
    grad_long[t * plane + me.at] = direct;
    count += 1;
    total += direct;
    along += direct * y;
  }
  MomentGradient moments;
  moment_gradient(&moments, grads[kSeasonalMean], grads[kSeasonalStd], total, along,
                  1 / fmax(count, (real)1));
  for (index_t t = phase; t < steps; t += cycle) {
    if (!is_seen(layer, me, t)) continue;
    const real long_y = long_residual(layer, me, x_at(layer, me, t));
    const real grad = grad_long[t * plane + me.at] + sent_or_zero(layer, me, sent, t, kToLongY) +
                      moments.constant_part +
                      moments.slope * seasonal_residual(layer, me, long_y, phase);
    const real direct = quick_quotient(grad, periodic_at(layer, me, kLongStdPlane));
    grad_long[t * plane + me.at] = direct;
    grads[kLongMean] -= direct;
    grads[kLongStd] -= direct * long_y;
  }
  long_terms[3 * phase * plane + me.at] = count;
  long_terms[(3 * phase + 1) * plane + me.at] = grads[kLongMean];
  long_terms[(3 * phase + 2) * plane + me.at] = grads[kLongStd];
}

// Four threads finish the gradient for one channel of x. On the side, each block takes a row of the
// graph's gradient back through its lift.
KERNEL(scnn_inputs_backward) {
  SHARED real exchange[BLOCK];
  const Layer layer = THIS_LAYER;
  OwnRow row;
  find_own_row(&row, edge_indices, grad_graph ? nodes : 0, edge_count);
  const int exponent = row_exponent(graph, row, nodes, exchange);
  FOR_MY_COLUMNS (j, row.length) {
    const index_t at = weight_position(row, j, nodes);
    store(grad_graph, at, clamped(ldexp(grad_lifted[at], exponent), LIMIT(kLargestGradient)));
  }

  Channel me;
  const bool exists = locate_item(&me, layer, thread_index() / 4) == 0;
  const index_t plane = plane_size(layer);
  real sums[3] = {0};
  for (index_t phase = THREAD_ID & 3; phase < cycle; phase += 4) {
    FOR_UNROLLED (k, 3) sums[k] += long_terms[(3 * phase + k) * plane + me.at];
  }
  FOR_UNROLLED (k, 3) sums[k] = team_reduce(sums[k], 4, false, exchange);
  MomentGradient moments;
  moment_gradient(&moments, sums[1], sums[2], 0, 0, 1 / fmax(sums[0], (real)1));
  for (index_t t = THREAD_ID & 3; t < (exists ? steps : 0); t += 4) {
    const index_t at = entry_of_x(layer, me, t);
    real grad = sent_or_zero(layer, me, sent, t, kToInput) + load_or_zero(grad_history, at);
    if (is_seen(layer, me, t)) {
      grad += grad_long[t * plane + me.at] + moments.constant_part +
              moments.slope * long_residual(layer, me, load(x, at));
    } else if (!keeps_masked) {
      grad = 0;
    }
    store(grad_x, at, grad);
  }
}
