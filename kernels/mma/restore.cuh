// A GinAR layer's step between its attention and its convolutions. docs/kernels.md has the
// derivation.

DEVICE Tile share_of(Tile tile, const Share& share, const Rows& rows, int w, int channels) {
  FOR_ROWS (r) {
    const int column = kTile * w + my_column();
    if (!rows.exists[r] || column >= channels) continue;
    const bool is_used = share.unused == nullptr || share.unused[rows.number[r]] == 0;
    FOR_QUAD (c) {
      if (!is_used) {
        tile.at[r][c] = 0;
      } else if (share.kept != nullptr) {
        tile.at[r][c] *=
            share.kept[Index{rows.number[r]} * channels + column + c] != 0 ? share.scale : 0;
      }
    }
  }
  return tile;
}

// restored = x + attended, and embedded = restored weight^T + node_bias.
KERNEL(Restore, 4) restore(PARAMETERS(Restore) call) {
  const int first = kTile * my_tile(Restore::kThreads);
  const Rows rows = rows_from(first, call.rows - first);
  Rows nodes = rows;
  FOR_ROWS (r) nodes.number[r] %= call.nodes;
  Tile embedded[1] = {load_wide(call.node_bias, nodes, 0)};
  Tile restored[kWide];
  FOR_WIDTH (w) restored[w] = load_wide(call.attended, rows, w);
  const Rows own = rows.where(call.own_mask);
  FOR_WIDTH (w) {
    const Tile x = load(call.x, own, w);
    restored[w] = share_of(restored[w], call.share, rows, w, call.x.columns);
    restored[w] += x;
  }
  FOR_WIDTH (w) store_wide(call.restored, rows, w, restored[w]);
  add_mapped(embedded, restored, call.weight, call.embedded.columns);
  store_wide(call.embedded, rows, 0, embedded[0]);
}

// Completes the gradient of `restored`, and goes on to what the attention's backward pass starts
// from. A warp takes one tile of a track.
KERNEL(RestoreBackward, kWide == 1 ? 5 : 3) restore_backward(PARAMETERS(RestoreBackward) call) {
  const Projected& in = call.projected;
  if (BLOCK_ID < in.samples) return write_terms(in, call.statistics, call.upstream);
  const int tracks = call.tracks.batch * call.tracks.nodes;
  const int item = my_tile(RestoreBackward::kThreads, in.samples);
  if (item / tracks >= tiles_in(call.tracks.steps)) return;
  const Track track(call.tracks, item % tracks);
  const Rows rows = track.rows(item / tracks);

  const Tile grad_embedded[1] = {load_wide(call.grad_embedded, rows, 0)};
  const Pair scales = load_statistics(call.statistics, rows).scales;
  Tile total[kWide];
  Tile attended[kWide];
  FOR_WIDTH (w) {
    attended[w] = load_wide(call.attended, rows, w);
    total[w] = load_wide(call.total, rows, w);
    total[w] += load_wide(call.through_conv, rows, w);
    total[w] += load_wide(call.grad_fixed, rows, w);
  }
  add_neighbours(total, call.grad_fixed, rows, call.graph, track.node, /*is_transposed=*/true);
  add_unmapped(total, grad_embedded, call.weight, call.grad_embedded.columns);
  Quad to_bias;
  FOR_QUAD (c) to_bias.items[c] = column_sum(grad_embedded[0].at[0][c] + grad_embedded[0].at[1][c]);
  store_wide(call.bias_parts, first_row_as(item), 0, repeated(to_bias));
  FOR_WIDTH (w) {
    store_wide(call.total, rows, w, total[w]);
    total[w] = share_of(total[w], call.share, rows, w, call.total.columns);
  }
  write_upstream(in, rows, total, attended, scales, call.upstream);
}
