// The propagation over a GinAR layer's given graph. A variable walks along its edges, unless it is
// *crowded*: then a matrix product has made its sum. The host cannot tell which without waiting.
//
// `neighbours` has a row of nodes + 2 reals for each variable: its degree's inverse root, how many
// others it shares an edge with in either direction or -1 if it is crowded, and which those are.
typedef struct {
  GLOBAL const store_t* adjacency;  // none for a graph without edges
  GLOBAL const real* neighbours;
  index_t nodes;
  GLOBAL const real* crowded;
} GivenGraph;

// The edge from `other` to `node`.
DEVICE real given_edge(GivenGraph graph, index_t node, index_t other) {
  return load(graph.adjacency, node * graph.nodes + other);
}

DEVICE bool are_neighbours(GivenGraph graph, index_t node, index_t other) {
  return given_edge(graph, node, other) != 0 || given_edge(graph, other, node) != 0;
}

// The whole block writes the row of the variable that has its number.
DEVICE void list_neighbours(GLOBAL real* neighbours, GivenGraph graph, LOCAL real* exchange) {
  const index_t others = graph.adjacency ? graph.nodes : 0;
  real degree = 0;
  real count = 0;
  FOR_MY_COLUMNS (j, others) {
    degree += given_edge(graph, BLOCK_ID, j);
    if (are_neighbours(graph, BLOCK_ID, j)) count += 1;
  }
  degree = team_reduce(degree, BLOCK, false, exchange);
  exchange[THREAD_ID] = count;
  BARRIER();
  if (!graph.adjacency) return;
  GLOBAL real* mine = neighbours + BLOCK_ID * (graph.nodes + 2);
  index_t listed = 0;
  for (int thread = 0; thread < THREAD_ID; ++thread) listed += (index_t)exchange[thread];
  FOR_MY_COLUMNS (j, others) {
    if (are_neighbours(graph, BLOCK_ID, j)) mine[2 + listed++] = (real)j;
  }
  if (THREAD_ID == BLOCK - 1) {
    mine[0] = degree > 0 ? 1 / sqrt(degree) : 0;
    // A step along an edge costs about as much as twelve entries of the product.
    mine[1] = listed > BLOCK && 12 * listed > graph.nodes ? -1 : (real)listed;
  }
}

// Adds x, and the normalised adjacency times x, to this thread's four quads at `column`. Its rows
// take their edges in step, so that their reads are in flight together.
DEVICE void add_propagated(real* quads, Matrix x, GivenGraph graph, bool is_transposed,
                           index_t first_row, index_t column) {
  FOR_ROWS (r) add_quad(QUAD_OF(quads, 0, r), x, first_row + my_row(r), column);
  if (!graph.adjacency || column >= x.columns) return;
  const index_t width = graph.nodes + 2;
  const Matrix crowded = WIDE_MATRIX(graph.crowded, x.rows, x.columns);
  index_t nodes[4];
  int counts[4];
  int most = 0;
  FOR_ROWS (r) {
    const index_t row = first_row + my_row(r);
    nodes[r] = row - quotient(row, graph.nodes) * graph.nodes;
    counts[r] = row < x.rows ? (int)graph.neighbours[nodes[r] * width + 1] : 0;
    most = counts[r] > most ? counts[r] : most;
    if (counts[r] < 0) add_quad(QUAD_OF(quads, 0, r), crowded, row, column);
  }
  ROLLED
  for (int k = 0; k < most; ++k) {
    index_t others[4];
    real weights[4];
    real values[16];
    FOR_ROWS (r) others[r] = k < counts[r] ? (int)graph.neighbours[nodes[r] * width + 2 + k] : 0;
    FOR_ROWS (r) {
      const index_t row = first_row + my_row(r) - nodes[r] + others[r];
      read_quad(QUAD_OF(values, 0, r), x, k < counts[r] ? row : x.rows, column);
    }
    FOR_ROWS (r) {
      const real edge = is_transposed ? given_edge(graph, others[r], nodes[r])
                                      : given_edge(graph, nodes[r], others[r]);
      weights[r] = graph.neighbours[nodes[r] * width] * edge * graph.neighbours[others[r] * width];
    }
    FOR_UNROLLED (i, 16) {
      if (k < counts[i / 4] && weights[i / 4] != 0) quads[i] += weights[i / 4] * values[i];
    }
  }
}

// The normalised adjacency, or its transpose, times x, for the blocks of variables in which any is
// crowded. The product's columns are the quads of all samples, one sample after another.
KERNEL(crowded_sums) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const Matrix lists = MATRIX(neighbours, nodes, nodes + 2);
  const Matrix graph = NARROW_MATRIX(adjacency, nodes, nodes);
  const Matrix x = MATRIX(x, samples * nodes, channels);
  const Matrix out = WIDE_MATRIX(sums, samples * nodes, channels);
  const index_t width = 4 * ceil_div(channels, 4);
  const Corner me = corner_of(BLOCK_ID, nodes, samples * width);
  GLOBAL const real* list = (GLOBAL const real*)lists.buffer + lists.start;
  const bool is_crowded =
      me.row + THREAD_ID < nodes && list[(me.row + THREAD_ID) * (nodes + 2) + 1] < 0;
  const bool has_any = team_reduce(is_crowded ? 1 : 0, BLOCK, true, left) > 0;
  const int rows = count_inside(me.row, nodes, BLOCK);
  const int own_column = THREAD_ID * 4 % OTHERS;
  const index_t sample = quotient(me.column + own_column, width);
  const Factor plain = {left, GROUP, false};
  const Factor swapped = {left, BLOCK, true};
  const Factor values = {right, OTHERS, false};
  real totals[OTHERS] = {0};
  ROLLED
  for (index_t first = 0; first < (has_any ? nodes : 0); first += GROUP) {
    if (is_transposed) {
      fill_tile(left, GROUP, BLOCK, graph, first, me.row);
    } else {
      fill_tile(left, BLOCK, GROUP, graph, me.row, first);
    }
    for (int k = THREAD_ID * 4 / OTHERS; k < GROUP; k += 4 * BLOCK / OTHERS) {
      const bool exists = first + k < nodes;
      real quad[4];
      read_quad(quad, x, exists ? sample * nodes + first + k : x.rows,
                me.column + own_column - sample * width);
      const real scale = exists ? list[(first + k) * (nodes + 2)] : 0;
      FOR_QUAD (c) quad[c] *= scale;
      store_shared_quad(right + in_tile(k, own_column, OTHERS), quad);
    }
    BARRIER();
    if (is_transposed) {
      add_tile_product(totals, rows, OTHERS, GROUP, swapped, values);
    } else {
      add_tile_product(totals, rows, OTHERS, GROUP, plain, values);
    }
    BARRIER();
  }
  FOR_UNROLLED (group, OTHERS / GROUP) {
    const index_t column = me.column + my_column(group);
    const index_t its_sample = quotient(column, width);
    FOR_ROWS (r) {
      if (!has_any || my_row(r) >= rows) continue;
      real* quad = QUAD_OF(totals, group, r);
      FOR_QUAD (c) quad[c] *= list[(me.row + my_row(r)) * (nodes + 2)];
      write_quad(out, its_sample * nodes + me.row + my_row(r), column - its_sample * width, quad);
    }
  }
}
