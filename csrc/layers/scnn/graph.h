// The graph on which SCNN compares a variable with the others.
#pragma once

#include "torch_ginar/ops.h"

namespace torch_ginar {

// softmax(E E^T) without its diagonal. Fewer than three variables leave nothing to learn; then
// there is no embedding, and x gives the type and the device.
at::Tensor coevolving_graph(const OptionalTensor& embedding, const at::Tensor& x, int64_t nodes,
                            std::string_view backend);

}  // namespace torch_ginar
