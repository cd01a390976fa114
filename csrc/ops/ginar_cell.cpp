#include "csrc/ops/ginar_cell.h"

#include "csrc/ops/formulas.h"
#include "csrc/ops/operator.h"

namespace torch_ginar {
namespace {

class GinarCell final : public Operator {
 public:
  GinarCell()
      : Operator({.name = "ginar_cell",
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
    const Tensors gates = normalised_gates(
        arguments.tensor("fixed"), arguments.tensor("adaptive"), arguments.tensor("weight"),
        arguments.tensor("bias"), arguments.tensor("norm_weight"), arguments.tensor("norm_bias"),
        arguments["eps"].toDouble());
    const auto [hidden, state] =
        gated_scan(gates[0], gates[1].sigmoid(), gates[2].sigmoid(), arguments.tensor("x"),
                   arguments.optional("state"), arguments.backend());
    return {hidden, state};
  }

  void forward(Session& session, const Arguments& arguments,
               const Tensors& results) const override {
    session.run(kernels::CellForward{.in = inputs(session, arguments),
                                     .hidden = session.write(results[0]),
                                     .final_state = session.write(results[1])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Tensors& gradients) const override {
    session.run(kernels::CellBackward{
        .in = inputs(session, arguments),
        .grad_hidden = session.read(arguments.tensor("grad_hidden")),
        .grad_final_state = session.read(arguments.tensor("grad_final_state")),
        .grad_x = session.write(gradients[0]),
        .grad_fixed = session.write(gradients[1]),
        .grad_adaptive = session.write(gradients[2]),
        .grad_weight = session.write(gradients[3]),
        .grad_bias = session.write(gradients[4]),
        .grad_norm_weight = session.write(gradients[5]),
        .grad_norm_bias = session.write(gradients[6]),
        .grad_state = session.write(gradients[7])});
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

Tensors normalised_gates(const at::Tensor& fixed, const at::Tensor& adaptive,
                         const at::Tensor& weight, const at::Tensor& bias,
                         const at::Tensor& norm_weight, const at::Tensor& norm_bias, double eps) {
  const c10::SymInt channels = fixed.sym_size(-1);
  const auto thirds = [&](const at::Tensor& tensor) {
    return tensor.unflatten_symint(-1, {3, channels});
  };
  // Spelled out: at::layer_norm spends a GPU block, or a CPU call, on each of these short rows.
  const at::Tensor gates = thirds(at::linear(at::cat({fixed, adaptive}, -1), weight, bias));
  const at::Tensor centred = gates - gates.mean(-1, /*keepdim=*/true);
  const at::Tensor scale = (centred.square().mean(-1, /*keepdim=*/true) + eps).rsqrt();
  return at::addcmul(thirds(norm_bias), centred * scale, thirds(norm_weight)).unbind(-2);
}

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
