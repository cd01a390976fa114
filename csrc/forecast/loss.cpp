// Each target's weighted absolute error, and the pinball loss of its quantiles. x is the forecast
// less the truth, and a weight of 0 marks an absent target. The pinball loss sends x no gradient.
#include <ATen/ATen.h>

#include "csrc/dispatch/operator.h"

namespace torch_ginar::pipeline {
namespace {

class LossOperator final : public Operator {
 public:
  LossOperator()
      : Operator({.name = "_forecast_loss",
                  .call = kernels::kKindOf<kernels::LossForward>,
                  .inputs = "Tensor x, Tensor weights, Tensor spacings",
                  .outputs = {"absolute", "pinball"},
                  .costly_gradient = "weights"}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require_shape("weights", x.sym_sizes());
    arguments.require_shape("spacings", shape_of(x, 0, {c10::SymInt(kernels::kSpacings)}));
    return {shape_of(x), shape_of(x)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor weights = arguments.tensor("weights");
    const at::Tensor is_absent = weights == 0;
    const at::Tensor error = arguments.tensor("x").masked_fill(is_absent, 0);
    const Tensors apart = arguments.tensor("spacings").unbind(-1);
    const auto pinball = [&](const at::Tensor& quantile, double level) {
      const at::Tensor miss = -error.detach() - quantile;
      return miss.relu() - (1 - level) * miss;
    };
    const at::Tensor total = pinball(-apart[1] - apart[0], kernels::kOuterLevel) +
                             pinball(-apart[1], kernels::kInnerLevel) +
                             pinball(apart[2], 1 - kernels::kInnerLevel) +
                             pinball(apart[2] + apart[3], 1 - kernels::kOuterLevel);
    return {weights * error.abs(), total.masked_fill(is_absent, 0)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::LossForward{.in = inputs(session, arguments),
                                     .absolute = session.write(results["absolute"]),
                                     .pinball = session.write(results["pinball"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const Tensors grads{arguments.tensor("grad_absolute"), arguments.tensor("grad_pinball")};
    const bool are_uniform = std::ranges::all_of(grads, [](const at::Tensor& grad) {
      return !grad.defined() || std::ranges::count(grad.strides(), 0) == grad.dim();
    });
    const auto upstream = [&](const at::Tensor& grad) {
      return session.read(are_uniform && grad.defined() ? grad.as_strided({}, {}) : grad);
    };
    session.run(kernels::LossBackward{.in = inputs(session, arguments),
                                      .grad_absolute = upstream(grads[0]),
                                      .grad_pinball = upstream(grads[1]),
                                      .grad_step = are_uniform ? 0 : 1,
                                      .grad_x = session.write(gradients["x"]),
                                      .grad_weights = session.write(gradients["weights"]),
                                      .grad_spacings = session.write(gradients["spacings"])});
  }

 private:
  static kernels::LossInputs inputs(Session& session, const Arguments& arguments) {
    return {.size = arguments.tensor("x").numel(),
            .x = session.read(arguments.tensor("x")),
            .weights = session.read(arguments.tensor("weights")),
            .spacings = session.read(arguments.tensor("spacings"))};
  }
};

const c10::OperatorHandle kForecastLoss = register_operator(std::make_unique<LossOperator>());

}  // namespace
}  // namespace torch_ginar::pipeline
