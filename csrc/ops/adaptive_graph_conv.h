#pragma once

#include "torch_ginar/ops.h"

namespace torch_ginar {

// x + softmax(ReLU(embedding embedding^T))^T x: each variable shares itself out among the others.
at::Tensor transposed_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                                 std::string_view backend);

}  // namespace torch_ginar
