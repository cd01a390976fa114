// The layers as torch::nn modules, with the parameter names of their Python twins.
#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

#include "torch_ginar/options.h"

namespace torch_ginar::nn {

class LocalSoftMaxImpl : public torch::nn::Cloneable<LocalSoftMaxImpl> {
 public:
  explicit LocalSoftMaxImpl(const LocalSoftMaxOptions& given = {});
  void reset() override;
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const OptionalTensor& mask = {});
  // Within the groups that `index` names for each entry, or that begin where `ptr` says.
  [[nodiscard]] at::Tensor by_index(const at::Tensor& x, const OptionalTensor& index,
                                    const OptionalTensor& ptr = {},
                                    const OptionalTensor& mask = {}) const;

  LocalSoftMaxOptions options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(LocalSoftMax);

class PeriodNormImpl : public torch::nn::Cloneable<PeriodNormImpl> {
 public:
  explicit PeriodNormImpl(const PeriodNormOptions& given = PeriodNormOptions());
  void reset() override;
  [[nodiscard]] Normalised forward(const at::Tensor& x, const OptionalTensor& mask = {});
  [[nodiscard]] at::Tensor inverse(const at::Tensor& y, const at::Tensor& mean,
                                   const at::Tensor& std) const;

  PeriodNormOptions options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(PeriodNorm);

class RevINImpl : public torch::nn::Cloneable<RevINImpl> {
 public:
  explicit RevINImpl(const RevINOptions& given);
  explicit RevINImpl(int64_t num_features) : RevINImpl(RevINOptions(num_features)) {}
  void reset() override;
  // x [B, T, N]. `mode` is "norm", or "denorm" to undo the last of those.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, std::string_view mode,
                                   const OptionalTensor& mask = {});

  RevINOptions options;
  at::Tensor affine_weight, affine_bias;  // undefined without `affine`
  at::Tensor mean, stdev;

 private:
  at::Tensor centre_;
};
TORCH_MODULE(RevIN);

class SpatialNormImpl : public torch::nn::Cloneable<SpatialNormImpl> {
 public:
  explicit SpatialNormImpl(const SpatialNormOptions& given);
  void reset() override;
  void reset_parameters();
  // x [..., N, C], mask [..., N]
  [[nodiscard]] Normalised forward(const at::Tensor& x, const OptionalTensor& mask = {});
  [[nodiscard]] Normalised on_edges(const at::Tensor& x, const OptionalTensor& mask,
                                    const std::optional<Edges>& edges) const;

  SpatialNormOptions options;
  at::Tensor embedding;  // undefined below three variables

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(SpatialNorm);

class InterpositionAttentionImpl : public torch::nn::Cloneable<InterpositionAttentionImpl> {
 public:
  explicit InterpositionAttentionImpl(const InterpositionAttentionOptions& given);
  InterpositionAttentionImpl(int64_t num_nodes, int64_t channels)
      : InterpositionAttentionImpl(InterpositionAttentionOptions(num_nodes, channels)) {}
  void reset() override;
  void reset_parameters();
  // x [..., N, in_channels], mask [..., N] -> [..., N, channels]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const OptionalTensor& mask = {});
  // With the caller's graph in the learned one's place: dense, or [E] beside its edges.
  [[nodiscard]] at::Tensor on_graph(const at::Tensor& x, const OptionalTensor& mask,
                                    const OptionalTensor& graph,
                                    const std::optional<Edges>& edges = {}) const;
  // [..., heads, N, N], or [..., heads, E]
  [[nodiscard]] at::Tensor attention_weights(const at::Tensor& x, const OptionalTensor& mask = {},
                                             const OptionalTensor& graph = {},
                                             const std::optional<Edges>& edges = {}) const;

  InterpositionAttentionOptions options;
  at::Tensor weight, score, source, target;  // the last two are undefined without a learned graph

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(InterpositionAttention);

class AdaptiveGraphConvImpl : public torch::nn::Cloneable<AdaptiveGraphConvImpl> {
 public:
  explicit AdaptiveGraphConvImpl(const AdaptiveGraphConvOptions& given);
  AdaptiveGraphConvImpl(int64_t num_nodes, int64_t channels)
      : AdaptiveGraphConvImpl(AdaptiveGraphConvOptions(num_nodes, channels)) {}
  void reset() override;
  void reset_parameters();
  // x [..., N, channels]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x);
  [[nodiscard]] at::Tensor on_edges(const at::Tensor& x, const std::optional<Edges>& edges) const;

  AdaptiveGraphConvOptions options;
  at::Tensor weight, embedding, embedding_weight, bias;
};
TORCH_MODULE(AdaptiveGraphConv);

class HubConvImpl : public torch::nn::Cloneable<HubConvImpl> {
 public:
  explicit HubConvImpl(const HubConvOptions& given);
  void reset() override;
  void reset_parameters();
  // x [..., N, C]
  [[nodiscard]] at::Tensor forward(const at::Tensor& x);

  HubConvOptions options;
  at::Tensor to_hubs, from_hubs;
};
TORCH_MODULE(HubConv);

class GinARLayerImpl : public torch::nn::Cloneable<GinARLayerImpl> {
 public:
  explicit GinARLayerImpl(GinARLayerOptions given);
  void reset() override;
  void reset_parameters();
  // Module's own would cast the edge lists too.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  using Module::to;
  // x [B, T, N, C], mask [B, T, N], state [B, N, C], adjacency [N, N] -> (hidden, state)
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x,
                                                           const OptionalTensor& mask = {},
                                                           const OptionalTensor& state = {},
                                                           const OptionalTensor& adjacency = {});
  // For a layer on edges, `adjacency` may also be [E] or [B, E] beside adjacency_index [2, E]. A
  // layer for kAnyNodes needs those edges, and takes them for all of its graphs.
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> on_graph(
      const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& state,
      const OptionalTensor& adjacency, const std::optional<Edges>& adjacency_index);

  GinARLayerOptions options;
  InterpositionAttention attention{nullptr};
  AdaptiveGraphConv graph_conv{nullptr};
  at::Tensor weight, bias, norm_weight, norm_bias;
  // On edges, these take the place of graph_conv and of the attention's learned graph.
  HubConv hub_conv{nullptr};
  at::Tensor edge_index, edge_scores;
  SortedBuffer sorted_edges;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())},
                           {2, torch::nn::AnyValue(OptionalTensor())},
                           {3, torch::nn::AnyValue(OptionalTensor())})
};
TORCH_MODULE(GinARLayer);

class SCNNLayerImpl : public torch::nn::Cloneable<SCNNLayerImpl> {
 public:
  explicit SCNNLayerImpl(const SCNNLayerOptions& given);
  void reset() override;
  void reset_parameters();
  // Module's own would cast the edge lists too.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  using Module::to;
  // x [B, T, N, C], mask [B, T, N] -> (history [B, T, N, C], future [B, horizon, N, C])
  [[nodiscard]] std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& x,
                                                           const OptionalTensor& mask = {},
                                                           bool structured_only = false);

  SCNNLayerOptions options;
  at::Tensor embedding, extrapolation, extrapolation_bias, weight, bias, mix, mix_bias;
  at::Tensor edge_index, edge_scores;  // on edges, in the embedding's place
  SortedBuffer sorted_edges;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(OptionalTensor())},
                           {2, torch::nn::AnyValue(false)})
};
TORCH_MODULE(SCNNLayer);

}  // namespace torch_ginar::nn
