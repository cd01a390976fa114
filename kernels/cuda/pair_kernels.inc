// Included once per WIDTH, each time into its own namespace.
// clang-format off
#include "kernels/gpu/core/pairs.cl"
#include "kernels/gpu/ops/adaptive_graph_conv.cl"
#include "kernels/gpu/ops/interposition_attention.cl"
#include "kernels/gpu/ops/spatial_norm.cl"
// clang-format on

Table table() {
  return {ENTRY(attention_forward),        ENTRY(attention_upstream),
          ENTRY(attention_backward_keys),  ENTRY(attention_backward_queries),
          ENTRY(attention_backward_graph), ENTRY(graph_conv_forward),
          ENTRY(graph_conv_upstream),      ENTRY(graph_conv_backward),
          ENTRY(spatial_forward),          ENTRY(spatial_terms),
          ENTRY(spatial_backward_values),  ENTRY(spatial_backward_weights)};
}
