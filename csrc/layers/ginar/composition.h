// A GinAR layer from smaller operators. It is the definition of the fused ones, and runs wherever
// they have no kernel.
#pragma once

#include "csrc/dispatch/arguments.h"

namespace torch_ginar::ginar {

struct AttentionWeights {
  at::Tensor weight, score, source, target;
};

// The embedding is x times `weight`, plus `bias` [N, E].
struct EmbeddingMap {
  at::Tensor weight, bias;
};

struct CellWeights {
  at::Tensor weight, bias, norm_weight, norm_bias;
};

inline constexpr double kLayerNormEps = 1e-5;

struct MixOptions {
  double negative_slope;
  bool replace_missing, keep_masked;
  // Dropout scales the entries of the attention's output that this marks, and clears the others.
  OptionalTensor dropout_mask = {};
  double dropout_scale = 1;
};

struct CellOperands {
  at::Tensor restored, fixed, adaptive;
};

CellOperands composed_mix(const at::Tensor& x, const OptionalTensor& mask,
                          const OptionalTensor& adjacency, const AttentionWeights& attention,
                          const EmbeddingMap& embedding, const MixOptions& options,
                          std::string_view backend);

// Its steps. The layers InterpositionAttention and AdaptiveGraphConv use them too.

// I + softmax(ReLU(source target))
at::Tensor learned_graph(const at::Tensor& source, const at::Tensor& target,
                         std::string_view backend);

at::Tensor after_dropout(const at::Tensor& attended, const MixOptions& options);

at::Tensor restore(const at::Tensor& x, const at::Tensor& attended, const OptionalTensor& mask,
                   bool replace_missing, bool keep_masked);

at::Tensor convolve(const at::Tensor& x, const EmbeddingMap& embedding, std::string_view backend);

// (I + D^-1/2 A D^-1/2) x; without an adjacency, x itself.
at::Tensor propagate(const at::Tensor& x, const OptionalTensor& adjacency,
                     std::string_view backend);

// D^-1/2, and 0 for a variable without neighbours.
at::Tensor degree_scales(const at::Tensor& degree);

// From the gradient of `propagate`'s result, in the accumulation type. It is rarely wanted, and a
// dense product whatever the graph.
at::Tensor adjacency_gradient(const at::Tensor& adjacency, const at::Tensor& x,
                              const at::Tensor& grad_propagated);

// From the parameters of AdaptiveGraphConv.
EmbeddingMap embedding_map(const at::Tensor& weight, const at::Tensor& embedding,
                           const at::Tensor& embedding_weight, const at::Tensor& bias);

// The candidate, forget and reset gates of ginar_cell before their activation.
struct Gates {
  at::Tensor candidate, forget, reset;
};

Gates normalised_gates(const CellOperands& operands, const CellWeights& weights, double eps);

// The two halves of a layer, each fused where the backend can. The second returns (hidden, state).
CellOperands cell_operands(const at::Tensor& x, const OptionalTensor& mask,
                           const OptionalTensor& adjacency, const AttentionWeights& attention,
                           const EmbeddingMap& embedding, const MixOptions& options,
                           std::string_view backend);
std::tuple<at::Tensor, at::Tensor> gate_and_scan(const CellOperands& operands,
                                                 const OptionalTensor& state,
                                                 const CellWeights& cell, std::string_view gate,
                                                 double eps, std::string_view backend);

}  // namespace torch_ginar::ginar
