// What the first half of a GinAR layer on edges needs besides the attention's and the given graph's
// own kernels. docs/kernels.md has the derivation.

KERNEL(edge_mix_spread) {
  const index_t rows = samples * nodes;
  const Matrix restored = MATRIX(restored, rows, channels);
  const Matrix sums = MATRIX(sums, samples * hubs, channels);
  const Matrix adaptive = MATRIX(adaptive, rows, channels);
  Member me;
  locate_member(&me, nodes, samples, team, group);
  for (index_t column = me.column; column < (me.exists ? channels : 0); column += 4 * team) {
    real quad[4];
    read_quad(quad, restored, me.row, column);
    add_hubs(quad, from_hubs, sums, hubs, me, column);
    write_quad(adaptive, me.row, column, quad);
  }
}
