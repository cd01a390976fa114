#include "csrc/opencl/strided.h"

#include <ATen/NativeFunctions.h>
#include <ATen/OpMathType.h>

#include <array>
#include <numeric>

#include "kernels/opencl/program.h"

namespace torch_ginar::opencl {
namespace {

constexpr int kMostDims = 7;
constexpr int64_t kMostTerms = 64;  // of one thread, which also keeps a sum's digits

struct KernelShape {
  int64_t kept = 0, dims = 0;
  std::array<int64_t, kMostDims> sizes = {};
};

struct KernelLayout {
  int64_t start = 0;
  std::array<int64_t, kMostDims> strides = {};
};

// As the kernel's macros take it.
const char* element_of(at::ScalarType type) {
  static const std::map<at::ScalarType, const char*> elements = {
      {at::kFloat, "float, REAL"},    {at::kDouble, "double, REAL"},
      {at::kHalf, "ushort, FLOAT16"}, {at::kBFloat16, "ushort, BFLOAT16"},
      {at::kLong, "long, WHOLE"},     {at::kInt, "int, WHOLE"},
      {at::kShort, "short, WHOLE"},   {at::kChar, "char, WHOLE"},
      {at::kByte, "uchar, WHOLE"},    {at::kBool, "uchar, BOOL"}};
  const auto found = elements.find(type);
  const bool is_absent = type == at::kDouble && !tensor_queue().info().has_float64;
  return found == elements.end() || is_absent ? nullptr : found->second;
}

at::ScalarType number_type(at::ScalarType type) {
  return at::isFloatingType(type) ? at::toOpMathType(type) : at::kLong;
}

// One launch. The tensors have one shape, of which `out` keeps the dimensions where it is as long.
class StridedLaunch {
 public:
  StridedLaunch(const at::Tensor& out, at::TensorList operands, at::IntArrayRef sizes,
                std::bitset<64> reversed = {})
      : operands_(operands), reversed_(reversed), tensors_{out.expand(sizes)} {
    for (const at::Tensor& operand : operands) {
      if (!operand.is_cpu()) tensors_.push_back(operand.expand(sizes));
    }
    for (const at::Tensor& tensor : tensors_) layouts_.push_back({tensor.storage_offset()});
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (reversed[dim]) layouts_[0].start += (sizes[dim] - 1) * out.strides()[dim];
    }
    // Neighbouring threads take neighbouring results, and a thread's terms are in memory's order.
    add_dims(tensors_.front(), [&](int64_t dim) { return out.size(dim) == sizes[dim]; });
    shape_.kept = shape_.dims;
    add_dims(tensors_.back(), [&](int64_t dim) { return out.size(dim) != sizes[dim]; });
  }

  struct Reduction {
    std::string_view combination;
    int64_t parts = 1;
  };

  void start(const Expression& expression, const Reduction& reduction, std::uint64_t seed) const {
    const at::ScalarType number = number_type(expression.type);
    const std::string text = definitions(expression.text, reduction.combination, number);
    const auto program = [&] {
      std::string source = text;
      kernels::opencl::append_file("kernels/opencl/strided.cl", source);
      return kernels::opencl::Program{
          "strided", source, kernels::opencl::common_options(tensor_queue().has_exact_division())};
    };
    const int64_t threads = count(0, shape_.kept) * reduction.parts;
    const auto set = [&](kernels::opencl::KernelArguments& arguments) {
      arguments.add(shape_);
      for (const int64_t each : {threads, reduction.parts, count(shape_.kept, shape_.dims)})
        arguments.add(each);
      arguments.add(seed);
      for (size_t i = 0; i < tensors_.size(); ++i) {
        arguments.add(memory_of(tensors_[i]));
        arguments.add(layouts_[i]);
      }
      for (const at::Tensor& operand : operands_) {
        if (!operand.is_cpu()) continue;
        const at::Scalar value = at::native::_local_scalar_dense_cpu(operand);
        if (number == at::kFloat) arguments.add(static_cast<float>(value.toDouble()));
        if (number == at::kDouble) arguments.add(value.toDouble());
        if (number == at::kLong) arguments.add(value.toLong());
      }
    };
    tensor_queue().launch({expression.name, text, program},
                          kernels::ceil_div(threads, kernels::gpu::kThreadsPerBlock), set);
  }

 private:
  // In the order of the guide's strides. Those that continue each other in all tensors become one.
  void add_dims(const at::Tensor& guide, const auto& is_wanted) {
    at::DimVector order(guide.dim());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t dim) { return std::pair(guide.stride(dim), -dim); });
    const int64_t first = shape_.dims;
    for (const int64_t dim : order) {
      if (guide.size(dim) == 1 || !is_wanted(dim)) continue;
      const int64_t last = shape_.dims - 1;
      bool continues = last >= first;
      for (size_t i = 0; continues && i < tensors_.size(); ++i)
        continues = stride(i, dim) == layouts_[i].strides[last] * shape_.sizes[last];
      if (continues) {
        shape_.sizes[last] *= guide.size(dim);
        continue;
      }
      for (size_t i = 0; i < tensors_.size(); ++i)
        layouts_[i].strides[shape_.dims] = stride(i, dim);
      shape_.sizes[shape_.dims++] = guide.size(dim);
    }
  }

  [[nodiscard]] int64_t stride(size_t tensor, int64_t dim) const {
    return tensors_[tensor].stride(dim) * (tensor == 0 && reversed_[dim] ? -1 : 1);
  }

  [[nodiscard]] int64_t count(int64_t begin, int64_t end) const {
    return c10::multiply_integers(shape_.sizes.begin() + begin, shape_.sizes.begin() + end);
  }

  [[nodiscard]] std::string definitions(std::string_view expression, std::string_view combination,
                                        at::ScalarType number) const {
    std::string tensors;
    std::string scalars;
    char name = 'a';
    for (const at::Tensor& operand : operands_) {
      std::string& list = operand.is_cpu() ? scalars : tensors;
      list.append(" each(").append(1, name++);
      if (!operand.is_cpu()) list.append(", ").append(element_of(operand.scalar_type()));
      list += ')';
    }
    std::string text;
    const auto define = [&](std::string_view macro, std::string_view value) {
      text.append("#define ").append(macro).append(" ").append(value).append("\n");
    };
    define("MOST_DIMS", std::to_string(kMostDims));
    define("NUMBER", number == at::kLong ? "long" : number == at::kFloat ? "float" : "double");
    define("RESULT(each) each(out,", std::string(element_of(tensors_[0].scalar_type())) + ")");
    define("TENSORS(each)", tensors);
    define("SCALARS(each)", scalars);
    define("EXPRESSION", expression);
    if (!combination.empty()) define("COMBINATION", combination);
    return text;
  }

  at::TensorList operands_;
  std::bitset<64> reversed_;         // the dimensions along which the result is written backwards
  std::vector<at::Tensor> tensors_;  // the result, then the operands on the device
  std::vector<KernelLayout> layouts_;
  KernelShape shape_;
};

}  // namespace

bool can_evaluate(at::ScalarType type, at::TensorList tensors) {
  return element_of(type) != nullptr && std::ranges::all_of(tensors, [](const at::Tensor& tensor) {
           if (tensor.is_cpu()) return tensor.dim() == 0 && !tensor.is_complex();
           return tensor.is_privateuseone() && tensor.dim() <= kMostDims &&
                  element_of(tensor.scalar_type()) != nullptr;
         });
}

void evaluate(const Expression& expression, const at::Tensor& out, at::TensorList operands,
              std::uint64_t seed) {
  if (out.numel() > 0) StridedLaunch(out, operands, out.sizes()).start(expression, {}, seed);
}

void copy_reversed(const at::Tensor& out, const at::Tensor& x, std::bitset<64> dims) {
  if (out.numel() > 0)
    StridedLaunch(out, x, out.sizes(), dims).start({"copy", "a", x.scalar_type()}, {}, 0);
}

void reduce(const Expression& expression, std::string_view combination, const at::Tensor& out,
            at::TensorList operands) {
  const at::IntArrayRef sizes = operands[0].sizes();
  const int64_t parts = kernels::ceil_div(operands[0].numel() / out.numel(), kMostTerms);
  if (parts == 1) return StridedLaunch(out, operands, sizes).start(expression, {combination}, 0);
  at::DimVector shape;
  for (const int64_t size : out.sizes()) {
    if (size > 1) shape.push_back(size);
  }
  shape.push_back(parts);
  const at::Tensor partial = at::empty(shape, out.options().dtype(number_type(expression.type)));
  StridedLaunch(partial.select(-1, 0).view(out.sizes()), operands, sizes)
      .start(expression, {combination, parts}, 0);
  reduce({expression.name, "a", expression.type}, combination, out.squeeze().unsqueeze(-1),
         partial);
}

}  // namespace torch_ginar::opencl
