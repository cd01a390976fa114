// out = x + softmax(ReLU(e e^T)) x, with a running maximum so that one pass over the keys does.
// docs/kernels.md has the derivation.

KERNEL(graph_conv_forward) {
  SHARED real queries[TILE_SIZE(BLOCK, GROUP)];
  SHARED real keys[TILE_SIZE(OTHERS, GROUP)];
  SHARED real values[TILE_SIZE(OTHERS, WIDTH)];
  SHARED real weights[TILE_SIZE(BLOCK, OTHERS)];
  SHARED real exchange[4 * BLOCK];
  const Place me = my_place(nodes, ceil_div(channels, WIDTH));
  const index_t end = me.base + nodes;
  const Matrix x = MATRIX(x, end, channels);
  const Matrix embedding = MATRIX(embedding, end, features);
  real sums[WIDTH] = {0};
  real tops[4] = {0};
  real totals[4] = {0};

  ROLLED
  for (index_t key = me.base; key < end; key += OTHERS) {
    real scores[OTHERS] = {0};
    ROLLED
    for (index_t first = 0; first < features; first += GROUP) {
      if (key == me.base || features > GROUP)
        fill_tile(queries, BLOCK, GROUP, embedding, me.base + me.node, first);
      fill_tile(keys, OTHERS, GROUP, embedding, key, first);
      if (first == 0) fill_tile(values, OTHERS, WIDTH, x, key, me.chunk * WIDTH);
      BARRIER();
      add_dots(scores, me.rows, queries, keys);
      BARRIER();
    }
    real new_tops[4];
    FOR_ROWS (r) {
      new_tops[r] = tops[r];
      FOR_UNROLLED (group, OTHERS / GROUP) {
        FOR_QUAD (c) new_tops[r] = fmax(new_tops[r], QUAD_OF(scores, group, r)[c]);
      }
    }
    reduce_rows(new_tops, true, exchange);
    const int others = count_inside(key, end, OTHERS);
    FOR_ROWS (r) {
      const real rescale = pair_exp(tops[r] - new_tops[r], 0);
      tops[r] = new_tops[r];
      totals[r] *= rescale;
      FOR_UNROLLED (group, WIDTH / GROUP) {
        FOR_QUAD (c) QUAD_OF(sums, group, r)[c] *= rescale;
      }
      FOR_UNROLLED (group, OTHERS / GROUP) {
        real* quad = QUAD_OF(scores, group, r);
        FOR_QUAD (c) {
          const real penalty = my_column(group) + c < others ? 0 : -INFINITY;
          quad[c] = pair_exp(at_least(quad[c], 0) - tops[r], penalty);
          totals[r] += quad[c];
        }
        store_shared_quad(weights + my_pairs(group, r), quad);
      }
    }
    BARRIER();
    add_weighted_rows(sums, me.rows, WIDTH, weights, values);
    BARRIER();
  }

  reduce_rows(totals, false, exchange);
  real scales[4];
  FOR_ROWS (r) scales[r] = 1 / totals[r];
  FOR_UNROLLED (i, WIDTH) sums[i] *= scales[i / 4 % 4];
  add_to_sums(sums, WIDTH, x, me.base + me.node, me.chunk * WIDTH);
  const Matrix out = MATRIX(out, end, channels);
  const Matrix unrounded = WIDE_MATRIX(unrounded_out, end, channels);
  write_sums(out, me.base + me.node, me.chunk * WIDTH, sums, WIDTH);
  if (sizeof(store_t) < sizeof(real))
    write_sums(unrounded, me.base + me.node, me.chunk * WIDTH, sums, WIDTH);
  write_statistics(statistics + statistics_start, me, tops, scales);
}

#if WIDTH == 16  // these serve all widths
// Folds each row's reciprocal total into its upstream gradient, and averages the gradients for its
// weights. An average taken from the output differs, by rounding, from that of the very products
// which it is subtracted from. A block with a sharp row adds the difference, so that a row with one
// key gets exactly zero. `row_terms` gets each row's shift and average.
DEVICE void write_conv_upstream(GLOBAL real* upstream, GLOBAL real* row_terms, Matrix grads,
                                Matrix x, Matrix embedding, Matrix outputs,
                                GLOBAL const real* statistics, Place me, LOCAL real* own,
                                LOCAL real* others) {
  const index_t end = x.rows;
  const index_t first_row = me.base + me.node;
  const Matrix scaled = WIDE_MATRIX(upstream, end, x.columns);
  real shifts[4];
  real scales[4];
  real averages[4] = {0};
  FOR_ROWS (r) {
    shifts[r] = statistics[2 * existing_row(me, r)];
    scales[r] = statistics[2 * existing_row(me, r) + 1];
  }
  FOR_MY_QUADS (column, x.columns, r) {
    real grad[4];
    real output[4];
    real input[4];
    read_quad(grad, grads, first_row + my_row(r), column);
    read_quad(output, outputs, first_row + my_row(r), column);
    read_quad(input, x, first_row + my_row(r), column);
    FOR_QUAD (c) {
      grad[c] = grad[c] * scales[r];
      averages[r] += grad[c] * (output[c] - input[c]);
    }
    write_quad(scaled, first_row + my_row(r), column, grad);
  }
  GLOBAL_BARRIER();
  reduce_rows(averages, false, own);

  const bool is_sharp = team_reduce(of_own_row(shifts), BLOCK, true, own) > LIMIT(kSharpScore);
  real excesses[4] = {0};
  ROLLED
  for (index_t key = is_sharp ? me.base : end; key < end; key += OTHERS) {
    real scores[OTHERS] = {0};
    real outgoing[OTHERS] = {0};
    add_row_dots(scores, embedding, first_row, embedding, key, own, others);
    add_row_dots(outgoing, scaled, first_row, x, key, own, others);
    FOR_UNROLLED (i, OTHERS) {
      const int r = i / 4 % 4;
      const real penalty = key + my_column(i / GROUP) + i % 4 < end ? 0 : -INFINITY;
      excesses[r] +=
          pair_exp(at_least(scores[i], 0) - shifts[r], penalty) * (outgoing[i] - averages[r]);
    }
  }
  reduce_rows(excesses, false, own);
  FOR_ROWS (r) averages[r] += excesses[r] * scales[r];
  write_statistics(row_terms, me, shifts, averages);
}

KERNEL(graph_conv_upstream) {
  SHARED real own[TILE_SIZE(BLOCK, GROUP)];
  SHARED real others[TILE_SIZE(OTHERS, GROUP)];
  const Place me = my_place(nodes, 1);
  const index_t end = me.base + nodes;
  const Matrix inputs = NARROW_MATRIX(x, end, channels);
  const Matrix embedded = NARROW_MATRIX(embedding, end, features);
  const Matrix outputs = WIDE_MATRIX(out, end, channels);
  const Matrix grads = NARROW_MATRIX(grad_out, end, channels);
  write_conv_upstream(upstream, row_terms, grads, inputs, embedded, outputs, statistics, me, own,
                      others);
}
#endif

// The scores are symmetric, so a block gathers its variables' gradients both as queries and as
// keys in one pass, and nobody else writes to them. A chunk has WIDTH channels and GROUP features.
KERNEL(graph_conv_backward) {
  SHARED real own[TILE_SIZE(BLOCK, OTHERS)];  // the block's own rows, then the scores' gradient
  SHARED real key_weights[TILE_SIZE(BLOCK, OTHERS)];
  SHARED real keys[TILE_SIZE(OTHERS, GROUP)];
  SHARED real grads[TILE_SIZE(OTHERS, WIDTH)];
  SHARED real key_terms[2 * OTHERS];  // the shifts, then the averages
  const Place me = my_place(nodes, chunks);
  const index_t end = me.base + nodes;
  const index_t first_row = me.base + me.node;
  const Matrix x = MATRIX(x, end, channels);
  const Matrix embedding = MATRIX(embedding, end, features);
  const Matrix scaled = WIDE_MATRIX(upstream, end, channels);
  real shifts[4];
  real averages[4];
  FOR_ROWS (r) {
    shifts[r] = row_terms[2 * existing_row(me, r)];
    averages[r] = row_terms[2 * existing_row(me, r) + 1];
  }
  real value_sums[WIDTH] = {0};
  real key_sums[GROUP] = {0};

  ROLLED
  for (index_t key = me.base; key < end; key += OTHERS) {
    // The three products take turns, since all their sums at once would not fit the registers.
    real grad_scores[OTHERS] = {0};
    key_terms[THREAD_ID] =
        row_terms[2 * least(key + THREAD_ID % OTHERS, end - 1) + THREAD_ID / OTHERS];
    add_row_dots(grad_scores, embedding, first_row, embedding, key, own, keys);
    FOR_UNROLLED (group, OTHERS / GROUP) {
      real key_shifts[4];
      load_shared_quad(key_shifts, key_terms + my_column(group));
      FOR_ROWS (r) {
        real* quad = QUAD_OF(grad_scores, group, r);
        real from_keys[4];  // negated where the ReLU is flat
        FOR_QUAD (c) {
          const real score = at_least(quad[c], 0);
          from_keys[c] = pair_exp(score - key_shifts[c], 0) * (real)(score == 0 ? -1 : 1);
          quad[c] = score == 0 ? 0 : pair_exp(score - shifts[r], 0);
        }
        store_shared_quad(key_weights + my_pairs(group, r), from_keys);
      }
    }
    real dots[OTHERS] = {0};
    add_row_dots(dots, scaled, first_row, x, key, own, grads);
    FOR_UNROLLED (i, OTHERS) {
      grad_scores[i] *= dots[i] - averages[i / 4 % 4];
      dots[i] = 0;
    }
    add_row_dots(dots, x, first_row, scaled, key, own, grads);
    FOR_UNROLLED (group, OTHERS / GROUP) {
      real key_averages[4];
      load_shared_quad(key_averages, key_terms + OTHERS + my_column(group));
      FOR_ROWS (r) {
        real* quad = QUAD_OF(grad_scores, group, r);
        real from_keys[4];
        load_shared_quad(from_keys, key_weights + my_pairs(group, r));
        FOR_QUAD (c) {
          quad[c] += at_least(from_keys[c], 0) * (QUAD_OF(dots, group, r)[c] - key_averages[c]);
          from_keys[c] = fabs(from_keys[c]);
        }
        store_shared_quad(own + my_pairs(group, r), quad);
        store_shared_quad(key_weights + my_pairs(group, r), from_keys);
      }
    }
    // A tile of a single GROUP is still there.
    if (features > GROUP) fill_tile(keys, OTHERS, GROUP, embedding, key, me.chunk * GROUP);
    if (WIDTH > GROUP || channels > GROUP)
      fill_tile(grads, OTHERS, WIDTH, scaled, key, me.chunk * WIDTH);
    BARRIER();
    add_weighted_rows(key_sums, me.rows, GROUP, own, keys);
    add_weighted_rows(value_sums, me.rows, WIDTH, key_weights, grads);
    BARRIER();
  }

  const Matrix direct = MATRIX(grad_out, end, channels);
  const Matrix grad_x = MATRIX(grad_x, end, channels);
  const Matrix grad_embedding = MATRIX(grad_embedding, end, features);
  add_to_sums(value_sums, WIDTH, direct, first_row, me.chunk * WIDTH);
  write_sums(grad_x, first_row, me.chunk * WIDTH, value_sums, WIDTH);
  write_sums(grad_embedding, first_row, me.chunk * GROUP, key_sums, GROUP);
}
