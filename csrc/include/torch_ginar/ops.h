// The fused operators. docs/operators.md gives their formulas. Masks are true where observed.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

#include "torch_ginar/backend.h"
#include "torch_ginar/edges.h"

namespace torch_ginar {

using OptionalTensor = std::optional<at::Tensor>;

// (y, mean, std)
using Normalised = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// Normalises disjoint or sliding windows of `period` steps, `dilation` apart, along `dim`. Without
// a period, a window takes the whole axis.
Normalised period_norm(const at::Tensor& x, std::optional<int64_t> period = {},
                       const OptionalTensor& mask = {}, int64_t dim = -1, bool sliding = false,
                       int64_t dilation = 1, double eps = 1e-5,
                       std::string_view backend = current_backend());

// Normalises x [..., N, C] by the observed variables, weighted by `weights` [N, N].
Normalised spatial_norm(const at::Tensor& x, const at::Tensor& weights,
                        const OptionalTensor& mask = {}, double eps = 1e-5,
                        std::string_view backend = current_backend());

// Softmax within consecutive groups of `group_size` entries along `dim`.
at::Tensor local_softmax(const at::Tensor& x, const OptionalTensor& mask = {}, int64_t dim = -1,
                         std::optional<int64_t> group_size = {},
                         std::string_view backend = current_backend());

// Softmax within the groups that `index` names for each entry, or that begin where `ptr` says.
at::Tensor local_softmax_by_index(const at::Tensor& x, const OptionalTensor& index,
                                  const OptionalTensor& ptr = {}, const OptionalTensor& mask = {},
                                  int64_t dim = -1, std::string_view backend = current_backend());

// x [..., N, Cin], weight [C, Cin], score [2, C], graph [N, N], mask [..., N] -> [..., N, C].
at::Tensor interposition_attention(const at::Tensor& x, const at::Tensor& weight,
                                   const at::Tensor& score, const OptionalTensor& graph = {},
                                   const OptionalTensor& mask = {}, double negative_slope = 0.01,
                                   std::string_view backend = current_backend(),
                                   bool activation = true, int64_t heads = 1);

// x [..., N, C], embedding [..., N, E] -> [..., N, C].
at::Tensor adaptive_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                               std::string_view backend = current_backend());

// graph [N, N] times x [..., N, C], skipping a sparse graph's zeros.
at::Tensor graph_propagate(const at::Tensor& x, const at::Tensor& graph,
                           std::string_view backend = current_backend());

// The four graph operators on edges. `graph` and `weights` have a number for each edge.
at::Tensor interposition_attention_on_edges(
    const at::Tensor& x, const at::Tensor& weight, const at::Tensor& score, const Edges& edges,
    const OptionalTensor& graph = {}, const OptionalTensor& mask = {}, double negative_slope = 0.01,
    std::string_view backend = current_backend(), bool activation = true, int64_t heads = 1);
at::Tensor adaptive_graph_conv_on_edges(const at::Tensor& x, const at::Tensor& embedding,
                                        const Edges& edges,
                                        std::string_view backend = current_backend());
Normalised spatial_norm_on_edges(const at::Tensor& x, const at::Tensor& weights, const Edges& edges,
                                 const OptionalTensor& mask = {}, double eps = 1e-5,
                                 std::string_view backend = current_backend());
at::Tensor graph_propagate_on_edges(const at::Tensor& x, const at::Tensor& graph,
                                    const Edges& edges,
                                    std::string_view backend = current_backend());

// x [..., N, Cin] times weight [C, Cin] transposed, plus each variable's own bias [N, C].
at::Tensor node_linear(const at::Tensor& x, const at::Tensor& weight,
                       const OptionalTensor& bias = {},
                       std::string_view backend = current_backend());

// Four [B, T, ...] tensors and a state [B, ...] -> (hidden, state).
std::tuple<at::Tensor, at::Tensor> gated_scan(const at::Tensor& candidate, const at::Tensor& forget,
                                              const at::Tensor& reset, const at::Tensor& skip,
                                              const OptionalTensor& state = {},
                                              std::string_view backend = current_backend());

// GinAR's attention and both graph convolutions on x [..., N, C] -> (restored, fixed, adaptive),
// which ginar_cell takes.
std::tuple<at::Tensor, at::Tensor, at::Tensor> ginar_mix(
    const at::Tensor& x, const at::Tensor& weight, const at::Tensor& score,
    const at::Tensor& source, const at::Tensor& target, const at::Tensor& conv_weight,
    const at::Tensor& conv_bias, const OptionalTensor& adjacency = {},
    const OptionalTensor& mask = {}, double negative_slope = 0.01, bool replace_missing = false,
    bool keep_masked = false, std::string_view backend = current_backend());

// GinAR's gate projection, layer norms and scan on [B, T, N, C] tensors -> (hidden, state).
std::tuple<at::Tensor, at::Tensor> ginar_cell(const at::Tensor& x, const at::Tensor& fixed,
                                              const at::Tensor& adaptive, const at::Tensor& weight,
                                              const at::Tensor& bias, const at::Tensor& norm_weight,
                                              const at::Tensor& norm_bias,
                                              const OptionalTensor& state = {}, double eps = 1e-5,
                                              std::string_view backend = current_backend());

// SCNN's gated causal convolution of nine [B, T, N, C] parts, added to the first of them.
// Also returns the parts' last `recent` steps, as [B, N, recent, 9C].
std::tuple<at::Tensor, at::Tensor> scnn_fusion(at::TensorList parts, const at::Tensor& periodic,
                                               const at::Tensor& weight, const at::Tensor& mix,
                                               const at::Tensor& mix_bias, int64_t recent = 1,
                                               std::string_view backend = current_backend());

// A whole SCNN layer on x [B, T, N, C] -> (history, future). Without `mix` the history has no
// steps.
std::tuple<at::Tensor, at::Tensor> scnn_block(
    const at::Tensor& x, const at::Tensor& graph, const at::Tensor& extrapolation,
    const at::Tensor& extrapolation_bias, const at::Tensor& weight, const at::Tensor& bias,
    const OptionalTensor& mix = {}, const OptionalTensor& mix_bias = {},
    const OptionalTensor& mask = {}, int64_t cycle = 1, bool keep_masked = false,
    std::string_view backend = current_backend());

}  // namespace torch_ginar
