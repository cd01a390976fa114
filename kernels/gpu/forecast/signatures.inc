// What the kernels of this folder take. kernels/gpu/core/parameters.h says how to read it.

// NOLINTBEGIN(readability-identifier-naming): a launch's struct has its kernel's name.
// head.cl
#define head_forward_PARAMETERS                                                                 \
  READ(store_t, x), READ(store_t, weight), READ(store_t, by_variable), READ(store_t, by_step),  \
      READ(store_t, correction_weight), READ(store_t, correction_bias),                         \
      READ(store_t, spacings_weight), READ(store_t, logits), WRITE(store_t, mean),              \
      WRITE(store_t, spacings), REAL(least_spacing), INDEX(rows), INDEX(horizon), INDEX(nodes), \
      INDEX(features), INDEX(width), INDEX(team)
SIGNATURE(head_forward)
#define head_backward_PARAMETERS                                                               \
  READ(store_t, x), READ(store_t, weight), READ(store_t, by_variable), READ(store_t, by_step), \
      READ(store_t, correction_weight), READ(store_t, spacings), READ(store_t, grad_mean),     \
      READ(store_t, grad_spacings), WRITE(real, hidden), WRITE(real, grad_hidden),             \
      WRITE(real, logit_terms), WRITE(real, direct), WRITE(store_t, grad_logits),              \
      REAL(least_spacing), INDEX(rows), INDEX(horizon), INDEX(nodes), INDEX(features),         \
      INDEX(width), INDEX(team)
SIGNATURE(head_backward)
#define head_bias_gradients_PARAMETERS                                                     \
  READ(real, grad_hidden), WRITE(store_t, grad_by_variable), WRITE(store_t, grad_by_step), \
      INDEX(samples), INDEX(horizon), INDEX(nodes), INDEX(width)
SIGNATURE(head_bias_gradients)

// loss.cl
#define loss_forward_PARAMETERS                                                                \
  READ(store_t, x), READ(store_t, weights), READ(store_t, spacings), WRITE(store_t, absolute), \
      WRITE(store_t, pinball), REAL(outer_level), REAL(inner_level), INDEX(size)
SIGNATURE(loss_forward)
#define loss_backward_PARAMETERS                                                                   \
  READ(store_t, x), READ(store_t, weights), READ(store_t, spacings), READ(store_t, grad_absolute), \
      READ(store_t, grad_pinball), WRITE(store_t, grad_x), WRITE(store_t, grad_weights),           \
      WRITE(store_t, grad_spacings), REAL(outer_level), REAL(inner_level), INDEX(grad_step),       \
      INDEX(size)
SIGNATURE(loss_backward)
// NOLINTEND(readability-identifier-naming)
