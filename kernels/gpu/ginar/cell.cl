// GinAR's cell around the shared matrix product. A row of gates is [candidate | forget | reset].
// docs/kernels.md has the derivation.

// joined = [fixed | adaptive | 1] and matrix = [weight | bias], so that one product gives the
// gates, and another the gradients of both parameters.
KERNEL cell_operands(GLOBAL const store_t* fixed, GLOBAL const store_t* adaptive,
                     GLOBAL const store_t* weight, GLOBAL const store_t* bias, GLOBAL real* joined,
                     GLOBAL real* matrix, index_t rows, index_t channels) {
  const index_t at = thread_index();
  const index_t row = at / (2 * channels + 1);
  const index_t column = at % (2 * channels + 1);
  const bool constant_term = column == 2 * channels;
  if (row < rows) {
    joined[at] = constant_term ? 1
                               : load(column < channels ? fixed : adaptive,
                                      row * channels + column % channels);
  }
  if (row < 3 * channels) matrix[at] = constant_term ? load(bias, row) : load(weight, at - row);
}

// One gate of one row. Past the last it is empty, so that its threads still reach the barriers.
DEVICE Window gate_window(index_t number, index_t count, index_t channels) {
  Window window;
  window.offset = number * channels;
  window.stride = 1;
  window.size = number < count ? channels : 0;
  return window;
}

KERNEL cell_normalise(GLOBAL real* gates, GLOBAL real* inverse_std, real eps, index_t count,
                      index_t channels, index_t team) {
  SHARED real exchange[BLOCK];
  const index_t number = thread_index() / team;
  const Window gate = gate_window(number, count, channels);
  real total = 0;
  FOR_MY_ENTRIES (at, gate, team) total += gates[at];
  const real mean = team_reduce(total, (int)team, false, exchange) / (real)channels;
  real squares = 0;
  FOR_MY_ENTRIES (at, gate, team) squares += (gates[at] - mean) * (gates[at] - mean);
  const real scale =
      1 / sqrt(team_reduce(squares, (int)team, false, exchange) / (real)channels + eps);
  FOR_MY_ENTRIES (at, gate, team) gates[at] = (gates[at] - mean) * scale;
  if (number < count && THREAD_ID % team == 0) inverse_std[number] = scale;
}

// `grad` comes in for the normalised gates and leaves for the raw ones.
KERNEL cell_normalise_backward(GLOBAL const real* gates, GLOBAL const real* inverse_std,
                               GLOBAL real* grad, index_t count, index_t channels, index_t team) {
  SHARED real exchange[BLOCK];
  const index_t number = thread_index() / team;
  const Window gate = gate_window(number, count, channels);
  real total = 0;
  real along = 0;
  FOR_MY_ENTRIES (at, gate, team) {
    total += grad[at];
    along += grad[at] * gates[at];
  }
  total = team_reduce(total, (int)team, false, exchange);
  along = team_reduce(along, (int)team, false, exchange);
  MomentGradient sent;  // still to be divided by the deviation, like the direct part
  moment_gradient(&sent, 0, 0, total, along, 1 / (real)channels);
  FOR_MY_ENTRIES (at, gate, team)
    grad[at] = (grad[at] + sent.constant_part + gates[at] * sent.slope) * inverse_std[number];
}

// One channel of one variable, which a thread follows through time.
typedef struct {
  index_t first_row, channel;
  real weight[3], bias[3];
} Track;

// Not returned by value: Oclgrind 21.10 cannot run the aliasing hints that clang would then emit.
DEVICE void locate_track(Track* track, index_t column, GLOBAL const store_t* norm_weight,
                         GLOBAL const store_t* norm_bias, index_t steps, index_t nodes,
                         index_t channels) {
  track->first_row = column / channels / nodes * steps * nodes + column / channels % nodes;
  track->channel = column % channels;
  FOR_UNROLLED (gate, 3) {
    track->weight[gate] = load(norm_weight, gate * channels + track->channel);
    track->bias[gate] = load(norm_bias, gate * channels + track->channel);
  }
}

DEVICE real gate_value(GLOBAL const real* gates, Track track, index_t row, int gate,
                       index_t channels) {
  const real value =
      gates[(3 * row + gate) * channels + track.channel] * track.weight[gate] + track.bias[gate];
  return gate == 0 ? value : 1 / (1 + exp(-value));
}

KERNEL cell_forward(GLOBAL const store_t* x, GLOBAL const real* gates,
                    GLOBAL const store_t* norm_weight, GLOBAL const store_t* norm_bias,
                    GLOBAL const store_t* initial, GLOBAL store_t* hidden,
                    GLOBAL store_t* final_state, index_t batch, index_t steps, index_t nodes,
                    index_t channels) {
  const index_t column = thread_index();
  if (column >= batch * nodes * channels) return;
  Track track;
  locate_track(&track, column, norm_weight, norm_bias, steps, nodes, channels);
  real state = load_or_zero(initial, column);
  for (index_t t = 0, row = track.first_row; t < steps; ++t, row += nodes) {
    const index_t at = row * channels + track.channel;
    const real f = gate_value(gates, track, row, 1, channels);
    const real r = gate_value(gates, track, row, 2, channels);
    state = f * state + (1 - f) * gate_value(gates, track, row, 0, channels);
    store(hidden, at, r * elu(state) + (1 - r) * load(x, at));
  }
  store(final_state, column, state);
}

// `norm_sums` [batch x nodes][weight and bias][3 channels] gets each track's term of the layer
// norms' gradients. The candidate's slot in `grad_gates` holds the earlier state until it is due.
KERNEL cell_backward(GLOBAL const store_t* x, GLOBAL const real* gates,
                     GLOBAL const store_t* norm_weight, GLOBAL const store_t* norm_bias,
                     GLOBAL const store_t* initial, GLOBAL const store_t* grad_hidden,
                     GLOBAL const store_t* grad_final, GLOBAL real* grad_gates,
                     GLOBAL real* norm_sums, GLOBAL store_t* grad_x, GLOBAL store_t* grad_initial,
                     index_t batch, index_t steps, index_t nodes, index_t channels) {
  const index_t column = thread_index();
  if (column >= batch * nodes * channels) return;
  Track track;
  locate_track(&track, column, norm_weight, norm_bias, steps, nodes, channels);
  real state = load_or_zero(initial, column);
  index_t row = track.first_row;
  for (index_t t = 0; t < steps; ++t, row += nodes) {
    const real f = gate_value(gates, track, row, 1, channels);
    grad_gates[3 * row * channels + track.channel] = state;
    state = f * state + (1 - f) * gate_value(gates, track, row, 0, channels);
  }
  real carried = load_or_zero(grad_final, column);
  real to_weight[3] = {0};
  real to_bias[3] = {0};
  for (index_t t = 0; t < steps; ++t) {
    row -= nodes;
    const index_t at = row * channels + track.channel;
    const real f = gate_value(gates, track, row, 1, channels);
    const real r = gate_value(gates, track, row, 2, channels);
    const real upstream = load_or_zero(grad_hidden, at);
    const real earlier = grad_gates[3 * row * channels + track.channel];
    carried += upstream * r * exp(at_most(state, 0));
    const real grad[3] = {
        carried * (1 - f),
        carried * (earlier - gate_value(gates, track, row, 0, channels)) * f * (1 - f),
        upstream * (elu(state) - load(x, at)) * r * (1 - r)};
    FOR_UNROLLED (gate, 3) {
      const index_t entry = (3 * row + gate) * channels + track.channel;
      to_weight[gate] += grad[gate] * gates[entry];
      to_bias[gate] += grad[gate];
      grad_gates[entry] = grad[gate] * track.weight[gate];
    }
    store(grad_x, at, upstream * (1 - r));
    state = earlier;
    carried *= f;
  }
  if (grad_initial) store(grad_initial, column, carried);
  FOR_UNROLLED (gate, 3) {
    const index_t entry = (column / channels * 6 + gate) * channels + track.channel;
    norm_sums[entry] = to_weight[gate];
    norm_sums[entry + 3 * channels] = to_bias[gate];
  }
}

// Sums the parts of [weight | bias] and, in the threads after those, of the layer norms.
KERNEL cell_parameters(GLOBAL const real* matrices, GLOBAL const real* norms,
                       GLOBAL store_t* weight, GLOBAL store_t* bias, GLOBAL store_t* norm_weight,
                       GLOBAL store_t* norm_bias, index_t matrix_parts, index_t norm_parts,
                       index_t channels) {
  const index_t at = thread_index();
  const index_t outputs = 3 * channels;
  const index_t width = 2 * channels + 1;
  const index_t norm = at - outputs * width;
  if (norm < 0) {
    const real total = sum_over_parts(matrices, at, outputs * width, matrix_parts);
    const bool constant_term = at % width == width - 1;
    store(constant_term ? bias : weight, constant_term ? at / width : at - at / width, total);
  } else if (norm < 2 * outputs) {
    store(norm < outputs ? norm_weight : norm_bias, norm % outputs,
          sum_over_parts(norms, norm, 2 * outputs, norm_parts));
  }
}
