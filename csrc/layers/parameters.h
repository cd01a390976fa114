// What the modules share: checks on options, and the starting values of torch_ginar/nn.
#pragma once

#include <torch/nn/init.h>
#include <torch/nn/module.h>

#include <cmath>

#include "csrc/layers/weighted_graph.h"
#include "csrc/ops/edges/edge_index.h"
#include "torch_ginar/ops.h"

namespace torch_ginar::nn {

inline void require_counts(std::initializer_list<std::pair<const char*, int64_t>> counts) {
  for (const auto& [name, value] : counts) {
    TORCH_CHECK(value >= 1, name, " must be at least 1, got ", value);
  }
}

inline void require_number(const char* name, double value, double most = INFINITY) {
  TORCH_CHECK(std::isfinite(value) && value >= 0 && value <= most, name,
              " must be finite and between 0 and ", most, ", got ", value);
}

inline void require_weights(const at::Tensor& adjacency) {
  TORCH_CHECK((adjacency.isfinite() & (adjacency >= 0)).all().item<bool>(),
              "adjacency must hold only finite, non-negative numbers");
}

inline OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

inline void init_linear(const at::Tensor& weight, const at::Tensor& bias = {}) {
  const double bound = 1 / std::sqrt(static_cast<double>(weight.size(-1)));
  torch::nn::init::uniform_(weight, -bound, bound);
  if (bias.defined()) torch::nn::init::uniform_(bias, -bound, bound);
}

// Fewer than three variables leave a graph nothing to learn.
inline at::Tensor graph_embedding(torch::nn::Module& owner, int64_t num_nodes, int64_t size) {
  return num_nodes >= 3 ? owner.register_parameter("embedding", torch::empty({num_nodes, size}))
                        : at::Tensor();
}

inline constexpr int64_t kDefaultGraphSize = 16, kDefaultHubs = 8;

// Registers a checked copy of the edges, and a score for each. Returns (edge_index, edge_scores).
inline std::pair<at::Tensor, at::Tensor> scored_edges(torch::nn::Module& owner,
                                                      const at::Tensor& edge_index,
                                                      int64_t num_nodes, int64_t graph_size) {
  check_edge_index("options", edge_index);
  check_edge_range("options", "edge_index", edge_index, num_nodes);
  TORCH_CHECK(graph_size == kDefaultGraphSize, "graph_size is for a model without edge_index");
  return {owner.register_buffer("edge_index", edge_index.cpu().clone(at::MemoryFormat::Contiguous)),
          owner.register_parameter("edge_scores", torch::zeros({edge_index.size(1)}))};
}

inline OptionalEdges edges_of(const at::Tensor& buffer, const SortedBuffer& sorted, int64_t nodes) {
  return buffer.defined() ? OptionalEdges(sorted.of(buffer, nodes)) : std::nullopt;
}

// Module::to, after which the module's own int64 buffers get their values back.
void cast_but_for_indices(torch::nn::Module& module, const auto&... arguments) {
  std::vector<std::pair<at::Tensor, at::Tensor>> kept;
  for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) {
    if (buffer.scalar_type() == at::kLong) kept.emplace_back(buffer, buffer.detach());
  }
  module.Module::to(arguments...);
  for (const auto& [buffer, before] : kept) buffer.set_data(before.to(buffer.device()));
}

inline void init_graph_embedding(const at::Tensor& embedding) {
  if (!embedding.defined()) return;
  torch::nn::init::normal_(embedding, 0, 1 / std::sqrt(static_cast<double>(embedding.size(1))));
}

}  // namespace torch_ginar::nn
