// Graphs that are a softmax over the products of two factors. A block has a row, and a thread may
// read back that row's columns THREAD_ID + k BLOCK. docs/kernels.md has the derivation.

// GinAR's scores are ReLU(source target). A *similarity* has source source^T off the diagonal.
typedef struct {
  GLOBAL const store_t* source;  // [nodes, rank]
  GLOBAL const store_t* target;  // [rank, nodes], and none in a similarity
  index_t nodes, rank;
} LearnedGraph;

DEVICE real column_factor(LearnedGraph graph, index_t k, index_t column) {
  return graph.target ? load(graph.target, k * graph.nodes + column)
                      : load(graph.source, column * graph.rank + k);
}

DEVICE real learned_score(LearnedGraph graph, index_t column) {
  real score = 0;
  for (index_t k = 0; k < graph.rank; ++k)
    score += load(graph.source, BLOCK_ID * graph.rank + k) * column_factor(graph, k, column);
  if (graph.target) return at_least(score, 0);
  return column == BLOCK_ID ? -INFINITY : score;
}

// With `marks_flat`, a weight whose score the ReLU cut off is negated.
DEVICE void write_learned_row(GLOBAL real* weights, LearnedGraph graph, bool marks_flat,
                              LOCAL real* exchange) {
  real top = -INFINITY;
  FOR_MY_COLUMNS (j, graph.nodes) {
    weights[j] = learned_score(graph, j);
    top = fmax(top, weights[j]);
  }
  top = usable_shift(team_reduce(top, BLOCK, true, exchange));
  real total = 0;
  FOR_MY_COLUMNS (j, graph.nodes) total += exp(weights[j] - top);
  total = team_reduce(total, BLOCK, false, exchange);
  FOR_MY_COLUMNS (j, graph.nodes) {
    const real weight = total == 0 ? 0 : exp(weights[j] - top) / total;
    weights[j] = marks_flat && weights[j] == 0 ? -weight : weight;
  }
}

// From the gradient of the block's row of the graph to that of its scores.
DEVICE void write_score_gradients(GLOBAL real* row, LearnedGraph graph, Matrix grad_graph,
                                  LOCAL real* exchange) {
  write_learned_row(row, graph, graph.target != NONE, exchange);
  real average = 0;
  FOR_MY_COLUMNS (j, graph.nodes) average += fabs(row[j]) * entry(grad_graph, BLOCK_ID, j);
  average = team_reduce(average, BLOCK, false, exchange);
  FOR_MY_COLUMNS (j, graph.nodes)
    row[j] = row[j] < 0 ? 0 : row[j] * (entry(grad_graph, BLOCK_ID, j) - average);
}

// And from there to the gradient of the block's row of `source`.
DEVICE void write_source_gradient(GLOBAL store_t* grad_source, LearnedGraph graph,
                                  GLOBAL const real* grad_scores, LOCAL real* exchange) {
  ROLLED
  for (index_t k = 0; k < graph.rank; ++k) {
    real total = 0;
    FOR_MY_COLUMNS (j, graph.nodes) total += grad_scores[j] * column_factor(graph, k, j);
    total = team_reduce(total, BLOCK, false, exchange);
    if (THREAD_ID == 0) store(grad_source, BLOCK_ID * graph.rank + k, total);
    BARRIER();
  }
}
