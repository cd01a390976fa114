// A GinAR layer from the general operators. It is the definition of ginar_mix, and runs wherever
// that has no kernel or dropout has to come in between.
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

struct MixOptions {
  double negative_slope;
  bool replace_missing, keep_masked;
  double dropout = 0;  // of the attention's output
};

struct CellOperands {
  at::Tensor restored, fixed, adaptive;
};

CellOperands composed_mix(const at::Tensor& x, const OptionalTensor& mask,
                          const OptionalTensor& adjacency, const AttentionWeights& attention,
                          const EmbeddingMap& embedding, const MixOptions& options,
                          std::string_view backend);

// Its steps. The first and the third are also the layers InterpositionAttention and
// AdaptiveGraphConv.

// On the graph I + softmax(ReLU(source target)).
at::Tensor attend(const at::Tensor& x, const OptionalTensor& mask, const AttentionWeights& weights,
                  double negative_slope, std::string_view backend);

at::Tensor restore(const at::Tensor& x, const at::Tensor& attended, const OptionalTensor& mask,
                   bool replace_missing, bool keep_masked);

at::Tensor convolve(const at::Tensor& x, const EmbeddingMap& embedding, std::string_view backend);

// (I + D^-1/2 A D^-1/2) x; without an adjacency, x itself.
at::Tensor propagate(const at::Tensor& x, const OptionalTensor& adjacency,
                     std::string_view backend);

// D^-1/2, and 0 for a variable without neighbours.
at::Tensor degree_scales(const at::Tensor& adjacency);

// The candidate, forget and reset gates of ginar_cell before their activation.
struct Gates {
  at::Tensor candidate, forget, reset;
};

Gates normalised_gates(const CellOperands& operands, const CellWeights& weights, double eps);

}  // namespace torch_ginar::ginar
