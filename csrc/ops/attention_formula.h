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

inline int64_t checked_heads(const Arguments& arguments) {
  const int64_t heads = arguments["heads"].toInt();
  const c10::SymInt channels = arguments.tensor("weight").sym_size(0);
  arguments.require(heads >= 1 && channels % heads == 0, "heads must divide the ", channels,
                    " channels, got ", heads);
  return heads;
}

// The results of `compute(weight, score)` for each head's share of the channels.
Tensors by_head(const at::Tensor& weight, const at::Tensor& score, int64_t heads,
                const auto& compute) {
  if (heads == 1) return {compute(weight, score)};
  const Tensors weights = weight.chunk(heads, 0);
  const Tensors scores = score.chunk(heads, 1);
  Tensors results;
  for (size_t head = 0; head < weights.size(); ++head)
    results.push_back(compute(weights[head], scores[head]));
  return results;
}

// Their output, from `mix(one head's formula, the graph for each sample)`.
at::Tensor attention_output(const Arguments& arguments, int64_t graph_dims, const auto& mix) {
  const at::Tensor x = arguments.tensor("x");
  OptionalTensor graph = arguments.optional("graph");
  if (graph) graph = graph_per_sample(*graph, graph_dims, x);
  const Tensors heads =
      by_head(arguments.tensor("weight"), arguments.tensor("score"), arguments["heads"].toInt(),
              [&](const at::Tensor& weight, const at::Tensor& score) {
                return mix(AttentionFormula(x, weight, score, arguments.mask(shape_of(x, 1)),
                                            arguments["negative_slope"].toDouble()),
                           graph);
              });
  return at::leaky_relu(heads.size() == 1 ? heads[0] : at::cat(heads, -1), output_slope(arguments));
}

}  // namespace torch_ginar
