// SCNN's graph: the softmax of each variable's similarities to the others.

// `weights` is scratch.
KERNEL(similarity_forward) {
  SHARED real exchange[BLOCK];
  const LearnedGraph learned = {embedding, NONE, nodes, rank};
  const index_t start = BLOCK_ID * nodes;
  write_learned_row(weights + start, learned, false, exchange);
  FOR_MY_COLUMNS (j, nodes) store(graph, start + j, weights[start + j]);
}

KERNEL(similarity_scores_backward) {
  SHARED real exchange[BLOCK];
  const LearnedGraph learned = {embedding, NONE, nodes, rank};
  const Matrix grads = NARROW_MATRIX(grad_graph, nodes, nodes);
  write_score_gradients(grad_scores + BLOCK_ID * nodes, learned, grads, exchange);
}

// A variable is a factor of both its row and its column. `both` is scratch for their sum.
KERNEL(similarity_backward) {
  SHARED real exchange[BLOCK];
  const LearnedGraph learned = {embedding, NONE, nodes, rank};
  const index_t start = BLOCK_ID * nodes;
  FOR_MY_COLUMNS (j, nodes)
    both[start + j] = grad_scores[start + j] + grad_scores[j * nodes + BLOCK_ID];
  write_source_gradient(grad_embedding, learned, both + start, exchange);
}
