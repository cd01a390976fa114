#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class PeriodNormOperator final : public Operator {
 public:
  PeriodNormOperator()
      : Operator({.name = "period_norm",
                  .call = kernels::kKindOf<kernels::PeriodNormForward>,
                  .inputs = "Tensor x, SymInt? period=None, Tensor? mask=None",
                  .options = "int dim=-1, bool sliding=False, int dilation=1, float eps=1e-05",
                  .outputs = {"y", "mean", "std"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("x", 1, "[..., T, ...]");
    const Shape shape = shape_of(arguments.tensor("x"));
    const int64_t dim = arguments.dim();
    for (const char* name : {"period", "dilation"}) {
      const c10::SymInt value = arguments[name].toOptional<c10::SymInt>().value_or(1);
      arguments.require(value >= 1, name, " must be at least 1, got ", value);
    }
    arguments.require_mask(shape);
    std::ignore = arguments.non_negative("eps");
    Shape windows = shape;
    if (!arguments["sliding"].toBool()) windows[dim] = window_count(arguments, shape[dim]);
    return {shape, windows, windows};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const int64_t dim = arguments.dim();
    const at::Tensor mask = arguments.mask(arguments.tensor("x").sym_sizes());
    const at::Tensor x = zero_where_masked(arguments.tensor("x"), mask).movedim(dim, -1);
    const at::Tensor seen =
        mask.defined() ? mask.movedim(dim, -1) : at::ones_like(x, at::dtype(at::kBool));
    const int64_t length = x.sym_size(-1).guard_int(__FILE__, __LINE__);
    if (length == 0)
      return {x.movedim(-1, dim) * 1, x.movedim(-1, dim) * 1, x.movedim(-1, dim) * 1};
    const int64_t dilation = std::min(arguments["dilation"].toInt(), length);
    const int64_t period = std::min(fixed_period(arguments), kernels::ceil_div(length, dilation));
    const double eps = arguments["eps"].toDouble();

    Tensors outputs;
    if (arguments["sliding"].toBool()) {
      const int64_t reach = (period - 1) * dilation;
      const int64_t rows = kernels::ceil_div(length, dilation);
      // Not index_select: on CUDA its backward pass adds with atomics, in no fixed order.
      const auto windows = [&](const at::Tensor& series) {
        const at::Tensor by_phase = at::constant_pad_nd(series, {reach, rows * dilation - length})
                                        .unflatten(-1, {rows + period - 1, dilation});
        return by_phase.unfold(-2, period, 1).flatten(-3, -2).narrow(-2, 0, length);
      };
      const at::Tensor counted = windows(seen);
      const Moments moments(windows(x), counted.to(x.scalar_type()), -1, eps);
      outputs = {moments.normalised(x.unsqueeze(-1)).squeeze(-1), moments.mean().squeeze(-1),
                 moments.std.squeeze(-1)};
    } else {
      const int64_t segments = kernels::ceil_div(length, period * dilation);
      const auto windows = [&](const at::Tensor& series) {
        return at::constant_pad_nd(series, {0, segments * period * dilation - length})
            .unflatten(-1, {segments, period, dilation});
      };
      const at::Tensor values = windows(x);
      const Moments moments(values, windows(seen).to(x.scalar_type()), -2, eps);
      const c10::SymInt count = window_count(arguments, length);
      outputs = {moments.normalised(values).flatten(-3).narrow(-1, 0, length),
                 moments.mean().flatten(-3).narrow_symint(-1, 0, count),
                 moments.std.flatten(-3).narrow_symint(-1, 0, count)};
    }
    outputs[0] = zero_where_masked(outputs[0], seen);
    for (at::Tensor& output : outputs) output = output.movedim(-1, dim);
    return outputs;
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::PeriodNormForward{.in = inputs(session, arguments),
                                           .y = session.write(results["y"]),
                                           .mean = session.write(results["mean"]),
                                           .std = session.write(results["std"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::PeriodNormBackward{.in = inputs(session, arguments),
                                    .grad_y = session.read(arguments.tensor("grad_y")),
                                    .grad_mean = session.read(arguments.tensor("grad_mean")),
                                    .grad_std = session.read(arguments.tensor("grad_std")),
                                    .grad_x = session.write(gradients["x"])});
  }

 private:
  static int64_t fixed_period(const Arguments& arguments) {
    return arguments["period"].toOptional<c10::SymInt>().value_or(INT64_MAX).guard_int(__FILE__,
                                                                                       __LINE__);
  }

  static c10::SymInt window_count(const Arguments& arguments, const c10::SymInt& length) {
    return count_windows(length, arguments["period"].toOptional<c10::SymInt>(),
                         arguments["dilation"].toInt());
  }

  static kernels::PeriodNormInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.windows = windows_along(x, arguments.dim(), fixed_period(arguments),
                                     arguments["dilation"].toInt()),
            .sliding = arguments["sliding"].toBool(),
            .eps = arguments["eps"].toDouble(),
            .x = session.read(x),
            .mask = session.read(arguments.mask(x.sym_sizes()))};
  }
};

const c10::OperatorHandle kPeriodNorm = register_operator(std::make_unique<PeriodNormOperator>());

}  // namespace

Normalised period_norm(const at::Tensor& x, std::optional<int64_t> period,
                       const OptionalTensor& mask, int64_t dim, bool sliding, int64_t dilation,
                       double eps, std::string_view backend) {
  const Tensors results =
      call_operator(kPeriodNorm, {x, period, mask, dim, sliding, dilation, eps, backend});
  return {results[0], results[1], results[2]};
}

}  // namespace torch_ginar
