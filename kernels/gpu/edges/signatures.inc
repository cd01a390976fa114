// What the kernels of this folder take. kernels/gpu/core/parameters.h says how to read it.

// NOLINTBEGIN(readability-identifier-naming): a launch's struct has its kernel's name.
// edges.cl
#define edge_gather_PARAMETERS                                                           \
  READ(int, indices), INPUT(x), INPUT(weights), INPUT(addend), OUTPUT(out), REAL(slope), \
      INDEX(is_by_number), INDEX(directions), INDEX(rows), INDEX(nodes), INDEX(count),   \
      INDEX(channels)
SIGNATURE(edge_gather)
#define edge_dots_PARAMETERS                                                             \
  READ(int, indices), INPUT(own), INPUT(others), WRITE(real, dots), INDEX(is_by_number), \
      INDEX(samples), INDEX(nodes), INDEX(count), INDEX(channels)
SIGNATURE(edge_dots)

// softmax.cl
#define edge_softmax_PARAMETERS                                                           \
  READ(int, indices), INPUT(projected), READ(real, dots), READ(store_t, graph),           \
      READ(flag_t, mask), WRITE(real, shares), WRITE(real, grads), WRITE(real, as_query), \
      WRITE(real, graph_terms), REAL(slope), INDEX(samples), INDEX(nodes), INDEX(count),  \
      INDEX(channels)
SIGNATURE(edge_softmax)
#define edge_attention_upstream_PARAMETERS \
  READ(store_t, out), READ(store_t, grad_out), WRITE(real, upstream), REAL(slope), INDEX(size)
SIGNATURE(edge_attention_upstream)
#define edge_attention_backward_PARAMETERS                                                        \
  READ(int, indices), READ(store_t, score), READ(real, upstream), READ(real, shares),             \
      READ(real, grads), READ(real, as_query), OUTPUT(grad_projected), INDEX(rows), INDEX(nodes), \
      INDEX(count), INDEX(channels)
SIGNATURE(edge_attention_backward)

// spatial_norm.cl
#define edge_norm_forward_PARAMETERS                                                        \
  READ(int, indices), READ(store_t, x), READ(store_t, weights), READ(flag_t, mask),         \
      WRITE(store_t, y), WRITE(store_t, mean), WRITE(store_t, std), REAL(eps), INDEX(rows), \
      INDEX(nodes), INDEX(count), INDEX(channels)
SIGNATURE(edge_norm_forward)
#define edge_norm_terms_PARAMETERS                                                            \
  READ(int, indices), READ(store_t, x), READ(store_t, weights), READ(flag_t, mask),           \
      READ(store_t, grad_y), READ(store_t, grad_mean), READ(store_t, grad_std),               \
      WRITE(real, planes), WRITE(real, directs), WRITE(real, totals), REAL(eps), INDEX(rows), \
      INDEX(nodes), INDEX(count), INDEX(channels)
SIGNATURE(edge_norm_terms)
#define edge_norm_backward_values_PARAMETERS                                               \
  READ(int, indices), READ(store_t, x), READ(store_t, weights), READ(flag_t, mask),        \
      READ(real, planes), READ(real, directs), READ(real, totals), WRITE(store_t, grad_x), \
      INDEX(rows), INDEX(nodes), INDEX(count), INDEX(channels)
SIGNATURE(edge_norm_backward_values)
#define edge_norm_backward_weights_PARAMETERS                                             \
  READ(int, indices), READ(store_t, x), READ(flag_t, mask), READ(real, planes),           \
      READ(real, totals), WRITE(real, terms), INDEX(samples), INDEX(nodes), INDEX(count), \
      INDEX(channels)
SIGNATURE(edge_norm_backward_weights)
// NOLINTEND(readability-identifier-naming)
