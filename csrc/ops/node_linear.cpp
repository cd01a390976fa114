#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class NodeLinear final : public Operator {
 public:
  NodeLinear()
      : Operator({.name = "node_linear",
                  .call = kernels::kKindOf<kernels::LinearForward>,
                  .inputs = "Tensor x, Tensor weight, Tensor? bias=None",
                  .outputs = {"out"},
                  .costly_gradient = "x"}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("x", 2, "[..., N, Cin]");
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor weight = arguments.tensor("weight");
    arguments.require(weight.dim() == 2, "weight must be [C, Cin], got shape ", weight.sym_sizes());
    arguments.require_shape("weight", {weight.sym_size(0), x.sym_size(-1)});
    arguments.require_shape("bias", {x.sym_size(-2), weight.sym_size(0)});
    return {shape_of(x, 1, {weight.sym_size(0)})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor out = at::linear(arguments.tensor("x"), arguments.tensor("weight"));
    const OptionalTensor bias = arguments.optional("bias");
    return {bias ? out + *bias : out};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::LinearForward{.in = inputs(session, arguments),
                                       .out = session.write(results["out"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::LinearBackward{.in = inputs(session, arguments),
                                        .grad_out = session.read(arguments.tensor("grad_out")),
                                        .grad_x = session.write(gradients["x"]),
                                        .grad_weight = session.write(gradients["weight"]),
                                        .grad_bias = session.write(gradients["bias"])});
  }

 private:
  static kernels::LinearInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.rows = x.numel() / x.size(-1),
            .nodes = x.size(-2),
            .in_channels = x.size(-1),
            .channels = arguments.tensor("weight").size(0),
            .x = session.read(x),
            .weight = session.read(arguments.tensor("weight")),
            .bias = session.read(arguments.tensor("bias"))};
  }
};

const c10::OperatorHandle kNodeLinear = register_operator(std::make_unique<NodeLinear>());

}  // namespace

at::Tensor node_linear(const at::Tensor& x, const at::Tensor& weight, const OptionalTensor& bias,
                       std::string_view backend) {
  return call_operator(kNodeLinear, {x, weight, bias, backend})[0];
}

}  // namespace torch_ginar
