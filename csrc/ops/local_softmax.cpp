#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class LocalSoftmax final : public Operator {
 public:
  LocalSoftmax()
      : Operator({.name = "local_softmax",
                  .call = kernels::kKindOf<kernels::LocalSoftmaxForward>,
                  .inputs = "Tensor x, Tensor? mask=None",
                  .options = "int dim=-1, int? group_size=None",
                  .outputs = {"y"},
                  .saved_outputs = {"y"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const Shape shape = shape_of(arguments.tensor("x"));
    std::ignore = arguments.dim();
    arguments.require(group_size(arguments) >= 1, "group_size must be at least 1, got ",
                      group_size(arguments));
    arguments.require_mask(shape);
    return {shape};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor mask = arguments.tensor("mask");
    const int64_t dim = arguments.dim();
    at::Tensor scores =
        at::atleast_1d(mask.defined() ? at::where(mask, x, kMinusInfinity) : x).movedim(dim, -1);
    const c10::SymInt length = scores.sym_size(-1);
    const int64_t size = group_size(arguments);
    const bool grouped = !arguments["group_size"].isNone() && length > size;
    if (grouped) {
      const c10::SymInt groups = (length + (size - 1)) / size;
      scores = at::constant_pad_nd_symint(scores, {0, groups * size - length}, kMinusInfinity)
                   .unflatten_symint(-1, {groups, size});
    }
    const at::Tensor weights = (scores - softmax_shift(scores)).exp();
    at::Tensor y = at::where(scores == kMinusInfinity, 0,
                             divide_or_zero(weights, weights.sum(-1, /*keepdim=*/true)));
    if (grouped) y = y.flatten(-2).narrow_symint(-1, 0, length);
    return {y.movedim(-1, dim).reshape_as(x)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const at::Tensor x = arguments.tensor("x");
    session.run(kernels::LocalSoftmaxForward{.groups = groups(arguments),
                                             .x = session.read(x),
                                             .mask = session.read(arguments.mask(x.sym_sizes())),
                                             .y = session.write(results["y"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::LocalSoftmaxBackward{.groups = groups(arguments),
                                              .y = session.read(arguments.tensor("y")),
                                              .grad_y = session.read(arguments.tensor("grad_y")),
                                              .grad_x = session.write(gradients["x"])});
  }

 private:
  static int64_t group_size(const Arguments& arguments) {
    return arguments["group_size"].toOptional<int64_t>().value_or(INT64_MAX);
  }

  static kernels::Windows groups(const Arguments& arguments) {
    return windows_along(arguments.tensor("x"), arguments.dim(), group_size(arguments), 1);
  }
};

const c10::OperatorHandle kLocalSoftmax = register_operator(std::make_unique<LocalSoftmax>());

}  // namespace

at::Tensor local_softmax(const at::Tensor& x, const OptionalTensor& mask, int64_t dim,
                         std::optional<int64_t> group_size, std::string_view backend) {
  return call_operator(kLocalSoftmax, {x, mask, dim, group_size, backend})[0];
}

}  // namespace torch_ginar
