#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class GraphPropagateOperator final : public Operator {
 public:
  GraphPropagateOperator()
      : Operator({.name = "graph_propagate",
                  .call = kernels::kKindOf<kernels::GraphPropagate>,
                  .inputs = "Tensor x, Tensor graph",
                  .outputs = {"out"},
                  .costly_gradient = "graph",
                  .graph_dims = 2}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("x", 2, "[..., N, C]");
    const at::Tensor x = arguments.tensor("x");
    arguments.require_graph("graph", {x.sym_size(-2), x.sym_size(-2)});
    return {shape_of(x)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor graph = arguments.tensor("graph");
    if (graph.dim() > 2) return {aligned_graph(graph, 2, x).matmul(x)};
    // One large product. matmul would make many narrow ones, or not, by whether there is a
    // gradient.
    return {at::linear(x.mT().contiguous(), graph).mT()};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    propagate(session, arguments.tensor("x"), arguments.tensor("graph"), results["out"]);
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const at::Tensor grad_out = arguments.tensor("grad_out");
    propagate(session, grad_out, arguments.tensor("graph").t(), gradients["x"]);
    if (!gradients["graph"].defined()) return;
    const auto by_node = [](const at::Tensor& tensor) { return tensor.movedim(-2, 0).flatten(1); };
    gradients["graph"].copy_(by_node(grad_out).mm(by_node(arguments.tensor("x")).t()));
  }

 private:
  static void propagate(Session& session, const at::Tensor& x, const at::Tensor& graph,
                        const at::Tensor& out) {
    session.run(kernels::GraphPropagate{.samples = x.numel() / (x.size(-2) * x.size(-1)),
                                        .nodes = x.size(-2),
                                        .channels = x.size(-1),
                                        .x = session.read(x),
                                        .graph = session.read(graph),
                                        .out = session.write(out)});
  }
};

const c10::OperatorHandle kGraphPropagate =
    register_operator(std::make_unique<GraphPropagateOperator>());

}  // namespace

at::Tensor graph_propagate(const at::Tensor& x, const at::Tensor& graph, std::string_view backend) {
  return call_operator(kGraphPropagate, {x, graph, backend})[0];
}

}  // namespace torch_ginar
