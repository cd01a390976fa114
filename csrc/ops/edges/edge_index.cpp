#include "csrc/ops/edges/edge_index.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "csrc/ops/formulas.h"

namespace torch_ginar {

void check_edge_index(std::string_view caller, const at::Tensor& edge_index) {
  TORCH_CHECK(
      edge_index.scalar_type() == at::kLong && edge_index.dim() == 2 && edge_index.sym_size(0) == 2,
      caller, ": edge_index must be int64 [2, E], got ", edge_index.dtype(), " ",
      edge_index.sym_sizes());
}

void check_edge_shapes(const Arguments& arguments, std::string_view weights,
                       const std::string& name) {
  arguments.require_dims("x", 2, "[..., N, C]");
  const at::Tensor edge_index = arguments.tensor(name + "_index");
  arguments.require(edge_index.dim() == 2 && edge_index.sym_size(0) == 2, name,
                    "_index must be [2, E], got shape ", edge_index.sym_sizes());
  if (!weights.empty()) arguments.require_shape(weights, {edge_index.sym_size(1)});
  if (const OptionalTensor order = arguments.optional(name + "_order")) {
    const c10::SymInt nodes = arguments.tensor("x").sym_size(-2);
    arguments.require(
        order->dim() == 1 &&
            order->sym_size(0) == kernels::edge_order_size(nodes, edge_index.sym_size(1)),
        name, "_index was sorted for another number of variables than the ", nodes, " of x");
  }
}

Edges given_edges(const Arguments& arguments, const std::string& name) {
  return {arguments.tensor(name + "_index"), arguments.optional(name + "_order")};
}

void check_edge_range(std::string_view caller, std::string_view name, const at::Tensor& edge_index,
                      const c10::SymInt& nodes) {
  if (at::isTensorSubclassLike(edge_index) || edge_index.is_meta()) return;
  const at::Tensor is_outside = (edge_index < 0) | (edge_index >= nodes.expect_int());
  if (!is_outside.any().item<bool>()) return;
  const at::Tensor place = is_outside.nonzero()[0];
  const auto row = place[0].item<int64_t>();
  const auto column = place[1].item<int64_t>();
  TORCH_CHECK(false, caller, ": ", name, "[", row, ", ", column, "] is ",
              edge_index[row][column].item<int64_t>(), ", but x has ", nodes,
              " variables, numbered from 0");
}

EdgeIndex::EdgeIndex(std::string_view caller, const at::Tensor& edge_index, c10::SymInt nodes)
    : sources_(edge_index[0]), targets_(edge_index[1]), nodes_(std::move(nodes)) {
  check_edge_range(caller, "edge_index", edge_index, nodes_);
}

at::Tensor EdgeIndex::sum_into_targets(const at::Tensor& terms) const {
  return terms.new_zeros_symint(shape_of(terms, 2, {nodes_, terms.sym_size(-1)}))
      .index_add(-2, targets_, terms);
}

at::Tensor EdgeIndex::softmax_shift(const at::Tensor& scores) const {
  const at::Tensor tops =
      scores.detach()
          .new_full_symint(shape_of(scores, 2, {nodes_, 1}), kMinusInfinity)
          .scatter_reduce(-2, targets_.unsqueeze(-1).expand_as(scores), scores.detach(), "amax");
  return at_targets(at::where(tops == kMinusInfinity, 0, tops));
}

}  // namespace torch_ginar
