// Options for the layers and models. Names and defaults are those of the Python constructors.
#pragma once

#include <torch/arg.h>

#include <string>

#include "torch_ginar/ops.h"

namespace torch_ginar {

// As `num_nodes` of AdaptiveGraphConv, GinARLayer and GinAR, it is Python's None: nothing is
// learned for each variable, and any number of them will do.
inline constexpr int64_t kAnyNodes = -1;

}  // namespace torch_ginar

namespace torch_ginar::nn {

struct LocalSoftMaxOptions {
  TORCH_ARG(int64_t, dim) = -1;
  TORCH_ARG(std::optional<int64_t>, group_size);
};

struct PeriodNormOptions {
  explicit PeriodNormOptions(std::optional<int64_t> period = {}) : period_(period) {}
  TORCH_ARG(std::optional<int64_t>, period);
  TORCH_ARG(int64_t, dim) = -1;
  TORCH_ARG(bool, sliding) = false;
  TORCH_ARG(int64_t, dilation) = 1;
  TORCH_ARG(double, eps) = 1e-5;
};

struct RevINOptions {
  explicit RevINOptions(int64_t num_features) : num_features_(num_features) {}
  TORCH_ARG(int64_t, num_features);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, affine) = true;
  TORCH_ARG(bool, subtract_last) = false;
};

struct SpatialNormOptions {
  explicit SpatialNormOptions(int64_t num_nodes) : num_nodes_(num_nodes) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(double, eps) = 1e-5;
};

struct InterpositionAttentionOptions {
  InterpositionAttentionOptions(int64_t num_nodes, int64_t channels)
      : num_nodes_(num_nodes), channels_(channels) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, channels);
  TORCH_ARG(std::optional<int64_t>, in_channels);
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(double, negative_slope) = 0.01;
  TORCH_ARG(int64_t, heads) = 1;
  TORCH_ARG(int64_t, node_dim) = -2;
  TORCH_ARG(int64_t, channel_dim) = -1;
  TORCH_ARG(bool, activation) = true;
  TORCH_ARG(bool, prior) = false;
  TORCH_ARG(bool, learns_graph) = true;

 public:
  // Python's num_nodes=None: it learns no graph, and takes any number of variables.
  static InterpositionAttentionOptions for_any_nodes(int64_t channels) {
    return InterpositionAttentionOptions(0, channels).learns_graph(false);
  }
};

struct AdaptiveGraphConvOptions {
  AdaptiveGraphConvOptions(int64_t num_nodes, int64_t channels)
      : num_nodes_(num_nodes), channels_(channels) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, channels);
  TORCH_ARG(int64_t, graph_size) = 16;
};

struct HubConvOptions {
  explicit HubConvOptions(int64_t num_nodes) : num_nodes_(num_nodes) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, hubs) = 8;
};

struct GinARLayerOptions {
  GinARLayerOptions(int64_t num_nodes, int64_t channels)
      : num_nodes_(num_nodes), channels_(channels) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, channels);
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(std::string, gate) = "sigmoid";
  TORCH_ARG(bool, replace_missing) = false;
  TORCH_ARG(bool, keep_masked) = false;
  TORCH_ARG(double, dropout) = 0;
  TORCH_ARG(OptionalTensor, edge_index);
  TORCH_ARG(int64_t, hubs) = num_nodes_ == kAnyNodes ? 0 : 8;
};

struct SCNNLayerOptions {
  SCNNLayerOptions(int64_t num_nodes, int64_t horizon, int64_t cycle)
      : num_nodes_(num_nodes), horizon_(horizon), cycle_(cycle) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, horizon);
  TORCH_ARG(int64_t, cycle);
  TORCH_ARG(int64_t, short_period) = 8;
  TORCH_ARG(int64_t, channels) = 8;
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(bool, last) = false;
  TORCH_ARG(bool, keep_masked) = false;
  TORCH_ARG(OptionalTensor, edge_index);
};

}  // namespace torch_ginar::nn

namespace torch_ginar::models {

struct GinAROptions {
  GinAROptions(int64_t num_nodes, int64_t horizon) : num_nodes_(num_nodes), horizon_(horizon) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, horizon);
  TORCH_ARG(int64_t, in_channels) = 1;
  TORCH_ARG(int64_t, channels) = 16;
  TORCH_ARG(int64_t, layers) = 2;
  TORCH_ARG(OptionalTensor, adjacency);
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(int64_t, head_size) = 64;
  TORCH_ARG(std::string, gate) = "sigmoid";
  TORCH_ARG(bool, replace_missing) = false;
  TORCH_ARG(double, dropout) = 0;
  TORCH_ARG(OptionalTensor, edge_index);
  TORCH_ARG(int64_t, hubs) = num_nodes_ == kAnyNodes ? 0 : 8;
  TORCH_ARG(int64_t, patch) = 1;
  // Python learns an adjacency that is given as a Parameter.
  TORCH_ARG(bool, learns_adjacency) = false;
};

struct SCNNOptions {
  SCNNOptions(int64_t num_nodes, int64_t input_len, int64_t horizon, int64_t cycle)
      : num_nodes_(num_nodes), input_len_(input_len), horizon_(horizon), cycle_(cycle) {}
  TORCH_ARG(int64_t, num_nodes);
  TORCH_ARG(int64_t, input_len);
  TORCH_ARG(int64_t, horizon);
  TORCH_ARG(int64_t, cycle);
  TORCH_ARG(int64_t, short_period) = 8;
  TORCH_ARG(int64_t, channels) = 8;
  TORCH_ARG(int64_t, layers) = 2;
  TORCH_ARG(int64_t, graph_size) = 16;
  TORCH_ARG(bool, probabilistic) = false;
  TORCH_ARG(double, regulariser) = 0;
  TORCH_ARG(double, eps) = 1e-20;
  TORCH_ARG(OptionalTensor, edge_index);
};

}  // namespace torch_ginar::models
