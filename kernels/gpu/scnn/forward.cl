// An SCNN layer's forward pass. parts.cl has the layout, and docs/kernels.md the derivation.

// Block k has the weights into variable k, if there is one: a row of a matrix, or its edges.
typedef struct {
  GLOBAL const int* numbers;
  index_t length;
} OwnRow;

DEVICE void find_own_row(OwnRow* row, GLOBAL const int* indices, index_t nodes, index_t count) {
  row->numbers = NONE;
  row->length = BLOCK_ID < nodes ? nodes : 0;
  if (!indices || row->length == 0) return;
  const Edges edges = THESE_EDGES;
  row->numbers = edges.numbers + edges.starts[BLOCK_ID];
  row->length = edges.starts[BLOCK_ID + 1] - edges.starts[BLOCK_ID];
}

DEVICE index_t weight_position(OwnRow row, index_t j, index_t stride) {
  return row.numbers ? row.numbers[j] : BLOCK_ID * stride + j;
}

// The power of two that brings a row's strongest weight near kLift. Only their ratios matter, and
// the faintest then neither underflow in a product nor overflow as a reciprocal.
DEVICE int row_exponent(GLOBAL const store_t* graph, OwnRow row, index_t nodes,
                        LOCAL real* exchange) {
  real top = 0;
  FOR_MY_COLUMNS (j, row.length) top = fmax(top, fabs(load(graph, weight_position(row, j, nodes))));
  top = team_reduce(top, BLOCK, true, exchange);
  return top > 0 && top < INFINITY ? ilogb(LIMIT(kLift)) - ilogb(top) : 0;
}

// Four threads find the long-term and the seasonal moments of one channel. On the side, each block
// lifts a row of the graph.
KERNEL(scnn_periodic) {
  SHARED real exchange[BLOCK];
  const Layer layer = THIS_LAYER;
  OwnRow row;
  find_own_row(&row, edge_indices, nodes, edge_count);
  const int exponent = row_exponent(graph, row, nodes, exchange);
  FOR_MY_COLUMNS (j, row.length) {
    lifted[weight_position(row, j, lifted_stride)] =
        ldexp(load(graph, weight_position(row, j, nodes)), exponent);
  }

  Channel me;
  const bool exists = locate_item(&me, layer, thread_index() / 4) == 0;
  const index_t end = exists ? steps : 0;
  real count = 0;
  real total = 0;
  for (index_t t = THREAD_ID & 3; t < end; t += 4) {
    const real value = x_at(layer, me, t);
    count += is_seen(layer, me, t) ? 1 : 0;
    total += is_seen(layer, me, t) ? value : 0;
  }
  count = fmax(team_reduce(count, 4, false, exchange), (real)1);
  const real pivot = team_reduce(total, 4, false, exchange) / count;
  real squares = 0;
  total = 0;
  for (index_t t = THREAD_ID & 3; t < end; t += 4) {
    const real value = x_at(layer, me, t);
    const real deviation = is_seen(layer, me, t) ? value - pivot : 0;
    total += deviation;
    squares += deviation * deviation;
  }
  const real offset = team_reduce(total, 4, false, exchange) / count;
  const real variance = team_reduce(squares, 4, false, exchange) / count - offset * offset;
  const real spread = sqrt(at_least(variance, 0) + LIMIT(kComponentEps));
  const real planes[4] = {pivot, offset, spread, 0};
  if (exists && (THREAD_ID & 3) < kFirstPhasePlane)
    periodic[(THREAD_ID & 3) * plane_size(layer) + me.at] = of_own_row(planes);

  for (index_t phase = THREAD_ID & 3; phase < (exists ? cycle : 0); phase += 4) {
    Run run = {0, 0, 0, 0};
    for (index_t t = phase; t < steps; t += cycle) {
      const real long_y = quick_quotient(x_at(layer, me, t) - pivot - offset, spread);
      if (is_seen(layer, me, t)) extend(&run, long_y);
    }
    const index_t at = (kFirstPhasePlane + 2 * phase) * plane_size(layer) + me.at;
    periodic[at] = run.pivot + run.offset;
    periodic[at + plane_size(layer)] = run_std(run, LIMIT(kComponentEps));
  }
}

// A thread for each kept step of each channel: its short-term moments, and the powers of its
// residual that the graph is to average.
KERNEL(scnn_short_term) {
  const Layer layer = THIS_LAYER;
  Channel me;
  const index_t step = first_kept + locate_item(&me, layer, thread_index());
  if (step >= steps) return;
  const index_t first = step < short_period ? 0 : step + 1 - short_period;
  Run run = {0, 0, 0, 0};
  real last = 0;
  for (index_t t = first, phase = phase_of(layer, first); t <= step; ++t) {
    last = seasonal_residual(layer, me, long_residual(layer, me, x_at(layer, me, t)), phase);
    if (is_seen(layer, me, t)) extend(&run, last);
    phase = phase + 1 < cycle ? phase + 1 : 0;
  }
  const real mean = run.pivot + run.offset;
  const real spread = run_std(run, LIMIT(kComponentEps));
  short_term[short_mean_at(layer, me, step)] = mean;
  short_term[short_mean_at(layer, me, step) + plane_size(layer)] = spread;
  const bool seen = is_seen(layer, me, step);
  const real residual = seen ? quick_quotient(last - mean, spread) : 0;
  powers[spatial_column(layer, me, step, 1)] = residual;
  powers[spatial_column(layer, me, step, 2)] = residual * residual;
  if (me.channel == 0) powers[spatial_column(layer, me, step, 0)] = seen ? 1 : 0;
}

// The last steps of the parts that are extrapolated.
KERNEL(scnn_tails) {
  const Layer layer = THIS_LAYER;
  Channel me;
  const index_t step = locate_item(&me, layer, thread_index());
  if (step >= short_period) return;
  real parts[kVaryingParts];
  history_parts(parts, layer, me, steps - short_period + step);
  FOR_UNROLLED (k, kExtrapolatedParts)
    tails[extrapolated_at(layer, me, kLongY + k, step, short_period)] = parts[kLongY + k];
}

// A block takes BLOCK series and GROUP columns of their gates through a run of steps, so that a
// step's parts serve both its own gates and the next step's. The gates go to `saved` from
// `gates_start` on. Their products go to its start for the history, and to `out` for the future.
KERNEL(scnn_gates) {
  SHARED real parts[TILE_SIZE(BLOCK, PARTS_DEPTH)];
  SHARED real taps[TILE_SIZE(OTHERS, PARTS_DEPTH)];
  const Layer layer = THIS_LAYER;
  const Corner me = corner_of(BLOCK_ID, all_series(layer), 4 * channels);
  const index_t first_column = me.column / 2;
  const index_t begin = first_gated + me.result * run_steps;
  const index_t end = least(begin + run_steps, steps + horizon);
  const int rows = count_inside(me.row, all_series(layer), BLOCK);
  const Factor by_series = {parts, PARTS_DEPTH, false};
  const Factor by_gate = {taps, PARTS_DEPTH, true};
  real biases[4];
  FOR_QUAD (c) {
    const index_t column = least(first_column + my_column(0) + c, 2 * channels - 1);
    biases[c] = load(bias, (column & 1) * channels + (column >> 1));
  }
  real sums[2 * GROUP] = {0};  // for the next step's gates, then for this one's
  ROLLED
  for (index_t step = begin - 1; step < end; ++step) {
    FOR_UNROLLED (i, GROUP) {
      sums[GROUP + i] = sums[i];
      sums[i] = biases[i % 4];
    }
    ROLLED
    for (index_t first = 0; first < channels; first += 4) {
      fill_parts(parts, layer, future, future_bias, me.row, step, first);
      FOR_UNROLLED (turn, 2) {
        const int row = THREAD_ID / 4;
        const index_t channel = first + (THREAD_ID & 3);
        const bool exists = first_column + row < 2 * channels && channel < channels;
        const index_t at = weight_at(layer, turn, first_column + row, 0, channel);
        FOR_UNROLLED (part, kParts) {
          taps[in_tile(GROUP * turn + row, 4 * part + (THREAD_ID & 3), PARTS_DEPTH)] =
              exists ? load(weight, at + part * channels) : 0;
        }
      }
      BARRIER();
      add_tile_product(sums, rows, 2 * GROUP, PARTS_DEPTH, by_series, by_gate);
      BARRIER();
    }
    const Matrix gates = GATES_OF(saved, gates_start, step);
    FOR_ROWS (r) {
      const real* quad = QUAD_OF(sums, 1, r);
      if (step < begin || my_row(r) >= rows) continue;
      write_quad(gates, me.row + my_row(r), first_column + my_column(0), quad);
      Channel own;
      locate_channel(&own, layer, me.row + my_row(r), (first_column + my_column(0)) / 2);
      FOR_UNROLLED (c, 2) {
        const real product = quad[c + c] * quad[c + c + 1];
        if (own.channel + c >= channels) continue;
        if (step < steps) {
          saved[entry_of_x(layer, own, step) + c] = product;
        } else {
          store(out, row_at(layer, own, step - steps, horizon) * channels + own.channel + c,
                product);
        }
      }
    }
    BARRIER();
  }
}
