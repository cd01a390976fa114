// A GinAR cell's recurrence, on the normalised gates of gates.cl. docs/kernels.md has the
// derivation.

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

// Before its activation. Gate 0 is the candidate, which has none.
DEVICE real gate_value(GLOBAL const real* gates, Track track, index_t row, int gate,
                       index_t channels) {
  return gates[(3 * row + gate) * channels + track.channel] * track.weight[gate] + track.bias[gate];
}

DEVICE real normal_share(real value) { return (1 + erf(value * LIMIT(kRootOfHalf))) / 2; }

DEVICE real activated(real value, index_t is_gelu) {
  return is_gelu ? value * normal_share(value) : 1 / (1 + exp(-value));
}

DEVICE real activation_slope(real value, real activation, index_t is_gelu) {
  return is_gelu ? normal_share(value) + value * exp(-value * value / 2) * LIMIT(kNormalPeak)
                 : activation * (1 - activation);
}

KERNEL(cell_forward) {
  const Matrix x = MATRIX(x, batch * steps * nodes, channels);
  const index_t column = thread_index();
  if (column >= batch * nodes * channels) return;
  Track track;
  locate_track(&track, column, norm_weight, norm_bias, steps, nodes, channels);
  real state = load_or_zero(initial, column);
  for (index_t t = 0, row = track.first_row; t < steps; ++t, row += nodes) {
    const index_t at = row * channels + track.channel;
    const real f = activated(gate_value(gates, track, row, 1, channels), is_gelu);
    const real r = activated(gate_value(gates, track, row, 2, channels), is_gelu);
    state = f * state + (1 - f) * gate_value(gates, track, row, 0, channels);
    store(hidden, at, r * elu(state) + (1 - r) * entry(x, row, track.channel));
  }
  store(final_state, column, state);
}

// `norm_sums` [batch x nodes][weight and bias][3 channels] gets each track's term of the layer
// norms' gradients. The candidate's slot in `grad_gates` holds the earlier state until it is due.
KERNEL(cell_backward) {
  const Matrix x = MATRIX(x, batch * steps * nodes, channels);
  const Matrix grad_x = MATRIX(grad_x, x.rows, channels);
  const index_t column = thread_index();
  if (column >= batch * nodes * channels) return;
  Track track;
  locate_track(&track, column, norm_weight, norm_bias, steps, nodes, channels);
  real state = load_or_zero(initial, column);
  index_t row = track.first_row;
  for (index_t t = 0; t < steps; ++t, row += nodes) {
    const real f = activated(gate_value(gates, track, row, 1, channels), is_gelu);
    grad_gates[3 * row * channels + track.channel] = state;
    state = f * state + (1 - f) * gate_value(gates, track, row, 0, channels);
  }
  real carried = load_or_zero(grad_final, column);
  real to_weight[3] = {0};
  real to_bias[3] = {0};
  for (index_t t = 0; t < steps; ++t) {
    row -= nodes;
    const index_t at = row * channels + track.channel;
    real values[3];
    FOR_UNROLLED (gate, 3) values[gate] = gate_value(gates, track, row, gate, channels);
    const real f = activated(values[1], is_gelu);
    const real r = activated(values[2], is_gelu);
    const real upstream = load_or_zero(grad_hidden, at);
    const real earlier = grad_gates[3 * row * channels + track.channel];
    carried += upstream * r * exp(at_most(state, 0));
    const real grad[3] = {carried * (1 - f),
                          carried * (earlier - values[0]) * activation_slope(values[1], f, is_gelu),
                          upstream * (elu(state) - entry(x, row, track.channel)) *
                              activation_slope(values[2], r, is_gelu)};
    FOR_UNROLLED (gate, 3) {
      const index_t slot = (3 * row + gate) * channels + track.channel;
      to_weight[gate] += grad[gate] * gates[slot];
      to_bias[gate] += grad[gate];
      grad_gates[slot] = grad[gate] * track.weight[gate];
    }
    put_entry_at(grad_x, position(grad_x, row, track.channel), upstream * (1 - r));
    state = earlier;
    carried *= f;
  }
  if (grad_initial) store(grad_initial, column, carried);
  FOR_UNROLLED (gate, 3) {
    const index_t slot = (column / channels * 6 + gate) * channels + track.channel;
    norm_sums[slot] = to_weight[gate];
    norm_sums[slot + 3 * channels] = to_bias[gate];
  }
}
