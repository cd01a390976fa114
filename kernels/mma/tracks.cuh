// Tiles whose rows are the steps of one variable. All their threads share its neighbours, and a
// recurrence over them needs only shuffles.

struct Track {
  DEVICE Track(const Tracks& all, int number)
      : node(number % all.nodes),
        first_row_(number / all.nodes * all.steps * all.nodes + node),
        all_(all) {}

  [[nodiscard]] DEVICE Rows rows(int tile) const {
    return rows_from(first_row_ + kTile * tile * all_.nodes, all_.steps - kTile * tile, all_.nodes);
  }

  int node;

 private:
  int first_row_;
  const Tracks& all_;
};

// For a number that all rows of a tile agree on: the threads of the first write it.
DEVICE Rows first_row_as(int number) { return {{number, number}, {my_row() == 0, false}}; }

// Adds the normalised adjacency, or its transpose, times x. Each lane looks up one neighbour.
DEVICE void add_neighbours(Tile (&sums)[kWide], const Matrix& x, const Rows& rows,
                           const GivenGraph& graph, int node, bool is_transposed) {
  if (graph.adjacency.data == nullptr) return;
  constexpr int kAtOnce = 4 / kWide;
  const Index length = graph.adjacency.columns + 2;
  const float* list = graph.neighbours + node * length;
  const auto count = static_cast<int>(list[1]);
  if (count < 0)
    FOR_WIDTH (w) sums[w] += load_wide(graph.crowded, rows, w);
  ROLLED
  for (int first = 0; first < count; first += kWarp) {
    int other = node;
    float weight = 0;
    if (first + my_lane() < count) {
      other = static_cast<int>(list[2 + first + my_lane()]);
      weight = list[0] *
               entry(graph.adjacency, is_transposed ? other : node, is_transposed ? node : other) *
               graph.neighbours[other * length];
    }
    ROLLED
    for (int k = 0; k < smaller(kWarp, count - first); k += kAtOnce) {
      Tile others[kAtOnce][kWide];
      float weights[kAtOnce];
      FOR_UNROLLED (i, kAtOnce) {
        weights[i] = SHUFFLE(weight, k + i);
        const int apart = SHUFFLE(other, k + i) - node;
        Rows theirs = rows;
        FOR_ROWS (r) {
          theirs.number[r] += apart;
          theirs.exists[r] = rows.exists[r] && weights[i] != 0;
        }
        FOR_WIDTH (w) others[i][w] = load_wide(x, theirs, w);
      }
      FOR_UNROLLED (i, kAtOnce) {
        FOR_WIDTH (w)
          FOR_ENTRIES (r, c) sums[w].at[r][c] += weights[i] * others[i][w].at[r][c];
      }
    }
  }
}

// Runs state = keep state + add down a tile's rows, or up them. It returns the state that enters
// each row. `carried` is the one that enters the tile, and becomes the one that leaves it.
template <bool kUpwards>
DEVICE Tile scan(const Tile& keep, const Tile& add, Quad& carried) {
  constexpr int kFirst = kUpwards ? 1 : 0;
  constexpr int kSecond = 1 - kFirst;
  constexpr int kBack = kUpwards ? 4 : -4;  // to the lane with the rows that come just before
  const int place = kUpwards ? 7 - my_lane() / 4 : my_lane() / 4;
  Tile entering;
  FOR_QUAD (c) {
    float kept = keep.at[kSecond][c] * keep.at[kFirst][c];
    float state = keep.at[kSecond][c] * add.at[kFirst][c] + add.at[kSecond][c];
    if (place == 0) state += kept * carried.items[c];
    UNROLL for (int span = 1; span < 8; span *= 2) {
      const float earlier = SHUFFLE(state, my_lane() + span * kBack);
      const float earlier_kept = span < 4 ? SHUFFLE(kept, my_lane() + span * kBack) : 1;
      if (place < span) continue;
      state += kept * earlier;
      kept *= earlier_kept;
    }
    const float before = SHUFFLE(state, my_lane() + kBack);
    entering.at[kFirst][c] = place == 0 ? carried.items[c] : before;
    entering.at[kSecond][c] = keep.at[kFirst][c] * entering.at[kFirst][c] + add.at[kFirst][c];
    carried.items[c] = SHUFFLE(state, (kUpwards ? 0 : kWarp - 4) + my_lane() % 4);
  }
  return entering;
}
