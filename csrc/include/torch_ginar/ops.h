// The fused operators. docs/operators.md gives their formulas. Masks are true where observed.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

#include "torch_ginar/backend.h"

namespace torch_ginar {

using OptionalTensor = std::optional<at::Tensor>;

// Softmax within consecutive groups of `group_size` entries along `dim`.
at::Tensor local_softmax(const at::Tensor& x, const OptionalTensor& mask = {}, int64_t dim = -1,
                         std::optional<int64_t> group_size = {},
                         std::string_view backend = current_backend());

// x [..., N, Cin], weight [C, Cin], score [2, C], graph [N, N], mask [..., N] -> [..., N, C].
at::Tensor interposition_attention(const at::Tensor& x, const at::Tensor& weight,
                                   const at::Tensor& score, const OptionalTensor& graph = {},
                                   const OptionalTensor& mask = {}, double negative_slope = 0.01,
                                   std::string_view backend = current_backend());

// x [..., N, C], embedding [..., N, E] -> [..., N, C].
at::Tensor adaptive_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                               std::string_view backend = current_backend());

// Four [B, T, ...] tensors and a state [B, ...] -> (hidden, state).
std::tuple<at::Tensor, at::Tensor> gated_scan(const at::Tensor& candidate, const at::Tensor& forget,
                                              const at::Tensor& reset, const at::Tensor& skip,
                                              const OptionalTensor& state = {},
                                              std::string_view backend = current_backend());

// GinAR's gate projection, layer norms and scan on [B, T, N, C] tensors -> (hidden, state).
std::tuple<at::Tensor, at::Tensor> ginar_cell(const at::Tensor& x, const at::Tensor& fixed,
                                              const at::Tensor& adaptive, const at::Tensor& weight,
                                              const at::Tensor& bias, const at::Tensor& norm_weight,
                                              const at::Tensor& norm_bias,
                                              const OptionalTensor& state = {}, double eps = 1e-5,
                                              std::string_view backend = current_backend());

}  // namespace torch_ginar
