// Calls whose samples have graphs of their own. The loop over those lies below the dispatcher, so a
// traced program holds one call whatever its batch.
#pragma once

#include "csrc/dispatch/execution.h"

namespace torch_ginar {

bool has_graph_per_sample(const Registered& op, const Arguments& arguments);

// These fill tensors that are already allocated.
void fill_results_by_graph(const Registered& op, Arguments arguments, const Tensors& results);
void fill_gradients_by_graph(const Registered& op, Arguments arguments, const Tensors& gradients);

}  // namespace torch_ginar
