#include "csrc/dispatch/operator.h"
#include "csrc/layers/ginar/composition.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class GinarCell final : public Operator {
 public:
  GinarCell()
      : Operator({.name = "ginar_cell",
                  .call = kernels::kKindOf<kernels::CellForward>,
                  .inputs = "Tensor x, Tensor fixed, Tensor adaptive, Tensor weight, Tensor bias, "
                            "Tensor norm_weight, Tensor norm_bias, Tensor? state=None",
                  .options = "float eps=1e-05",
                  .outputs = {"hidden", "final_state"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require(x.dim() == 4, "x must be [B, T, N, C], got shape ", x.sym_sizes());
    const c10::SymInt channels = x.sym_size(3);
    const Shape state{x.sym_size(0), x.sym_size(2), channels};
    for (const char* name : {"fixed", "adaptive"}) arguments.require_shape(name, x.sym_sizes());
    arguments.require_shape("weight", {channels * 3, channels * 2});
    for (const char* name : {"bias", "norm_weight", "norm_bias"}) {
      arguments.require_shape(name, {channels * 3});
    }
    arguments.require_shape("state", state);
    std::ignore = arguments.non_negative("eps");
    return {shape_of(x), state};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const ginar::Gates gates =
        ginar::normalised_gates({.restored = x,
                                 .fixed = arguments.tensor("fixed"),
                                 .adaptive = arguments.tensor("adaptive")},
                                {.weight = arguments.tensor("weight"),
                                 .bias = arguments.tensor("bias"),
                                 .norm_weight = arguments.tensor("norm_weight"),
                                 .norm_bias = arguments.tensor("norm_bias")},
                                arguments["eps"].toDouble());
    const auto [hidden, state] =
        gated_scan(gates.candidate, gates.forget.sigmoid(), gates.reset.sigmoid(), x,
                   arguments.optional("state"), arguments.backend());
    return {hidden, state};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::CellForward{.in = inputs(session, arguments),
                                     .hidden = session.write(results["hidden"]),
                                     .final_state = session.write(results["final_state"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::CellBackward{
        .in = inputs(session, arguments),
        .grad_hidden = session.read(arguments.tensor("grad_hidden")),
        .grad_final_state = session.read(arguments.tensor("grad_final_state")),
        .grad_x = session.write(gradients["x"]),
        .grad_fixed = session.write(gradients["fixed"]),
        .grad_adaptive = session.write(gradients["adaptive"]),
        .grad_weight = session.write(gradients["weight"]),
        .grad_bias = session.write(gradients["bias"]),
        .grad_norm_weight = session.write(gradients["norm_weight"]),
        .grad_norm_bias = session.write(gradients["norm_bias"]),
        .grad_state = session.write(gradients["state"])});
  }

 private:
  static kernels::CellInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.batch = x.size(0),
            .steps = x.size(1),
            .nodes = x.size(2),
            .channels = x.size(3),
            .eps = arguments["eps"].toDouble(),
            .x = session.read(x),
            .fixed = session.read(arguments.tensor("fixed")),
            .adaptive = session.read(arguments.tensor("adaptive")),
            .weight = session.read(arguments.tensor("weight")),
            .bias = session.read(arguments.tensor("bias")),
            .norm_weight = session.read(arguments.tensor("norm_weight")),
            .norm_bias = session.read(arguments.tensor("norm_bias")),
            .state = session.read(arguments.tensor("state"))};
  }
};

const c10::OperatorHandle kGinarCell = register_operator(std::make_unique<GinarCell>());

}  // namespace

std::tuple<at::Tensor, at::Tensor> ginar_cell(const at::Tensor& x, const at::Tensor& fixed,
                                              const at::Tensor& adaptive, const at::Tensor& weight,
                                              const at::Tensor& bias, const at::Tensor& norm_weight,
                                              const at::Tensor& norm_bias,
                                              const OptionalTensor& state, double eps,
                                              std::string_view backend) {
  const Tensors results = call_operator(
      kGinarCell, {x, fixed, adaptive, weight, bias, norm_weight, norm_bias, state, eps, backend});
  return {results[0], results[1]};
}

}  // namespace torch_ginar
