#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/groups.h"

namespace torch_ginar {
namespace {

class LocalSoftmax final : public Operator {
 public:
  LocalSoftmax()
      : Operator({.name = "local_softmax",
                  .call = kernels::kKindOf<kernels::LocalSoftmaxForward>,
                  .inputs = "Tensor x, Tensor? mask=None, Tensor? index=None, Tensor? ptr=None",
                  .options = "int dim=-1, int? group_size=None",
                  .outputs = {"y"},
                  .saved_outputs = {"y"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const Shape shape = shape_of(arguments.tensor("x"));
    std::ignore = arguments.dim();
    arguments.require(group_size(arguments) >= 1, "group_size must be at least 1, got ",
                      group_size(arguments));
    arguments.require_mask(shape);
    if (has_indexed_groups(arguments)) check_indexed_groups(arguments);
    return {shape};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor mask = arguments.tensor("mask");
    const int64_t dim = arguments.dim();
    at::Tensor scores =
        at::atleast_1d(mask.defined() ? at::where(mask, x, kMinusInfinity) : x).movedim(dim, -1);
    if (has_indexed_groups(arguments))
      return {within_indexed_groups(scores, group_numbers(arguments)).movedim(-1, dim)};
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
    if (has_indexed_groups(arguments)) {
      session.run(
          kernels::IndexedSoftmaxForward{.groups = read_groups(session, arguments),
                                         .x = session.read(x),
                                         .mask = session.read(arguments.mask(x.sym_sizes())),
                                         .y = session.write(results["y"])});
      return;
    }
    session.run(kernels::LocalSoftmaxForward{.groups = groups(arguments),
                                             .x = session.read(x),
                                             .mask = session.read(arguments.mask(x.sym_sizes())),
                                             .y = session.write(results["y"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    if (has_indexed_groups(arguments)) {
      session.run(
          kernels::IndexedSoftmaxBackward{.groups = read_groups(session, arguments),
                                          .y = session.read(arguments.tensor("y")),
                                          .grad_y = session.read(arguments.tensor("grad_y")),
                                          .grad_x = session.write(gradients["x"])});
      return;
    }
    session.run(kernels::LocalSoftmaxBackward{.groups = groups(arguments),
                                              .y = session.read(arguments.tensor("y")),
                                              .grad_y = session.read(arguments.tensor("grad_y")),
                                              .grad_x = session.write(gradients["x"])});
  }

 private:
  static at::Tensor within_indexed_groups(const at::Tensor& scores, const GroupNumbers& groups) {
    const Shape table = shape_of(scores, 1, {groups.bound});
    const at::Tensor tops =
        scores.detach()
            .new_full_symint(table, kMinusInfinity)
            .scatter_reduce(-1, groups.numbers.expand_as(scores), scores.detach(), "amax");
    const at::Tensor weights =
        (scores - at::where(tops == kMinusInfinity, 0, tops).index_select(-1, groups.numbers))
            .exp();
    const at::Tensor totals =
        weights.new_zeros_symint(table).index_add(-1, groups.numbers, weights);
    return at::where(scores == kMinusInfinity, 0,
                     divide_or_zero(weights, totals.index_select(-1, groups.numbers)));
  }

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
  return call_operator(kLocalSoftmax, {x, mask, {}, {}, dim, group_size, backend})[0];
}

at::Tensor local_softmax_by_index(const at::Tensor& x, const OptionalTensor& index,
                                  const OptionalTensor& ptr, const OptionalTensor& mask,
                                  int64_t dim, std::string_view backend) {
  return call_operator(kLocalSoftmax, {x, mask, index, ptr, dim, {}, backend})[0];
}

}  // namespace torch_ginar
