// A caller's edge_index [2, E]: its checks, and the formulas' steps along it.
#pragma once

#include "csrc/ops/edges/sorting.h"

namespace torch_ginar {

// Throws unless it is int64 [2, E].
void check_edge_index(std::string_view caller, const at::Tensor& edge_index);

// Checks the shapes of x, of `<name>_index` and its order and, if it is named, of the input with a
// weight for each edge.
void check_edge_shapes(const Arguments& arguments, std::string_view weights = {},
                       const std::string& name = "edge");

// The inputs `<name>_index` and `<name>_order`.
Edges given_edges(const Arguments& arguments, const std::string& name = "edge");

// Throws for an index out of range, unless the tensor is only being traced.
void check_edge_range(std::string_view caller, std::string_view name, const at::Tensor& edge_index,
                      const c10::SymInt& nodes);

// Row 0 has the sources, and row 1 the targets.
class EdgeIndex {
 public:
  // It checks their range.
  EdgeIndex(std::string_view caller, const at::Tensor& edge_index, c10::SymInt nodes);
  explicit EdgeIndex(const Arguments& arguments)
      : EdgeIndex(arguments.schema().name(), arguments.tensor("edge_index"),
                  arguments.tensor("x").sym_size(-2)) {}

  // From [..., N, C] to [..., E, C].
  [[nodiscard]] at::Tensor at_sources(const at::Tensor& rows) const {
    return rows.index_select(-2, sources_);
  }
  [[nodiscard]] at::Tensor at_targets(const at::Tensor& rows) const {
    return rows.index_select(-2, targets_);
  }
  // From [..., E, C] to [..., N, C].
  [[nodiscard]] at::Tensor sum_into_targets(const at::Tensor& terms) const;
  // For each edge, the constant to subtract before exp: its target's top score, or else 0.
  [[nodiscard]] at::Tensor softmax_shift(const at::Tensor& scores) const;

 private:
  at::Tensor sources_, targets_;
  c10::SymInt nodes_;
};

// From the arguments of interposition_attention_on_edges, which other operators have too.
kernels::EdgeAttentionInputs read_edge_attention(Session& session, const Arguments& arguments);

}  // namespace torch_ginar
