// The attention on edges, in the layout of `Member`. No number is kept for each edge of each
// sample. Numbers that a neighbour reads lie as [nodes, samples], so that a group's are one sector.

DEVICE real edge_weight(GLOBAL const store_t* graph, Edges edges, int edge) {
  return graph ? load(graph, edges.numbers[edge]) : 1;
}

DEVICE real edge_exponential(real score, real slope, real shift) {
  return exp(at_most(leaky_relu(score, slope) - shift, LIMIT(kExponentCap)));
}

// `scores` has the queries', then the keys' with -INFINITY for a masked one, and after the forward
// pass each softmax's shift and total.
KERNEL(edge_attention_project) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t rows = samples * nodes;
  const Matrix values = MATRIX(values, rows, channels);
  Matrix seen = NARROW_MATRIX(x, rows, in_channels);
  seen.mask = mask;
  real own[2];
  project_rows(own, values, seen, weight, score, BLOCK_ID * BLOCK, left, right);
  if (thread_index() >= rows) return;
  EdgeRow me;
  locate_row(&me, thread_index(), nodes);
  scores[me.node * samples + me.sample] = own[0];
  scores[rows + me.node * samples + me.sample] =
      is_observed(mask, thread_index()) ? own[1] : -INFINITY;
}

// Means over the edges so far, which stay in range whatever the size of the weights.
typedef struct {
  real top, total;
  real mean[4];
  real steep_mean[4], steep_share;  // the part of it from keys on the LeakyReLU's steep side
} RunningMean;

DEVICE void add_key(RunningMean* run, const real* values, real score, real weight, real slope) {
  // A key behind a faint edge counts as scoring less, which lifts its weight if it is the top.
  const real height = leaky_relu(score, slope) - (weight < LIMIT(kFaint) ? LIMIT(kLogLift) : 0);
  if (weight != 0 && height > run->top) {
    run->total *= exp(run->top - height);
    run->top = height;
  }
  const real term = weight * edge_exponential(score, slope, usable_shift(run->top));
  const real scale = reciprocal_or_zero(run->total + term);
  const real kept = run->total * scale;
  const real share = term * scale;
  const real steep = score > 0 ? share : 0;
  run->total += term;
  run->steep_share = run->steep_share * kept + steep;
  FOR_QUAD (c) {
    run->mean[c] = run->mean[c] * kept + share * values[c];
    run->steep_mean[c] = run->steep_mean[c] * kept + steep * values[c];
  }
}

// out = copy = addend + LeakyReLU(mean). For the backward pass, `means` gets each row's mean, and
// then that mean's derivative by the query's score. All are optional.
KERNEL(edge_attention_forward) {
  const index_t rows = samples * nodes;
  const Edges edges = THESE_EDGES;
  const Matrix values = MATRIX(values, rows, channels);
  Matrix addend = MATRIX(addend, rows, channels);
  addend.mask = addend_mask;
  const Matrix out = MATRIX(out, rows, channels);
  const Matrix copy = MATRIX(copy, rows, channels);
  const Matrix saved = MATRIX(means, 2 * rows, channels);
  Member me;
  locate_member(&me, nodes, samples, team, group);
  if (!me.exists) return;
  const real query = scores[me.node * samples + me.sample];
  for (index_t column = me.column; column < channels; column += 4 * team) {
    RunningMean run = {-INFINITY, 0, {0}, {0}, 0};
    UNROLL_TWICE
    for (int k = edges.starts[me.node]; k < edges.starts[me.node + 1]; ++k) {
      const index_t source = edges.sources[k];
      const real key = scores[rows + source * samples + me.sample];
      if (key == -INFINITY) continue;
      real quad[4];
      read_quad(quad, values, me.base + source, column);
      add_key(&run, quad, query + key, edge_weight(graph, edges, k), slope);
    }
    real quad[4];
    read_quad(quad, addend, me.row, column);
    FOR_QUAD (c) {
      quad[c] += leaky_relu(run.mean[c], output_slope);
      run.steep_mean[c] = (1 - slope) * (run.steep_mean[c] - run.steep_share * run.mean[c]);
    }
    write_quad(out, me.row, column, quad);
    write_quad(copy, me.row, column, quad);
    write_quad(saved, me.row, column, run.mean);
    write_quad(saved, rows + me.row, column, run.steep_mean);
    if (saved.buffer && column == 0) {
      scores[2 * (rows + me.node * samples + me.sample)] = usable_shift(run.top);
      scores[2 * (rows + me.node * samples + me.sample) + 1] =
          run.total == 0 ? INFINITY : run.total;
    }
  }
}

// The output's gradient is the sum of three matrices and of the hubs' mix, which goes into `total`.
// All but the first are optional. It leaves the gradient before the activation, the query's score's
// in `grad_projected`, and a quad for each query: its score, shift, total and average gradient.
KERNEL(edge_attention_upstream) {
  SHARED real exchange[BLOCK];
  const index_t rows = samples * nodes;
  const Matrix first = MATRIX(first, rows, channels);
  const Matrix second = MATRIX(second, rows, channels);
  const Matrix third = MATRIX(third, rows, channels);
  const Matrix grad_sums = MATRIX(grad_sums, rows * hubs, channels);
  const Matrix saved = MATRIX(means, 2 * rows, channels);
  const Matrix total = MATRIX(total, rows, channels);
  const Matrix upstream = MATRIX(upstream, rows, channels);
  const Matrix grad = MATRIX(grad_projected, rows, channels);
  Member me;
  locate_member(&me, nodes, samples, team, group);
  real average = 0;
  real to_query = 0;
  for (index_t column = me.column; column < (me.exists ? channels : 0); column += 4 * team) {
    real quad[4];
    read_quad(quad, first, me.row, column);
    add_quad(quad, second, me.row, column);
    add_quad(quad, third, me.row, column);
    add_hubs(quad, to_hubs, grad_sums, hubs, me, column);
    write_quad(total, me.row, column, quad);
    real mean[4];
    real by_query[4];
    read_quad(mean, saved, me.row, column);
    read_quad(by_query, saved, rows + me.row, column);
    FOR_QUAD (c) {
      quad[c] *= mean[c] > 0 ? 1 : output_slope;
      average += quad[c] * mean[c];
      to_query += quad[c] * by_query[c];
    }
    write_quad(upstream, me.row, column, quad);
  }
  average = team_reduce(average, (int)team, false, exchange);
  to_query = team_reduce(to_query, (int)team, false, exchange);
  if (!me.exists || me.column > 0) return;
  const index_t at = me.node * samples + me.sample;
  const real query[4] = {scores[at], scores[2 * (rows + at)], scores[2 * (rows + at) + 1], average};
  store_wide_quad(queries + 4 * at, query);
  put_entry_at(grad, position(grad, me.row, channels), to_query);
}

// Walks a key's outgoing edges, for the rest of its row of `grad_projected`. Each `part` samples
// leave one part of the graph's gradient.
KERNEL(edge_attention_backward) {
  SHARED real exchange[BLOCK];
  const index_t rows = samples * nodes;
  const Edges edges = THESE_EDGES;
  const Matrix values = MATRIX(values, rows, channels);
  const Matrix upstream = MATRIX(upstream, rows, channels);
  const Matrix factors = NARROW_MATRIX(score, 2, channels);
  const Matrix grad = MATRIX(grad_projected, rows, channels);
  Member me;
  locate_member(&me, nodes, samples, team, group);
  const int first = edges.out_starts[me.node];
  const int degree = me.exists ? edges.out_starts[me.node + 1] - first : 0;
  // The block's threads take the same number of turns, since they sum together. It is rounded up.
  const int turns = (int)team_reduce((real)degree * (real)1.000001F, BLOCK, true, exchange);
  const real key = me.exists ? scores[rows + me.node * samples + me.sample] : -INFINITY;

  for (index_t start = 0; start < channels; start += 4 * team) {
    const index_t column = start + me.column;
    real own[4];
    read_quad(own, values, me.row, column);
    real sums[4] = {0};
    real to_scores[2] = {0};
    for (int turn = 0; turn < turns; ++turn) {
      const int edge = turn < degree ? edges.outgoing[first + turn] : 0;
      const bool is_key = turn < degree && key != -INFINITY;
      real query[4] = {0};
      real sent[4] = {0};
      real dot = 0;
      if (is_key) {
        const index_t target = edges.targets[edge];
        load_wide_quad(query, queries + 4 * (target * samples + me.sample));
        read_quad(sent, upstream, me.base + target, column);
        FOR_QUAD (c) dot += sent[c] * own[c];
        for (index_t other = me.column; other < channels; other += 4 * team) {
          if (other != column) dot += quad_dot(upstream, me.base + target, values, me.row, other);
        }
      }
      dot = team_reduce(dot, (int)team, false, exchange);
      real to_graph = 0;
      if (is_key) {
        const real pair = query[0] + key;
        const real exponential = edge_exponential(pair, slope, query[1]);
        const real share = edge_weight(graph, edges, edge) * exponential / query[2];
        const real excess = dot - query[3];
        FOR_QUAD (c) sums[c] += share * sent[c];
        to_scores[1] += share * excess * (pair > 0 ? 1 : slope);
        to_graph =
            clamped(exponential * excess / query[2], LIMIT(kLargestGradient) / (real)samples);
      }
      to_graph = spaced_reduce(to_graph, (int)part, (int)team, false, exchange);
      if (graph_parts && turn < degree && column == 0 && (me.sample & (part - 1)) == 0)
        graph_parts[quotient(me.sample, part) * count + edges.numbers[edge]] = to_graph;
#ifndef WARP
      BARRIER();  // for PoCL: the loop has barriers, so it must not end in a branch
#endif
    }
    if (me.exists) {
      to_scores[0] = entry(grad, me.row, channels);
      FOR_UNROLLED (side, 2) {
        real quad[4];
        read_quad(quad, factors, side, column);
        FOR_QUAD (c) sums[c] += to_scores[side] * quad[c];
      }
      write_quad(grad, me.row, column, sums);
      if (column == 0) put_entry_at(grad, position(grad, me.row, channels + 1), to_scores[1]);
    }
#ifndef WARP
    BARRIER();
#endif
  }
}
