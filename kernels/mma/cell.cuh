// A GinAR cell, from its inputs to its hidden state in one pass: the gates never leave the
// registers. docs/kernels.md has the derivation.

enum Gate : std::uint8_t { kCandidate, kForget, kReset };
constexpr int kGates = 3;
#define FOR_GATES(gate) FOR_UNROLLED (gate, kGates)

// The widest split factors would not fit into the first cache.
using PackedTile = std::conditional_t<kIsSplit && kWidth == kMostWidth, StagedUnsplit, Staged>;

// The gates' weight by [gate and tile of it, input and tile of it].
struct PackedGates {
  PackedTile forward[kGates * kWide][2 * kWide], backward[kGates * kWide][2 * kWide];
};
static_assert(sizeof(PackedGates) <= sizeof(float) * packed_gates_size(kWidth));
constexpr int kGateTiles = kGates * kWide * 2 * kWide;

DEVICE void pack_tile(PackedGates& packed, const Cell& cell, int number) {
  const int channels = cell.x.columns;
  const int down = number / (2 * kWide);
  const int across = number % (2 * kWide);
  const int first = kTile * (down % kWide);
  const Tile tile =
      load(cell.weight.part(Index{across / kWide} * channels, channels),
           rows_from(down / kWide * channels + first, channels - first), across % kWide);
  packed.forward[down][across].put(tile);
  packed.backward[down][across].put_transposed(tile);
}

KERNEL(PackGates, 1) pack_gates(PARAMETERS(PackGates) call) {
  const int number = my_tile(PackGates::kThreads);
  if (number < kGateTiles)
    pack_tile(*static_cast<PackedGates*>(call.cell.packed), call.cell, number);
}

// The cell's parameters, where its warps find them quickest. The whole block must make it.
class CellParameters {
 public:
  enum Vector : std::uint8_t { kBias, kNormWeight, kNormBias, kVectors };

  DEVICE CellParameters(const Cell& cell, int threads) {
    SHARED float vectors[kVectors * kGates * kWidth];
    vectors_ = vectors;
    for (int i = THREAD_ID; i < kGates * kWidth; i += threads) {
      const int at = i / kWidth * cell.x.columns + i % kWidth;
      const bool exists = i % kWidth < cell.x.columns;
      vectors[kBias * kGates * kWidth + i] = exists ? entry(cell.bias, 0, at) : 0;
      vectors[kNormWeight * kGates * kWidth + i] = exists ? entry(cell.norm_weight, 0, at) : 0;
      vectors[kNormBias * kGates * kWidth + i] = exists ? entry(cell.norm_bias, 0, at) : 0;
    }
    if constexpr (kWide == 1) {
      SHARED std::conditional_t<kWide == 1, PackedGates, char> own;
      auto* packed = reinterpret_cast<PackedGates*>(&own);
      for (int tile = my_warp(); tile < kGateTiles; tile += threads / kWarp)
        pack_tile(*packed, cell, tile);
      weight = packed;
    } else {
      weight = static_cast<const PackedGates*>(cell.packed);
    }
    BARRIER();
  }

  [[nodiscard]] DEVICE Quad quad(Vector which, int gate, int w) const {
    return load_aligned<Quad>(vectors_ +
                              ((which * kGates + gate) * kWidth + kTile * w + my_column()));
  }

  const PackedGates* weight;

 private:
  const float* vectors_;
};

DEVICE bool has_my_quad(const Matrix& matrix, int w) {
  return kTile * w + my_column() < matrix.columns;
}

// The normalised gates of a tile of steps.
struct Gates {
  DEVICE Gates(const Cell& cell, const CellParameters& parameters, const Tile (&fixed)[kWide],
               const Tile (&adaptive)[kWide]) {
    FOR_GATES (gate) {
      FOR_WIDTH (w) normal[gate][w] = repeated(parameters.quad(CellParameters::kBias, gate, w));
    }
    FOR_UNROLLED (across, 2 * kWide) {
      const Factor input =
          factor(across < kWide ? fixed[across % kWide] : adaptive[across % kWide]);
      FOR_UNROLLED (down, kGates * kWide) {
        add_dots(normal[down / kWide][down % kWide], input,
                 parameters.weight->forward[down][across].get());
      }
    }
    const float share = 1 / static_cast<float>(cell.x.columns);
    FOR_GATES (gate) {
      FOR_ROWS (r) {
        float total = 0;
        FOR_WIDTH (w)
          FOR_QUAD (c) total += normal[gate][w].at[r][c];
        const float mean = row_sum(total) * share;
        total = 0;
        FOR_WIDTH (w) {
          FOR_QUAD (c) {
            float& value = normal[gate][w].at[r][c];
            value = has_my_quad(cell.x, w) ? value - mean : 0;
            total += value * value;
          }
        }
        inverse_std[gate][r] = quick_inverse_root(row_sum(total) * share + cell.eps);
        FOR_WIDTH (w)
          FOR_QUAD (c) normal[gate][w].at[r][c] *= inverse_std[gate][r];
      }
    }
  }

  Tile normal[kGates][kWide];
  float inverse_std[kGates][2];
};

// A gate's activation, and its slope. Out of line, since it is long and rare.
OUT_OF_LINE Pair gelu(float value) {
  const float share = (1 + erff(value * Limits<float>::kRootOfHalf)) / 2;
  return {{value * share, share + value * expf(-value * value / 2) * Limits<float>::kNormalPeak}};
}

DEVICE float elu(float x) {
  // Near 0, subtracting from the exponential would lose the digits that the series keeps.
  const float series = x + x * x * (0.5F + x * (1.F / 6 + x * (1.F / 24 + x * (1.F / 120))));
  return x > 0 ? x : x > -0.125F ? series : quick_exp(x) - 1;
}

// One tile of channels through the recurrence. Rows past the last step leave the state as it is.
struct Recurrence {
  DEVICE Recurrence(const Cell& cell, const CellParameters& parameters, const Gates& gates,
                    const Rows& rows, int w, Quad& carried) {
    FOR_GATES (gate) {
      const Quad weight = parameters.quad(CellParameters::kNormWeight, gate, w);
      const Quad bias = parameters.quad(CellParameters::kNormBias, gate, w);
      FOR_ENTRIES (r, c)
        value[gate].at[r][c] = gates.normal[gate][w].at[r][c] * weight.items[c] + bias.items[c];
      if (gate == kCandidate) continue;
      if (cell.is_gelu) {
        FOR_ENTRIES (r, c) {
          const Pair both = gelu(value[gate].at[r][c]);
          value[gate].at[r][c] = both.items[0];
          slope[gate].at[r][c] = both.items[1];
        }
      } else {
        FOR_ENTRIES (r, c) {
          const float open = quick_quotient(1, 1 + quick_exp(-value[gate].at[r][c]));
          value[gate].at[r][c] = open;
          slope[gate].at[r][c] = open * (1 - open);
        }
      }
    }
    Tile added;
    FOR_ENTRIES (r, c) {
      if (!rows.exists[r]) value[kForget].at[r][c] = 1;
      added.at[r][c] = (1 - value[kForget].at[r][c]) * value[kCandidate].at[r][c];
    }
    earlier = scan<false>(value[kForget], added, carried);
    FOR_ENTRIES (r, c) state.at[r][c] = value[kForget].at[r][c] * earlier.at[r][c] + added.at[r][c];
  }

  Tile value[kGates], slope[kGates], earlier, state;
};

DEVICE Quad load_quad(const Matrix& matrix, int row, int w) {
  const Tile tile = load(matrix, {{row, row}, {true, false}}, w);
  return {{tile.at[0][0], tile.at[0][1], tile.at[0][2], tile.at[0][3]}};
}

// A warp takes one track after another.
// NOLINTBEGIN(bugprone-macro-parentheses): `number` is declared here.
#define FOR_MY_TRACKS(number, all, threads)                                        \
  ROLLED for (int number = my_tile(threads); (number) < (all).batch * (all).nodes; \
              (number) += BLOCKS * ((threads) / kWarp))
// NOLINTEND(bugprone-macro-parentheses)

KERNEL(CellForward, kWide == 1 ? 4 : kWide == 2 ? 3 : 2)
cell_forward(PARAMETERS(CellForward) call) {
  const Cell& cell = call.cell;
  const CellParameters parameters(cell, CellForward::kThreads);
  FOR_MY_TRACKS (number, cell.tracks, CellForward::kThreads) {
    const Track track(cell.tracks, number);
    Quad carried[kWide];
    FOR_WIDTH (w) carried[w] = load_quad(cell.initial, number, w);
    ROLLED
    for (int tile = 0; tile < tiles_in(cell.tracks.steps); ++tile) {
      const Rows rows = track.rows(tile);
      Tile fixed[kWide];
      Tile adaptive[kWide];
      FOR_WIDTH (w) {
        fixed[w] = load(call.propagates ? cell.x : cell.fixed, rows, w);
        adaptive[w] = load(cell.adaptive, rows, w);
      }
      if (call.propagates) {
        add_neighbours(fixed, cell.x, rows, call.graph, track.node, /*is_transposed=*/false);
        FOR_WIDTH (w) store_wide(cell.fixed, rows, w, fixed[w]);
      }
      const Gates gates(cell, parameters, fixed, adaptive);
      FOR_WIDTH (w) {
        Tile hidden = load(cell.x, rows, w);
        const Recurrence steps(cell, parameters, gates, rows, w, carried[w]);
        FOR_ENTRIES (r, c) {
          const float reset = steps.value[kReset].at[r][c];
          hidden.at[r][c] = reset * elu(steps.state.at[r][c]) + (1 - reset) * hidden.at[r][c];
        }
        store(call.hidden, rows, w, hidden);
      }
    }
    FOR_WIDTH (w) store(call.final_state, first_row_as(number), w, repeated(carried[w]));
  }
}
