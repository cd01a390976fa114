#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class PropagateOnEdges final : public Operator {
 public:
  PropagateOnEdges()
      : Operator({.name = "graph_propagate_on_edges",
                  .call = kernels::kKindOf<kernels::EdgePropagateForward>,
                  .inputs = "Tensor x, Tensor graph, Tensor edge_index, Tensor? edge_order=None",
                  .outputs = {"out"},
                  .costly_gradient = "graph",
                  .graph_dims = 1}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_shapes(arguments);
    arguments.require_graph("graph", {arguments.tensor("edge_index").sym_size(1)});
    return {shape_of(arguments.tensor("x"))};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const EdgeIndex edges(arguments);
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor graph = aligned_graph(arguments.tensor("graph"), 1, x);
    return {edges.sum_into_targets(graph.unsqueeze(-1) * edges.at_sources(x))};
  }

  void prepare_for_repeats(Arguments& arguments) const override { add_edge_order(arguments); }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgePropagateForward{.in = inputs(session, arguments),
                                              .out = session.write(results["out"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::EdgePropagateBackward{.in = inputs(session, arguments),
                                       .grad_out = session.read(arguments.tensor("grad_out")),
                                       .grad_x = session.write(gradients["x"]),
                                       .grad_graph = session.write(gradients["graph"])});
  }

 private:
  static kernels::EdgePropagateInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.edges = read_edges(session, arguments),
            .samples = x.numel() / (x.size(-2) * x.size(-1)),
            .channels = x.size(-1),
            .x = session.read(x),
            .graph = session.read(arguments.tensor("graph"))};
  }
};

const c10::OperatorHandle kPropagateOnEdges =
    register_operator(std::make_unique<PropagateOnEdges>());

}  // namespace

at::Tensor graph_propagate_on_edges(const at::Tensor& x, const at::Tensor& graph,
                                    const Edges& edges, std::string_view backend) {
  return call_operator(kPropagateOnEdges, {x, graph, edges.index, edges.order, backend})[0];
}

}  // namespace torch_ginar
