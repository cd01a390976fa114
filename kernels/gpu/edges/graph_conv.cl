// The adaptive convolution's softmax over each variable's incoming edges.

// A team of kEdgeTeam threads takes a variable, and turns the plane `dots` into its shares. Given
// `grads` for those, it turns them into the dots' own.
KERNEL(edge_softmax) {
  SHARED real exchange[BLOCK];
  const Edges edges = THESE_EDGES;
  const index_t rows = samples * nodes;
  const index_t row = thread_index() / kEdgeTeam;
  EdgeRow me;
  locate_row(&me, least(row, rows - 1), nodes);
  const index_t plane = me.sample * count;
  const index_t first = plane + edges.starts[me.node] + THREAD_ID % kEdgeTeam;
  const index_t end = row < rows ? plane + edges.starts[me.node + 1] : 0;

  real top = 0;
  for (index_t k = first; k < end; k += kEdgeTeam) top = fmax(top, dots[k]);
  top = team_reduce(top, kEdgeTeam, true, exchange);
  real total = 0;
  for (index_t k = first; k < end; k += kEdgeTeam) total += exp(at_least(dots[k], 0) - top);
  total = team_reduce(total, kEdgeTeam, false, exchange);
  real average = 0;
  for (index_t k = first; k < (grads ? end : 0); k += kEdgeTeam)
    average += exp(at_least(dots[k], 0) - top) / total * grads[k];
  average = team_reduce(average, kEdgeTeam, false, exchange);
  for (index_t k = first; k < end; k += kEdgeTeam) {
    const real score = dots[k];
    const real share = exp(at_least(score, 0) - top) / total;
    dots[k] = share;
    if (grads) grads[k] = share * (grads[k] - average) * (real)(score > 0 ? 1 : 0);
  }
}
