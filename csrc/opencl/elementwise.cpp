// The elementwise operators that the models, their usual losses and the optimisers need.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>

#include "csrc/opencl/strided.h"

namespace torch_ginar::opencl {
namespace {

// The calls that a kernel takes, by the operands' common type. All others fall back, and so get
// ATen's own answer or its own error.
enum class Takes : std::uint8_t {
  kAny,
  kNumbers,  // not bool
  kFloating,
  kBool,
  kComparison,  // any, and the result is bool
  kAssignment   // any, which becomes the result's type
};

struct Elementwise {
  const char* name;
  Takes takes;
  const char* expression;  // of the arguments in their order, without `out`
};

// Where ATen builds an operator's other forms from the one with `out`, only that is listed.
std::vector<Elementwise> elementwise_operators() {
  using enum Takes;
  return {
      {"add.out", kNumbers, "a + c * b"},
      {"sub.out", kNumbers, "a - c * b"},
      {"mul.out", kAny, "a * b"},
      {"div.out", kFloating, "a / b"},
      {"neg.out", kNumbers, "-a"},
      {"abs.out", kFloating, "fabs(a)"},
      {"sgn.out", kNumbers, "(a > 0) - (a < 0)"},
      {"sqrt.out", kFloating, "sqrt(a)"},
      {"exp.out", kFloating, "exp(a)"},
      {"log.out", kFloating, "log(a)"},
      {"reciprocal.out", kFloating, "1 / a"},
      {"pow.Tensor_Scalar_out", kFloating, "b == 2 ? a * a : b == 1 ? a : pow(a, b)"},
      {"addcmul.out", kFloating, "a + d * b * c"},
      {"addcdiv.out", kFloating, "a + d * b / c"},
      {"lerp.Scalar_out", kFloating, "fabs(c) < 0.5F ? a + c * (b - a) : b - (1 - c) * (b - a)"},
      {"clamp_min.out", kNumbers, "a < b || b != b ? b : a"},
      {"clamp_max.out", kNumbers, "a > b || b != b ? b : a"},
      {"relu", kNumbers, "a < 0 ? 0 : a"},
      {"threshold_backward.grad_input", kFloating, "b <= c ? 0 : a"},
      {"softplus.out", kFloating, "a * b > c ? a : log1p(exp(a * b)) / b"},
      {"softplus_backward.grad_input", kFloating, "b * c > d ? a : a / (1 + exp(-b * c))"},
      {"eq.Scalar_out", kComparison, "a == b"},
      {"eq.Tensor_out", kComparison, "a == b"},
      {"ne.Scalar_out", kComparison, "a != b"},
      {"ne.Tensor_out", kComparison, "a != b"},
      {"lt.Scalar_out", kComparison, "a < b"},
      {"le.Scalar_out", kComparison, "a <= b"},
      {"le.Tensor_out", kComparison, "a <= b"},
      {"gt.Scalar_out", kComparison, "a > b"},
      {"ge.Scalar_out", kComparison, "a >= b"},
      {"isnan", kComparison, "a != a"},
      {"logical_not.out", kComparison, "a == 0"},
      {"logical_and.out", kComparison, "a != 0 && b != 0"},
      {"bitwise_not.out", kBool, "!a"},
      {"bitwise_and.Tensor_out", kBool, "a & b"},
      {"bitwise_or.Tensor_out", kBool, "a | b"},
      {"where.self", kAny, "a != 0 ? b : c"},
      {"masked_fill_.Scalar", kAssignment, "b != 0 ? c : a"},
      {"fill_.Scalar", kAssignment, "b"},
      {"zero_", kAssignment, "0"}};
}

bool is_taken(Takes takes, at::ScalarType type) {
  if (takes == Takes::kFloating) return at::isFloatingType(type);
  if (takes == Takes::kBool) return type == at::kBool;
  return takes != Takes::kNumbers || type != at::kBool;
}

std::optional<c10::IValue> attempt_elementwise(const Elementwise& op,
                                               const c10::FunctionSchema& schema,
                                               c10::ArrayRef<c10::IValue> arguments) {
  at::Tensor out;
  std::vector<at::Tensor> operands;
  at::DimVector shape;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& declared = schema.arguments()[i];
    if (declared.alias_info() != nullptr) out = arguments[i].toTensor();
    if (declared.is_out()) continue;
    if (arguments[i].isTensor()) {
      operands.push_back(arguments[i].toTensor());
    } else if (op.takes == Takes::kAssignment) {  // this checks that the value fits
      operands.push_back(at::scalar_tensor(arguments[i].toScalar(), out.scalar_type()));
    } else {
      operands.push_back(at::native::wrapped_scalar_tensor(arguments[i].toScalar()));
    }
    const bool is_mask = declared.name() == "mask" || declared.name() == "condition";
    if (is_mask && operands.back().scalar_type() != at::kBool) return {};
    shape = at::infer_size_dimvector(shape, operands.back().sizes());
  }
  const at::ScalarType type = at::native::result_type(at::TensorList(operands));
  const at::ScalarType result = op.takes == Takes::kComparison ? at::kBool : type;
  if (!is_taken(op.takes, type) || !can_evaluate(type, operands)) return {};
  if (!out.defined()) out = at::empty(shape, at::device(kDevice).dtype(result));
  if (out.is_cpu() || !can_evaluate(type, out) || !at::canCast(result, out.scalar_type()))
    return {};
  if (schema.arguments().back().is_out()) at::native::resize_output(out, shape);
  if (out.sizes() != shape) return {};
  // An assignment may write the same value to one place twice.
  if (op.takes != Takes::kAssignment) at::assert_no_internal_overlap(out);
  for (at::Tensor& operand : operands) {
    at::assert_no_partial_overlap(out, operand);
    // Only arithmetic on 16-bit types keeps more digits of an operand than the type has.
    if (op.takes == Takes::kComparison || !at::isFloatingType(type)) operand = operand.to(type);
  }
  evaluate({op.name, op.expression, type}, out, operands);
  return out;
}

at::Tensor& clamp_between(const at::Tensor& x, const std::optional<at::Scalar>& least,
                          const std::optional<at::Scalar>& most, at::Tensor& out) {
  TORCH_CHECK(least || most, "torch.clamp: At least one of 'min' or 'max' must not be None");
  if (least) at::clamp_min_out(out, x, *least);
  return most ? at::clamp_max_out(out, least ? out : x, *most) : out;
}

}  // namespace

void add_elementwise_operators(torch::Library& aten) {
  for (const Elementwise& op : elementwise_operators())
    implement_or_fall_back(aten, op.name, std::bind_front(attempt_elementwise, op));
  aten.impl("clamp.out", clamp_between);
}

}  // namespace torch_ginar::opencl
