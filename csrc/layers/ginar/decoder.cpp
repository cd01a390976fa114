#include <ATen/ATen.h>

#include "csrc/dispatch/operator.h"
#include "csrc/layers/ginar/block.h"

namespace torch_ginar::ginar {
namespace {

class GinarDecoder final : public Operator {
 public:
  GinarDecoder()
      : Operator({.name = "_ginar_decoder",
                  .call = kernels::kKindOf<kernels::DecoderForward>,
                  .inputs = "Tensor x, Tensor hidden_weight, Tensor hidden_bias, "
                            "Tensor output_weight, Tensor output_bias",
                  .outputs = {"forecast"},
                  .has_statistics = true}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require(x.dim() == 3, "x must be [B, N, C], got shape ", x.sym_sizes());
    arguments.require_dims("hidden_weight", 2, "[size, C]");
    arguments.require_dims("output_weight", 2, "[horizon, size]");
    const c10::SymInt size = arguments.tensor("hidden_weight").sym_size(0);
    const c10::SymInt horizon = arguments.tensor("output_weight").sym_size(0);
    arguments.require_shape("hidden_weight", {size, x.sym_size(2)});
    arguments.require_shape("hidden_bias", {size});
    arguments.require_shape("output_weight", {horizon, size});
    arguments.require_shape("output_bias", {horizon});
    return {shape_of(x, 2, {horizon, x.sym_size(1)}), shape_of(x, 1, {size})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    return {composed_decoder(arguments.tensor("x"),
                             {.hidden_weight = arguments.tensor("hidden_weight"),
                              .hidden_bias = arguments.tensor("hidden_bias"),
                              .output_weight = arguments.tensor("output_weight"),
                              .output_bias = arguments.tensor("output_bias")},
                             /*dropout=*/0)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::DecoderForward{.in = inputs(session, arguments),
                                        .forecast = session.write(results["forecast"]),
                                        .statistics = session.write(results["statistics"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::DecoderBackward{.in = inputs(session, arguments),
                                 .statistics = session.read(arguments.tensor("statistics")),
                                 .grad_forecast = session.read(arguments.tensor("grad_forecast")),
                                 .grad_x = session.write(gradients["x"]),
                                 .grad_hidden_weight = session.write(gradients["hidden_weight"]),
                                 .grad_hidden_bias = session.write(gradients["hidden_bias"]),
                                 .grad_output_weight = session.write(gradients["output_weight"]),
                                 .grad_output_bias = session.write(gradients["output_bias"])});
  }

 private:
  static kernels::DecoderInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.rows = x.size(0) * x.size(1),
            .nodes = x.size(1),
            .channels = x.size(2),
            .size = arguments.tensor("hidden_weight").size(0),
            .horizon = arguments.tensor("output_weight").size(0),
            .x = session.read(x),
            .hidden_weight = session.read(arguments.tensor("hidden_weight")),
            .hidden_bias = session.read(arguments.tensor("hidden_bias")),
            .output_weight = session.read(arguments.tensor("output_weight")),
            .output_bias = session.read(arguments.tensor("output_bias"))};
  }
};

const c10::OperatorHandle kGinarDecoder = register_operator(std::make_unique<GinarDecoder>());

}  // namespace

at::Tensor decoder(const at::Tensor& x, const DecoderWeights& weights, std::string_view backend) {
  return call_operator(kGinarDecoder, {x, weights.hidden_weight, weights.hidden_bias,
                                       weights.output_weight, weights.output_bias, backend})[0];
}

at::Tensor composed_decoder(const at::Tensor& x, const DecoderWeights& weights, double dropout) {
  const at::Tensor features = at::linear(x, weights.hidden_weight, weights.hidden_bias).relu();
  return at::linear(at::dropout(features, dropout, /*train=*/true), weights.output_weight,
                    weights.output_bias)
      .transpose(1, 2)
      .contiguous();
}

}  // namespace torch_ginar::ginar
