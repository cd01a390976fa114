#pragma once

#include "csrc/ops/arguments.h"

namespace torch_ginar {

// The candidate, forget and reset gates of ginar_cell before their activation, in ATen.
Tensors normalised_gates(const at::Tensor& fixed, const at::Tensor& adaptive,
                         const at::Tensor& weight, const at::Tensor& bias,
                         const at::Tensor& norm_weight, const at::Tensor& norm_bias, double eps);

}  // namespace torch_ginar
