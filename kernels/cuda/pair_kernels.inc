// Included once for each width, each time into its own namespace.
// clang-format off
#include "kernels/gpu/core/pairs.cl"
#include "kernels/gpu/ops/adaptive_graph_conv.cl"
#include "kernels/gpu/ops/interposition_attention.cl"
#if WIDTH == 16
#include "kernels/gpu/ginar/backward.cl"
#endif
// clang-format on

void add_to(Table& table) {
  table.insert({ENTRY(attention_forward), ENTRY(attention_backward_values),
                ENTRY(graph_conv_forward), ENTRY(graph_conv_backward)});
#if WIDTH == 16
  table.insert({ENTRY(attention_upstream), ENTRY(attention_backward_pairs),
                ENTRY(graph_conv_upstream), ENTRY(ginar_gates_backward),
                ENTRY(ginar_restore_backward)});
#endif
}
#undef WIDTH
