// The softmax over each variable's incoming edges, for the attention and the adaptive convolution,
// and the attention's own steps around it.

DEVICE real edge_weight(GLOBAL const store_t* graph, Edges edges, int edge) {
  return graph ? load(graph, edges.numbers[edge]) : 1;
}

// A masked key scores -INFINITY.
DEVICE real edge_exponential(real score, real slope, real shift) {
  return score == -INFINITY ? 0
                            : exp(at_most(leaky_relu(score, slope) - shift, LIMIT(kExponentCap)));
}

// A team of kEdgeTeam threads takes a variable. The scores are the plane `dots`, or else the sums
// of the two that end each row of `projected`. It writes the plane `shares`. Given `grads` for
// those, it turns them into the scores' own, and writes their sums into `as_query` and, by number,
// the plane `graph_terms`.
KERNEL(edge_softmax) {
  SHARED real exchange[BLOCK];
  const Edges edges = THESE_EDGES;
  const index_t rows = samples * nodes;
  const Matrix projected = MATRIX(projected, rows, channels);
  const index_t row = thread_index() / kEdgeTeam;
  EdgeRow me;
  locate_row(&me, least(row, rows - 1), nodes);
  const int first = edges.starts[me.node] + THREAD_ID % kEdgeTeam;
  const int end = row < rows ? edges.starts[me.node + 1] : 0;
  const index_t plane = me.sample * count;
  const real query = dots ? 0 : entry(projected, me.base + me.node, channels);

  real top = -INFINITY;
  for (int k = first; k < end; k += kEdgeTeam) {
    const index_t source = me.base + edges.sources[k];
    const real score = dots ? dots[plane + k] : query + entry(projected, source, channels + 1);
    const real edge = edge_weight(graph, edges, k);
    // A key behind a faint edge counts as scoring less, which lifts its weight if it is the top.
    const real handicap = edge < LIMIT(kFaint) ? LIMIT(kLogLift) : 0;
    const bool is_key = is_observed(mask, source);
    if (is_key && edge != 0) top = fmax(top, leaky_relu(score, slope) - handicap);
    shares[plane + k] = is_key ? score : -INFINITY;
  }
  const real shift = usable_shift(team_reduce(top, kEdgeTeam, true, exchange));
  real total = 0;
  for (int k = first; k < end; k += kEdgeTeam)
    total += edge_weight(graph, edges, k) * edge_exponential(shares[plane + k], slope, shift);
  total = team_reduce(total, kEdgeTeam, false, exchange);
  if (total == 0) total = INFINITY;
  real average = 0;
  for (int k = first; k < (grads ? end : 0); k += kEdgeTeam)
    average += edge_weight(graph, edges, k) * edge_exponential(shares[plane + k], slope, shift) /
               total * grads[plane + k];
  average = team_reduce(average, kEdgeTeam, false, exchange);

  real to_query = 0;
  for (int k = first; k < end; k += kEdgeTeam) {
    const real score = shares[plane + k];
    const real exponential = edge_exponential(score, slope, shift);
    const real share = edge_weight(graph, edges, k) * exponential / total;
    shares[plane + k] = share;
    if (!grads) continue;
    const real grad = grads[plane + k] - average;
    grads[plane + k] = share * grad * (score > 0 ? 1 : slope);
    to_query += grads[plane + k];
    if (graph_terms) {
      graph_terms[plane + edges.numbers[k]] =
          clamped(exponential * grad / total, LIMIT(kLargestGradient) / (real)samples);
    }
  }
  to_query = team_reduce(to_query, kEdgeTeam, false, exchange);
  if (as_query && row < rows && THREAD_ID % kEdgeTeam == 0) as_query[row] = to_query;
}

KERNEL(edge_attention_upstream) {
  const index_t at = thread_index();
  if (at < size) upstream[at] = load(grad_out, at) * (load(out, at) > 0 ? 1 : slope);
}

// A row of `grad_projected`, as attention_backward_values leaves it, with a thread for each quad.
KERNEL(edge_attention_backward) {
  const index_t quads = ceil_div(channels, 4);
  const index_t row = quotient(thread_index(), quads);
  if (row >= rows) return;
  const index_t column = (thread_index() - row * quads) * 4;
  const Edges edges = THESE_EDGES;
  const Matrix scaled = WIDE_MATRIX(upstream, rows, channels);
  const Matrix weights = WIDE_MATRIX(shares, rows, count);
  const Matrix scores = NARROW_MATRIX(score, 2, channels);
  const Matrix grad = MATRIX(grad_projected, rows, channels);
  EdgeRow me;
  locate_row(&me, row, nodes);
  real to_scores[2] = {as_query[row], 0};
  for (int k = edges.out_starts[me.node]; k < edges.out_starts[me.node + 1]; ++k)
    to_scores[1] += grads[me.sample * count + edges.outgoing[k]];
  real quad[4] = {0};
  add_along_edges(quad, scaled, weights, false, edges, true, me, column);
  FOR_UNROLLED (side, 2) {
    real factors[4];
    read_quad(factors, scores, side, column);
    FOR_QUAD (c) quad[c] += to_scores[side] * factors[c];
    if (column == 0) put_entry_at(grad, position(grad, row, channels + side), to_scores[side]);
  }
  write_quad(grad, row, column, quad);
}
