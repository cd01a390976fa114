// From a GinAR cell's two inputs to its normalised gates, and back. A row of gates is
// [candidate | forget | reset]. docs/kernels.md has the derivation.

// One half of the columns of the weight, or of its gradient: for `fixed`, then for `adaptive`.
#define WEIGHT_HALF(buffer, is_wide, second) \
  {buffer, NONE, (second) * channels, 2 * channels, 3 * channels, channels, is_wide}
#define ONE_GATE(buffer, gate) {buffer, NONE, (gate) * channels, 3 * channels, rows, channels, true}

// A block takes BLOCK rows. The raw gates wait for their moments in the first cache.
KERNEL cell_gates(GLOBAL const store_t* fixed, GLOBAL const store_t* adaptive,
                  GLOBAL const store_t* weight, GLOBAL const store_t* bias, GLOBAL real* gates,
                  GLOBAL real* inverse_std, real eps, index_t rows, index_t channels) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  const Matrix biases = NARROW_MATRIX(bias, 1, 3 * channels);
  const Matrix all_gates = WIDE_MATRIX(gates, rows, 3 * channels);
  ROLLED
  for (index_t first = 0; first < 3 * channels; first += OTHERS) {
    real sums[OTHERS] = {0};
    ROLLED
    for (index_t second = 0; second < 2; ++second) {
      const Matrix input = NARROW_MATRIX(second ? adaptive : fixed, rows, channels);
      const Matrix map = WEIGHT_HALF(weight, false, second);
      add_matrix_product(sums, input, false, map, true, first_row, first, 0, channels, left, right);
    }
    add_repeated_rows(sums, biases, 0, first);
    write_sums(all_gates, first_row, first, sums, OTHERS);
    GLOBAL_BARRIER();
  }

  ROLLED
  for (index_t number = 0; number < 3; ++number) {
    const Matrix gate = ONE_GATE(gates, number);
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

// `grad_gates` comes in for the normalised gates, and leaves for the raw ones.
KERNEL cell_gates_backward(GLOBAL const store_t* weight, GLOBAL const real* gates,
                           GLOBAL const real* inverse_std, GLOBAL real* grad_gates,
                           GLOBAL store_t* grad_fixed, GLOBAL store_t* grad_adaptive, index_t rows,
                           index_t channels) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  ROLLED
  for (index_t number = 0; number < 3; ++number) {
    const Matrix gate = ONE_GATE(gates, number);
    const Matrix grads = ONE_GATE(grad_gates, number);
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

  const Matrix all_grads = WIDE_MATRIX(grad_gates, rows, 3 * channels);
  ROLLED
  for (index_t second = 0; second < 2; ++second) {
    const Matrix map = WEIGHT_HALF(weight, false, second);
    const Matrix out = NARROW_MATRIX(second ? grad_adaptive : grad_fixed, rows, channels);
    ROLLED
    for (index_t first = 0; first < channels; first += OTHERS) {
      real sums[OTHERS] = {0};
      add_matrix_product(sums, all_grads, false, map, false, first_row, first, 0, 3 * channels,
                         left, right);
      write_sums(out, first_row, first, sums, OTHERS);
      BARRIER();
    }
  }
}

// The gradients of the weight and the bias, over runs of rows. Each run has blocks for both inputs.
KERNEL cell_weight_backward(GLOBAL const store_t* fixed, GLOBAL const store_t* adaptive,
                            GLOBAL const real* grad_gates, GLOBAL real* weight_parts,
                            GLOBAL real* bias_parts, index_t rows, index_t channels,
                            index_t part_rows) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  Corner me = corner_of(BLOCK_ID, 3 * channels, channels);
  const index_t second = me.result % 2;
  me.result /= 2;
  const Matrix input = NARROW_MATRIX(second ? adaptive : fixed, rows, channels);
  const Matrix grads = WIDE_MATRIX(grad_gates, rows, 3 * channels);
  const Matrix parts = WEIGHT_HALF(weight_parts, true, second);
  write_map_gradient(parts, second ? NONE : bias_parts, input, grads, me, part_rows, left, right);
}
