// GinAR and SCNN exactly as their authors' code has them, with its parameter names.
#pragma once

#include <torch/arg.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>

namespace torch_ginar::models::published {

struct GinAROptions {
  GinAROptions(int64_t num_nodes, int64_t input_len, int64_t horizon)
      : num_nodes_(num_nodes), input_len_(input_len), horizon_(horizon) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, input_len);
  TORCH_ARG(int64_t, horizon);
  // As in Python, these five must be given.
  TORCH_ARG(int64_t, in_channels) = 0;
  TORCH_ARG(int64_t, channels) = 0;
  TORCH_ARG(int64_t, graph_size) = 0;
  TORCH_ARG(int64_t, layers) = 0;
  TORCH_ARG(at::Tensor, adjacency);  // [2, N, N]
  TORCH_ARG(double, dropout) = 0;
};

class GinARImpl : public torch::nn::Cloneable<GinARImpl> {
 public:
  explicit GinARImpl(GinAROptions given);
  void reset() override;
  void reset_parameters();
  // x [B, input_len, N, in_channels] -> [B, horizon, N]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x);

  GinAROptions options;
  at::Tensor adjacency;  // a buffer
};
TORCH_MODULE(GinAR);

struct SCNNOptions {
  SCNNOptions(int64_t num_nodes, int64_t input_len, int64_t horizon)
      : num_nodes_(num_nodes), input_len_(input_len), horizon_(horizon) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, input_len);
  TORCH_ARG(int64_t, horizon);
  // As in Python, these four must be given.
  TORCH_ARG(int64_t, cycle) = 0;
  TORCH_ARG(int64_t, short_period) = 0;
  TORCH_ARG(int64_t, channels) = 0;
  TORCH_ARG(int64_t, layers) = 0;
  TORCH_ARG(int64_t, kernel_size) = 2;
};

class SCNNImpl : public torch::nn::Cloneable<SCNNImpl> {
 public:
  explicit SCNNImpl(const SCNNOptions& given);
  void reset() override;
  void reset_parameters();
  // x [B, input_len, N] -> [B, horizon, N]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x);

  SCNNOptions options;
};
TORCH_MODULE(SCNN);

}  // namespace torch_ginar::models::published
