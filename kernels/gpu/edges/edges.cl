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

ENUM { kIncoming = 1, kOutgoing = 2 };

// Adds the rows at the other ends of a variable's edges in one direction, each times its weight.
DEVICE void add_along_edges(real* quad, Matrix x, Matrix weights, bool is_by_number, Edges edges,
                            bool is_outgoing, EdgeRow me, index_t column) {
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

// out = LeakyReLU(addend + the sums in the given `directions`), with a thread for each quad. The
// weights are a plane, or with a stride of 0 the same for all samples.
KERNEL(edge_gather) {
  const index_t quads = ceil_div(channels, 4);
  const index_t row = quotient(thread_index(), quads);
  if (row >= rows) return;
  const index_t column = (thread_index() - row * quads) * 4;
  const Edges edges = THESE_EDGES;
  const Matrix x = MATRIX(x, rows, channels);
  const Matrix weights = MATRIX(weights, rows, count);
  const Matrix addend = MATRIX(addend, rows, channels);
  const Matrix out = MATRIX(out, rows, channels);
  EdgeRow me;
  locate_row(&me, row, nodes);
  real quad[4];
  read_quad(quad, addend, row, column);
  if (directions & kIncoming)
    add_along_edges(quad, x, weights, is_by_number != 0, edges, false, me, column);
  if (directions & kOutgoing)
    add_along_edges(quad, x, weights, is_by_number != 0, edges, true, me, column);
  FOR_QUAD (c) quad[c] = leaky_relu(quad[c], slope);
  write_quad(out, row, column, quad);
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
    real left[4];
    real right[4];
    read_quad(left, own, sample * nodes + edges.targets[edge], column);
    read_quad(right, others, sample * nodes + edges.sources[edge], column);
    FOR_QUAD (c) total += left[c] * right[c];
  }
  dots[sample * count + (is_by_number ? edges.numbers[edge] : edge)] = total;
}
