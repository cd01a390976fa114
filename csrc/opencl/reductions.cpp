// Sums, means and norms, and the operators that are made of such.
#include <ATen/OpMathType.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/Resize.h>

#include "csrc/opencl/strided.h"

namespace torch_ginar::opencl {
namespace {

enum class Reduced : std::uint8_t { kSum, kMean, kNorm };

// The three operators end in (dim, keepdim, dtype, out), and the norm has its order before those.
std::optional<c10::IValue> attempt_reduction(Reduced kind, const c10::FunctionSchema& /*schema*/,
                                             c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& x = arguments.front().toTensor();
  const at::Tensor& out = arguments.back().toTensor();
  const c10::ArrayRef<c10::IValue> options = arguments.slice(arguments.size() - 4);
  const at::ScalarType type = out.scalar_type();
  if (x.numel() == 0 || x.device() != out.device() || !can_evaluate(type, {x, out})) return {};
  if (options[2].isNone() ? type != x.scalar_type() && type != at::kLong
                          : type != options[2].toScalarType())
    return {};
  if (type == at::kBool || (kind != Reduced::kSum && !at::isFloatingType(type))) return {};
  if (kind == Reduced::kNorm && (!x.is_floating_point() || !arguments[1].toScalar().equal(2)))
    return {};

  const std::vector<int64_t> dims =
      options[0].isNone() ? std::vector<int64_t>() : options[0].toIntVector();
  const auto is_listed = at::dim_list_to_bitset(dims, x.dim());
  at::DimVector kept;
  at::DimVector dropped;
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    const bool is_reduced = dims.empty() || is_listed[dim];
    kept.push_back(is_reduced ? 1 : x.size(dim));
    if (!is_reduced) dropped.push_back(x.size(dim));
  }
  at::native::resize_output(out, options[1].toBool() ? kept : dropped);

  const at::Tensor terms = x.to(type);
  const at::Tensor result = out.view(kept);
  if (kind == Reduced::kSum) {
    reduce({"sum", "a", type}, "total + term", result, terms);
    return out;
  }
  const at::Tensor total = at::empty(kept, out.options().dtype(at::toOpMathType(type)));
  reduce({"sum", kind == Reduced::kNorm ? "a * a" : "a", type}, "total + term", total, terms);
  const at::Tensor count = at::scalar_tensor(x.numel() / out.numel(), at::kLong);
  evaluate(kind == Reduced::kNorm ? Expression{"norm", "sqrt(a)", type}
                                  : Expression{"mean", "a / b", type},
           result, {total, count});
  return out;
}

// For operators of (x, ..., out) along one dimension, whose result is like x.
bool is_usual(const at::Tensor& x, const at::Tensor& out) {
  return x.dim() > 0 && x.numel() > 0 && x.is_floating_point() &&
         x.options().type_equal(out.options()) && can_evaluate(x.scalar_type(), {x, out});
}

// Each round doubles the run of entries that a sum covers.
std::optional<c10::IValue> attempt_cumsum(const c10::FunctionSchema& /*schema*/,
                                          c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const int64_t dim = arguments[1].toInt();
  const at::Tensor& out = arguments.back().toTensor();
  if (!is_usual(x, out)) return {};
  const at::Tensor sums = x.to(at::toOpMathType(x.scalar_type()), false, /*copy=*/true);
  for (int64_t run = 1; run < x.size(dim); run *= 2)
    sums.slice(dim, run).add_(sums.slice(dim, 0, -run).clone());
  return out.resize_(x.sizes()).copy_(sums);
}

std::optional<c10::IValue> attempt_softmax(const c10::FunctionSchema& /*schema*/,
                                           c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  const at::Tensor& out = arguments.back().toTensor();
  if (!is_usual(x, out)) return {};
  const at::ScalarType type = at::toOpMathType(x.scalar_type());
  const at::Tensor top = at::empty_like(x.narrow(arguments[1].toInt(), 0, 1), type);
  const at::Tensor total = at::empty_like(top);
  reduce({"softmax", "a", type}, "fmax(total, term)", top, x);
  reduce({"softmax", "exp(a - b)", type}, "total + term", total, {x, top});
  evaluate({"softmax", "exp(a - b) / c", type}, out.resize_(x.sizes()), {x, top, total});
  return out;
}

at::Tensor& softmax_backward(const at::Tensor& grad, const at::Tensor& shares, int64_t dim,
                             at::ScalarType /*input_type*/, at::Tensor& out) {
  return at::mul_out(out, shares, grad - (grad * shares).sum(dim, /*keepdim=*/true));
}

at::Tensor& any_along(const at::Tensor& x, int64_t dim, bool keepdim, at::Tensor& out) {
  return at::gt_out(out, x.to(at::kBool).sum(dim, keepdim), 0);
}

}  // namespace

void add_reductions(torch::Library& aten) {
  for (const auto& [name, kind] :
       {std::pair("sum.IntList_out", Reduced::kSum), std::pair("mean.out", Reduced::kMean),
        std::pair("linalg_vector_norm.out", Reduced::kNorm)})
    implement_or_fall_back(aten, name, std::bind_front(attempt_reduction, kind));
  implement_or_fall_back(aten, "cumsum.out", attempt_cumsum);
  implement_or_fall_back(aten, "_softmax.out", attempt_softmax);
  aten.impl("_softmax_backward_data.out", softmax_backward);
  aten.impl("any.out", any_along);
}

}  // namespace torch_ginar::opencl
