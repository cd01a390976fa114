// From the parameters of a GinAR layer on edges to its graphs. These are small, and as separate
// operators they would cost more launches than the rest of the layer.

// A `team` takes the `count` entries that lie `step` apart from `first` on. With `grads`, the
// inputs are shares and it goes backwards. The whole block must call it.
DEVICE void softmax_of_line(GLOBAL store_t* out, GLOBAL const store_t* in,
                            GLOBAL const store_t* grads, index_t first, index_t step, index_t count,
                            int team, LOCAL real* exchange) {
  const index_t begin = first + (THREAD_ID & (team - 1)) * step;
  const index_t end = first + count * step;
  real top = -INFINITY;
  for (index_t at = begin; at < end; at += team * step) top = fmax(top, load(in, at));
  top = usable_shift(team_reduce(top, team, true, exchange));
  real total = 0;
  for (index_t at = begin; at < end; at += team * step)
    total += grads ? load(in, at) * load(grads, at) : exp(load(in, at) - top);
  total = team_reduce(total, team, false, exchange);
  for (index_t at = begin; at < end; at += team * step) {
    store(out, at,
          grads ? load(in, at) * (load(grads, at) - total)
                : exp(load(in, at) - top) * reciprocal_or_zero(total));
  }
}

// The first `hubs` blocks take a column of to_hubs each. A thread of the others takes a row of
// from_hubs and an edge. With the three gradients, the inputs are the forward pass's outputs.
KERNEL(edge_graphs) {
  SHARED real exchange[BLOCK];
  const bool is_column = BLOCK_ID < hubs;
  const index_t item = thread_index() - hubs * BLOCK;
  softmax_of_line(is_column ? out_to_hubs : out_from_hubs, is_column ? to_hubs : from_hubs,
                  is_column ? grad_to_hubs : grad_from_hubs, is_column ? BLOCK_ID : item * hubs,
                  is_column ? hubs : 1,
                  is_column      ? nodes
                  : item < nodes ? hubs
                                 : 0,
                  is_column ? BLOCK : 1, exchange);
  if (is_column || item >= count) return;
  const real value = load(edges, item);
  store(out_edges, item, grad_edges ? value * load(grad_edges, item) : exp(value));
}

// Each variable's inverse root of its degree. With `grads` for the `normalised` weights, also the
// sum of their products over its edges in both directions.
KERNEL(edge_degrees) {
  const index_t node = thread_index();
  if (node >= nodes) return;
  const Edges edges = THESE_EDGES;
  real degree = 0;
  real pull = 0;
  for (int k = edges.starts[node]; k < edges.starts[node + 1]; ++k) {
    degree += load(weights, edges.numbers[k]);
    if (grads) pull += load(grads, edges.numbers[k]) * load(normalised, edges.numbers[k]);
  }
  for (int k = edges.out_starts[node]; k < (grads ? edges.out_starts[node + 1] : 0); ++k) {
    const int number = edges.numbers[edges.outgoing[k]];
    pull += load(grads, number) * load(normalised, number);
  }
  scales[node] = degree > 0 ? 1 / sqrt(degree) : 0;
  scales[nodes + node] = pull;
}

// From weights to normalised ones, or from their gradient to the weights'.
KERNEL(edge_normalise) {
  const index_t k = thread_index();
  if (k >= count) return;
  const Edges edges = THESE_EDGES;
  const real scale = scales[edges.targets[k]];
  const real scaled = scale * load(values, edges.numbers[k]) * scales[edges.sources[k]];
  store(out, edges.numbers[k], scaled - scale * scales[nodes + edges.targets[k]] * scale / 2);
}
