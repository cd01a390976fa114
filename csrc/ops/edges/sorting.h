// From a caller's edges to the lists that the kernels walk.
#pragma once

#include "csrc/dispatch/operator.h"

namespace torch_ginar {

// The input `<name>_index`, in the order that `<name>_order` gives. Without one it is sorted now.
kernels::EdgeList read_edges(Session& session, const Arguments& arguments,
                             const std::string& name = "edge");

}  // namespace torch_ginar
