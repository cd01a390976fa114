#include "csrc/forecast/head_layer.h"

#include "csrc/dispatch/operator.h"

namespace torch_ginar::pipeline {
namespace {

class HeadOperator final : public Operator {
 public:
  HeadOperator()
      : Operator({.name = "_forecast_head",
                  .call = kernels::kKindOf<kernels::HeadForward>,
                  .inputs = "Tensor x, Tensor weight, Tensor by_variable, Tensor by_step, "
                            "Tensor correction_weight, Tensor correction_bias, "
                            "Tensor spacings_weight, Tensor logits",
                  .outputs = {"mean", "spacings"},
                  .saved_outputs = {"spacings"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require(x.dim() == 4, "x must be [B, horizon, N, F], got shape ", x.sym_sizes());
    arguments.require_dims("weight", 2, "[width, F]");
    const c10::SymInt width = arguments.tensor("weight").sym_size(0);
    arguments.require_shape("weight", {width, x.sym_size(3)});
    arguments.require_shape("by_variable", {x.sym_size(0), x.sym_size(2), width});
    arguments.require_shape("by_step", {x.sym_size(0), x.sym_size(1), width});
    arguments.require_shape("correction_weight", {1, width});
    arguments.require_shape("correction_bias", {c10::SymInt(1)});
    arguments.require_shape("spacings_weight", {kernels::kSpacings, width});
    arguments.require_shape("logits",
                            {x.sym_size(0), x.sym_size(2), x.sym_size(1), kernels::kSpacings});
    return {shape_of(x, 1), shape_of(x, 1, {c10::SymInt(kernels::kSpacings)})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    // In place: this is the one large tensor, and mapping a fresh one costs more than filling it.
    const at::Tensor hidden = at::linear(x, arguments.tensor("weight"));
    hidden.add_(arguments.tensor("by_variable").unsqueeze(1));
    hidden.add_(arguments.tensor("by_step").unsqueeze(2));
    hidden.relu_();
    const at::Tensor correction = at::linear(hidden, arguments.tensor("correction_weight"),
                                             arguments.tensor("correction_bias"));
    const at::Tensor logits = arguments.tensor("logits").transpose(1, 2) +
                              at::linear(hidden.detach(), arguments.tensor("spacings_weight"));
    return {x.select(-1, 0) + correction.squeeze(-1),
            at::softplus(logits - 1) + kernels::kLeastSpacing};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::HeadForward{.in = inputs(session, arguments),
                                     .mean = session.write(results["mean"]),
                                     .spacings = session.write(results["spacings"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const at::Tensor spacings = arguments.tensor("spacings");
    const auto upstream = [&](const char* name, const at::Tensor& like) {
      const at::Tensor given = arguments.tensor(name);
      return session.read(given.defined() ? given : like.new_zeros(like.sizes()));
    };
    const auto gradient = [&](const char* name) { return session.write(gradients[name]); };
    session.run(kernels::HeadBackward{.in = inputs(session, arguments),
                                      .spacings = session.read(spacings),
                                      .grad_mean = upstream("grad_mean", spacings.select(-1, 0)),
                                      .grad_spacings = upstream("grad_spacings", spacings),
                                      .grad_x = gradient("x"),
                                      .grad_weight = gradient("weight"),
                                      .grad_by_variable = gradient("by_variable"),
                                      .grad_by_step = gradient("by_step"),
                                      .grad_correction_weight = gradient("correction_weight"),
                                      .grad_correction_bias = gradient("correction_bias"),
                                      .grad_spacings_weight = gradient("spacings_weight"),
                                      .grad_logits = gradient("logits")});
  }

 private:
  static kernels::HeadInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    const auto read = [&](const char* name) { return session.read(arguments.tensor(name)); };
    return {.samples = x.size(0),
            .horizon = x.size(1),
            .nodes = x.size(2),
            .features = x.size(3),
            .width = arguments.tensor("weight").size(0),
            .x = session.read(x),
            .weight = read("weight"),
            .by_variable = read("by_variable"),
            .by_step = read("by_step"),
            .correction_weight = read("correction_weight"),
            .correction_bias = read("correction_bias"),
            .spacings_weight = read("spacings_weight"),
            .logits = read("logits")};
  }
};

const c10::OperatorHandle kHeadLayer = register_operator(std::make_unique<HeadOperator>());

}  // namespace

functional::TensorPair head_layer(const at::Tensor& x, const HeadLayer& layer,
                                  std::string_view backend) {
  const Tensors results = call_operator(
      kHeadLayer, {x, layer.weight, layer.by_variable, layer.by_step, layer.correction_weight,
                   layer.correction_bias, layer.spacings_weight, layer.logits, backend});
  return {results[0], results[1]};
}

}  // namespace torch_ginar::pipeline
