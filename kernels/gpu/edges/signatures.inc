// What the kernels of this folder take. kernels/gpu/core/parameters.h says how to read it.

// NOLINTBEGIN(readability-identifier-naming): a launch's struct has its kernel's name.
// edges.cl
#define edge_gather_PARAMETERS                                                                     \
  READ(int, indices), INPUT(x), INPUT(weights), INPUT(addend), OUTPUT(out), INDEX(is_by_number),   \
      INDEX(directions), INDEX(samples), INDEX(nodes), INDEX(count), INDEX(channels), INDEX(team), \
      INDEX(group)
SIGNATURE(edge_gather)
#define edge_dots_PARAMETERS                                                             \
  READ(int, indices), INPUT(own), INPUT(others), WRITE(real, dots), INDEX(is_by_number), \
      INDEX(samples), INDEX(nodes), INDEX(count), INDEX(channels)
SIGNATURE(edge_dots)

// attention.cl
#define edge_attention_project_PARAMETERS                                                    \
  READ(store_t, x), READ(flag_t, mask), READ(store_t, weight), READ(store_t, score),         \
      OUTPUT(values), WRITE(real, scores), INDEX(samples), INDEX(nodes), INDEX(in_channels), \
      INDEX(channels)
SIGNATURE(edge_attention_project)
#define edge_attention_forward_PARAMETERS                                                      \
  READ(int, indices), INPUT(values), WRITE(real, scores), READ(store_t, graph), INPUT(addend), \
      READ(flag_t, addend_mask), OUTPUT(out), OUTPUT(copy), OUTPUT(means), REAL(slope),        \
      REAL(output_slope), INDEX(samples), INDEX(nodes), INDEX(count), INDEX(channels),         \
      INDEX(team), INDEX(group)
SIGNATURE(edge_attention_forward)
#define edge_attention_upstream_PARAMETERS                                                       \
  INPUT(first), INPUT(second), INPUT(third), READ(store_t, to_hubs), INPUT(grad_sums),           \
      INPUT(means), READ(real, scores), OUTPUT(total), OUTPUT(upstream), WRITE(real, queries),   \
      OUTPUT(grad_projected), REAL(output_slope), INDEX(samples), INDEX(nodes), INDEX(channels), \
      INDEX(hubs), INDEX(team), INDEX(group)
SIGNATURE(edge_attention_upstream)
#define edge_attention_backward_PARAMETERS                                                \
  READ(int, indices), INPUT(values), READ(real, scores), READ(store_t, graph),            \
      READ(store_t, score), INPUT(upstream), READ(real, queries), OUTPUT(grad_projected), \
      WRITE(real, graph_parts), REAL(slope), INDEX(samples), INDEX(nodes), INDEX(count),  \
      INDEX(channels), INDEX(team), INDEX(group), INDEX(part)
SIGNATURE(edge_attention_backward)

// graph_conv.cl
#define edge_softmax_PARAMETERS                                                            \
  READ(int, indices), WRITE(real, dots), WRITE(real, grads), INDEX(samples), INDEX(nodes), \
      INDEX(count)
SIGNATURE(edge_softmax)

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
