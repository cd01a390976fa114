#include "csrc/dispatch/operator.h"
#include "csrc/ops/attention_formula.h"
#include "csrc/ops/unrounded.h"

namespace torch_ginar {
namespace {

class InterpositionAttentionOperator final : public Operator {
 public:
  InterpositionAttentionOperator()
      : Operator({.name = "interposition_attention",
                  .call = kernels::kKindOf<kernels::AttentionForward>,
                  .inputs = "Tensor x, Tensor weight, Tensor score, Tensor? graph=None, "
                            "Tensor? mask=None",
                  .options = "float negative_slope=0.01, bool activation=True, int heads=1",
                  .outputs = {"out"},
                  .has_statistics = true,
                  .saved_outputs = {"out"},
                  .costly_gradient = "graph",
                  .graph_dims = 2}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const Shape out = check_attention(arguments);
    const at::Tensor x = arguments.tensor("x");
    const c10::SymInt nodes = x.sym_size(-2);
    arguments.require_graph("graph", {nodes, nodes});
    return {out,
            shape_of(x, 2, {2 * checked_heads(arguments) + unrounded_rows(x, out.back()), nodes})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    return {attention_output(arguments, 2, [](const auto& formula, const OptionalTensor& graph) {
      const at::Tensor weights = formula.dense_weights(graph);
      return divide_or_zero(weights.matmul(formula.values()), weights.sum(-1, /*keepdim=*/true));
    })};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const SavedResults saved(results["statistics"], results["out"]);
    session.run(kernels::AttentionForward{.in = inputs(session, arguments),
                                          .out = session.write(results["out"]),
                                          .unrounded_out = session.write(saved.unrounded_copy),
                                          .statistics = session.write(saved.statistics)});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const SavedResults saved(arguments.tensor("statistics"), arguments.tensor("out"));
    session.run(kernels::AttentionBackward{.in = inputs(session, arguments),
                                           .out = session.read(saved.wide_out),
                                           .statistics = session.read(saved.statistics),
                                           .grad_out = session.read(arguments.tensor("grad_out")),
                                           .grad_x = session.write(gradients["x"]),
                                           .grad_weight = session.write(gradients["weight"]),
                                           .grad_score = session.write(gradients["score"]),
                                           .grad_graph = session.write(gradients["graph"])});
  }

 private:
  static kernels::AttentionInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.samples = x.numel() / (x.size(-2) * x.size(-1)),
            .nodes = x.size(-2),
            .in_channels = x.size(-1),
            .channels = arguments.tensor("weight").size(0),
            .negative_slope = arguments["negative_slope"].toDouble(),
            .x = session.read(x),
            .weight = session.read(arguments.tensor("weight")),
            .score = session.read(arguments.tensor("score")),
            .graph = session.read(arguments.tensor("graph")),
            .mask = session.read(arguments.mask(shape_of(x, 1))),
            .output_slope = output_slope(arguments)};
  }
};

const c10::OperatorHandle kInterpositionAttention =
    register_operator(std::make_unique<InterpositionAttentionOperator>());

}  // namespace

at::Tensor interposition_attention(const at::Tensor& x, const at::Tensor& weight,
                                   const at::Tensor& score, const OptionalTensor& graph,
                                   const OptionalTensor& mask, double negative_slope,
                                   std::string_view backend, bool activation, int64_t heads) {
  return call_operator(kInterpositionAttention, {x, weight, score, graph, mask, negative_slope,
                                                 activation, heads, backend})[0];
}

}  // namespace torch_ginar
