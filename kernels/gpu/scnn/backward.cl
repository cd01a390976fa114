// An SCNN layer's backward pass through its convolution. parts.cl has the layout, and
// docs/kernels.md the derivation.

// A thread takes one channel through the gated steps of one phase, from the products' gradient to
// the gates'. `phase_sums` [phase, series, C, 2] gets their sum.
KERNEL(scnn_gates_backward) {
  const Layer layer = THIS_LAYER;
  Channel me;
  const index_t turn = locate_item(&me, layer, thread_index());
  if (turn >= cycle) return;
  real sums[2] = {0};
  for (index_t step = first_gated + turn; step < steps + horizon; step += cycle) {
    const index_t at = 2 * ((step - first_gated) * plane_size(layer) + me.at);
    const real grad =
        step < steps
            ? grad_products[entry_of_x(layer, me, step)]
            : load_or_zero(grad_future,
                           row_at(layer, me, step - steps, horizon) * channels + me.channel);
    FOR_UNROLLED (side, 2) {
      const real to_gate = grad * statistics[gates_start + at + 1 - side];
      grad_gates[at + side] = to_gate;
      sums[side] += to_gate;
    }
  }
  const index_t at = 2 * (phase_of(layer, first_gated + turn) * plane_size(layer) + me.at);
  FOR_UNROLLED (side, 2) phase_sums[at + side] = sums[side];
}

// A block sums, over a run of tiles, the gradient for four channels' parts and GROUP columns of
// both taps. A tile is BLOCK series at one step, from the one before the first gated step on.
KERNEL(scnn_weight_backward) {
  SHARED real parts[TILE_SIZE(BLOCK, PARTS_DEPTH)];
  SHARED real grads[2 * TILE_SIZE(BLOCK, GROUP)];
  const Layer layer = THIS_LAYER;
  const index_t quads = ceil_div(channels, 4);
  const index_t groups = ceil_div(2 * channels, GROUP);
  const index_t first_channel = BLOCK_ID % quads * 4;
  const index_t first_column = BLOCK_ID / quads % groups * GROUP;
  const index_t run = BLOCK_ID / quads / groups;
  const index_t per_step = ceil_div(all_series(layer), BLOCK);
  const Factor by_part = {parts, PARTS_DEPTH, true};
  real sums[2 * GROUP] = {0};
  real bias_sum = 0;
  ROLLED
  for (index_t tile = run * run_tiles; tile < least(tiles, (run + 1) * run_tiles); ++tile) {
    const index_t turn = quotient(tile, per_step);
    const index_t step = first_gated - 1 + turn;
    const index_t first_series = (tile - turn * per_step) * BLOCK;
    fill_parts(parts, layer, future, future_bias, first_series, step, first_channel);
    FOR_UNROLLED (tap, 2) {
      const Matrix gates = GATES_OF(grad_gates, 0, step + 1 - tap);
      fill_tile(grads + (size_t)(tap * TILE_SIZE(BLOCK, GROUP)), BLOCK, GROUP, gates, first_series,
                first_column);
    }
    BARRIER();
    ROLLED
    for (int first = 0; first < BLOCK; first += GROUP) {
      Factor some_parts = by_part;
      some_parts.tile += in_tile(first, 0, PARTS_DEPTH);
      FOR_UNROLLED (tap, 2) {
        const Factor by_gate = {grads + (tap * TILE_SIZE(BLOCK, GROUP) + in_tile(first, 0, GROUP)),
                                GROUP, false};
        add_tile_product(QUAD_OF(sums, tap, 0), PARTS_DEPTH, GROUP, GROUP, some_parts, by_gate);
      }
    }
    // Four threads share a column of the bias.
    FOR_UNROLLED (k, BLOCK / 4)
      bias_sum += grads[in_tile(4 * k + (THREAD_ID & 3), THREAD_ID / 4, GROUP)];
    BARRIER();
  }
  bias_sum = team_reduce(bias_sum, 4, false, parts);
  const index_t biased = first_column + THREAD_ID / 4;
  if (first_channel == 0 && (THREAD_ID & 3) == 0 && biased < 2 * channels)
    bias_parts[(2 * run + (biased & 1)) * channels + (biased >> 1)] = bias_sum;
  GLOBAL real* mine = weight_parts + run * 4 * kParts * channels * channels;
  FOR_UNROLLED (i, 2 * GROUP) {
    const index_t channel = first_channel + i / 4 % 4;
    const index_t column = first_column + my_column(0) + i % 4;
    if (THREAD_ID / 4 < kParts && channel < channels && column < 2 * channels)
      mine[weight_at(layer, i / GROUP, column, THREAD_ID / 4, channel)] = sums[i];
  }
}

// The gradient for the varying parts of four channels is a product with this many columns. A thread
// gets all parts of one channel: part k is entry k % 4 of its quad in group k / 4.
#define VARYING_COLUMNS (3 * GROUP)

DEVICE void varying_gradients(real* sums, Layer layer, GLOBAL const real* grad_gates,
                              GLOBAL const store_t* weight, index_t first_series, index_t step,
                              index_t first_channel, LOCAL real* grads, LOCAL real* taps) {
  const index_t channels = layer.channels;
  const index_t channel = first_channel + (THREAD_ID & 3);
  const Factor by_series = {grads, GROUP, false};
  const Factor by_gate = {taps, VARYING_COLUMNS, false};
  FOR_UNROLLED (i, VARYING_COLUMNS) sums[i] = 0;
  ROLLED
  for (index_t turn = 0; turn < 2 * ceil_div(2 * channels, GROUP); ++turn) {
    const index_t tap = turn & 1;
    const index_t first = (turn >> 1) * GROUP;
    const Matrix gates = GATES_OF(grad_gates, 0, step + 1 - tap);
    const bool exists = first + THREAD_ID / 4 < 2 * channels && channel < channels;
    const index_t at = weight_at(layer, tap, first + THREAD_ID / 4, 0, channel);
    fill_tile(grads, BLOCK, GROUP, gates, first_series, first);
    FOR_UNROLLED (group, VARYING_COLUMNS / GROUP) {
      real quad[4];
      FOR_QUAD (c) {
        const int part = 4 * group + c;
        quad[c] = exists && part < kVaryingParts ? load(weight, at + part * channels) : 0;
      }
      store_shared_quad(taps + in_tile(THREAD_ID / 4, my_column(group), VARYING_COLUMNS), quad);
    }
    BARRIER();
    add_tile_product(sums, count_inside(first_series, all_series(layer), BLOCK), VARYING_COLUMNS,
                     GROUP, by_series, by_gate);
    BARRIER();
  }
}

// Those of this thread's row r. A choice among registers, so that the caller's loop can stay
// rolled.
DEVICE void gradients_of_row(real* grads, const real* sums, int r) {
  FOR_UNROLLED (part, kVaryingParts) {
    grads[part] = QUAD_OF(sums, part / 4, 0)[part % 4];
    FOR_ROWS (each) grads[part] = each == r ? QUAD_OF(sums, part / 4, each)[part % 4] : grads[part];
  }
}

// A block takes BLOCK series at one step of the future.
KERNEL(scnn_future_backward) {
  SHARED real grads[TILE_SIZE(BLOCK, GROUP)];
  SHARED real taps[TILE_SIZE(GROUP, VARYING_COLUMNS)];
  const Layer layer = THIS_LAYER;
  const Corner me = corner_of(BLOCK_ID, all_series(layer), 1);
  ROLLED
  for (index_t first = 0; first < channels; first += 4) {
    real sums[VARYING_COLUMNS];
    varying_gradients(sums, layer, grad_gates, weight, me.row, steps + me.result, first, grads,
                      taps);
    FOR_ROWS (r) {
      if (me.row + my_row(r) >= all_series(layer) || first + (THREAD_ID & 3) >= channels) continue;
      Channel own;
      real grad[kVaryingParts];
      locate_channel(&own, layer, me.row + my_row(r), first + (THREAD_ID & 3));
      gradients_of_row(grad, sums, r);
      FOR_UNROLLED (k, kExtrapolatedParts)
        grad_future[extrapolated_at(layer, own, kLongY + k, me.result, horizon)] = grad[kLongY + k];
    }
    BARRIER();
  }
}

// What the kept steps send towards x, as [kept step, plane, series, C].
ENUM {
  kToInput,
  kToLongY,
  kToSeasonalY,
  kToShortY,
  kToShortMean,
  kToShortStd,
  kSentPlanes
};

DEVICE index_t sent_at(Layer layer, Channel me, index_t step, int plane) {
  return ((step - layer.first_kept) * kSentPlanes + plane) * plane_size(layer) + me.at;
}

// A block takes BLOCK series at one kept step, through the convolution and the spatial moments.
// `factors` gets each variable's factors for the powers of its neighbours' residuals.
KERNEL(scnn_history_backward) {
  SHARED real grads[TILE_SIZE(BLOCK, GROUP)];
  SHARED real taps[TILE_SIZE(GROUP, VARYING_COLUMNS)];
  const Layer layer = THIS_LAYER;
  const Corner me = corner_of(BLOCK_ID, all_series(layer), 1);
  const index_t step = first_kept + me.result;
  const index_t in_tail = step - (steps - short_period);
  real constants[4] = {0};
  ROLLED
  for (index_t first = 0; first < channels; first += 4) {
    real sums[VARYING_COLUMNS];
    varying_gradients(sums, layer, grad_gates, weight, me.row, step, first, grads, taps);
    UNROLL_TWICE
    for (int r = 0; r < 4; ++r) {
      if (me.row + my_row(r) >= all_series(layer) || first + (THREAD_ID & 3) >= channels) continue;
      Channel own;
      real parts[kVaryingParts];
      real grad[kVaryingParts];
      locate_channel(&own, layer, me.row + my_row(r), first + (THREAD_ID & 3));
      history_parts(parts, layer, own, step);
      gradients_of_row(grad, sums, r);
      if (in_tail >= 0) {
        FOR_UNROLLED (k, kExtrapolatedParts)
          grad[kLongY + k] +=
              grad_tails[extrapolated_at(layer, own, kLongY + k, in_tail, short_period)];
      }
      const real mean = parts[kSpatialMean];
      const real spread = parts[kSpatialStd];
      const real direct = is_seen(layer, own, step) ? quick_quotient(grad[kSpatialY], spread) : 0;
      MomentGradient moments;
      moment_gradient(&moments, grad[kSpatialMean], grad[kSpatialStd], direct,
                      direct * parts[kSpatialY], inverse_weight(layer, own, step));
      const real for_squares = quick_quotient(moments.slope, 2 * spread);
      const real variance = spread * spread - LIMIT(kComponentEps);
      const real for_weight = for_squares * (mean * mean - variance) - moments.constant_part * mean;
      factors[spatial_column(layer, own, step, 2)] = for_squares;
      factors[spatial_column(layer, own, step, 1)] = moments.constant_part - 2 * for_squares * mean;
      FOR_ROWS (each) constants[each] += each == r ? for_weight : 0;
      sent[sent_at(layer, own, step, kToInput)] = grad[kInput];
      sent[sent_at(layer, own, step, kToLongY)] = grad[kLongY];
      sent[sent_at(layer, own, step, kToSeasonalY)] = grad[kSeasonalY];
      sent[sent_at(layer, own, step, kToShortY)] = grad[kShortY] + direct;
      sent[sent_at(layer, own, step, kToShortMean)] = grad[kShortMean];
      sent[sent_at(layer, own, step, kToShortStd)] = grad[kShortStd];
    }
    BARRIER();
  }
  reduce_rows(constants, false, grads);
  if (me.row + THREAD_ID >= all_series(layer)) return;
  Channel own;
  locate_channel(&own, layer, me.row + THREAD_ID, 0);
  factors[spatial_column(layer, own, step, 0)] = of_own_row(constants);
}
