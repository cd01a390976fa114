#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class GraphConvOnEdges final : public Operator {
 public:
  GraphConvOnEdges()
      : Operator(
            {.name = "adaptive_graph_conv_on_edges",
             .call = kernels::kKindOf<kernels::EdgeConvForward>,
             .inputs = "Tensor x, Tensor embedding, Tensor edge_index, Tensor? edge_order=None",
             .outputs = {"out"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_shapes(arguments);
    arguments.require_dims("embedding", 2, "[..., N, features]");
    const at::Tensor x = arguments.tensor("x");
    arguments.require_shape("embedding",
                            shape_of(x, 1, {arguments.tensor("embedding").sym_size(-1)}));
    return {shape_of(x)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const EdgeIndex edges(arguments);
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor embedding = arguments.tensor("embedding");
    const at::Tensor scores = (edges.at_targets(embedding) * edges.at_sources(embedding))
                                  .sum(-1, /*keepdim=*/true)
                                  .relu();
    const at::Tensor weights = (scores - edges.softmax_shift(scores)).exp();
    const at::Tensor shares = weights / edges.at_targets(edges.sum_into_targets(weights));
    return {x + edges.sum_into_targets(shares * edges.at_sources(x))};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgeConvForward{.in = inputs(session, arguments),
                                         .out = session.write(results["out"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::EdgeConvBackward{.in = inputs(session, arguments),
                                          .grad_out = session.read(arguments.tensor("grad_out")),
                                          .grad_x = session.write(gradients["x"]),
                                          .grad_embedding = session.write(gradients["embedding"])});
  }

 private:
  static kernels::EdgeConvInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.edges = read_edges(session, arguments),
            .samples = x.numel() / (x.size(-2) * x.size(-1)),
            .channels = x.size(-1),
            .features = arguments.tensor("embedding").size(-1),
            .x = session.read(x),
            .embedding = session.read(arguments.tensor("embedding"))};
  }
};

const c10::OperatorHandle kGraphConvOnEdges =
    register_operator(std::make_unique<GraphConvOnEdges>());

}  // namespace

at::Tensor adaptive_graph_conv_on_edges(const at::Tensor& x, const at::Tensor& embedding,
                                        const Edges& edges, std::string_view backend) {
  return call_operator(kGraphConvOnEdges, {x, embedding, edges.index, edges.order, backend})[0];
}

}  // namespace torch_ginar
