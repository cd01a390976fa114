// A kernel takes one graph and one attention head. A call with several runs it once for each. That
// loop lies below the dispatcher, so a traced program holds one call whatever its batch.
#pragma once

#include "csrc/dispatch/execution.h"

namespace torch_ginar {

// Both return false, and do nothing, for a call that one run of the kernel serves.
bool fill_results_in_turn(const Registered& op, const Arguments& arguments, const Tensors& results);
bool fill_gradients_in_turn(const Registered& op, const Arguments& arguments,
                            const Tensors& gradients);

}  // namespace torch_ginar
