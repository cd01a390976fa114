// Two passes over the neighbours: the first finds a pivot near their mean, the second the moments
// around it. `by_neighbour` is the transposed weight matrix.
// docs/kernels.md has the derivation.

DEVICE void fill_neighbours(LOCAL real* tile, LOCAL real* present, GLOBAL const store_t* x,
                            GLOBAL const flag_t* mask, Variable me, index_t first, index_t nodes,
                            index_t channels) {
  BARRIER();
  for (int i = THREAD_ID; i < GROUP * CHUNK; i += BLOCK) {
    const index_t row = me.base + first + i / CHUNK;
    const bool seen = first + i / CHUNK < nodes && is_observed(mask, row);
    const index_t channel = me.chunk + i % CHUNK;
    tile[i] = seen && channel < channels ? load(x, row * channels + channel) : 0;
    if (i % CHUNK == 0) present[i / CHUNK] = seen ? 1 : 0;
  }
  BARRIER();
}

// The mean is pivot + offset. Returns the reciprocal of the total weight, each weight times `lift`.
DEVICE real neighbour_moments(real* pivot, real* offset, real* variance, real* lift,
                              LOCAL real* tile, LOCAL real* present, GLOBAL const store_t* x,
                              GLOBAL const real* by_neighbour, GLOBAL const flag_t* mask,
                              Variable me, index_t nodes, index_t channels) {
  const index_t node = me.row - me.base;
  real total = 0;
  FOR_CHANNELS (c) pivot[c] = offset[c] = variance[c] = 0;
  for (index_t first = 0; first < nodes; first += GROUP) {
    fill_neighbours(tile, present, x, mask, me, first, nodes, channels);
    FOR_TILE (k) {
      const real weight = present[k] != 0 ? by_neighbour[(first + k) * nodes + node] : 0;
      total += weight;
      FOR_CHANNELS (c) pivot[c] += weight * tile[k * CHUNK + c];
    }
  }
  *lift = total < LIMIT(kFaint) ? LIMIT(kLift) : 1;
  const real inverse_total = reciprocal_or_zero(total * *lift);
  FOR_CHANNELS (c) pivot[c] = pivot[c] * *lift * inverse_total;
  for (index_t first = 0; first < nodes; first += GROUP) {
    fill_neighbours(tile, present, x, mask, me, first, nodes, channels);
    FOR_TILE (k) {
      const real weight =
          present[k] != 0 ? by_neighbour[(first + k) * nodes + node] * *lift * inverse_total : 0;
      FOR_CHANNELS (c) {
        const real deviation = tile[k * CHUNK + c] - pivot[c];
        offset[c] += weight * deviation;
        variance[c] += weight * deviation * deviation;
      }
    }
  }
  FOR_CHANNELS (c) variance[c] = at_least(variance[c] - offset[c] * offset[c], 0);
  return inverse_total;
}

KERNEL(spatial_forward) {
  SHARED real tile[GROUP * CHUNK];
  SHARED real present[GROUP];
  const Variable me = my_variable(nodes, channels);
  real pivot[CHUNK];
  real offset[CHUNK];
  real variance[CHUNK];
  real lift = 1;
  neighbour_moments(pivot, offset, variance, &lift, tile, present, x, by_neighbour, mask, me, nodes,
                    channels);
  if (me.node >= nodes) return;
  const bool observed = is_observed(mask, me.row);
  FOR_CHANNELS (c) {
    const index_t at = me.row * channels + me.chunk + c;
    if (me.chunk + c < channels) {
      const real spread = sqrt(variance[c] + eps);
      store(y, at, observed ? (load(x, at) - pivot[c] - offset[c]) / spread : 0);
      store(mean, at, pivot[c] + offset[c]);
      store(std, at, spread);
      statistics[at] = offset[c];
    }
  }
}

// With d a neighbour's distance from the pivot, a variable sends c0 + c1 d + c2 d^2 to the weight
// between them, and the derivative of that to the neighbour. The planes, each shaped like x, get
// the pivot, c0, c1, c2 and the gradient that reaches x directly through y. The three coefficients
// are still to be multiplied by the variable's lift.
KERNEL(spatial_terms) {
  SHARED real tile[GROUP * CHUNK];
  SHARED real present[GROUP];
  const Variable me = my_variable(nodes, channels);
  real pivot[CHUNK];
  real offset[CHUNK];
  real variance[CHUNK];
  real lift = 1;
  const real inverse_total = neighbour_moments(pivot, offset, variance, &lift, tile, present, x,
                                               by_neighbour, mask, me, nodes, channels);
  if (me.node >= nodes) return;
  const bool observed = is_observed(mask, me.row);
  FOR_CHANNELS (c) {
    const index_t at = me.row * channels + me.chunk + c;
    if (me.chunk + c < channels) {
      const real scale = 1 / sqrt(variance[c] + eps);
      const real direct = observed ? load_or_zero(grad_y, at) * scale : 0;
      const real y = observed ? (load(x, at) - pivot[c] - offset[c]) * scale : 0;
      MomentGradient sent;
      moment_gradient(&sent, load_or_zero(grad_mean, at), load_or_zero(grad_std, at), direct,
                      direct * y, inverse_total);
      const real a = inverse_total != 0 ? sent.constant_part : 0;
      const real b = inverse_total != 0 ? sent.slope * scale / 2 : 0;
      put_planes(planes, size, at, pivot[c],
                 b * (offset[c] * offset[c] - variance[c]) - a * offset[c], a - 2 * b * offset[c],
                 b);
      planes[4 * size + at] = direct;
    }
  }
  if (me.chunk == 0) lifts[me.row] = lift;
}

#define TERM(plane, k, c) tiles[((plane) * GROUP + (k)) * CHUNK + (c)]
#define LIFT(k) tiles[4 * GROUP * CHUNK + (k)]

// For `rows` variables from `row` on: the first four planes' tiles, then their lifts.
DEVICE void fill_terms(LOCAL real* tiles, GLOBAL const real* planes, GLOBAL const real* lifts,
                       index_t size, index_t row, index_t rows, index_t channel, index_t channels) {
  BARRIER();
  for (int i = THREAD_ID; i < 4 * GROUP * CHUNK; i += BLOCK) {
    const int k = i / CHUNK % GROUP;
    const index_t c = channel + i % CHUNK;
    tiles[i] = k < rows && c < channels
                   ? planes[i / (GROUP * CHUNK) * size + (row + k) * channels + c]
                   : 0;
  }
  if (THREAD_ID < GROUP) LIFT(THREAD_ID) = THREAD_ID < rows ? lifts[row + THREAD_ID] : 0;
  BARRIER();
}

KERNEL(spatial_backward_values) {
  SHARED real tiles[4 * GROUP * CHUNK + GROUP];
  const Variable me = my_variable(nodes, channels);
  const Matrix values = NARROW_MATRIX(x, me.row + 1, channels);
  const Matrix direct = WIDE_MATRIX(planes + 4 * size, me.row + 1, channels);
  real own[CHUNK];
  real sums[CHUNK];
  read_chunk(own, values, me.row, me.chunk);
  read_chunk(sums, direct, me.row, me.chunk);
  for (index_t first = 0; first < nodes; first += GROUP) {
    fill_terms(tiles, planes, lifts, size, me.base + first, nodes - first, me.chunk, channels);
    for (int k = 0; k < least(GROUP, nodes - first); ++k) {
      const real weight = load(weights, (first + k) * nodes + me.row - me.base) * LIFT(k);
      FOR_CHANNELS (c)
        sums[c] += weight * (TERM(2, k, c) + 2 * TERM(3, k, c) * (own[c] - TERM(0, k, c)));
    }
  }
  if (me.node >= nodes) return;
  const bool observed = is_observed(mask, me.row);
  FOR_CHANNELS (c) {
    if (me.chunk + c < channels)
      store(grad_x, me.row * channels + me.chunk + c, observed ? sums[c] : 0);
  }
}

// The weights' gradient over a run of samples: partial[part, variable, neighbour].
KERNEL(spatial_backward_weights) {
  SHARED real tiles[4 * GROUP * CHUNK + GROUP];
  const SampleRun me = my_sample_run(nodes, samples, part_samples);
  const Matrix values = NARROW_MATRIX(x, samples * nodes, channels);
  const real largest = LIMIT(kLargestGradient) / (real)(samples * ceil_div(channels, CHUNK));
  real sums[GROUP] = {0};
  for (index_t base = me.begin * nodes; base < me.end * nodes; base += nodes) {
    const index_t row = base + least(me.node, nodes - 1);
    const bool observed = is_observed(mask, row);
    for (index_t first = 0; first < channels; first += CHUNK) {
      real own[CHUNK];
      read_chunk(own, values, row, first);
      fill_terms(tiles, planes, lifts, size, base + me.first_other, nodes - me.first_other, first,
                 channels);
      FOR_TILE (k) {
        real total = 0;
        FOR_CHANNELS (c) {
          const real distance = own[c] - TERM(0, k, c);
          total += TERM(1, k, c) + distance * (TERM(2, k, c) + TERM(3, k, c) * distance);
        }
        sums[k] += observed ? clamped(total * LIFT(k), largest) : 0;
      }
    }
  }
  FOR_TILE (k) {
    if (me.node < nodes && me.first_other + k < nodes) {
      partial[(me.part * nodes + me.first_other + k) * nodes + me.node] = sums[k];
    }
  }
}
