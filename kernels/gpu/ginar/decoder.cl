// GinAR's decoder: two linear maps with a ReLU between them, for each variable of each sample. Its
// output has the variables last. A block takes BLOCK rows.

DEVICE index_t forecast_start(index_t row, index_t nodes, index_t horizon) {
  return row + quotient(row, nodes) * (horizon - 1) * nodes;
}

KERNEL(decoder_forward) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  const Matrix inputs = NARROW_MATRIX(x, rows, channels);
  const Matrix first_map = NARROW_MATRIX(hidden_weight, size, channels);
  const Matrix first_bias = NARROW_MATRIX(hidden_bias, 1, size);
  const Matrix features = WIDE_MATRIX(hidden, rows, size);
  ROLLED
  for (index_t first = 0; first < size; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, inputs, false, first_map, true, first_row, first, 0, channels, left,
                       right);
    add_repeated_rows(sums, first_bias, 0, first);
    FOR_UNROLLED (i, OTHERS) sums[i] = at_least(sums[i], 0);
    write_sums(features, first_row, first, sums, OTHERS);
    GLOBAL_BARRIER();
  }

  const Matrix second_map = NARROW_MATRIX(output_weight, horizon, size);
  ROLLED
  for (index_t first = 0; first < horizon; first += OTHERS) {
    real sums[OTHERS] = {0};
    add_matrix_product(sums, features, false, second_map, true, first_row, first, 0, size, left,
                       right);
    FOR_ROWS (r) {
      const index_t row = first_row + my_row(r);
      const index_t start = forecast_start(row, nodes, horizon);
      FOR_UNROLLED (group, OTHERS / GROUP) {
        FOR_QUAD (c) {
          const index_t step = first + my_column(group) + c;
          if (row < rows && step < horizon)
            store(forecast, start + step * nodes,
                  QUAD_OF(sums, group, r)[c] + load(output_bias, step));
        }
      }
    }
    BARRIER();
  }
}

// Leaves the gradients of both maps' outputs, by row.
KERNEL(decoder_backward) {
  SHARED real left[LEFT_TILE];
  SHARED real right[RIGHT_TILE];
  const index_t first_row = BLOCK_ID * BLOCK;
  const index_t start = forecast_start(thread_index(), nodes, horizon);
  for (index_t step = 0; step < (thread_index() < rows ? horizon : 0); ++step)
    grad_output[thread_index() * horizon + step] = load(grad_forecast, start + step * nodes);
  GLOBAL_BARRIER();

  const Matrix grads = WIDE_MATRIX(grad_output, rows, horizon);
  const Matrix map = NARROW_MATRIX(output_weight, horizon, size);
  const Matrix features = WIDE_MATRIX(hidden, rows, size);
  const Matrix out = WIDE_MATRIX(grad_hidden, rows, size);
  ROLLED
  for (index_t first = 0; first < size; first += OTHERS) {
    real sums[OTHERS] = {0};
    real values[OTHERS] = {0};
    add_matrix_product(sums, grads, false, map, false, first_row, first, 0, horizon, left, right);
    add_to_sums(values, OTHERS, features, first_row, first);
    FOR_UNROLLED (i, OTHERS) sums[i] = values[i] <= 0 ? 0 : sums[i];
    write_sums(out, first_row, first, sums, OTHERS);
    BARRIER();
  }
}
