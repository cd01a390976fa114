// SCNN's co-evolving moments along edges. They are centred: with few neighbours the variance is
// often near 0, where raw moments lose the weights' gradient. `lifted` is by number.

// A thread for each kept step of each channel leaves the mean and the variance as the sums of
// powers 1 and 2.
KERNEL(scnn_edge_moments) {
  const Layer layer = THIS_LAYER;
  const Edges edges = THESE_EDGES;
  Channel me;
  const index_t step = first_kept + locate_item(&me, layer, thread_index());
  if (step >= steps) return;
  const int end = edges.starts[me.node + 1];
  Channel source = me;
  real total = 0;
  real pivot = 0;
  for (int k = edges.starts[me.node]; k < end; ++k) {
    source.node = edges.sources[k];
    const real weight = lifted[edges.numbers[k]] * powers[spatial_column(layer, source, step, 0)];
    total += weight;
    pivot += weight * powers[spatial_column(layer, source, step, 1)];
  }
  const real scale = total == 0 ? 0 : 1 / total;
  pivot *= scale;
  real offset = 0;
  real squares = 0;
  for (int k = edges.starts[me.node]; k < end; ++k) {
    source.node = edges.sources[k];
    const real weight = lifted[edges.numbers[k]] * powers[spatial_column(layer, source, step, 0)];
    const real deviation = powers[spatial_column(layer, source, step, 1)] - pivot;
    offset += weight * deviation;
    squares += weight * deviation * deviation;
  }
  offset *= scale;
  saved[sums_start + spatial_column(layer, me, step, 1)] = pivot + offset;
  saved[sums_start + spatial_column(layer, me, step, 2)] = squares * scale - offset * offset;
  if (me.channel == 0) saved[sums_start + spatial_column(layer, me, step, 0)] = total;
}

// A block for each edge. `factors` are those of scnn_history_backward.
KERNEL(scnn_edge_weights_backward) {
  SHARED real exchange[BLOCK];
  const Layer layer = THIS_LAYER;
  const Edges edges = THESE_EDGES;
  real total = 0;
  FOR_MY_COLUMNS (item, (steps - first_kept) * batch * channels) {
    const index_t row = quotient(item, channels);
    const index_t kept_step = quotient(row, batch);
    const index_t step = first_kept + kept_step;
    const Channel me = {row - kept_step * batch, edges.targets[BLOCK_ID], item - row * channels, 0};
    Channel source = me;
    source.node = edges.sources[BLOCK_ID];
    const real mean = layer.sums[spatial_column(layer, me, step, 1)];
    const real variance = layer.sums[spatial_column(layer, me, step, 2)];
    const real for_squares = factors[spatial_column(layer, me, step, 2)];
    const real constant_part = factors[spatial_column(layer, me, step, 1)] + 2 * for_squares * mean;
    const real deviation = powers[spatial_column(layer, source, step, 1)] - mean;
    const real term = constant_part * deviation + for_squares * (deviation * deviation - variance);
    total += powers[spatial_column(layer, source, step, 0)] != 0 ? term : 0;
  }
  total = team_reduce(total, BLOCK, false, exchange);
  if (THREAD_ID == 0) grad_lifted[edges.numbers[BLOCK_ID]] = total;
}
