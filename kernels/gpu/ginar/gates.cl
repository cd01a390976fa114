// From a GinAR cell's two inputs to its normalised gates, and back. A row of gates is
// [candidate | forget | reset]. docs/kernels.md has the derivation.

#define ONE_GATE(buffer, gate, rows) \
  {buffer, NONE, (gate) * channels, 3 * channels, rows, channels, true}

// `joined` is [fixed | adaptive]. A block takes BLOCK rows, and first fills each half that it is
// given a source for: the left one by propagation. The raw gates wait for their moments in the
// first cache.
KERNEL(cell_gates) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  const Matrix unpropagated = MATRIX(unpropagated, rows, channels);
  const Matrix neighbours = MATRIX(neighbours, nodes, nodes + 2);
  const GivenGraph given = {adjacency, (GLOBAL const real*)neighbours.buffer + neighbours.start,
                            nodes, crowded};
  Matrix part = MATRIX(joined, rows, channels);
  ROLLED
  for (index_t first = 0; first < (unpropagated.buffer ? channels : 0); first += GROUP) {
    real sums[GROUP] = {0};
    add_propagated(sums, unpropagated, given, false, first_row, first + my_column(0));
    write_sums(part, first_row, first, sums, GROUP);
  }
  const Matrix copied = NARROW_MATRIX(adaptive, rows, channels);
  part.start += channels;
  FOR_MY_QUADS (column, adaptive ? channels : 0, r) {
    real quad[4];
    read_quad(quad, copied, first_row + my_row(r), column);
    write_quad(part, first_row + my_row(r), column, quad);
  }
  GLOBAL_BARRIER();

  const Matrix joined = MATRIX(joined, rows, 2 * channels);
  const Matrix map = NARROW_MATRIX(weight, 3 * channels, 2 * channels);
  const Matrix biases = NARROW_MATRIX(bias, 1, 3 * channels);
  const Matrix all_gates = WIDE_MATRIX(gates, rows, 3 * channels);
  ROLLED
  for (index_t first = 0; first < 3 * channels; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, joined, false, map, true, first_row, first, 0, 2 * channels, left,
                       right);
    add_repeated_rows(sums, biases, 0, first);
    write_sums(all_gates, first_row, first, sums, OTHERS);
    GLOBAL_BARRIER();
  }

  ROLLED
  for (index_t number = 0; number < 3; ++number) {
    const Matrix gate = ONE_GATE(gates, number, rows);
    real means[4] = {0};
    real scales[4] = {0};
    real quad[4];
    FOR_MY_QUADS (column, channels, r) {
      read_quad(quad, gate, first_row + my_row(r), column);
      FOR_QUAD (c) means[r] += quad[c];
    }
    reduce_rows(means, false, left);
    FOR_ROWS (r) means[r] /= (real)channels;
    FOR_MY_QUADS (column, channels, r) {
      read_quad(quad, gate, first_row + my_row(r), column);
      FOR_QUAD (c)
        scales[r] += column + c < channels ? (quad[c] - means[r]) * (quad[c] - means[r]) : 0;
    }
    reduce_rows(scales, false, left);
    FOR_ROWS (r) scales[r] = 1 / sqrt(scales[r] / (real)channels + eps);
    FOR_MY_QUADS (column, channels, r) {
      read_quad(quad, gate, first_row + my_row(r), column);
      FOR_QUAD (c) quad[c] = (quad[c] - means[r]) * scales[r];
      write_quad(gate, first_row + my_row(r), column, quad);
    }
    if (thread_index() < rows) inverse_std[number * rows + thread_index()] = of_own_row(scales);
    BARRIER();
  }
}

// The whole block takes the rows from `first_row` up to `end`, out of `rows`. `grad_gates` comes in
// for the normalised gates, and leaves for the raw ones.
DEVICE void through_norms(GLOBAL real* grad_gates, GLOBAL const real* gates,
                          GLOBAL const real* inverse_std, index_t first_row, index_t end,
                          index_t rows, index_t channels, LOCAL real* left) {
  ROLLED
  for (index_t number = 0; number < 3; ++number) {
    const Matrix gate = ONE_GATE(gates, number, end);
    const Matrix grads = ONE_GATE(grad_gates, number, end);
    real totals[4] = {0};
    real alongs[4] = {0};
    real normal[4];
    real grad[4];
    FOR_MY_QUADS (column, channels, r) {
      read_quad(normal, gate, first_row + my_row(r), column);
      read_quad(grad, grads, first_row + my_row(r), column);
      FOR_QUAD (c) {
        totals[r] += grad[c];
        alongs[r] += grad[c] * normal[c];
      }
    }
    reduce_rows(totals, false, left);
    reduce_rows(alongs, false, left);
    FOR_MY_QUADS (column, channels, r) {
      const index_t row = first_row + my_row(r);
      const real scale = inverse_std[number * rows + least(row, rows - 1)];
      MomentGradient sent;  // still to be divided by the deviation, like the direct part
      moment_gradient(&sent, 0, 0, totals[r], alongs[r], 1 / (real)channels);
      read_quad(normal, gate, row, column);
      read_quad(grad, grads, row, column);
      FOR_QUAD (c) grad[c] = (grad[c] + sent.constant_part + normal[c] * sent.slope) * scale;
      write_quad(grads, row, column, grad);
    }
    GLOBAL_BARRIER();
  }
}

// From the raw gates' gradient to that of the joined columns from `offset` on.
DEVICE void through_gate_weight(Matrix out, GLOBAL const real* grad_gates,
                                GLOBAL const store_t* weight, index_t first_row, index_t offset,
                                index_t channels, LOCAL real* left, LOCAL real* right) {
  const Matrix grads = WIDE_MATRIX(grad_gates, out.rows, 3 * channels);
  const Matrix map = {weight, NONE, offset, 2 * channels, 3 * channels, out.columns, false};
  ROLLED
  for (index_t first = 0; first < out.columns; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, grads, false, map, false, first_row, first, 0, 3 * channels, left,
                       right);
    write_sums(out, first_row, first, sums, OTHERS);
    GLOBAL_BARRIER();
  }
}

KERNEL(cell_gates_backward) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  through_norms(grad_gates, gates, inverse_std, first_row, rows, rows, channels, left);
  ROLLED
  for (index_t second = 0; second < 2; ++second) {
    const Matrix out = NARROW_MATRIX(second ? grad_adaptive : grad_fixed, rows, channels);
    through_gate_weight(out, grad_gates, weight, first_row, second * channels, channels, left,
                        right);
  }
}
