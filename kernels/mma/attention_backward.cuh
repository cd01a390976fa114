// The attention's backward pass. docs/kernels.md has the derivation.

DEVICE float* term_plane(const Upstream& upstream, int nodes, int sample, int plane) {
  return upstream.terms + (Index{sample} * kTermPlanes + plane) * padded_nodes(nodes);
}

// The whole block writes the terms of the sample that has its number.
DEVICE void write_terms(const Projected& in, const float* statistics, const Upstream& upstream) {
  constexpr int kThreads = AttentionUpstream::kThreads;
  const Index base = Index{BLOCK_ID} * in.nodes;
  float top[1] = {-INFINITY};
  for (int key = THREAD_ID; key < in.nodes; key += kThreads)
    top[0] = fmaxf(top[0], in.as_key[base + key]);
  block_maxima<kThreads>(top);
  float doubt[1] = {in.slope > 1 ? 1.F : 0.F};
  for (Index row = base + THREAD_ID; row < base + in.nodes; row += kThreads) {
    if (statistics[2 * row] != usual_shift(in.as_query[row], top[0], in.slope)) doubt[0] = 1;
  }
  block_maxima<kThreads>(doubt);
  const bool is_careful = doubt[0] > 0;
  if (THREAD_ID == 0) upstream.is_careful[BLOCK_ID] = is_careful ? 1 : 0;
  for (int node = THREAD_ID; node < padded_nodes(in.nodes); node += kThreads) {
    Pair as_query = absent_terms(is_careful);
    Pair as_key = as_query;
    if (node < in.nodes) {
      const Index row = base + node;
      as_query = query_terms(in.as_query[row], statistics[2 * row], top[0], in.slope, is_careful);
      as_key = key_terms(in.as_key[row], top[0], in.slope, is_careful);
    } else {
      term_plane(upstream, in.nodes, BLOCK_ID, kAverages)[node] = 0;
    }
    FOR_UNROLLED (k, 2) {
      term_plane(upstream, in.nodes, BLOCK_ID, kQueryTerms + k)[node] = as_query.items[k];
      term_plane(upstream, in.nodes, BLOCK_ID, kKeyTerms + k)[node] = as_key.items[k];
    }
  }
}

// Takes the rows' gradient back through the activation and the division by each row's total.
DEVICE void write_upstream(const Projected& in, const Rows& rows, Tile (&grads)[kWide],
                           const Tile (&out)[kWide], const Pair& scales, const Upstream& upstream) {
  const float inverse_slope = in.output_slope == 0 ? 0 : 1 / in.output_slope;
  float averages[2] = {};
  FOR_WIDTH (w) {
    FOR_ENTRIES (r, c) {
      const float output = out[w].at[r][c];
      float& grad = grads[w].at[r][c];
      grad = as_factor(grad * scales.items[r] * (output > 0 ? 1 : in.output_slope));
      // From the very factor that the products will use, times the output before its activation.
      averages[r] += grad * leaky_relu(output, inverse_slope);
    }
    store_wide(upstream.scaled, rows, w, grads[w]);
  }
  FOR_ROWS (r) {
    const float average = row_sum(averages[r]);
    if (!rows.exists[r] || my_column() != 0) continue;
    const int sample = rows.number[r] / in.nodes;
    term_plane(upstream, in.nodes, sample, kAverages)[rows.number[r] - sample * in.nodes] = average;
  }
}

KERNEL(AttentionUpstream, 4) attention_upstream(PARAMETERS(AttentionUpstream) call) {
  const Projected& in = call.projected;
  if (BLOCK_ID < in.samples) return write_terms(in, call.statistics, call.upstream);
  const int first = kTile * my_tile(AttentionUpstream::kThreads, in.samples);
  const Rows rows = rows_from(first, in.samples * in.nodes - first);
  Tile grads[kWide];
  Tile out[kWide];
  FOR_WIDTH (w) {
    grads[w] = load(call.grad_out, rows, w);
    out[w] = load_wide(call.out, rows, w);
  }
  write_upstream(in, rows, grads, out, load_statistics(call.statistics, rows).scales,
                 call.upstream);
}

// A warp's two by two tiles of pairs, which it takes through one sample after another.
class PairTiles {
 public:
  DEVICE PairTiles(const AttentionPairs& call, int query, int key)
      : call_(call), query_(query), key_(key) {
    const Projected& in = call.projected;
    FOR_UNROLLED (i, 4) {
      edges_[i] =
          graph_tile(in.graph, tiles_in(in.nodes), query / kTile + i / 2, key / kTile + i % 2);
    }
  }

  // `as_query` and `as_key` get this thread's share of its rows' and its columns' sums.
  DEVICE void add_sample(int sample, float (&as_query)[4], float (&as_key)[8]) {
    const int nodes = call_.projected.nodes;
    const bool is_careful = call_.upstream.is_careful[sample] != 0;
    Terms terms;
    Tile dots[4];
    FOR_UNROLLED (i, 2) {
      const auto plane = [&](int number) {
        return term_plane(call_.upstream, nodes, sample, number);
      };
      const int query = query_ + kTile * i + my_row();
      FOR_UNROLLED (k, 2) {
        terms.queries[i][k] = load_aligned<Pair>(plane(kQueryTerms + k) + query);
        terms.keys[i][k] =
            load_aligned<Quad>(plane(kKeyTerms + k) + (key_ + kTile * i + my_column()));
      }
      const auto averages = load_aligned<Pair>(plane(kAverages) + query);
      dots[i + i] = dots[i + i + 1] = repeated(Pair{{-averages.items[0], -averages.items[1]}});
    }
    ROLLED
    for (int w = 0; w < kWide; ++w) {
      Factor grads[2];
      Factor values[2];
      FOR_UNROLLED (i, 2) {
        const auto rows = [&](int first) {
          return rows_from(sample * nodes + first, nodes - first);
        };
        grads[i] = factor(load_wide(call_.upstream.scaled, rows(query_ + kTile * i), w));
        values[i] = factor(load_wide(call_.projected.values, rows(key_ + kTile * i), w));
      }
      FOR_UNROLLED (i, 4) add_dots(dots[i], grads[i / 2], values[i % 2]);
    }
    if (is_careful) {
      add_pairs<true>(terms, dots, as_query, as_key);
    } else {
      add_pairs<false>(terms, dots, as_query, as_key);
    }
  }

  DEVICE void write_graph_part(float* part) const {
    const int nodes = call_.projected.nodes;
    FOR_UNROLLED (i, 4) {
      FOR_ENTRIES (r, c) {
        const int query = query_ + kTile * (i / 2) + my_row() + r;
        const int key = key_ + kTile * (i % 2) + my_column() + c;
        if (query < nodes && key < nodes)
          part[Index{query} * nodes + key] = grad_edges_[i].at[r][c];
      }
    }
  }

 private:
  struct Terms {
    Pair queries[2][2];  // by tile and term
    Quad keys[2][2];
  };

  template <bool kIsCareful>
  DEVICE void add_pairs(const Terms& terms, const Tile (&dots)[4], float (&as_query)[4],
                        float (&as_key)[8]) {
    const float slope = call_.projected.slope;
    const float largest =
        kIsCareful ? Limits<float>::kLargestGradient / static_cast<float>(call_.projected.samples)
                   : 0;
    FOR_UNROLLED (i, 4) {
      const auto& queries = terms.queries[i / 2];
      const auto& keys = terms.keys[i % 2];
      FOR_ENTRIES (r, c) {
        const PairWeight weight =
            pair_weight<kIsCareful>({{queries[0].items[r], queries[1].items[r]}}, keys[0].items[c],
                                    keys[1].items[c], slope);
        const float to_edge = weight.value * dots[i].at[r][c];
        float edge = edges_[i].at[r][c];
        float grad = to_edge;
        if constexpr (kIsCareful) {  // the edge's own gradient may exceed float32
          grad_edges_[i].at[r][c] += at_least(at_most(to_edge, largest), -largest);
          edge *= weight.value;
          grad = dots[i].at[r][c];
        } else {
          grad_edges_[i].at[r][c] += to_edge;
        }
        if (!weight.is_steep) grad *= slope;
        as_query[i / 2 * 2 + r] += edge * grad;
        as_key[i % 2 * 4 + c] += edge * grad;
      }
    }
  }

  const AttentionPairs& call_;
  int query_, key_;
  Tile edges_[4];
  Tile grad_edges_[4] = {};
};

// A block keeps a piece of the graph, and its gradient, in registers for a run of samples.
KERNEL(AttentionPairs, kIsSplit ? 1 : 2) attention_pairs(PARAMETERS(AttentionPairs) call) {
  constexpr int kSide = 2 * kTile;  // of a warp's pairs
  constexpr int kAcross = kPairKeys / kSide;
  constexpr int kDown = kAttentionRows / kSide;
  // Two of each, so that one barrier for each sample is enough.
  SHARED float query_sums[2][kAcross][kAttentionRows];
  SHARED float key_sums[2][kDown][kPairKeys];
  const Projected& in = call.projected;
  const int padded = padded_nodes(in.nodes);
  const int key_blocks = (in.nodes + kPairKeys - 1) / kPairKeys;
  const int key_block = BLOCK_ID % key_blocks;
  const int query_block = BLOCK_ID / key_blocks % (padded / kAttentionRows);
  const int run = BLOCK_ID / key_blocks / (padded / kAttentionRows);
  const int down = my_warp() / kAcross;
  const int across = my_warp() % kAcross;
  const int query = kAttentionRows * query_block + kSide * down;
  const int key = kPairKeys * key_block + kSide * across;
  PairTiles pairs(call, query, key);

  const int end = smaller(in.samples, (run + 1) * call.run_samples);
  ROLLED
  for (int sample = run * call.run_samples; sample < end; ++sample) {
    float as_query[4] = {};
    float as_key[8] = {};
    if (query < in.nodes && key < in.nodes) pairs.add_sample(sample, as_query, as_key);
    const int quad = my_lane() % 4;
    const int group = my_lane() / 4;
    query_sums[sample % 2][across][kSide * down + quad / 2 * kTile + my_row() + quad % 2] =
        scattered_sum(as_query, 1);
    key_sums[sample % 2][down][kSide * across + group / 4 * kTile + my_column() + group % 4] =
        scattered_sum(as_key, 4);
    BARRIER();
    float total = 0;
    if (THREAD_ID < kAttentionRows) {
      FOR_UNROLLED (k, kAcross) total += query_sums[sample % 2][k][THREAD_ID];
      call.parts.of_queries[(Index{key_block} * in.samples + sample) * padded +
                            (kAttentionRows * query_block + THREAD_ID)] = total;
    } else if (const int own = THREAD_ID - kAttentionRows; own < kPairKeys) {
      FOR_UNROLLED (k, kDown) total += key_sums[sample % 2][k][own];
      call.parts.of_keys[(Index{query_block} * in.samples + sample) * padded +
                         (kPairKeys * key_block + own)] = total;
    }
  }
  if (call.graph_parts != nullptr)
    pairs.write_graph_part(call.graph_parts + Index{run} * in.nodes * in.nodes);
}

// The sums of `count` parts for this thread's two rows. The threads of a row share them out.
DEVICE Pair sum_of_parts(const float* parts, int count, const Projected& in, int sample, int node) {
  Pair sums{};
  const Index apart = Index{in.samples} * padded_nodes(in.nodes);
  parts += Index{sample} * padded_nodes(in.nodes) + node + my_row();
  UNROLL_FOUR_TIMES
  for (int part = my_lane() % 4; part < count; part += 4) {
    const auto term = load_aligned<Pair>(parts + part * apart);
    FOR_ROWS (r) sums.items[r] += term.items[r];
  }
  FOR_ROWS (r) sums.items[r] = row_sum(sums.items[r]);
  return sums;
}

// The gradient of the values: each key's sum over the queries, plus what comes through both scores.
// It goes on through the projection to x.
KERNEL(AttentionValues, kIsSplit&& kWide > 1 ? 1 : 2)
attention_values(PARAMETERS(AttentionValues) call) {
  const Projected& in = call.projected;
  WeightedSums me(in);
  const auto terms_of = [&](int s, int plane, int node) {
    const float* first = term_plane(call.upstream, in.nodes, me.sample(s), plane) + node;
    return Pair{{first[0], first[padded_nodes(in.nodes)]}};
  };
  FOR_UNROLLED (s, kSamples) {
    me.careful_samples |= static_cast<unsigned>(call.upstream.is_careful[me.sample(s)]) << s;
    FOR_ROWS (r) me.own_terms[s][r] = terms_of(s, kKeyTerms, me.node + my_row() + r);
  }
  me.add_all<false>(in.transposed_graph, call.upstream.scaled,
                    [&](int s, int query) { return terms_of(s, kQueryTerms, query); });
  if (me.node >= in.nodes) return;

  FOR_UNROLLED (s, kSamples) {
    if (!me.has_sample(s)) continue;
    const Rows rows = me.rows(s);
    const Rows seen = rows.where(call.mask);
    const Rows added = rows.where(call.addend_mask);
    Tile grad_x[kWide];
    FOR_WIDTH (w) grad_x[w] = load_wide(call.addend, added, w);
    const Pair as_query = sum_of_parts(
        call.parts.of_queries, (in.nodes + kPairKeys - 1) / kPairKeys, in, me.sample(s), me.node);
    const Pair as_key = sum_of_parts(call.parts.of_keys, padded_nodes(in.nodes) / kAttentionRows,
                                     in, me.sample(s), me.node);
    FOR_WIDTH (w) {
      const Tile factors = load(call.score, {{0, 1}, {true, true}}, w);
      Tile& grad = me.sums[s][w];
      FOR_ENTRIES (r, c) {
        grad.at[r][c] += as_query.items[r] * factors.at[0][c] + as_key.items[r] * factors.at[1][c];
        if (!seen.exists[r]) grad.at[r][c] = 0;
      }
      store_wide(call.grad_values, rows, w, grad);
    }
    FOR_ROWS (r) {
      if (rows.exists[r] && my_column() == 0) {
        store_aligned(call.grad_scores + Index{2} * rows.number[r],
                      Pair{{as_query.items[r], as_key.items[r]}});
      }
    }
    add_unmapped(grad_x, me.sums[s], call.weight, in.values.columns);
    FOR_WIDTH (w) store(call.grad_x, rows, w, grad_x[w]);
  }
}
