// The attention without a graph, from running sums along a sorted list. docs/kernels.md derives it.
// Keys stand at their scores. Queries stand at minus their places on the keys' line, so that for
// both lists the LeakyReLU's shallow side is the entries at or below a position.
//
// A list is cut into pieces of `piece` entries. `sums` has four blocks of rows, each of which has
// `channels` columns and one more: the shallow and the steep sums within each entry's piece, and
// the two that reach each piece from outside. A shallow sum is as seen from its highest entry.

typedef struct {
  GLOBAL const real* list;
  Matrix sums;
  index_t samples, nodes, piece;
  real slope;
} Line;

// NOLINTBEGIN(bugprone-macro-parentheses): these are the kernel's parameters.
#define THIS_LINE \
  {list, MATRIX(sums, 4 * samples * nodes, channels + 1), samples, nodes, piece, slope}
// NOLINTEND(bugprone-macro-parentheses)

DEVICE real place_on(Line line, index_t sample, index_t k) {
  return line.list[2 * (sample * line.nodes + k)];
}

DEVICE real top_key(GLOBAL const real* keys, index_t sample, index_t nodes) {
  return usable_shift(keys[2 * ((sample + 1) * nodes - 1)]);
}

DEVICE real shallow_decay(Line line, real from, real to) {
  return from == -INFINITY ? 0 : exp(line.slope * (from - to));
}

DEVICE index_t row_within(Line line, bool is_steep, index_t sample, index_t k) {
  return ((is_steep ? line.samples : 0) + sample) * line.nodes + k;
}

DEVICE index_t row_from_outside(Line line, bool is_steep, index_t sample, index_t number) {
  return 2 * line.samples * line.nodes +
         ((is_steep ? line.samples : 0) + sample) * ceil_div(line.nodes, line.piece) + number;
}

// A thread takes one quad of one side of a piece. A key's row of `terms` gets a last column of 1.
KERNEL(sums_within_pieces) {
  const Line line = THIS_LINE;
  const Matrix terms = MATRIX(terms, samples * nodes, channels + (are_keys ? 0 : 1));
  const index_t quads = ceil_div(channels + 1, 4);
  const index_t pieces = ceil_div(nodes, piece);
  const index_t walk = quotient(thread_index(), quads);
  const index_t column = 4 * (thread_index() - walk * quads);
  if (walk >= 2 * samples * pieces) return;
  const bool is_steep = (walk & 1) != 0;
  const index_t sample = quotient(walk >> 1, pieces);
  const index_t first = ((walk >> 1) - sample * pieces) * piece;
  const index_t count = least(piece, nodes - first);
  const real top = top_key(keys, sample, nodes);
  real run[4] = {0};
  real before = -INFINITY;
  UNROLL_FOUR_TIMES
  for (index_t i = 0; i < count; ++i) {
    const index_t k = first + (is_steep ? count - 1 - i : i);
    const real place = place_on(line, sample, k);
    real quad[4];
    read_quad(quad, terms, sample * nodes + (index_t)list[2 * (sample * nodes + k) + 1], column);
    real weight = place == -INFINITY ? 0 : 1;
    if (is_steep == (are_keys != 0)) weight = exp((are_keys ? place : -place) - top);
    const real decay = is_steep ? 1 : shallow_decay(line, before, place);
    FOR_QUAD (c)
      run[c] = run[c] * decay + weight * (are_keys && column + c == channels ? 1 : quad[c]);
    write_quad(line.sums, row_within(line, is_steep, sample, k), column, run);
    before = place;
  }
}

// A thread takes one quad of one side of a sample.
KERNEL(sums_across_pieces) {
  const Line line = THIS_LINE;
  const index_t quads = ceil_div(channels + 1, 4);
  const index_t pieces = ceil_div(nodes, piece);
  const index_t walk = quotient(thread_index(), quads);
  const index_t column = 4 * (thread_index() - walk * quads);
  if (walk >= 2 * samples) return;
  const bool is_steep = (walk & 1) != 0;
  const index_t sample = walk >> 1;
  real run[4] = {0};
  real before = -INFINITY;
  for (index_t i = 0; i < pieces; ++i) {
    const index_t number = is_steep ? pieces - 1 - i : i;
    const index_t k = is_steep ? number * piece : least((number + 1) * piece, nodes) - 1;
    real whole[4];
    read_quad(whole, line.sums, row_within(line, is_steep, sample, k), column);
    write_quad(line.sums, row_from_outside(line, is_steep, sample, number), column, run);
    const real place = place_on(line, sample, k);
    const real decay = is_steep ? 1 : shallow_decay(line, before, place);
    FOR_QUAD (c) run[c] = run[c] * decay + whole[c];
    before = place;
  }
}

// The rows of `sums` that make up both sides at a position, and their factors: the shallow side's
// two, and then the steep side's. An empty side has rows past the end, which read as zeros.
typedef struct {
  index_t rows[4];
  real factors[4];
} Sides;

DEVICE void find_sides(Sides* sides, Line line, index_t sample, real position, real shallow_factor,
                       real steep_factor) {
  const index_t base = sample * line.nodes;
  const index_t below = count_below(line.list, base, base + line.nodes, position, true);
  FOR_QUAD (i) {
    sides->rows[i] = line.sums.rows;
    sides->factors[i] = i < 2 ? shallow_factor : steep_factor;
  }
  if (below > 0) {
    const index_t number = quotient(below - 1, line.piece);
    sides->rows[0] = row_within(line, false, sample, below - 1);
    sides->factors[0] *= shallow_decay(line, place_on(line, sample, below - 1), position);
    if (number > 0) {
      sides->rows[1] = row_from_outside(line, false, sample, number);
      sides->factors[1] *=
          shallow_decay(line, place_on(line, sample, number * line.piece - 1), position);
    }
  }
  if (below < line.nodes) {
    sides->rows[2] = row_within(line, true, sample, below);
    sides->rows[3] = row_from_outside(line, true, sample, quotient(below, line.piece));
  }
}

DEVICE void read_sides(real* shallow, real* steep, Line line, const Sides* sides, index_t column) {
  real quads[4][4];
  FOR_QUAD (i) read_quad(quads[i], line.sums, sides->rows[i], column);
  FOR_QUAD (c) {
    shallow[c] = sides->factors[0] * quads[0][c] + sides->factors[1] * quads[1][c];
    steep[c] = sides->factors[2] * quads[2][c] + sides->factors[3] * quads[3][c];
  }
}

// The last column of the shallow side, and of the steep one.
DEVICE void read_last(real* last, Line line, const Sides* sides) {
  last[0] = last[1] = 0;
  FOR_QUAD (i) {
    const bool exists = sides->rows[i] < line.sums.rows;
    last[i / 2] +=
        sides->factors[i] * (exists ? entry(line.sums, sides->rows[i], line.sums.columns - 1) : 0);
  }
}

// A thread takes a query. Without `grad_out` it writes the outputs. With it, it leaves the query's
// `terms` and place for the keys, and its score's gradient in `grad_projected`.
KERNEL(sorted_queries) {
  const index_t rows = samples * nodes;
  const index_t row = thread_index();
  if (row >= rows) return;
  const Line line = THIS_LINE;
  const Matrix projected = MATRIX(projected, rows, channels);
  const Matrix rounded = NARROW_MATRIX(out, rows, channels);
  const Matrix unrounded = WIDE_MATRIX(unrounded_out, rows, channels);
  const Matrix upstream = NARROW_MATRIX(grad_out, rows, channels);
  const Matrix terms = MATRIX(terms, rows, channels);
  const Matrix grad = MATRIX(grad_projected, rows, channels);
  const index_t sample = quotient(row, nodes);
  const real top = top_key(list, sample, nodes);
  // A query above the top key weighs the keys as one at the top does.
  const real place = at_most(-entry(projected, row, channels), top);
  Sides sides;
  find_sides(&sides, line, sample, place, exp(place - top), 1);
  real totals[2];
  read_last(totals, line, &sides);
  const real scale = reciprocal_or_zero(totals[0] + totals[1]);
  real average = 0;
  real along_shallow = 0;
  for (index_t column = 0; column < channels; column += 4) {
    real shallow[4];
    real quad[4];
    read_sides(shallow, quad, line, &sides, column);
    real sent[4];
    read_quad(sent, upstream, row, column);
    FOR_QUAD (c) {
      const real mean = (quad[c] + shallow[c]) * scale;
      quad[c] = leaky_relu(mean, output_slope);
      sent[c] *= (mean > 0 ? 1 : output_slope) * scale;
      average += sent[c] * mean;
      along_shallow += sent[c] * shallow[c];
    }
    write_quad(rounded, row, column, quad);
    write_quad(unrounded, row, column, quad);
    write_quad(terms, row, column, sent);
  }
  if (!grad_out) return;
  put_entry_at(terms, position(terms, row, channels), -average);
  put_entry_at(terms, position(terms, row, channels + 1), -place);
  put_entry_at(grad, position(grad, row, channels),
               (slope - 1) * (along_shallow - average * totals[0]));
}

// A thread takes a key, and finishes its row of `grad_projected` from the queries' sums.
KERNEL(sorted_keys) {
  const index_t rows = samples * nodes;
  const index_t row = thread_index();
  if (row >= rows) return;
  const Line line = THIS_LINE;
  const Matrix projected = MATRIX(projected, rows, channels);
  const Matrix factors = NARROW_MATRIX(score, 2, channels);
  const Matrix grad = MATRIX(grad_projected, rows, channels);
  const index_t sample = quotient(row, nodes);
  const real key = entry(projected, row, channels + 1);
  const bool is_key = is_observed(mask, row);
  Sides sides;
  find_sides(&sides, line, sample, -key, is_key ? 1 : 0,
             is_key ? exp(key - top_key(keys, sample, nodes)) : 0);
  real along[2];
  read_last(along, line, &sides);
  real shallow[4];
  real steep[4];
  for (index_t column = 0; column < channels; column += 4) {
    real values[4];
    read_quad(values, projected, row, column);
    read_sides(shallow, steep, line, &sides, column);
    FOR_QUAD (c) {
      along[0] += values[c] * shallow[c];
      along[1] += values[c] * steep[c];
    }
  }
  const real to_scores[2] = {entry(grad, row, channels), slope * along[0] + along[1]};
  for (index_t column = 0; column < channels; column += 4) {
    read_sides(shallow, steep, line, &sides, column);
    FOR_QUAD (c) steep[c] += shallow[c];
    FOR_UNROLLED (side, 2) {
      real quad[4];
      read_quad(quad, factors, side, column);
      FOR_QUAD (c) steep[c] += to_scores[side] * quad[c];
    }
    write_quad(grad, row, column, steep);
  }
  put_entry_at(grad, position(grad, row, channels + 1), to_scores[1]);
}
