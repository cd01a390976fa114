// A GinAR cell's backward pass, which computes the gates again. docs/kernels.md has the derivation.

// The gradient of a tile of steps' gates, on its way from the recurrence to the cell's inputs.
class GateGradients {
 public:
  // The norms' parameters: the k-th row of lanes sums entry k of [weight's quad | bias's quad].
  using NormSums = float[kGates][kWide];

  DEVICE GateGradients(const CellBackward& call, const CellParameters& parameters,
                       const Gates& gates, const Rows& rows)
      : call_(call), parameters_(parameters), gates_(gates), rows_(rows) {}

  // `carried` is the state's gradient, which comes from the later steps and goes to the earlier.
  DEVICE void through_recurrence(const Recurrence& steps, const Tile& x, const Tile& upstream,
                                 int w, Quad& carried, NormSums& norm_sums) {
    const Tile& forget = steps.value[kForget];
    Tile own;
    Tile passed;
    Tile grad_x;
    FOR_ENTRIES (r, c) {
      const float reset = steps.value[kReset].at[r][c];
      own.at[r][c] = upstream.at[r][c] * reset * quick_exp(at_most(steps.state.at[r][c], 0));
      passed.at[r][c] = own.at[r][c] * forget.at[r][c];
      grad_x.at[r][c] = upstream.at[r][c] * (1 - reset);
    }
    store(call_.grad_x, rows_, w, grad_x);
    own += scan<true>(forget, passed, carried);
    Tile grads[kGates];
    FOR_ENTRIES (r, c) {
      const float to_state = rows_.exists[r] ? own.at[r][c] : 0;
      grads[kCandidate].at[r][c] = to_state * (1 - forget.at[r][c]);
      grads[kForget].at[r][c] = to_state *
                                (steps.earlier.at[r][c] - steps.value[kCandidate].at[r][c]) *
                                steps.slope[kForget].at[r][c];
      grads[kReset].at[r][c] = upstream.at[r][c] * (elu(steps.state.at[r][c]) - x.at[r][c]) *
                               steps.slope[kReset].at[r][c];
    }
    FOR_GATES (gate) {
      const Quad weight = parameters_.quad(CellParameters::kNormWeight, gate, w);
      float columns[8] = {};
      FOR_ENTRIES (r, c) {
        const float normal = gates_.normal[gate][w].at[r][c];
        float& grad = grads[gate].at[r][c];
        columns[c] += grad * normal;
        columns[4 + c] += grad;
        grad *= weight.items[c];
        totals_[gate][r] += grad;
        alongs_[gate][r] += grad * normal;
      }
      norm_sums[gate][w] += scattered_sum(columns, 4);
      if constexpr (kIsParked) {
        store_wide(of_gate(gate), rows_, w, grads[gate]);
      } else {
        kept_[gate][w] = grads[gate];
      }
    }
  }

  // Through the norms into `grad_gates`, and through the weight into [fixed | adaptive].
  DEVICE void through_gates(Tile (&inputs)[2 * kWide]) const {
    const float share = 1 / static_cast<float>(call_.cell.x.columns);
    FOR_GATES (gate) {
      float constants[2];
      float slopes[2];
      FOR_ROWS (r) {
        constants[r] = row_sum(totals_[gate][r]) * share;
        slopes[r] = row_sum(alongs_[gate][r]) * share;
      }
      FOR_WIDTH (w) {
        Tile grad = kIsParked ? load_wide(of_gate(gate), rows_, w) : kept_[gate][kIsParked ? 0 : w];
        FOR_ENTRIES (r, c) {
          grad.at[r][c] =
              (grad.at[r][c] - constants[r] - slopes[r] * gates_.normal[gate][w].at[r][c]) *
              gates_.inverse_std[gate][r];
        }
        store_wide(of_gate(gate), rows_, w, grad);
        const Factor rounded = factor(grad);
        FOR_UNROLLED (across, 2 * kWide) {
          add_dots(inputs[across], rounded,
                   parameters_.weight->backward[gate * kWide + w][across].get());
        }
      }
    }
  }

 private:
  // At the largest width they wait in `grad_gates`, for want of registers.
  static constexpr bool kIsParked = kWidth == kMostWidth;

  [[nodiscard]] DEVICE Matrix of_gate(int gate) const {
    return call_.grad_gates.part(Index{gate} * call_.cell.x.columns, call_.cell.x.columns);
  }

  const CellBackward& call_;
  const CellParameters& parameters_;
  const Gates& gates_;
  const Rows& rows_;
  Tile kept_[kGates][kIsParked ? 1 : kWide] = {};
  float totals_[kGates][2] = {};
  float alongs_[kGates][2] = {};
};

// The whole block must call it.
DEVICE void write_norm_parts(const CellBackward& call, const GateGradients::NormSums& sums) {
  constexpr int kWarps = CellBackward::kThreads / kWarp;
  SHARED float exchange[kWarps][2 * kGates * kWidth];
  const int k = my_lane() / 4;
  FOR_GATES (gate) {
    FOR_WIDTH (w) {
      exchange[my_warp()][(k / 4 * kGates + gate) * kWidth + kTile * w + my_column() + k % 4] =
          sums[gate][w];
    }
  }
  BARRIER();
  const int channels = call.cell.x.columns;
  for (int i = THREAD_ID; i < 2 * kGates * kWidth; i += CellBackward::kThreads) {
    float total = 0;
    FOR_UNROLLED (warp, kWarps) total += exchange[warp][i];
    if (i % kWidth < channels)
      call.norm_parts[(BLOCK_ID * 2 * kGates + i / kWidth) * channels + i % kWidth] = total;
  }
}

// A track's tiles are first run forwards, up to its last, for the states between them.
KERNEL(CellBackward, kWide == 1 ? 3 : 2) cell_backward(PARAMETERS(CellBackward) call) {
  const Cell& cell = call.cell;
  const CellParameters parameters(cell, CellBackward::kThreads);
  const int last = tiles_in(cell.tracks.steps) - 1;
  GateGradients::NormSums norm_sums = {};
  FOR_MY_TRACKS (number, cell.tracks, CellBackward::kThreads) {
    const Track track(cell.tracks, number);
    Quad grad_state[kWide];
    FOR_WIDTH (w) grad_state[w] = load_quad(call.grad_final, number, w);
    ROLLED
    for (int turn = 0; turn <= 2 * last; ++turn) {
      const int tile = turn < last ? turn : 2 * last - turn;
      const Rows rows = track.rows(tile);
      Tile fixed[kWide];
      Tile adaptive[kWide];
      FOR_WIDTH (w) {
        fixed[w] = load(cell.fixed, rows, w);
        adaptive[w] = load(cell.adaptive, rows, w);
      }
      Tile x = load(cell.x, rows, 0);
      Tile upstream = load(call.grad_hidden, rows, 0);
      const Gates gates(cell, parameters, fixed, adaptive);
      GateGradients grads(call, parameters, gates, rows);
      FOR_WIDTH (w) {
        if (w > 0) {
          x = load(cell.x, rows, w);
          upstream = load(call.grad_hidden, rows, w);
        }
        Quad state = tile == 0 ? load_quad(cell.initial, number, w)
                               : load_quad(call.states, number * last + tile - 1, w);
        const Recurrence steps(cell, parameters, gates, rows, w, state);
        if (turn < last) {
          store_wide(call.states, first_row_as(number * last + tile), w, repeated(state));
          WARP_BARRIER();
        } else {
          grads.through_recurrence(steps, x, upstream, w, grad_state[w], norm_sums);
        }
      }
      if (turn < last) continue;
      Tile inputs[2 * kWide] = {};
      grads.through_gates(inputs);
      FOR_WIDTH (w) {
        store(call.grad_fixed, rows, w, inputs[w]);
        store(call.grad_adaptive, rows, w, inputs[kWide + w]);
      }
      if (call.conv_averages == nullptr) continue;
      ConvAverages averages(call.conv_statistics, rows);
      FOR_WIDTH (w) {
        averages.add(inputs[kWide + w],
                     kWide == 1 ? adaptive[w] : load_wide(cell.adaptive, rows, w),
                     kWide == 1 ? x : load_wide(cell.x, rows, w));
      }
      averages.write(call.conv_averages, rows);
    }
    FOR_WIDTH (w) store(call.grad_initial, first_row_as(number), w, repeated(grad_state[w]));
  }
  write_norm_parts(call, norm_sums);
}
