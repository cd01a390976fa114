#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class SpatialNormOperator final : public Operator {
 public:
  SpatialNormOperator()
      : Operator({.name = "spatial_norm",
                  .call = kernels::kKindOf<kernels::SpatialNormForward>,
                  .inputs = "Tensor x, Tensor weights, Tensor? mask=None",
                  .options = "float eps=1e-05",
                  .outputs = {"y", "mean", "std"},
                  .has_statistics = true,
                  .saved_outputs = {"std"},
                  .costly_gradient = "weights",
                  .graph_dims = 2}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("x", 2, "[..., N, C]");
    const at::Tensor x = arguments.tensor("x");
    arguments.require_graph("weights", {x.sym_size(-2), x.sym_size(-2)});
    arguments.require_mask(shape_of(x, 1));
    std::ignore = arguments.non_negative("eps");
    return {4, shape_of(x)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor mask = arguments.mask(shape_of(arguments.tensor("x"), 1));
    const at::Tensor rows = mask.defined() ? mask.unsqueeze(-1) : mask;
    const at::Tensor x = zero_where_masked(arguments.tensor("x"), rows);
    at::Tensor weights = aligned_graph(arguments.tensor("weights"), 2, x);
    weights = graph_per_sample(weights, 2, mask.defined() ? x : weights);
    if (mask.defined()) weights = at::where(mask.unsqueeze(-2), weights, 0);
    weights = lifted_if_faint(weights, weights.detach().sum(-1, /*keepdim=*/true));
    const Moments moments(x.unsqueeze(-3), weights.unsqueeze(-1), -2, arguments["eps"].toDouble());
    return {zero_where_masked(moments.normalised(x.unsqueeze(-2)).squeeze(-2), rows),
            moments.mean().squeeze(-2), moments.std.squeeze(-2)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::SpatialNormForward{.in = inputs(session, arguments),
                                            .y = session.write(results["y"]),
                                            .mean = session.write(results["mean"]),
                                            .std = session.write(results["std"]),
                                            .statistics = session.write(results["statistics"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::SpatialNormBackward{.in = inputs(session, arguments),
                                     .std = session.read(arguments.tensor("std")),
                                     .statistics = session.read(arguments.tensor("statistics")),
                                     .grad_y = session.read(arguments.tensor("grad_y")),
                                     .grad_mean = session.read(arguments.tensor("grad_mean")),
                                     .grad_std = session.read(arguments.tensor("grad_std")),
                                     .grad_x = session.write(gradients["x"]),
                                     .grad_weights = session.write(gradients["weights"])});
  }

 private:
  static kernels::SpatialNormInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.samples = x.numel() / (x.size(-2) * x.size(-1)),
            .nodes = x.size(-2),
            .channels = x.size(-1),
            .eps = arguments["eps"].toDouble(),
            .x = session.read(x),
            .weights = session.read(arguments.tensor("weights")),
            .mask = session.read(arguments.mask(shape_of(x, 1)))};
  }
};

const c10::OperatorHandle kSpatialNorm = register_operator(std::make_unique<SpatialNormOperator>());

}  // namespace

Normalised spatial_norm(const at::Tensor& x, const at::Tensor& weights, const OptionalTensor& mask,
                        double eps, std::string_view backend) {
  const Tensors results = call_operator(kSpatialNorm, {x, weights, mask, eps, backend});
  return {results[0], results[1], results[2]};
}

}  // namespace torch_ginar
