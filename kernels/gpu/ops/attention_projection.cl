// The attention's scores are linear in x, so one product with [weight; score @ weight] yields them
// together with h. That *projection* has rows of zeros up to a multiple of four.

DEVICE real projection_entry(GLOBAL const store_t* weight, GLOBAL const store_t* score, index_t at,
                             index_t in_channels, index_t channels) {
  const index_t row = at / in_channels;
  if (row < channels) return load(weight, at);
  real total = 0;
  for (index_t c = 0; c < (row < channels + 2 ? channels : 0); ++c) {
    total += load(score, (row - channels) * channels + c) *
             load(weight, c * in_channels + at % in_channels);
  }
  return total;
}

KERNEL attention_projection(GLOBAL const store_t* weight, GLOBAL const store_t* score,
                            GLOBAL real* projection, index_t size, index_t in_channels,
                            index_t channels) {
  const index_t at = thread_index();
  if (at < size) projection[at] = projection_entry(weight, score, at, in_channels, channels);
}

// A thread for each entry of the weight, and then for each of the score.
KERNEL attention_parameters(GLOBAL const store_t* weight, GLOBAL const store_t* score,
                            GLOBAL const real* grad_projection, GLOBAL store_t* grad_weight,
                            GLOBAL store_t* grad_score, index_t in_channels, index_t channels) {
  GLOBAL const real* score_rows = grad_projection + channels * in_channels;
  const index_t at = thread_index();
  const index_t in_score = at - channels * in_channels;
  if (in_score < 0) {
    const index_t c = at / in_channels;
    const index_t i = at % in_channels;
    store(grad_weight, at,
          grad_projection[at] + load(score, c) * score_rows[i] +
              load(score, channels + c) * score_rows[in_channels + i]);
  } else if (in_score < 2 * channels) {
    real total = 0;
    for (index_t i = 0; i < in_channels; ++i) {
      total += score_rows[in_score / channels * in_channels + i] *
               load(weight, in_score % channels * in_channels + i);
    }
    store(grad_score, in_score, total);
  }
}
