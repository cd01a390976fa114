#include "csrc/ops/adaptive_graph_conv.h"

#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/unrounded.h"

namespace torch_ginar {
namespace {

void check_convolution(const Arguments& arguments) {
  arguments.require_dims("x", 2, "[..., N, C]");
  arguments.require_dims("embedding", 2, "[..., N, E]");
  arguments.require_shape("embedding", shape_of(arguments.tensor("x"), 1,
                                                {arguments.tensor("embedding").sym_size(-1)}));
}

at::Tensor adaptive_graph(const Arguments& arguments) {
  const at::Tensor embedding = arguments.tensor("embedding");
  return embedding.matmul(embedding.mT()).relu().softmax(-1);
}

kernels::GraphConvInputs read_convolution(Session& session, const Arguments& arguments) {
  const at::Tensor x = arguments.tensor("x");
  const at::Tensor embedding = arguments.tensor("embedding");
  return {.samples = x.numel() / (x.size(-2) * x.size(-1)),
          .nodes = x.size(-2),
          .channels = x.size(-1),
          .features = embedding.size(-1),
          .x = session.read(x),
          .embedding = session.read(embedding)};
}

class AdaptiveGraphConvOperator final : public Operator {
 public:
  AdaptiveGraphConvOperator()
      : Operator({.name = "adaptive_graph_conv",
                  .call = kernels::kKindOf<kernels::GraphConvForward>,
                  .inputs = "Tensor x, Tensor embedding",
                  .outputs = {"out"},
                  .has_statistics = true,
                  .saved_outputs = {"out"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_convolution(arguments);
    const at::Tensor x = arguments.tensor("x");
    return {shape_of(x), shape_of(x, 2, {2 + unrounded_rows(x, x.sym_size(-1)), x.sym_size(-2)})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    return {x + adaptive_graph(arguments).matmul(x)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const SavedResults saved(results["statistics"], results["out"]);
    session.run(kernels::GraphConvForward{.in = read_convolution(session, arguments),
                                          .out = session.write(results["out"]),
                                          .unrounded_out = session.write(saved.unrounded_copy),
                                          .statistics = session.write(saved.statistics)});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const SavedResults saved(arguments.tensor("statistics"), arguments.tensor("out"));
    session.run(
        kernels::GraphConvBackward{.in = read_convolution(session, arguments),
                                   .out = session.read(saved.wide_out),
                                   .statistics = session.read(saved.statistics),
                                   .grad_out = session.read(arguments.tensor("grad_out")),
                                   .grad_x = session.write(gradients["x"]),
                                   .grad_embedding = session.write(gradients["embedding"])});
  }
};

// The published GinAR multiplies by the graph from the other side.
class TransposedGraphConv final : public Operator {
 public:
  TransposedGraphConv()
      : Operator({.name = "_transposed_graph_conv",
                  .call = kernels::kKindOf<kernels::TransposedConvForward>,
                  .inputs = "Tensor x, Tensor embedding",
                  .outputs = {"out"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_convolution(arguments);
    return {shape_of(arguments.tensor("x"))};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    return {x + adaptive_graph(arguments).mT().matmul(x)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::TransposedConvForward{.in = read_convolution(session, arguments),
                                               .out = session.write(results["out"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::TransposedConvBackward{.in = read_convolution(session, arguments),
                                        .grad_out = session.read(arguments.tensor("grad_out")),
                                        .grad_x = session.write(gradients["x"]),
                                        .grad_embedding = session.write(gradients["embedding"])});
  }
};

const c10::OperatorHandle kAdaptiveGraphConv =
    register_operator(std::make_unique<AdaptiveGraphConvOperator>());
const c10::OperatorHandle kTransposedGraphConv =
    register_operator(std::make_unique<TransposedGraphConv>());

}  // namespace

at::Tensor adaptive_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                               std::string_view backend) {
  return call_operator(kAdaptiveGraphConv, {x, embedding, backend})[0];
}

at::Tensor transposed_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                                 std::string_view backend) {
  return call_operator(kTransposedGraphConv, {x, embedding, backend})[0];
}

}  // namespace torch_ginar
