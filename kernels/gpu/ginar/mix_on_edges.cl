// The first half of a GinAR layer on edges, around the attention's and the given graph's own
// kernels. docs/kernels.md has the derivation.

// Adds a variable's mix of its sample's hubs. `shares` is [nodes, hubs], and `sums` has a row for
// each hub of each sample.
DEVICE void add_hubs(real* quad, GLOBAL const store_t* shares, Matrix sums, index_t hubs,
                     EdgeRow me, index_t column) {
  for (index_t hub = 0; hub < hubs; ++hub) {
    real values[4];
    read_quad(values, sums, me.sample * hubs + hub, column);
    const real share = load(shares, me.node * hubs + hub);
    FOR_QUAD (c) quad[c] += share * values[c];
  }
}

// restored = x + attended. `own_mask` drops rows of x, and `copy` is optional.
KERNEL(edge_mix_restore) {
  const index_t at = thread_index();
  if (at >= rows * channels) return;
  const real own = !own_mask || own_mask[quotient(at, channels)] ? load(x, at) : 0;
  store(restored, at, own + attended[at]);
  if (copy) store(copy, at, own + attended[at]);
}

KERNEL(edge_mix_spread) {
  const index_t quads = ceil_div(channels, 4);
  const index_t row = quotient(thread_index(), quads);
  if (row >= rows) return;
  const index_t column = (thread_index() - row * quads) * 4;
  const Matrix restored = MATRIX(restored, rows, channels);
  const Matrix sums = MATRIX(sums, rows * hubs, channels);
  const Matrix adaptive = MATRIX(adaptive, rows, channels);
  EdgeRow me;
  locate_row(&me, row, nodes);
  real quad[4];
  read_quad(quad, restored, row, column);
  add_hubs(quad, from_hubs, sums, hubs, me, column);
  write_quad(adaptive, row, column, quad);
}

// The whole gradient for `restored`, and the same before the attention's activation.
// `through_fixed` has already come back along the given graph.
KERNEL(edge_mix_upstream) {
  const index_t quads = ceil_div(channels, 4);
  const index_t row = quotient(thread_index(), quads);
  if (row >= rows) return;
  const index_t column = (thread_index() - row * quads) * 4;
  const Matrix grad_restored = MATRIX(grad_restored, rows, channels);
  const Matrix through_fixed = MATRIX(through_fixed, rows, channels);
  const Matrix grad_adaptive = MATRIX(grad_adaptive, rows, channels);
  const Matrix grad_sums = MATRIX(grad_sums, rows * hubs, channels);
  const Matrix attended = MATRIX(attended, rows, channels);
  const Matrix total = MATRIX(total, rows, channels);
  const Matrix upstream = MATRIX(upstream, rows, channels);
  EdgeRow me;
  locate_row(&me, row, nodes);
  real quad[4];
  read_quad(quad, grad_restored, row, column);
  add_quad(quad, through_fixed, row, column);
  add_quad(quad, grad_adaptive, row, column);
  add_hubs(quad, to_hubs, grad_sums, hubs, me, column);
  write_quad(total, row, column, quad);
  real outputs[4];
  read_quad(outputs, attended, row, column);
  FOR_QUAD (c) quad[c] *= outputs[c] > 0 ? 1 : slope;
  write_quad(upstream, row, column, quad);
}
