// Edge lists, as the operators on edges take them.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>

namespace torch_ginar {

// `index` is int64 [2, E], with the sources in row 0 and the targets in row 1. A plain tensor
// converts to this, and is then checked and sorted in every call.
struct Edges {
  // NOLINTNEXTLINE(google-explicit-constructor): callers pass plain tensors.
  Edges(at::Tensor index, std::optional<at::Tensor> order = {})
      : index(std::move(index)), order(std::move(order)) {}

  at::Tensor index;
  std::optional<at::Tensor> order;  // from sorted_edges
};

// Checks and sorts the edges among `nodes` variables once, for any number of calls.
Edges sorted_edges(const at::Tensor& edge_index, int64_t nodes);

// The sorted form of a module's buffer of edges. It follows the buffer through loads and moves.
class SortedBuffer {
 public:
  SortedBuffer();
  [[nodiscard]] Edges of(const at::Tensor& buffer, int64_t nodes) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace torch_ginar
