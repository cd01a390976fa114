#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/unrounded.h"

namespace torch_ginar {
namespace {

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
    arguments.require_dims("x", 2, "[..., N, C]");
    arguments.require_dims("embedding", 2, "[..., N, E]");
    const at::Tensor x = arguments.tensor("x");
    arguments.require_shape("embedding",
                            shape_of(x, 1, {arguments.tensor("embedding").sym_size(-1)}));
    return {shape_of(x), shape_of(x, 2, {2 + unrounded_rows(x, x.sym_size(-1)), x.sym_size(-2)})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor embedding = arguments.tensor("embedding");
    return {x + embedding.matmul(embedding.mT()).relu().softmax(-1).matmul(x)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const SavedResults saved(results["statistics"], results["out"]);
    session.run(kernels::GraphConvForward{.in = inputs(session, arguments),
                                          .out = session.write(results["out"]),
                                          .unrounded_out = session.write(saved.unrounded_copy),
                                          .statistics = session.write(saved.statistics)});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const SavedResults saved(arguments.tensor("statistics"), arguments.tensor("out"));
    session.run(
        kernels::GraphConvBackward{.in = inputs(session, arguments),
                                   .out = session.read(saved.wide_out),
                                   .statistics = session.read(saved.statistics),
                                   .grad_out = session.read(arguments.tensor("grad_out")),
                                   .grad_x = session.write(gradients["x"]),
                                   .grad_embedding = session.write(gradients["embedding"])});
  }

 private:
  static kernels::GraphConvInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor embedding = arguments.tensor("embedding");
    return {.samples = x.numel() / (x.size(-2) * x.size(-1)),
            .nodes = x.size(-2),
            .channels = x.size(-1),
            .features = embedding.size(-1),
            .x = session.read(x),
            .embedding = session.read(embedding)};
  }
};

const c10::OperatorHandle kAdaptiveGraphConv =
    register_operator(std::make_unique<AdaptiveGraphConvOperator>());

}  // namespace

at::Tensor adaptive_graph_conv(const at::Tensor& x, const at::Tensor& embedding,
                               std::string_view backend) {
  return call_operator(kAdaptiveGraphConv, {x, embedding, backend})[0];
}

}  // namespace torch_ginar
