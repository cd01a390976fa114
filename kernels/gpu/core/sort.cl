// A stable sort of each sample's `nodes` pairs (position, number). Both are reals, and the numbers
// count from 0. Runs are sorted by counting, and then merged by searching in each other.

// How many of the list's entries [first, end) lie below `position`, or with `counts_ties` at it.
DEVICE index_t count_below(GLOBAL const real* list, index_t first, index_t end, real position,
                           bool counts_ties) {
  index_t low = first;
  while (low < end) {
    const index_t middle = (low + end) >> 1;
    if (list[2 * middle] < position || (counts_ties && list[2 * middle] == position)) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - first;
}

// A block takes a run of 4 BLOCK positions. A masked one goes to -INFINITY, and NaN to INFINITY.
KERNEL(sort_runs) {
  SHARED real run[4 * BLOCK];
  const Matrix positions = MATRIX(positions, samples * nodes, 1);
  const index_t length = (index_t)4 * BLOCK;
  const index_t sample = quotient(BLOCK_ID, ceil_div(nodes, length));
  const index_t first = (BLOCK_ID - sample * ceil_div(nodes, length)) * length;
  const index_t base = sample * nodes + first;
  const int count = count_inside(first, nodes, 4 * BLOCK);
  real own[4];
  FOR_QUAD (c) {
    const int i = c * BLOCK + THREAD_ID;
    own[c] = i < count ? entry(positions, base + i, 0) : INFINITY;
    own[c] = fmin(own[c], (real)INFINITY);  // a NaN goes last
    if (i < count && !is_observed(mask, base + i)) own[c] = -INFINITY;
    run[i] = own[c];
  }
  BARRIER();
  int ranks[4] = {0};
  UNROLL_FOUR_TIMES
  for (int k = 0; k < count; ++k) {
    const real other = run[k];
    FOR_QUAD (c) ranks[c] += (k < c * BLOCK + THREAD_ID ? other <= own[c] : other < own[c]) ? 1 : 0;
  }
  FOR_QUAD (c) {
    const int i = c * BLOCK + THREAD_ID;
    if (i < count) {
      list[2 * (base + ranks[c])] = own[c];
      list[2 * (base + ranks[c]) + 1] = (real)(first + i);
    }
  }
}

// Sorted runs of `length` become runs of `merged_length`, a multiple of that.
KERNEL(merge_runs) {
  const index_t at = thread_index();
  if (at >= samples * nodes) return;
  const index_t base = quotient(at, nodes) * nodes;
  const index_t own = base + quotient(at - base, length) * length;
  const index_t first = base + quotient(at - base, merged_length) * merged_length;
  const index_t end = least(first + merged_length, base + nodes);
  const real position = runs[2 * at];
  index_t place = first + at - own;
  for (index_t other = first; other < end; other += length) {
    if (other != own)
      place += count_below(runs, other, least(other + length, end), position, other < own);
  }
  list[2 * place] = position;
  list[2 * place + 1] = runs[2 * at + 1];
}
