// From a caller's edges to the lists that the kernels walk.
#pragma once

#include "csrc/dispatch/operator.h"

namespace torch_ginar {

// The input `<name>_index`, in the order that `<name>_order` gives. Without one it is sorted now.
kernels::EdgeList read_edges(Session& session, const Arguments& arguments,
                             const std::string& name = "edge");

// Sets the input `edge_order`, if it is None.
void add_edge_order(Arguments& arguments);

// As sorted_edges, but through the dispatcher, so that it can be traced.
Edges with_order(const Edges& edges, const c10::SymInt& nodes);

}  // namespace torch_ginar
