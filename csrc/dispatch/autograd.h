// The autograd formula that all fused operators share.
#pragma once

#include "csrc/dispatch/execution.h"

namespace torch_ginar {

Tensors differentiable_results(const Registered& op, const Arguments& arguments);

// The backward operator's own formula: a second derivative differentiates the reference.
Tensors differentiable_gradients(const Registered& op, const Arguments& arguments);

}  // namespace torch_ginar
