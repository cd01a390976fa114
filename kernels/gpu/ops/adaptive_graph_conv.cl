// out = x + softmax(ReLU(e e^T)) x, with a running maximum so that one pass over the keys does.
// docs/kernels.md has the derivation.

KERNEL graph_conv_forward(GLOBAL const store_t* x, GLOBAL const store_t* embedding,
                          GLOBAL store_t* out, GLOBAL real* unrounded_out, GLOBAL real* statistics,
                          index_t nodes, index_t channels, index_t features) {
  SHARED real keys[TILE * WIDTH];
  SHARED real values[TILE * WIDTH];
  const Place me = my_place(nodes, ceil_div(channels, WIDTH));
  real own[WIDTH];
  real sums[WIDTH] = {0};
  real top = 0;
  real total = 0;

  for (index_t key = 0; key < nodes; key += TILE) {
    const index_t other = me.base + key;
    real weights[TILE] = {0};
    for (index_t first = 0; first < features; first += WIDTH) {
      if (key == 0 || features > WIDTH)
        read_row(own, embedding, me.row * features + first, features - first);
      BARRIER();
      fill_tile(keys, embedding, other * features + first, features, nodes - key, features - first);
      if (first == 0) {
        fill_tile(values, x, other * channels + me.chunk, channels, nodes - key,
                  channels - me.chunk);
      }
      BARRIER();
      add_dots(weights, own, keys);
    }
    real new_top = top;
    FOR_TILE (k) new_top = fmax(new_top, weights[k]);
    const real rescale = exp(top - new_top);
    top = new_top;
    total *= rescale;
    FOR_CHANNELS (c) sums[c] *= rescale;
    FOR_TILE (k) {
      weights[k] = key + k < nodes ? exp(at_least(weights[k], 0) - top) : 0;
      total += weights[k];
    }
    add_rows(sums, weights, values);
  }

  if (me.node >= nodes) return;
  const real scale = 1 / total;
  read_row(own, x, me.row * channels + me.chunk, channels - me.chunk);
  FOR_CHANNELS (c) own[c] += sums[c] * scale;
  write_row(out, me.row * channels + me.chunk, channels - me.chunk, own);
  if (unrounded_out)
    write_wide_row(unrounded_out, me.row * channels + me.chunk, channels - me.chunk, own);
  if (me.chunk == 0) {
    statistics[2 * me.base + me.node] = top;
    statistics[2 * me.base + nodes + me.node] = scale;
  }
}

// Folds each row's reciprocal total into its upstream gradient, and averages the gradients for its
// weights. An average taken from the output differs, by rounding, from that of the very products
// which it is subtracted from. A block with a sharp row adds the difference, so that a row with one
// key gets exactly zero.
KERNEL graph_conv_upstream(GLOBAL const store_t* x, GLOBAL const store_t* embedding,
                           GLOBAL const real* out, GLOBAL const store_t* grad_out,
                           GLOBAL const real* statistics, GLOBAL real* upstream,
                           GLOBAL real* averages, index_t nodes, index_t channels,
                           index_t features) {
  SHARED real keys[TILE * WIDTH];
  SHARED real values[TILE * WIDTH];
  const Place me = my_place(nodes, 1);
  const real shift = statistics[me.base + me.row];
  const real scale = statistics[me.base + nodes + me.row];
  real average = 0;
  for (index_t at = me.row * channels; me.node < nodes && at < (me.row + 1) * channels; ++at) {
    const real grad = load(grad_out, at) * scale;
    average += grad * (out[at] - load(x, at));
    upstream[at] = grad;
  }

  const bool is_sharp = team_reduce(shift, BLOCK, true, keys) > LIMIT(kSharpScore);
  real excess = 0;
  for (index_t key = 0; key < (is_sharp ? nodes : 0); key += TILE) {
    const index_t other = me.base + key;
    real scores[TILE] = {0};
    real outgoing[TILE] = {0};
    for (index_t first = 0; first < channels || first < features; first += WIDTH) {
      BARRIER();
      fill_tile(keys, embedding, other * features + first, features, nodes - key, features - first);
      fill_tile(values, x, other * channels + first, channels, nodes - key, channels - first);
      BARRIER();
      // A channel at a time: this rare path should not cost the usual one registers.
      for (index_t c = first; c < least(features, first + WIDTH); ++c) {
        const real own = load(embedding, me.row * features + c);
        FOR_TILE (k) scores[k] += own * keys[c - first + (index_t)k * WIDTH];
      }
      for (index_t c = first; c < least(channels, first + WIDTH); ++c) {
        const real own = load(grad_out, me.row * channels + c) * scale;
        FOR_TILE (k) outgoing[k] += own * values[c - first + (index_t)k * WIDTH];
      }
    }
    FOR_TILE (k) {
      if (key + k < nodes) excess += exp(at_least(scores[k], 0) - shift) * (outgoing[k] - average);
    }
  }
  if (me.node < nodes) averages[me.row] = average + excess * scale;
}

// The scores are symmetric, so a thread gathers its variable's gradients both as a query and as
// a key in one pass, and nobody else writes to them.
KERNEL graph_conv_backward(GLOBAL const store_t* x, GLOBAL const store_t* embedding,
                           GLOBAL const store_t* grad_out, GLOBAL const real* statistics,
                           GLOBAL const real* upstream, GLOBAL const real* averages,
                           GLOBAL store_t* grad_x, GLOBAL store_t* grad_embedding, index_t nodes,
                           index_t channels, index_t features) {
  SHARED real keys[TILE * WIDTH];
  SHARED real values[TILE * WIDTH];
  SHARED real grads[TILE * WIDTH];
  SHARED real key_shifts[TILE];
  SHARED real key_averages[TILE];
  const index_t chunks = ceil_div(channels > features ? channels : features, WIDTH);
  const Place me = my_place(nodes, chunks);
  const real shift = statistics[me.base + me.row];
  const real average = averages[me.row];
  real value_sums[WIDTH] = {0};
  real key_sums[WIDTH] = {0};

  for (index_t key = 0; key < nodes; key += TILE) {
    const index_t other = me.base + key;
    real scores[TILE] = {0};
    real outgoing[TILE] = {0};
    real incoming[TILE] = {0};
    // In the order of the other kernels, whose sums these must equal to the last bit.
    for (index_t first = 0; first < chunks * WIDTH; first += WIDTH) {
      BARRIER();
      fill_tile(keys, embedding, other * features + first, features, nodes - key, features - first);
      fill_tile(values, x, other * channels + first, channels, nodes - key, channels - first);
      fill_wide_tile(grads, upstream, other * channels + first, channels, nodes - key,
                     channels - first);
      if (THREAD_ID < TILE) {
        const index_t node = least(key + THREAD_ID, nodes - 1);
        key_shifts[THREAD_ID] = statistics[2 * me.base + node];
        key_averages[THREAD_ID] = averages[me.base + node];
      }
      BARRIER();
      // Three rows of its own would not fit a thread's registers; they come from the first cache.
      real own[WIDTH];
      read_row(own, embedding, me.row * features + first, features - first);
      add_dots(scores, own, keys);
      read_wide_row(own, upstream, me.row * channels + first, channels - first);
      add_dots(outgoing, own, values);
      read_row(own, x, me.row * channels + first, channels - first);
      add_dots(incoming, own, grads);
    }
    FOR_TILE (k) {
      const real score = at_least(scores[k], 0);
      const real from_key = exp(score - key_shifts[k]);
      const real grad =
          exp(score - shift) * (outgoing[k] - average) + from_key * (incoming[k] - key_averages[k]);
      scores[k] = score == 0 ? 0 : grad;
      incoming[k] = from_key;
    }
    BARRIER();
    if (me.chunk != (chunks - 1) * WIDTH) {
      fill_tile(keys, embedding, other * features + me.chunk, features, nodes - key,
                features - me.chunk);
      fill_wide_tile(grads, upstream, other * channels + me.chunk, channels, nodes - key,
                     channels - me.chunk);
    }
    BARRIER();
    add_rows(key_sums, scores, keys);
    add_rows(value_sums, incoming, grads);
  }

  if (me.node >= nodes) return;
  FOR_CHANNELS (c) {
    if (me.chunk + c < channels) value_sums[c] += load(grad_out, me.row * channels + me.chunk + c);
  }
  write_row(grad_x, me.row * channels + me.chunk, channels - me.chunk, value_sums);
  write_row(grad_embedding, me.row * features + me.chunk, features - me.chunk, key_sums);
}
