// The steps of ginar_mix that are not operators of their own.
#pragma once

#include "csrc/ops/arguments.h"

namespace torch_ginar {

// I + softmax(ReLU(source target))
at::Tensor learned_graph(const at::Tensor& source, const at::Tensor& target,
                         std::string_view backend);

// I + D^-1/2 A D^-1/2, where a variable without neighbours keeps only itself.
at::Tensor propagation_matrix(const at::Tensor& adjacency);

// Combines a layer's input with its attention output.
at::Tensor ginar_restore(const at::Tensor& x, const at::Tensor& attended,
                         const OptionalTensor& mask, bool replace_missing, bool keep_masked);

}  // namespace torch_ginar
