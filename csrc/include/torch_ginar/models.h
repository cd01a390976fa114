// GinAR and SCNN as torch::nn modules. Masks default to "not NaN".
#pragma once

#include <torch/nn/modules/container/modulelist.h>

#include "torch_ginar/nn.h"

namespace torch_ginar::models {

class GinARImpl : public torch::nn::Cloneable<GinARImpl> {
 public:
  explicit GinARImpl(GinAROptions given);
  GinARImpl(int64_t num_nodes, int64_t horizon) : GinARImpl(GinAROptions(num_nodes, horizon)) {}
  void reset() override;
  void reset_parameters();
  // Module's own would cast the edge lists too.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  using Module::to;

  // x [B, T, N] or [B, T, N, in_channels], mask [B, T, N] -> [B, horizon, N]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const OptionalTensor& mask = {});
  // Continues from state [layers, B, N, channels] -> (forecast, state)
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> step(const at::Tensor& x,
                                                        const OptionalTensor& mask = {},
                                                        const OptionalTensor& state = {});
  // The same for a model with kAnyNodes. `graph` is [E] or [B, E], and by default ones.
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> on_graph(const at::Tensor& x,
                                                            const OptionalTensor& mask,
                                                            const std::optional<Edges>& edges,
                                                            const OptionalTensor& graph = {},
                                                            const OptionalTensor& state = {});

  GinAROptions options;
  torch::nn::ModuleList layers{nullptr};
  at::Tensor input_weight, embedding, hidden_weight, hidden_bias, output_weight, output_bias;
  // Undefined without a graph. On edges they are [E] and [2, E], and otherwise the first alone is
  // there, as [N, N].
  at::Tensor adjacency;
  at::Tensor adjacency_index;
  SortedBuffer sorted_adjacency;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(GinAR);

// Each [B, input_len, N]. They add up to the input.
struct Components {
  at::Tensor long_term, seasonal, short_term, co_evolving, residual;
};

class SCNNImpl : public torch::nn::Cloneable<SCNNImpl> {
 public:
  explicit SCNNImpl(const SCNNOptions& given);
  void reset() override;
  void reset_parameters();

  // x [B, input_len, N], mask [B, input_len, N] -> [B, horizon, N]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const OptionalTensor& mask = {});
  // (mean, scale) of a probabilistic model.
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> distribution(const at::Tensor& x,
                                                                const OptionalTensor& mask = {});
  // Squared error or Gaussian likelihood, with the regulariser, over the targets that are not NaN.
  [[nodiscard]] at::Tensor loss(const at::Tensor& x, const at::Tensor& target,
                                const OptionalTensor& mask = {});
  [[nodiscard]] Components decompose(const at::Tensor& x, const OptionalTensor& mask = {});

  SCNNOptions options;
  torch::nn::ModuleList layers{nullptr};
  at::Tensor input_weight, input_bias, output_weight, output_bias;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})

 private:
  std::vector<at::Tensor> forecast_pass(const at::Tensor& x, const OptionalTensor& mask,
                                        bool structured_only);
};
TORCH_MODULE(SCNN);

}  // namespace torch_ginar::models
