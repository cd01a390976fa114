// The arithmetic of SCNN and its layers. docs/models.md gives the formulas.
#pragma once

#include "csrc/layers/composite.h"
#include "csrc/layers/scnn/composition.h"

namespace torch_ginar::functional {

// What a layer's graph is made from: an embedding, or edges with a score each, or neither.
struct GraphParameters {
  OptionalTensor embedding, edge_scores = {};
  OptionalEdges edges = {};
};

// Returns (history, future). Without `mix`, the history is x itself and is not computed.
TensorPair scnn_layer(const at::Tensor& x, const OptionalTensor& mask, const GraphParameters& graph,
                      const at::Tensor& extrapolation, const at::Tensor& extrapolation_bias,
                      const at::Tensor& weight, const at::Tensor& bias, const OptionalTensor& mix,
                      const OptionalTensor& mix_bias, int64_t nodes, int64_t cycle,
                      bool structured_only, bool keep_masked, std::string_view backend);

// Returns (features [B, T, N, C], mask [B, T, N], and each window's mean and std [B, 1, N]).
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> scnn_encode(
    const at::Tensor& x, const OptionalTensor& mask, const at::Tensor& weight,
    const at::Tensor& bias, int64_t nodes, int64_t input_len, double eps, std::string_view backend);

// From every layer's future to [mean] or [mean, scale], each [B, horizon, N].
std::vector<at::Tensor> scnn_decode(at::TensorList futures, const at::Tensor& mean,
                                    const at::Tensor& std, const at::Tensor& weight,
                                    const at::Tensor& bias);

// Each target's loss, and 0 for NaN. A pass is [mean], for the squared or the absolute error, or
// [mean, scale], for the Gaussian negative log-likelihood. `structured` is the regulariser's pass,
// and may be empty.
at::Tensor scnn_target_losses(const at::Tensor& target, at::TensorList forecast,
                              at::TensorList structured, double regulariser, bool absolute);

// Their mean over the targets that exist, with the squared error.
at::Tensor scnn_loss(const at::Tensor& target, at::TensorList forecast, at::TensorList structured,
                     double regulariser);

// Long-term, seasonal, short-term, co-evolving and residual parts that add up to x [B, T, N].
std::vector<at::Tensor> scnn_decompose(const at::Tensor& x, const OptionalTensor& mask,
                                       const GraphParameters& graph, int64_t nodes,
                                       int64_t input_len, int64_t cycle, int64_t short_period,
                                       double eps, std::string_view backend);

}  // namespace torch_ginar::functional
