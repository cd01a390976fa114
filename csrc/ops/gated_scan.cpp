#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class GatedScan final : public Operator {
 public:
  GatedScan()
      : Operator({.name = "gated_scan",
                  .call = kernels::kKindOf<kernels::ScanForward>,
                  .inputs = "Tensor candidate, Tensor forget, Tensor reset, Tensor skip, "
                            "Tensor? state=None",
                  .outputs = {"hidden", "final_state"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("candidate", 2, "[B, T, ...]");
    const Shape shape = shape_of(arguments.tensor("candidate"));
    for (const char* name : {"forget", "reset", "skip"}) arguments.require_shape(name, shape);
    arguments.require_shape("state", without_time(shape));
    return {shape, without_time(shape)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor candidate = arguments.tensor("candidate");
    const at::Tensor forget = arguments.tensor("forget");
    const at::Tensor reset = arguments.tensor("reset");
    const at::Tensor update = (1 - forget) * candidate;
    at::Tensor state = arguments.optional("state").value_or(
        at::zeros_symint(without_time(shape_of(candidate)), candidate.options()));
    const Tensors forgets = forget.unbind(1);
    Tensors states = update.unbind(1);
    for (size_t t = 0; t < states.size(); ++t) states[t] = state = forgets[t] * state + states[t];
    const at::Tensor all = states.empty() ? update : at::stack(states, 1);
    return {reset * at::elu(all) + (1 - reset) * arguments.tensor("skip"), state.clone()};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::ScanForward{.in = inputs(session, arguments),
                                     .hidden = session.write(results["hidden"]),
                                     .final_state = session.write(results["final_state"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::ScanBackward{
        .in = inputs(session, arguments),
        .grad_hidden = session.read(arguments.tensor("grad_hidden")),
        .grad_final_state = session.read(arguments.tensor("grad_final_state")),
        .grad_candidate = session.write(gradients["candidate"]),
        .grad_forget = session.write(gradients["forget"]),
        .grad_reset = session.write(gradients["reset"]),
        .grad_skip = session.write(gradients["skip"]),
        .grad_state = session.write(gradients["state"])});
  }

 private:
  static Shape without_time(Shape shape) {
    shape.erase(shape.begin() + 1);
    return shape;
  }

  static kernels::ScanInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor candidate = arguments.tensor("candidate");
    return {.batch = candidate.size(0),
            .steps = candidate.size(1),
            .width = c10::multiply_integers(candidate.sizes().slice(2)),
            .candidate = session.read(candidate),
            .forget = session.read(arguments.tensor("forget")),
            .reset = session.read(arguments.tensor("reset")),
            .skip = session.read(arguments.tensor("skip")),
            .state = session.read(arguments.tensor("state"))};
  }
};

const c10::OperatorHandle kGatedScan = register_operator(std::make_unique<GatedScan>());

}  // namespace

std::tuple<at::Tensor, at::Tensor> gated_scan(const at::Tensor& candidate, const at::Tensor& forget,
                                              const at::Tensor& reset, const at::Tensor& skip,
                                              const OptionalTensor& state,
                                              std::string_view backend) {
  const Tensors results =
      call_operator(kGatedScan, {candidate, forget, reset, skip, state, backend});
  return {results[0], results[1]};
}

}  // namespace torch_ginar
