// spatial_norm on edges, with a thread for each entry of x.

DEVICE real observed_weight(GLOBAL const store_t* weights, GLOBAL const flag_t* mask, Edges edges,
                            EdgeRow me, int edge) {
  return is_observed(mask, me.base + edges.sources[edge]) ? load(weights, edges.numbers[edge]) : 0;
}

// Returns the total of the observed weights, and INFINITY for none. Each is divided by it, and not
// multiplied by its reciprocal, which a faint one would overflow.
DEVICE real edge_moments(Moments* found, real* variance, GLOBAL const store_t* x,
                         GLOBAL const store_t* weights, GLOBAL const flag_t* mask, Edges edges,
                         EdgeRow me, index_t channel, index_t channels, real eps) {
  const int first = edges.starts[me.node];
  const int end = edges.starts[me.node + 1];
  real total = 0;
  for (int k = first; k < end; ++k) total += observed_weight(weights, mask, edges, me, k);
  if (total == 0) total = INFINITY;
  found->pivot = found->offset = *variance = 0;
  FOR_UNROLLED (pass, 2) {
    found->pivot = found->offset;
    found->offset = *variance = 0;
    for (int k = first; k < end; ++k) {
      const index_t source = me.base + edges.sources[k];
      if (!is_observed(mask, source)) continue;
      const real deviation = load(x, source * channels + channel) - found->pivot;
      const real term = load(weights, edges.numbers[k]) / total * deviation;
      found->offset += term;
      *variance += term * deviation;
    }
  }
  *variance = at_least(*variance - found->offset * found->offset, 0);
  found->std = sqrt(*variance + eps);
  return total;
}

KERNEL(edge_norm_forward) {
  const index_t at = thread_index();
  const index_t row = quotient(at, channels);
  if (row >= rows) return;
  const Edges edges = THESE_EDGES;
  EdgeRow me;
  locate_row(&me, row, nodes);
  Moments found;
  real variance = 0;
  edge_moments(&found, &variance, x, weights, mask, edges, me, at - row * channels, channels, eps);
  store(y, at, is_observed(mask, row) ? normalised(load(x, at), found) : 0);
  store(mean, at, found.pivot + found.offset);
  store(std, at, found.std);
}

// With u a source's distance from the pivot, a variable's moments send that source its share of
// `linear + slope u`, and its weight `(constant + linear u + slope u^2 / 2) / total`. This leaves
// the planes [pivot, constant, linear, slope], each shaped like x, and the direct gradient.
KERNEL(edge_norm_terms) {
  const index_t at = thread_index();
  const index_t row = quotient(at, channels);
  if (row >= rows) return;
  const Edges edges = THESE_EDGES;
  EdgeRow me;
  locate_row(&me, row, nodes);
  Moments found;
  real variance = 0;
  const real total = edge_moments(&found, &variance, x, weights, mask, edges, me,
                                  at - row * channels, channels, eps);
  const bool observed = is_observed(mask, row);
  const real direct = observed ? load_or_zero(grad_y, at) / found.std : 0;
  const real y = observed ? normalised(load(x, at), found) : 0;
  MomentGradient sent;
  moment_gradient(&sent, load_or_zero(grad_mean, at), load_or_zero(grad_std, at), direct,
                  direct * y, 1);
  const real slope = sent.slope / found.std;
  put_planes(
      planes, rows * channels, at, found.pivot,
      slope * (found.offset * found.offset - variance) / 2 - sent.constant_part * found.offset,
      sent.constant_part - slope * found.offset, slope);
  directs[at] = direct;
  if (at == row * channels) totals[row] = total;
}

KERNEL(edge_norm_backward_values) {
  const index_t at = thread_index();
  const index_t row = quotient(at, channels);
  if (row >= rows) return;
  const Edges edges = THESE_EDGES;
  const index_t size = rows * channels;
  EdgeRow me;
  locate_row(&me, row, nodes);
  const int end = is_observed(mask, row) ? edges.out_starts[me.node + 1] : 0;
  const real value = load(x, at);
  real grad = directs[at];
  for (int k = edges.out_starts[me.node]; k < end; ++k) {
    const int edge = edges.outgoing[k];
    const index_t target = me.base + edges.targets[edge];
    const index_t other = at + (target - row) * channels;
    grad += load(weights, edges.numbers[edge]) / totals[target] *
            (planes[2 * size + other] + planes[3 * size + other] * (value - planes[other]));
  }
  store(grad_x, at, grad);
}

// A thread for each edge of each sample writes its term, by number.
KERNEL(edge_norm_backward_weights) {
  const index_t sample = quotient(thread_index(), count);
  if (sample >= samples) return;
  const index_t edge = thread_index() - sample * count;
  const Edges edges = THESE_EDGES;
  const index_t size = samples * nodes * channels;
  const index_t source = sample * nodes + edges.sources[edge];
  const index_t target = sample * nodes + edges.targets[edge];
  real total = 0;
  for (index_t c = 0; c < (is_observed(mask, source) ? channels : 0); ++c) {
    const index_t at = target * channels + c;
    const real u = load(x, source * channels + c) - planes[at];
    total += planes[size + at] + u * (planes[2 * size + at] + u * planes[3 * size + at] / 2);
  }
  terms[sample * count + edges.numbers[edge]] =
      clamped(total / totals[target], LIMIT(kLargestGradient) / (real)samples);
}
