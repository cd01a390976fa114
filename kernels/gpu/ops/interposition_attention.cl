// `projected` has a row per variable: h, then its score as a query, then its score as a key.
// `by_key` is the transposed graph. Without a graph, every edge is 1.
// docs/kernels.md has the derivation.

// The keys' scores, and 1 for each that exists and is observed.
DEVICE void fill_keys(LOCAL real* scores, LOCAL real* present, GLOBAL const real* projected,
                      GLOBAL const flag_t* mask, index_t first, index_t count, index_t channels) {
  if (THREAD_ID < TILE) {
    const index_t row = first + THREAD_ID;
    const bool exists = THREAD_ID < count;
    scores[THREAD_ID] = exists ? projected[row * (channels + 2) + channels + 1] : 0;
    present[THREAD_ID] = exists && is_observed(mask, row) ? 1 : 0;
  }
}

DEVICE real edge_by_key(GLOBAL const real* by_key, real present, index_t key, index_t query,
                        index_t nodes) {
  if (present == 0) return 0;
  return by_key ? by_key[key * nodes + least(query, nodes - 1)] : 1;
}

DEVICE real pair_weight(real scores, real slope, real shift) {
  return exp(at_most(leaky_relu(scores, slope) - shift, LIMIT(kExponentCap)));
}

KERNEL attention_forward(GLOBAL const real* projected, GLOBAL const real* by_key,
                         GLOBAL const flag_t* mask, GLOBAL store_t* out, GLOBAL real* unrounded_out,
                         GLOBAL real* statistics, index_t nodes, index_t channels, real slope) {
  SHARED real values[TILE * WIDTH];
  SHARED real key_scores[TILE];
  SHARED real present[TILE];
  const Place me = my_place(nodes, ceil_div(channels, WIDTH));
  const index_t stride = channels + 2;
  const real score = projected[me.row * stride + channels];
  real sums[WIDTH] = {0};
  real top = -INFINITY;
  real total = 0;

  for (index_t key = 0; key < nodes; key += TILE) {
    BARRIER();
    fill_wide_tile(values, projected, (me.base + key) * stride + me.chunk, stride, nodes - key,
                   channels - me.chunk);
    fill_keys(key_scores, present, projected, mask, me.base + key, nodes - key, channels);
    BARRIER();
    real weights[TILE];
    real new_top = top;
    FOR_TILE (k) {
      weights[k] = edge_by_key(by_key, present[k], key + k, me.node, nodes);
      // A key behind a faint edge counts as scoring less, which lifts its weight if it is the top.
      const real handicap = weights[k] < LIMIT(kFaint) ? LIMIT(kLogLift) : 0;
      if (weights[k] != 0)
        new_top = fmax(new_top, leaky_relu(score + key_scores[k], slope) - handicap);
    }
    const real shift = usable_shift(new_top);
    const real rescale = exp(top - shift);
    top = new_top;
    total *= rescale;
    FOR_CHANNELS (c) sums[c] *= rescale;
    FOR_TILE (k) {
      weights[k] *= pair_weight(score + key_scores[k], slope, shift);
      total += weights[k];
    }
    add_rows(sums, weights, values);
  }

  if (me.node >= nodes) return;
  const real scale = reciprocal_or_zero(total);
  FOR_CHANNELS (c) sums[c] = leaky_relu(sums[c] * scale, slope);
  write_row(out, me.row * channels + me.chunk, channels - me.chunk, sums);
  if (unrounded_out)
    write_wide_row(unrounded_out, me.row * channels + me.chunk, channels - me.chunk, sums);
  if (me.chunk == 0) {
    statistics[2 * me.base + me.node] = usable_shift(top);
    statistics[2 * me.base + nodes + me.node] = scale;
  }
}

// Takes the gradient back through the activation and the division by each row's total.
KERNEL attention_upstream(GLOBAL const real* out, GLOBAL const store_t* grad_out,
                          GLOBAL const real* statistics, GLOBAL real* upstream,
                          GLOBAL real* averages, index_t rows, index_t nodes, index_t channels,
                          real slope) {
  const index_t row = thread_index();
  if (row >= rows) return;
  const real scale = statistics[row + (row / nodes + 1) * nodes];
  real average = 0;
  for (index_t at = row * channels; at < (row + 1) * channels; ++at) {
    const real value = out[at];
    const real grad = load(grad_out, at) * scale;
    average += grad * value;
    upstream[at] = value > 0 ? grad : grad * slope;
  }
  averages[row] = average;
}

// The chunks in turn, ending on the block's own, whose tiles then stay in shared memory.
DEVICE index_t chunk_at(Place place, index_t turn, index_t chunks) {
  const index_t first = place.chunk + (turn + 1) * WIDTH;
  return first < chunks * WIDTH ? first : first - chunks * WIDTH;
}

// A thread is a key: the gradients of its h and of its score.
KERNEL attention_backward_keys(GLOBAL const real* projected, GLOBAL const store_t* graph,
                               GLOBAL const flag_t* mask, GLOBAL const real* statistics,
                               GLOBAL const real* upstream, GLOBAL const real* averages,
                               GLOBAL real* grad_projected, index_t nodes, index_t channels,
                               real slope) {
  SHARED real grads[TILE * WIDTH];
  SHARED real query_scores[TILE];
  SHARED real query_shifts[TILE];
  SHARED real query_averages[TILE];
  const index_t chunks = ceil_div(channels, WIDTH);
  const Place me = my_place(nodes, chunks);
  const index_t stride = channels + 2;
  const real score = projected[me.row * stride + channels + 1];
  real own[WIDTH];
  real sums[WIDTH] = {0};
  real grad_score = 0;

  for (index_t query = 0; query < nodes; query += TILE) {
    real pairs[TILE] = {0};
    for (index_t turn = 0; turn < chunks; ++turn) {
      const index_t first = chunk_at(me, turn, chunks);
      if (query == 0 || chunks > 1)
        read_wide_row(own, projected, me.row * stride + first, channels - first);
      BARRIER();
      fill_wide_tile(grads, upstream, (me.base + query) * channels + first, channels, nodes - query,
                     channels - first);
      if (THREAD_ID < TILE) {
        const index_t node = least(query + THREAD_ID, nodes - 1);
        query_scores[THREAD_ID] = projected[(me.base + node) * stride + channels];
        query_shifts[THREAD_ID] = statistics[2 * me.base + node];
        query_averages[THREAD_ID] = averages[me.base + node];
      }
      BARRIER();
      add_dots(pairs, own, grads);
    }
    FOR_TILE (k) {
      real weight = 0;
      if (query + k < nodes)
        weight = graph ? load(graph, (query + k) * nodes + me.row - me.base) : 1;
      const real scores = query_scores[k] + score;
      weight *= pair_weight(scores, slope, query_shifts[k]);
      grad_score += weight * (pairs[k] - query_averages[k]) * (scores > 0 ? 1 : slope);
      pairs[k] = weight;
    }
    add_rows(sums, pairs, grads);
  }

  if (me.node >= nodes) return;
  const bool observed = is_observed(mask, me.row);
  FOR_CHANNELS (c) {
    if (me.chunk + c < channels)
      grad_projected[me.row * stride + me.chunk + c] = observed ? sums[c] : 0;
  }
  if (me.chunk == 0) grad_projected[me.row * stride + channels + 1] = observed ? grad_score : 0;
}

// The gradients for one query's weights on a tile of keys. `own` keeps the query's upstream row.
DEVICE void weight_gradients(real* grads, real* own, bool has_own, LOCAL real* values,
                             LOCAL real* key_scores, LOCAL real* present,
                             GLOBAL const real* projected, GLOBAL const flag_t* mask,
                             GLOBAL const real* upstream, GLOBAL const real* averages, index_t base,
                             index_t row, index_t key, index_t nodes, index_t channels) {
  const index_t stride = channels + 2;
  FOR_TILE (k) grads[k] = 0;
  for (index_t first = 0; first < channels; first += WIDTH) {
    if (!has_own) read_wide_row(own, upstream, row * channels + first, channels - first);
    BARRIER();
    fill_wide_tile(values, projected, (base + key) * stride + first, stride, nodes - key,
                   channels - first);
    fill_keys(key_scores, present, projected, mask, base + key, nodes - key, channels);
    BARRIER();
    add_dots(grads, own, values);
  }
  const real average = averages[row];
  FOR_TILE (k) grads[k] -= average;
}

// A thread is a query: the gradient of its score.
KERNEL attention_backward_queries(GLOBAL const real* projected, GLOBAL const real* by_key,
                                  GLOBAL const flag_t* mask, GLOBAL const real* statistics,
                                  GLOBAL const real* upstream, GLOBAL const real* averages,
                                  GLOBAL real* grad_projected, index_t nodes, index_t channels,
                                  real slope) {
  SHARED real values[TILE * WIDTH];
  SHARED real key_scores[TILE];
  SHARED real present[TILE];
  const Place me = my_place(nodes, 1);
  const index_t at = me.row * (channels + 2) + channels;
  const real score = projected[at];
  const real shift = statistics[me.base + me.row];
  real own[WIDTH];
  real grad_score = 0;
  for (index_t key = 0; key < nodes; key += TILE) {
    real grads[TILE];
    weight_gradients(grads, own, key > 0 && channels <= WIDTH, values, key_scores, present,
                     projected, mask, upstream, averages, me.base, me.row, key, nodes, channels);
    FOR_TILE (k) {
      const real scores = score + key_scores[k];
      const real weight = edge_by_key(by_key, present[k], key + k, me.node, nodes) *
                          pair_weight(scores, slope, shift);
      grad_score += weight * grads[k] * (scores > 0 ? 1 : slope);
    }
  }
  if (me.node < nodes) grad_projected[at] = is_observed(mask, me.row) ? grad_score : 0;
}

// The graph's gradient over a run of samples: partial[part, query, key].
KERNEL attention_backward_graph(GLOBAL const real* projected, GLOBAL const flag_t* mask,
                                GLOBAL const real* statistics, GLOBAL const real* upstream,
                                GLOBAL const real* averages, GLOBAL real* partial, index_t samples,
                                index_t part_samples, index_t nodes, index_t channels, real slope) {
  SHARED real values[TILE * WIDTH];
  SHARED real key_scores[TILE];
  SHARED real present[TILE];
  const SampleRun me = my_sample_run(nodes, samples, part_samples);
  real sums[TILE] = {0};
  for (index_t base = me.begin * nodes; base < me.end * nodes; base += nodes) {
    real own[WIDTH];
    real grads[TILE];
    const index_t row = base + least(me.node, nodes - 1);
    weight_gradients(grads, own, false, values, key_scores, present, projected, mask, upstream,
                     averages, base, row, me.first_other, nodes, channels);
    const real score = projected[row * (channels + 2) + channels];
    const real shift = statistics[base + row];
    FOR_TILE (k) {
      const real weight = present[k] * pair_weight(score + key_scores[k], slope, shift);
      sums[k] += saturated(weight * grads[k], samples);
    }
  }
  FOR_TILE (k) {
    if (me.node < nodes && me.first_other + k < nodes) {
      partial[(me.part * nodes + me.node) * nodes + me.first_other + k] = sums[k];
    }
  }
}
