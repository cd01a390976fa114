// Copies to, from and within the device. Only one from it waits.
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/Resize.h>

#include "csrc/opencl/strided.h"

namespace torch_ginar::opencl {
namespace {

// From its first entry to its last.
kernels::opencl::Queue::Span span_of(const at::Tensor& tensor) {
  return {memory_of(tensor), tensor.storage_offset() * tensor.itemsize(),
          at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize())};
}

// A CPU tensor that lies in its memory as this one does in its span.
at::Tensor twin_of(const at::Tensor& tensor) {
  const at::Tensor twin =
      at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
  twin._set_conj(tensor.is_conj());
  twin._set_neg(tensor.is_neg());
  return twin;
}

at::Tensor downloaded(const at::Tensor& tensor) {
  const at::Tensor twin = twin_of(tensor);
  tensor_queue().download(span_of(tensor), twin.mutable_data_ptr());
  tensor_queue().wait();
  return twin;
}

// One kernel for each size of entry serves all types, and float64 on devices without it.
at::Tensor as_bits(const at::Tensor& tensor) {
  static const std::map<size_t, at::ScalarType> integers = {
      {1, at::kByte}, {2, at::kShort}, {4, at::kInt}, {8, at::kLong}};
  const auto found = integers.find(tensor.itemsize());
  return found == integers.end() ? tensor : tensor.view(found->second);
}

bool copied_by_kernel(const at::Tensor& target, const at::Tensor& source) {
  if (target.is_conj() || target.is_neg() || source.is_conj() || source.is_neg()) return false;
  const bool is_same = target.dtype() == source.dtype();
  const at::Tensor to = is_same ? as_bits(target) : target;
  const at::Tensor from = is_same ? as_bits(source) : source;
  if (!can_evaluate(from.scalar_type(), {to, from})) return false;
  evaluate({"copy", "a", from.scalar_type()}, to, from);
  return true;
}

// A fresh tensor with the same values, if that spares a transfer the gaps between them.
at::Tensor packed(const at::Tensor& tensor) {
  if (span_of(tensor).bytes <= tensor.nbytes()) return tensor;
  const at::Tensor dense = at::empty(tensor.sizes(), tensor.options());
  return copied_by_kernel(dense, tensor) ? dense : tensor;
}

void upload(const at::Tensor& target, const at::Tensor& source) {
  const bool is_dense = target.is_non_overlapping_and_dense();
  const at::Tensor twin = is_dense ? twin_of(target) : downloaded(target);
  tensor_queue().upload_copy(span_of(target), twin.copy_(source).const_data_ptr());
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool /*non_blocking*/) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  at::assert_no_internal_overlap(target);
  at::assert_no_partial_overlap(target, source);
  if (source.expand(target.sizes()).numel() == 0) return target;
  if (!target.is_privateuseone()) return target.copy_(downloaded(packed(source)));
  at::Tensor from = source;
  if (!source.is_privateuseone()) {
    if (target.is_non_overlapping_and_dense() && source.numel() == target.numel()) {
      upload(target, source);
      return target;
    }
    from = at::empty(source.sizes(), target.options());
    upload(from, source);
  }
  if (!copied_by_kernel(target, from)) upload(target, downloaded(from));
  return target;
}

at::Tensor copy_and_resize(const at::Tensor& source, const at::Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), /*non_blocking=*/false);
}

at::Scalar only_value(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "an empty tensor has no value");
  return downloaded(tensor.as_strided({}, {})).item();
}

std::optional<c10::IValue> attempt_cat(const c10::FunctionSchema& /*schema*/,
                                       c10::ArrayRef<c10::IValue> arguments) {
  const std::vector<at::Tensor> parts = arguments[0].toTensorVector();
  const at::Tensor& out = arguments[2].toTensor();
  if (parts.empty() || parts[0].dim() == 0 || parts[0].numel() == 0) return {};
  const int64_t dim = at::maybe_wrap_dim(arguments[1].toInt(), parts[0].dim());
  at::DimVector shape(parts[0].sizes());
  int64_t length = 0;
  for (const at::Tensor& part : parts) {
    if (part.dim() != parts[0].dim() || part.device() != out.device()) return {};
    length += shape[dim] = part.size(dim);
    if (part.sizes() != shape || part.is_alias_of(out) ||
        !at::canCast(part.scalar_type(), out.scalar_type()))
      return {};
  }
  shape[dim] = length;
  at::native::resize_output(out, shape);
  length = 0;
  for (const at::Tensor& part : parts) {
    out.narrow(dim, length, part.size(dim)).copy_(part);
    length += part.size(dim);
  }
  return out;
}

std::optional<c10::IValue> attempt_flip(const c10::FunctionSchema& /*schema*/,
                                        c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  if (!can_evaluate(x.scalar_type(), x)) return {};
  at::Tensor out = at::empty_like(x);
  copy_reversed(out, x, at::dim_list_to_bitset(arguments[1].toIntVector(), x.dim()));
  return out;
}

}  // namespace

void add_copies(torch::Library& aten) {
  aten.impl("_copy_from", copy_from);
  aten.impl("_copy_from_and_resize", copy_and_resize);
  aten.impl("_local_scalar_dense", only_value);
  implement_or_fall_back(aten, "cat.out", attempt_cat);
  implement_or_fall_back(aten, "flip", attempt_flip);
}

}  // namespace torch_ginar::opencl
