// The arithmetic of GinAR and its layers. docs/models.md gives the formulas.
#pragma once

#include "csrc/layers/composite.h"
#include "csrc/layers/ginar/block.h"
#include "csrc/layers/weighted_graph.h"

namespace torch_ginar::functional {

void check_sequences(const at::Tensor& x);
void check_adjacency(const at::Tensor& adjacency, const at::Tensor& x);

// Draws the dropout's mask.
ginar::MixOptions with_dropout(ginar::MixOptions options, const at::Tensor& x, double dropout);

// Without `embedding`, nothing belongs to a variable.
at::Tensor adaptive_graph_conv_layer(const at::Tensor& x, const OptionalEdges& edges,
                                     const at::Tensor& weight, const OptionalTensor& embedding,
                                     const OptionalTensor& embedding_weight, const at::Tensor& bias,
                                     std::string_view backend);

// Returns (hidden, state).
TensorPair ginar_layer(const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& state,
                       const OptionalTensor& adjacency, ginar::Layer layer, double dropout,
                       std::string_view backend);

// Returns (features [B, T / patch, N, C], mask [B, T / patch, N]), with the quotient rounded up.
TensorPair ginar_encode(const at::Tensor& x, const OptionalTensor& mask, const at::Tensor& weight,
                        const OptionalTensor& embedding, int64_t patch, std::string_view backend);

// From every layer's hidden sequence to the forecast [B, horizon, N].
at::Tensor ginar_decode(at::TensorList hidden, const at::Tensor& hidden_weight,
                        const at::Tensor& hidden_bias, const at::Tensor& output_weight,
                        const at::Tensor& output_bias, double dropout, bool training,
                        std::string_view backend);

}  // namespace torch_ginar::functional
