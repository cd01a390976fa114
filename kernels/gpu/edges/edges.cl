// What the operators on edge lists share. A number for each edge of each sample lives in a *plane*
// [samples, count], by position unless it says otherwise. Sums over a source's edges walk the
// outgoing order, so that no two threads add to one place. docs/kernels.md has the derivations.

// kernels/edge_calls.h describes these.
typedef struct {
  GLOBAL const int *starts, *sources, *targets, *numbers, *out_starts, *outgoing;
} Edges;

// NOLINTBEGIN(bugprone-macro-parentheses): these are the kernel's parameters.
#define THESE_EDGES                 \
  {indices,                         \
   indices + nodes + 1,             \
   indices + nodes + 1 + count,     \
   indices + nodes + 1 + 2 * count, \
   indices + nodes + 1 + 3 * count, \
   indices + 2 * (nodes + 1) + 3 * count}
// NOLINTEND(bugprone-macro-parentheses)

// Where a row [samples x nodes] lies.
typedef struct {
  index_t sample, base, node;
} EdgeRow;

DEVICE void locate_row(EdgeRow* variable, index_t row, index_t nodes) {
  variable->sample = quotient(row, nodes);
  variable->base = variable->sample * nodes;
  variable->node = row - variable->base;
}

// A `team` of threads takes the quads of a row. The teams of a `group` have one variable in
// neighbouring samples, so they follow the same edges and share the reads of those. Both sizes are
// powers of two, and a group fits into a block.
typedef struct {
  index_t sample, base, node, row;
  index_t column;  // its first
  bool exists;
} Member;

DEVICE void locate_member(Member* me, index_t nodes, index_t samples, index_t team, index_t group) {
  const index_t number = quotient(thread_index(), team * group);
  const index_t groups_before = quotient(number, nodes);
  me->node = number - groups_before * nodes;
  me->sample = groups_before * group + (THREAD_ID / (int)team & (int)(group - 1));
  me->base = me->sample * nodes;
  me->row = me->base + me->node;
  me->column = 4 * (THREAD_ID & (team - 1));
  me->exists = me->sample < samples;
}

// Adds a variable's mix of its sample's hubs. `shares` is [nodes, hubs], and `sums` has a row for
// each hub of each sample.
DEVICE void add_hubs(real* quad, GLOBAL const store_t* shares, Matrix sums, index_t hubs, Member me,
                     index_t column) {
  for (index_t hub = 0; hub < hubs; ++hub) {
    real values[4];
    read_quad(values, sums, me.sample * hubs + hub, column);
    const real share = load(shares, me.node * hubs + hub);
    FOR_QUAD (c) quad[c] += share * values[c];
  }
}

DEVICE real quad_dot(Matrix a, index_t a_row, Matrix b, index_t b_row, index_t column) {
  real left[4];
  real right[4];
  read_quad(left, a, a_row, column);
  read_quad(right, b, b_row, column);
  real total = 0;
  FOR_QUAD (c) total += left[c] * right[c];
  return total;
}

ENUM { kIncoming = 1, kOutgoing = 2 };

// Adds the rows at the other ends of a variable's edges in one direction, each times its weight.
DEVICE void add_along_edges(real* quad, Matrix x, Matrix weights, bool is_by_number, Edges edges,
                            bool is_outgoing, Member me, index_t column) {
  GLOBAL const int* starts = is_outgoing ? edges.out_starts : edges.starts;
  const int end = starts[me.node + 1];
  UNROLL_TWICE
  for (int k = starts[me.node]; k < end; ++k) {
    const int edge = is_outgoing ? edges.outgoing[k] : k;
    const real weight = entry(weights, me.sample, is_by_number ? edges.numbers[edge] : edge);
    real values[4];
    read_quad(values, x, me.base + (is_outgoing ? edges.targets : edges.sources)[edge], column);
    FOR_QUAD (c) quad[c] += weight * values[c];
  }
}

// out = addend + the sums in the given `directions`. The weights are a plane, or with a stride of 0
// the same for all samples.
KERNEL(edge_gather) {
  const index_t rows = samples * nodes;
  const Edges edges = THESE_EDGES;
  const Matrix x = MATRIX(x, rows, channels);
  const Matrix weights = MATRIX(weights, samples, count);
  const Matrix addend = MATRIX(addend, rows, channels);
  const Matrix out = MATRIX(out, rows, channels);
  Member me;
  locate_member(&me, nodes, samples, team, group);
  for (index_t column = me.column; column < (me.exists ? channels : 0); column += 4 * team) {
    real quad[4];
    read_quad(quad, addend, me.row, column);
    if (directions & kIncoming)
      add_along_edges(quad, x, weights, is_by_number != 0, edges, false, me, column);
    if (directions & kOutgoing)
      add_along_edges(quad, x, weights, is_by_number != 0, edges, true, me, column);
    write_quad(out, me.row, column, quad);
  }
}

// The plane of each target's row of `own` times its source's row of `others`.
KERNEL(edge_dots) {
  const index_t sample = quotient(thread_index(), count);
  if (sample >= samples) return;
  const index_t edge = thread_index() - sample * count;
  const Edges edges = THESE_EDGES;
  const Matrix own = MATRIX(own, samples * nodes, channels);
  const Matrix others = MATRIX(others, samples * nodes, channels);
  real total = 0;
  for (index_t column = 0; column < channels; column += 4) {
    total += quad_dot(own, sample * nodes + edges.targets[edge], others,
                      sample * nodes + edges.sources[edge], column);
  }
  dots[sample * count + (is_by_number ? edges.numbers[edge] : edge)] = total;
}
