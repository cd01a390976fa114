// The arithmetic of the layers that normalise. docs/operators.md describes their arguments.
#pragma once

#include "csrc/layers/composite.h"
#include "csrc/layers/weighted_graph.h"

namespace torch_ginar::functional {

Normalised spatial_norm_layer(const at::Tensor& x, const OptionalTensor& mask,
                              const OptionalEdges& edges, const OptionalTensor& embedding,
                              int64_t nodes, double eps, std::string_view backend);

at::Tensor period_norm_inverse(const at::Tensor& y, const at::Tensor& mean, const at::Tensor& std,
                               std::optional<int64_t> period, int64_t dim, bool sliding,
                               int64_t dilation);

// Returns (y, mean, std, centre). The centre is the mean, or else each variable's last value.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> revin_norm(
    const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& weight,
    const OptionalTensor& bias, int64_t features, double eps, bool subtract_last,
    std::string_view backend);

at::Tensor revin_denorm(const at::Tensor& y, const at::Tensor& centre, const at::Tensor& std,
                        const OptionalTensor& weight, const OptionalTensor& bias, double eps);

}  // namespace torch_ginar::functional
