// What a GinAR layer makes of its parameters that have a row for each variable, and the way back.

// A block takes a variable: its rows of the learned graph, of the neighbours and of the bias.
KERNEL(ginar_variables) {
  SHARED real exchange[BLOCK];
  FOR_MY_COLUMNS (feature, features) {
    real total = load(conv_bias, feature);
    for (index_t k = 0; k < embedding_size; ++k) {
      total += load(embedding, BLOCK_ID * embedding_size + k) *
               load(embedding_weight, feature * embedding_size + k);
    }
    node_bias[BLOCK_ID * features + feature] = total;
  }
  const LearnedGraph graph = {source, target, nodes, rank};
  GLOBAL real* row = learned + learned_start + BLOCK_ID * learned_stride;
  write_learned_row(row, graph, false, exchange);
  if (BLOCK_ID % BLOCK == THREAD_ID) row[BLOCK_ID] += 1;
  if (nodes + THREAD_ID < learned_stride) row[nodes + THREAD_ID] = 0;
  const GivenGraph given = {adjacency, NONE, nodes, NONE};
  list_neighbours(neighbours + neighbours_start, given, exchange);
}

// A block takes a variable. It sums its rows of `graph_parts` into the first part, and its rows of
// `grad_embedded` into `grad_node_bias`; then it takes both back to its own parameters.
KERNEL(ginar_variables_backward) {
  SHARED real exchange[BLOCK];
  FOR_MY_COLUMNS (j, parts > 1 ? nodes : 0) {
    real sum = 0;
    for (index_t part = 0; part < parts; ++part)
      sum += graph_parts[(part * nodes + BLOCK_ID) * nodes + j];
    graph_parts[BLOCK_ID * nodes + j] = sum;
  }
  const LearnedGraph learned = {source, target, nodes, rank};
  const Matrix grad_graph = WIDE_MATRIX(graph_parts, nodes, nodes);
  write_score_gradients(grad_scores + BLOCK_ID * nodes, learned, grad_graph, exchange);
  write_source_gradient(grad_source, learned, grad_scores + BLOCK_ID * nodes, exchange);

  GLOBAL real* mine = grad_node_bias + BLOCK_ID * features;
  ROLLED
  for (index_t first = 0; first < features; first += GROUP) {
    const index_t feature = first + THREAD_ID % GROUP;
    real sum = 0;
    for (index_t sample = THREAD_ID / GROUP; sample < samples && feature < features;
         sample += BLOCK / GROUP)
      sum += grad_embedded[(sample * nodes + BLOCK_ID) * features + feature];
    sum = spaced_reduce(sum, BLOCK / GROUP, GROUP, false, exchange);
    if (THREAD_ID < GROUP && feature < features) mine[feature] = sum;
    GLOBAL_BARRIER();
  }
  FOR_MY_COLUMNS (k, embedding_size) {
    real sum = 0;
    for (index_t feature = 0; feature < features; ++feature)
      sum += mine[feature] * load(embedding_weight, feature * embedding_size + k);
    store(grad_embedding, BLOCK_ID * embedding_size + k, sum);
  }
}
