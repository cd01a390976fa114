// The propagation over a GinAR layer's given graph, along its edges.
//
// `neighbours` has a row of nodes + 2 reals for each variable: its degree's inverse root, how many
// others it shares an edge with in either direction, and which those are.
typedef struct {
  GLOBAL const store_t* adjacency;  // none for a graph without edges
  GLOBAL const real* neighbours;
  index_t nodes;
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
    mine[1] = (real)listed;
  }
}

// Adds x, and the normalised adjacency times x, to this thread's four quads at `column`. Its rows
// take their edges in step, so that their reads are in flight together.
DEVICE void add_propagated(real* quads, Matrix x, GivenGraph graph, bool is_transposed,
                           index_t first_row, index_t column) {
  FOR_ROWS (r) add_quad(QUAD_OF(quads, 0, r), x, first_row + my_row(r), column);
  if (!graph.adjacency || column >= x.columns) return;
  const index_t width = graph.nodes + 2;
  index_t nodes[4];
  int counts[4];
  int most = 0;
  FOR_ROWS (r) {
    const index_t row = first_row + my_row(r);
    nodes[r] = row - quotient(row, graph.nodes) * graph.nodes;
    counts[r] = row < x.rows ? (int)graph.neighbours[nodes[r] * width + 1] : 0;
    most = counts[r] > most ? counts[r] : most;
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
