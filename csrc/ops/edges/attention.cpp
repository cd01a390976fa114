#include "csrc/ops/attention_formula.h"

namespace torch_ginar {
namespace {

class AttentionOnEdges final : public Operator {
 public:
  AttentionOnEdges()
      : Operator({.name = "interposition_attention_on_edges",
                  .call = kernels::kKindOf<kernels::EdgeAttentionForward>,
                  .inputs = "Tensor x, Tensor weight, Tensor score, Tensor edge_index, Tensor? "
                            "graph=None, Tensor? mask=None, Tensor? edge_order=None",
                  .options = "float negative_slope=0.01, bool activation=True, int heads=1",
                  .outputs = {"out"},
                  .saved_outputs = {"out"},
                  .costly_gradient = "graph",
                  .graph_dims = 1}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_shapes(arguments);
    arguments.require_graph("graph", {arguments.tensor("edge_index").sym_size(1)});
    const Shape out = check_attention(arguments);
    checked_heads(arguments);
    return {out};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const EdgeIndex edges(arguments);
    return {attention_output(arguments, 1, [&](const auto& formula, const OptionalTensor& graph) {
      const at::Tensor weights = formula.edge_weights(graph, edges);
      return divide_or_zero(edges.sum_into_targets(weights * edges.at_sources(formula.values())),
                            edges.sum_into_targets(weights));
    })};
  }

  void prepare_for_repeats(Arguments& arguments) const override { add_edge_order(arguments); }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgeAttentionForward{.in = inputs(session, arguments),
                                              .out = session.write(results["out"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::EdgeAttentionBackward{.in = inputs(session, arguments),
                                       .out = session.read(arguments.tensor("out")),
                                       .grad_out = session.read(arguments.tensor("grad_out")),
                                       .grad_x = session.write(gradients["x"]),
                                       .grad_weight = session.write(gradients["weight"]),
                                       .grad_score = session.write(gradients["score"]),
                                       .grad_graph = session.write(gradients["graph"])});
  }

 private:
  static kernels::EdgeAttentionInputs inputs(Session& session, const Arguments& arguments) {
    kernels::EdgeAttentionInputs in = read_edge_attention(session, arguments);
    in.output_slope = output_slope(arguments);
    return in;
  }
};

const c10::OperatorHandle kAttentionOnEdges =
    register_operator(std::make_unique<AttentionOnEdges>());

}  // namespace

kernels::EdgeAttentionInputs read_edge_attention(Session& session, const Arguments& arguments) {
  const at::Tensor x = arguments.tensor("x");
  return {.edges = read_edges(session, arguments),
          .samples = x.numel() / (x.size(-2) * x.size(-1)),
          .in_channels = x.size(-1),
          .channels = arguments.tensor("weight").size(0),
          .negative_slope = arguments["negative_slope"].toDouble(),
          .x = session.read(x),
          .weight = session.read(arguments.tensor("weight")),
          .score = session.read(arguments.tensor("score")),
          .graph = session.read(arguments.tensor("graph")),
          .mask = session.read(arguments.mask(shape_of(x, 1)))};
}

at::Tensor interposition_attention_on_edges(const at::Tensor& x, const at::Tensor& weight,
                                            const at::Tensor& score, const Edges& edges,
                                            const OptionalTensor& graph, const OptionalTensor& mask,
                                            double negative_slope, std::string_view backend,
                                            bool activation, int64_t heads) {
  return call_operator(kAttentionOnEdges, {x, weight, score, edges.index, graph, mask, edges.order,
                                           negative_slope, activation, heads, backend})[0];
}

}  // namespace torch_ginar
