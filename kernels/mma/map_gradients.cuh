// The gradients of linear maps' parameters, which are sums over all rows. A block takes a piece of
// one weight through a run of rows, and its warps take turns at the tiles of those.

KERNEL(MapGradients, kWide == 1 ? 4 : 2) map_gradients(PARAMETERS(MapGradients) call) {
  constexpr int kDown = map_tiles_down(kWidth);
  constexpr int kAcross = map_tiles_across(kWidth);
  constexpr int kWarps = MapGradients::kThreads / kWarp;
  constexpr int kColumns = kTile * kAcross;
  SHARED float exchange[kWarps][kTile][kColumns + 4];  // the bias's term follows each row
  int which = 0;
  while (which + 1 < call.count && BLOCK_ID >= call.maps[which + 1].first_block) ++which;
  const Map& map = call.maps[which];
  const int outputs = map.grad_out.columns;
  const int inputs = map.x.columns + map.more_x.columns;
  const int tiles_of_x = tiles_in(map.x.columns);
  const int input_tiles = tiles_of_x + tiles_in(map.more_x.columns);
  const int pieces_across = (input_tiles + kAcross - 1) / kAcross;
  const int pieces_down = (tiles_in(outputs) + kDown - 1) / kDown;
  const int block = BLOCK_ID - map.first_block;
  const int left = block % pieces_across * kAcross;
  const int top = block / pieces_across % pieces_down * kDown;
  const int part = block / pieces_across / pieces_down;
  const int tiles_across = input_tiles - left;
  const int tiles_down = tiles_in(outputs) - top;

  Tile sums[kDown][kAcross] = {};
  float bias_sums[kDown][2] = {};
  const int end = part * map.part_rows + smaller(map.part_rows, map.rows - part * map.part_rows);
  ROLLED
  for (int first = part * map.part_rows + kTile * my_warp(); first < end; first += kTile * kWarps) {
    Tile x[kAcross];
    Tile grads[kDown];
    FOR_UNROLLED (k, kAcross) {
      const bool is_more = left + k >= tiles_of_x;
      x[k] = load_transposed(is_more ? map.more_x : map.x, first, end - first,
                             left + k - (is_more ? tiles_of_x : 0), map.mask);
    }
    FOR_UNROLLED (m, kDown) grads[m] = load_transposed(map.grad_out, first, end - first, top + m);
    FOR_UNROLLED (m, kDown) {
      if (m >= tiles_down) continue;
      FOR_ENTRIES (r, c) bias_sums[m][r] += grads[m].at[r][c];
      const Factor grad = factor(grads[m]);
      FOR_UNROLLED (k, kAcross) {
        if (k < tiles_across) add_dots(sums[m][k], grad, factor(x[k]));
      }
    }
  }

  FOR_UNROLLED (m, kDown) {
    if (m >= tiles_down) continue;
    FOR_ROWS (r) {
      float* row = exchange[my_warp()][my_row() + r];
      FOR_UNROLLED (k, kAcross) {
        const float* items = sums[m][k].at[r];
        store_aligned(row + (kTile * k + my_column()),
                      Quad{{items[0], items[1], items[2], items[3]}});
      }
      const float bias = row_sum(bias_sums[m][r]);
      if (my_column() == 0) row[kColumns] = bias;
    }
    BARRIER();
    ROLLED
    for (int i = THREAD_ID; i < kTile * (kColumns + 1); i += MapGradients::kThreads) {
      const int row = i / (kColumns + 1);
      const int column = i % (kColumns + 1);
      float total = 0;
      FOR_UNROLLED (warp, kWarps) total += exchange[warp][row][column];
      if (kTile * (top + m) + row >= outputs) continue;
      const Index output = Index{part} * outputs + (kTile * (top + m) + row);
      if (column == kColumns) {
        if (map.bias_parts != nullptr && left == 0) map.bias_parts[output] = total;
        continue;
      }
      const int past_x = kTile * (left - tiles_of_x) + column;
      const int input = past_x < 0 ? kTile * left + column : map.x.columns + past_x;
      if (input < (past_x < 0 ? map.x.columns : inputs))
        map.weight_parts[output * inputs + input] = total;
    }
    BARRIER();
  }
}
