// A GinAR layer's two graphs, and the propagation over the given one. docs/kernels.md has the
// derivation.

DEVICE real learned_score(GLOBAL const store_t* source, GLOBAL const store_t* target, index_t row,
                          index_t column, index_t nodes, index_t rank) {
  real score = 0;
  for (index_t k = 0; k < rank; ++k)
    score += load(source, row * rank + k) * load(target, k * nodes + column);
  return score;
}

// The whole block writes one row of softmax(ReLU(source target)). With `marks_flat`, a weight whose
// score the ReLU cut off is negated. A thread may read back the columns THREAD_ID + k BLOCK.
DEVICE void learned_row(GLOBAL real* weights, GLOBAL const store_t* source,
                        GLOBAL const store_t* target, index_t nodes, index_t rank, bool marks_flat,
                        LOCAL real* exchange) {
  real top = 0;
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK) {
    weights[j] = at_least(learned_score(source, target, BLOCK_ID, j, nodes, rank), 0);
    top = fmax(top, weights[j]);
  }
  top = team_reduce(top, BLOCK, true, exchange);
  real total = 0;
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK) total += exp(weights[j] - top);
  total = team_reduce(total, BLOCK, false, exchange);
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK) {
    const real weight = exp(weights[j] - top) / total;
    weights[j] = marks_flat && weights[j] == 0 ? -weight : weight;
  }
}

// The edge from `other` to `node`, or the opposite one.
DEVICE real given_edge(GLOBAL const store_t* adjacency, index_t node, index_t other, index_t nodes,
                       bool is_transposed) {
  return load(adjacency, is_transposed ? other * nodes + node : node * nodes + other);
}

// All that depends on the parameters alone, with a block for each variable: its row of the learned
// graph and, given an adjacency, its row of `neighbours`. That holds its degree's inverse root, how
// many edges it has, and the variables at their other ends, all as reals.
KERNEL mix_graphs(GLOBAL const store_t* weight, GLOBAL const store_t* score,
                  GLOBAL const store_t* source, GLOBAL const store_t* target,
                  GLOBAL const store_t* adjacency, GLOBAL real* projection, GLOBAL real* learned,
                  GLOBAL real* neighbours, index_t projection_size, index_t learned_stride,
                  index_t nodes, index_t channels, index_t rank, index_t is_transposed) {
  SHARED real exchange[BLOCK];
  for (index_t at = thread_index(); at < projection_size; at += nodes * BLOCK)
    projection[at] = projection_entry(weight, score, at, channels, channels);

  GLOBAL real* row = learned + BLOCK_ID * learned_stride;
  learned_row(row, source, target, nodes, rank, false, exchange);
  if (BLOCK_ID % BLOCK == THREAD_ID) row[BLOCK_ID] += 1;
  if (nodes + THREAD_ID < learned_stride) row[nodes + THREAD_ID] = 0;

  const index_t others = adjacency ? nodes : 0;
  real degree = 0;
  real count = 0;
  for (index_t j = THREAD_ID; j < others; j += BLOCK) {
    degree += given_edge(adjacency, BLOCK_ID, j, nodes, false);
    if (given_edge(adjacency, BLOCK_ID, j, nodes, is_transposed != 0) != 0) count += 1;
  }
  degree = team_reduce(degree, BLOCK, false, exchange);
  exchange[THREAD_ID] = count;
  BARRIER();
  if (!adjacency) return;
  GLOBAL real* mine = neighbours + BLOCK_ID * (nodes + 2);
  index_t listed = 0;
  for (int thread = 0; thread < THREAD_ID; ++thread) listed += (index_t)exchange[thread];
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK) {
    if (given_edge(adjacency, BLOCK_ID, j, nodes, is_transposed != 0) != 0)
      mine[2 + listed++] = (real)j;
  }
  if (THREAD_ID == BLOCK - 1) {
    mine[0] = degree > 0 ? 1 / sqrt(degree) : 0;
    mine[1] = (real)listed;
  }
}

// out = x + the normalised adjacency times x + both addends, with a thread for each quad.
KERNEL mix_propagate(INPUT(x), GLOBAL const store_t* adjacency, GLOBAL const real* neighbours,
                     INPUT(addend), INPUT(other_addend), OUTPUT(out), index_t rows, index_t nodes,
                     index_t channels, index_t is_transposed) {
  const index_t quads = ceil_div(channels, 4);
  const index_t row = thread_index() / quads;
  if (row >= rows) return;
  const index_t column = thread_index() % quads * 4;
  const index_t node = row % nodes;
  const Matrix x = MATRIX(x, rows, channels);
  const Matrix addend = MATRIX(addend, rows, channels);
  const Matrix other_addend = MATRIX(other_addend, rows, channels);
  const Matrix out = MATRIX(out, rows, channels);
  real total[4];
  read_quad(total, x, row, column);
  if (adjacency && x.buffer) {
    GLOBAL const real* mine = neighbours + node * (nodes + 2);
    const int count = (int)mine[1];
    UNROLL_TWICE
    for (int k = 0; k < count; ++k) {
      const index_t other = (int)mine[2 + k];
      const real weight = mine[0] * given_edge(adjacency, node, other, nodes, is_transposed != 0) *
                          neighbours[other * (nodes + 2)];
      real values[4];
      read_quad(values, x, row - node + other, column);
      FOR_QUAD (c) total[c] += weight * values[c];
    }
  }
  add_quad(total, addend, row, column);
  add_quad(total, other_addend, row, column);
  write_quad(out, row, column, total);
}

// From a row of the learned graph's gradient to that of its scores.
KERNEL mix_learned_backward(GLOBAL const store_t* source, GLOBAL const store_t* target,
                            GLOBAL const real* grad_graph, GLOBAL real* grad_scores, index_t stride,
                            index_t nodes, index_t rank) {
  SHARED real exchange[BLOCK];
  GLOBAL real* row = grad_scores + BLOCK_ID * stride;
  GLOBAL const real* grads = grad_graph + BLOCK_ID * nodes;
  learned_row(row, source, target, nodes, rank, true, exchange);
  real average = 0;
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK) average += fabs(row[j]) * grads[j];
  average = team_reduce(average, BLOCK, false, exchange);
  for (index_t j = THREAD_ID; j < nodes; j += BLOCK)
    row[j] = row[j] < 0 ? 0 : row[j] * (grads[j] - average);
}
