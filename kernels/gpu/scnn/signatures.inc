// What the kernels of this folder take. kernels/gpu/core/parameters.h says how to read it.

// NOLINTBEGIN(readability-identifier-naming): a launch's struct has its kernel's name.
// backward.cl
#define scnn_gates_backward_PARAMETERS                                                        \
  SCNN_LAYER, READ(real, grad_products), READ(store_t, grad_future), WRITE(real, grad_gates), \
      WRITE(real, phase_sums), INDEX(gates_start)
SIGNATURE(scnn_gates_backward)
#define scnn_weight_backward_PARAMETERS                                               \
  SCNN_LAYER, READ(real, future), READ(store_t, future_bias), READ(real, grad_gates), \
      WRITE(real, weight_parts), WRITE(real, bias_parts), INDEX(tiles), INDEX(run_tiles)
SIGNATURE(scnn_weight_backward)
#define scnn_future_backward_PARAMETERS \
  SCNN_LAYER, READ(real, grad_gates), READ(store_t, weight), WRITE(real, grad_future)
SIGNATURE(scnn_future_backward)
#define scnn_history_backward_PARAMETERS                                             \
  SCNN_LAYER, READ(real, grad_gates), READ(store_t, weight), READ(real, grad_tails), \
      WRITE(real, sent), WRITE(real, factors)
SIGNATURE(scnn_history_backward)

// forward.cl
#define scnn_periodic_PARAMETERS                                                  \
  SCNN_LAYER, READ(store_t, graph), READ(int, edge_indices), WRITE(real, lifted), \
      INDEX(lifted_stride), INDEX(edge_count)
SIGNATURE(scnn_periodic)
#define scnn_short_term_PARAMETERS SCNN_LAYER, WRITE(real, powers)
SIGNATURE(scnn_short_term)
#define scnn_tails_PARAMETERS SCNN_LAYER, WRITE(real, tails)
SIGNATURE(scnn_tails)
#define scnn_gates_PARAMETERS                                                           \
  SCNN_LAYER, READ(real, future), READ(store_t, future_bias), READ(store_t, weight),    \
      READ(store_t, bias), WRITE(real, saved), WRITE(store_t, out), INDEX(gates_start), \
      INDEX(run_steps)
SIGNATURE(scnn_gates)

// graph.cl
#define similarity_forward_PARAMETERS \
  READ(store_t, embedding), WRITE(real, weights), WRITE(store_t, graph), INDEX(nodes), INDEX(rank)
SIGNATURE(similarity_forward)
#define similarity_scores_backward_PARAMETERS                                                  \
  READ(store_t, embedding), READ(store_t, grad_graph), WRITE(real, grad_scores), INDEX(nodes), \
      INDEX(rank)
SIGNATURE(similarity_scores_backward)
#define similarity_backward_PARAMETERS                                  \
  READ(store_t, embedding), READ(real, grad_scores), WRITE(real, both), \
      WRITE(store_t, grad_embedding), INDEX(nodes), INDEX(rank)
SIGNATURE(similarity_backward)

// on_edges.cl
#define scnn_edge_moments_PARAMETERS                                                          \
  SCNN_LAYER, READ(int, indices), READ(real, lifted), READ(real, powers), WRITE(real, saved), \
      INDEX(count)
SIGNATURE(scnn_edge_moments)
#define scnn_edge_weights_backward_PARAMETERS                              \
  SCNN_LAYER, READ(int, indices), READ(real, powers), READ(real, factors), \
      WRITE(real, grad_lifted), INDEX(count)
SIGNATURE(scnn_edge_weights_backward)

// temporal_backward.cl
#define scnn_short_term_backward_PARAMETERS \
  SCNN_LAYER, READ(real, powers), READ(real, spread_back), WRITE(real, sent)
SIGNATURE(scnn_short_term_backward)
#define scnn_seasonal_backward_PARAMETERS                                      \
  SCNN_LAYER, READ(store_t, weight), READ(real, phase_sums), READ(real, sent), \
      WRITE(real, grad_long), WRITE(real, long_terms)
SIGNATURE(scnn_seasonal_backward)
#define scnn_inputs_backward_PARAMETERS                                               \
  SCNN_LAYER, READ(store_t, graph), READ(int, edge_indices), READ(real, grad_lifted), \
      READ(store_t, grad_history), READ(real, sent), READ(real, grad_long),           \
      READ(real, long_terms), WRITE(store_t, grad_graph), WRITE(store_t, grad_x),     \
      INDEX(edge_count)
SIGNATURE(scnn_inputs_backward)
// NOLINTEND(readability-identifier-naming)
