// Matrix products, by the kernel that our own operators use.
#include <ATen/native/Resize.h>

#include "csrc/backends/backend.h"
#include "csrc/opencl/strided.h"
#include "kernels/gpu/core/matrix.h"
#include "kernels/opencl/job.h"

namespace torch_ginar::opencl {
namespace {

using kernels::gpu::Product;

// Of matrices, or of batches of them.
bool can_multiply(int64_t dims, const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
  const bool fit = a.dim() == dims && b.dim() == dims && a.size(-1) == b.size(-2) &&
                   (dims == 2 || a.size(0) == b.size(0));
  return fit && a.numel() > 0 && b.numel() > 0 && a.is_floating_point() &&
         a.options().type_equal(b.options()) && a.options().type_equal(out.options()) &&
         can_evaluate(a.scalar_type(), {a, b, out});
}

at::DimVector shape_of_product(const at::Tensor& a, const at::Tensor& b) {
  at::DimVector shape(a.sizes());
  shape.back() = b.size(-1);
  return shape;
}

void multiply_into(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b) {
  if (!out.is_contiguous() || out.is_alias_of(a) || out.is_alias_of(b)) {
    const at::Tensor fresh = at::empty(out.sizes(), out.options());
    multiply_into(fresh, a, b);
    out.copy_(fresh);
    return;
  }
  const auto readable = [](const at::Tensor& x) {
    return x.stride(-1) == 1 || x.stride(-2) == 1 ? x : x.clone(at::MemoryFormat::Contiguous);
  };
  const auto factor = [](const at::Tensor& x) {
    const bool is_transposed = x.stride(-1) != 1;
    return Product::Factor{
        {memory_of(x), x.storage_offset(), x.stride(is_transposed ? -1 : -2), /*is_wide=*/false},
        is_transposed,
        x.dim() == 3 ? x.stride(0) : 0};
  };
  const at::Tensor left = readable(a);
  const at::Tensor right = readable(b);
  const Product product{.a = factor(left),
                        .b = factor(right),
                        .out = {memory_of(out), out.storage_offset(), out.size(-1), false},
                        .rows = out.size(-2),
                        .columns = out.size(-1),
                        .depth = a.size(-1),
                        .items = out.dim() == 3 ? out.size(0) : 1,
                        .out_step = out.size(-2) * out.size(-1)};
  kernels::opencl::Job job(tensor_queue(), data_type(out.scalar_type()));
  with_torch_errors([&] { kernels::gpu::multiply(job, product); });
  job.finish();
}

std::optional<c10::IValue> attempt_product(int64_t dims, const c10::FunctionSchema& /*schema*/,
                                           c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& a = arguments[0].toTensor();
  const at::Tensor& b = arguments[1].toTensor();
  const at::Tensor& out = arguments[2].toTensor();
  if (!can_multiply(dims, a, b, out)) return {};
  at::native::resize_output(out, shape_of_product(a, b));
  multiply_into(out, a, b);
  return out;
}

// out = beta addend + alpha a b
std::optional<c10::IValue> attempt_addmm(const c10::FunctionSchema& /*schema*/,
                                         c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& addend = arguments[0].toTensor();
  const at::Tensor& a = arguments[1].toTensor();
  const at::Tensor& b = arguments[2].toTensor();
  const at::Tensor& out = arguments[5].toTensor();
  if (!can_multiply(2, a, b, out) || !addend.options().type_equal(out.options())) return {};
  const at::Tensor product = at::empty(shape_of_product(a, b), out.options());
  at::native::resize_output(out, product.sizes());
  multiply_into(product, a, b);
  const auto number = [&](size_t i) {
    return at::scalar_tensor(arguments[i].toScalar(), at::kDouble);
  };
  evaluate({"addmm", "(c == 0 ? 0 : c * a) + d * b", out.scalar_type()}, out,
           {addend, product, number(3), number(4)});
  return out;
}

}  // namespace

void add_products(torch::Library& aten) {
  implement_or_fall_back(aten, "mm.out", std::bind_front(attempt_product, 2));
  implement_or_fall_back(aten, "bmm.out", std::bind_front(attempt_product, 3));
  implement_or_fall_back(aten, "addmm.out", attempt_addmm);
}

}  // namespace torch_ginar::opencl
