// The two operators that run GinAR in few launches on a GPU. Elsewhere they are compositions.
#pragma once

#include "csrc/layers/ginar/composition.h"

namespace torch_ginar::ginar {

struct ConvWeights {
  at::Tensor weight, embedding, embedding_weight, bias;
};

struct Layer {
  AttentionWeights attention;
  ConvWeights conv;
  CellWeights cell;
  MixOptions options;
  std::string_view gate;
};

// A whole layer on x [B, T, N, C] -> (hidden, state).
std::tuple<at::Tensor, at::Tensor> block(const at::Tensor& x, const OptionalTensor& mask,
                                         const OptionalTensor& state,
                                         const OptionalTensor& adjacency, const Layer& layer,
                                         std::string_view backend);

struct DecoderWeights {
  at::Tensor hidden_weight, hidden_bias, output_weight, output_bias;
};

// x [B, N, C] -> [B, horizon, N]
at::Tensor decoder(const at::Tensor& x, const DecoderWeights& weights, std::string_view backend);
at::Tensor composed_decoder(const at::Tensor& x, const DecoderWeights& weights, double dropout);

}  // namespace torch_ginar::ginar
