// The layer of the Forecaster's head that has a row for each step of each variable. A `team` of
// threads shares out a row's hidden features.

typedef struct {
  index_t row, variable, time, first_logit;
  int member;
} HeadRow;

// The threads past the last row get that one, so that they still reach the barriers.
DEVICE void locate_head_row(HeadRow* me, index_t rows, index_t horizon, index_t nodes,
                            index_t team) {
  me->member = THREAD_ID & (int)(team - 1);
  me->row = least(quotient(thread_index(), team), rows - 1);
  me->time = quotient(me->row, nodes);
  const index_t sample = quotient(me->time, horizon);
  me->variable = me->row - (me->time - sample) * nodes;
  me->first_logit = 4 * (me->time + (me->variable - sample) * horizon);
}

DEVICE real hidden_feature(GLOBAL const store_t* x, GLOBAL const store_t* weight,
                           GLOBAL const store_t* by_variable, GLOBAL const store_t* by_step,
                           HeadRow me, index_t features, index_t width, index_t c) {
  real total = load(by_variable, me.variable * width + c) + load(by_step, me.time * width + c);
  for (index_t f = 0; f < features; ++f)
    total += load(x, me.row * features + f) * load(weight, c * features + f);
  return at_least(total, 0);
}

KERNEL(head_forward) {
  SHARED real exchange[BLOCK];
  HeadRow me;
  locate_head_row(&me, rows, horizon, nodes, team);
  real sums[5] = {0};
  for (index_t c = me.member; c < width; c += team) {
    const real hidden = hidden_feature(x, weight, by_variable, by_step, me, features, width, c);
    FOR_QUAD (k) sums[k] += hidden * load(spacings_weight, k * width + c);
    sums[4] += hidden * load(correction_weight, c);
  }
  FOR_UNROLLED (k, 5) sums[k] = team_reduce(sums[k], (int)team, false, exchange);
  if (thread_index() >= rows * team) return;
  if (me.member == 0)
    store(mean, me.row, load(x, me.row * features) + (sums[4] + load(correction_bias, 0)));
  for (int k = me.member; k < 4; k += (int)team) {
    real logit = load(logits, me.first_logit + k) - 1;
    FOR_QUAD (c) logit += c == k ? sums[c] : 0;
    store(spacings, 4 * me.row + k, at_least(logit, 0) + log1p(exp(-fabs(logit))) + least_spacing);
  }
}

// Leaves the inputs and the output gradients of the three linear maps, and in `direct` the
// gradient that reaches x past them.
KERNEL(head_backward) {
  if (thread_index() >= rows * team) return;
  HeadRow me;
  locate_head_row(&me, rows, horizon, nodes, team);
  const real grad = load(grad_mean, me.row);
  for (index_t c = me.member; c < width; c += team) {
    const real value = hidden_feature(x, weight, by_variable, by_step, me, features, width, c);
    hidden[me.row * width + c] = value;
    grad_hidden[me.row * width + c] = value <= 0 ? 0 : grad * load(correction_weight, c);
  }
  for (index_t f = me.member; f < features; f += team)
    direct[me.row * features + f] = f == 0 ? grad : 0;
  for (index_t k = me.member; k < 4; k += team) {
    // The slope of softplus is 1 - exp(-softplus).
    const real slope = -expm1(at_most(least_spacing - load(spacings, 4 * me.row + k), 0));
    const real term = slope * load(grad_spacings, 4 * me.row + k);
    logit_terms[4 * me.row + k] = term;
    store(grad_logits, me.first_logit + k, term);
  }
}

// A thread for each entry of grad_by_step, and then for each of grad_by_variable.
KERNEL(head_bias_gradients) {
  const bool is_step = thread_index() < samples * horizon * width;
  const index_t at = thread_index() - (is_step ? 0 : samples * horizon * width);
  if (!is_step && at >= samples * nodes * width) return;
  const index_t plane = nodes * width;
  const index_t first = is_step ? at + quotient(at, width) * (plane - width)
                                : at + quotient(at, plane) * (horizon - 1) * plane;
  real total = 0;
  UNROLL_FOUR_TIMES
  for (index_t k = 0; k < (is_step ? nodes : horizon); ++k)
    total += grad_hidden[first + k * (is_step ? width : plane)];
  store(is_step ? grad_by_step : grad_by_variable, at, total);
}
