// Lists of the keys that samples observe, and the graph's edges for listed keys.

// This thread's two rows of a tile, or its four columns.
template <int kCount>
struct alignas(sizeof(int) * kCount) Variables {
  int at[kCount];
};

template <int kCount>
DEVICE Variables<kCount> variables_from(int first) {
  Variables<kCount> variables;
  FOR_UNROLLED (i, kCount) variables.at[i] = first + i;
  return variables;
}

DEVICE Rows rows_of(const Variables<2>& variables, int nodes, int sample = 0) {
  Rows rows;
  FOR_ROWS (r) {
    rows.exists[r] = variables.at[r] < nodes;
    rows.number[r] = sample * nodes + (rows.exists[r] ? variables.at[r] : 0);
  }
  return rows;
}

struct KeyList {
  DEVICE KeyList(const KeyLists& all, int nodes, int number)
      : keys(all.keys + Index{number} * padded_nodes(nodes)), count(all.counts[number]) {}

  template <int kCount>
  [[nodiscard]] DEVICE Variables<kCount> from(int place) const {
    return load_aligned<Variables<kCount>>(keys + place);
  }

  const int* keys;
  int count;
};

// The whole block writes the list that has its number, if there is one. The keys that are not
// observed fill it from the back.
template <int kThreads>
DEVICE void write_key_list(const KeyLists& all, const Projected& in) {
  static_assert(kAttentionRows % kThreads == 0);  // so all threads take as many turns
  SHARED int warp_counts[kThreads / kWarp];
  if (BLOCK_ID >= all.lists) return;
  int* keys = all.keys + Index{BLOCK_ID} * padded_nodes(in.nodes);
  const int end = smaller(in.samples, (BLOCK_ID + 1) * all.samples);
  int count = 0;
  ROLLED
  for (int key = THREAD_ID; key < padded_nodes(in.nodes); key += kThreads) {
    int flags = all.mask == nullptr && key < in.nodes ? 1 : 0;
    if (all.mask != nullptr && key < in.nodes) {
      UNROLL_FOUR_TIMES
      for (int sample = BLOCK_ID * all.samples; sample < end; ++sample)
        flags |= all.mask[sample * in.nodes + key];
    }
    const int own = flags != 0 ? 1 : 0;
    int up_to_own = own;
    UNROLL for (int span = 1; span < kWarp; span *= 2) {
      const int earlier = SHUFFLE(up_to_own, my_lane() - span);
      if (my_lane() >= span) up_to_own += earlier;
    }
    if (my_lane() == kWarp - 1) warp_counts[my_warp()] = up_to_own;
    BARRIER();
    int before = count + up_to_own - own;
    FOR_UNROLLED (warp, kThreads / kWarp) {
      if (warp < my_warp()) before += warp_counts[warp];
      count += warp_counts[warp];
    }
    BARRIER();
    keys[flags != 0 ? before : key < in.nodes ? in.nodes - 1 - (key - before) : key] = key;
  }
  if (THREAD_ID == 0) all.counts[BLOCK_ID] = count;
}

// With a row for each of the keys, and the queries of one tile as its columns.
DEVICE Tile edges_by_key(const Projected& in, const Variables<2>& keys, int tile) {
  if (in.graph.data == nullptr) return repeated(Pair{{1, 1}});
  return load_wide(in.graph, rows_of(keys, in.nodes), tile);
}

// The transpose of that.
DEVICE Tile edges_by_query(const Matrix& graph, const Variables<4>& keys, int tile) {
  if (graph.data == nullptr) return repeated(Pair{{1, 1}});
  const int query = kTile * tile + my_row();
  Tile edges{};
  FOR_QUAD (c) {
    if (keys.at[c] >= graph.columns || query >= graph.columns) continue;
    const auto pair = load_aligned<Pair>(static_cast<const float*>(graph.data) +
                                         position(graph, keys.at[c], query));
    FOR_ROWS (r) edges.at[r][c] = pair.items[r];
  }
  return edges;
}
