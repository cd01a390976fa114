// The attention's weights in ATen, for both operators' references and for a layer's inspection.
#pragma once

#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {

class AttentionFormula {
 public:
  // `mask` is [..., N], or undefined.
  AttentionFormula(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& score,
                   const at::Tensor& mask, double slope)
      : rows_(mask.defined() ? mask.unsqueeze(-1) : mask),
        values_(at::linear(zero_where_masked(x, rows_), weight)),
        as_query_(values_.matmul(score[0]).unsqueeze(-1)),
        as_key_(values_.matmul(score[1]).unsqueeze(-1)),
        slope_(slope) {}

  // h, [..., N, C]
  [[nodiscard]] const at::Tensor& values() const { return values_; }

  // Before the division by each row's total: [..., N, N], for a graph that broadcasts to it.
  [[nodiscard]] at::Tensor dense_weights(const OptionalTensor& graph) const {
    return weigh(as_query_ + as_key_.mT(), graph, rows_.defined() ? rows_.mT() : rows_,
                 softmax_shift);
  }

  // The same as [..., E, 1], for a graph that broadcasts to [..., E].
  [[nodiscard]] at::Tensor edge_weights(const OptionalTensor& graph, const EdgeIndex& edges) const {
    return weigh(edges.at_targets(as_query_) + edges.at_sources(as_key_),
                 graph ? OptionalTensor(graph->unsqueeze(-1)) : graph,
                 rows_.defined() ? edges.at_sources(rows_) : rows_,
                 [&](const at::Tensor& ranks) { return edges.softmax_shift(ranks); });
  }

 private:
  at::Tensor weigh(const at::Tensor& pairs, const OptionalTensor& graph, const at::Tensor& keys,
                   const auto& shift_of) const {
    const at::Tensor scores = at::leaky_relu(pairs, slope_);
    const at::Tensor edges =
        zero_where_masked(graph ? *graph : at::ones({}, pairs.options()), keys);
    return with_limits(pairs, [&](auto limits) {
      const at::Tensor ranks = at::where(edges < limits.kFaint, scores - limits.kLogLift, scores);
      const at::Tensor shift = shift_of(at::where(edges != 0, ranks, kMinusInfinity));
      return edges * (scores - shift).clamp_max(limits.kExponentCap).exp();
    });
  }

  at::Tensor rows_, values_, as_query_, as_key_;
  double slope_;
};

// What both operators check. Returns the output's shape.
inline Shape check_attention(const Arguments& arguments) {
  arguments.require_dims("x", 2, "[..., N, Cin]");
  arguments.require_dims("weight", 2, "[C, Cin]");
  const at::Tensor x = arguments.tensor("x");
  const c10::SymInt channels = arguments.tensor("weight").sym_size(0);
  arguments.require_shape("weight", {channels, x.sym_size(-1)});
  arguments.require_shape("score", {2, channels});
  arguments.require_mask(shape_of(x, 1));
  std::ignore = arguments.non_negative("negative_slope");
  return shape_of(x, 1, {channels});
}

// 1 turns the output's activation off.
inline double output_slope(const Arguments& arguments) {
  return arguments["activation"].toBool() ? arguments["negative_slope"].toDouble() : 1;
}

// Their formula, and their graph for each sample.
inline std::pair<AttentionFormula, OptionalTensor> attention_formula(const Arguments& arguments,
                                                                     int64_t graph_dims) {
  const at::Tensor x = arguments.tensor("x");
  const OptionalTensor graph = arguments.optional("graph");
  return {{x, arguments.tensor("weight"), arguments.tensor("score"), arguments.mask(shape_of(x, 1)),
           arguments["negative_slope"].toDouble()},
          graph ? OptionalTensor(graph_per_sample(*graph, graph_dims, x)) : graph};
}

}  // namespace torch_ginar
