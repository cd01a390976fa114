// Allocation, resizing and views.
#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/native/Resize.h>

#include "csrc/opencl/tensors.h"

namespace torch_ginar::opencl {
namespace {

using kernels::opencl::Buffer;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

at::DataPtr pointer_to(Buffer buffer) {
  void* memory = buffer.get();
  return {memory, new Buffer(std::move(buffer)),
          [](void* held) { delete static_cast<Buffer*>(held); }, kDevice};
}

class PoolAllocator final : public c10::Allocator {
 public:
  at::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, kDevice};
    return pointer_to(with_torch_errors([&] { return tensor_queue().pool().take(bytes); }));
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    if (bytes == 0) return;
    kernels::opencl::check(
        kernels::opencl::api().clEnqueueCopyBuffer(
            tensor_queue().handle(), static_cast<_cl_mem*>(const_cast<void*>(source)),
            static_cast<_cl_mem*>(target), 0, 0, bytes, 0, nullptr, nullptr),
        "copy a buffer");
  }
};

at::Tensor empty_tensor(at::IntArrayRef shape, std::optional<at::ScalarType> dtype,
                        std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                        std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard checks_index(device);
  return at::detail::empty_generic(shape, &allocator(), kKeys, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor empty_strided_tensor(at::IntArrayRef shape, at::IntArrayRef strides,
                                std::optional<at::ScalarType> dtype,
                                std::optional<at::Layout> /*layout*/,
                                std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard checks_index(device);
  return at::detail::empty_strided_generic(shape, strides, &allocator(), kKeys,
                                           c10::dtype_or_default(dtype));
}

// Gives the tensor a new layout in its storage, which first grows if it must.
void lay_out(const at::Tensor& tensor, at::IntArrayRef shape, at::IntArrayRef strides,
             int64_t offset) {
  const size_t bytes = at::detail::computeStorageNbytes(shape, strides, tensor.itemsize(), offset);
  if (bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), bytes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides, offset);
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): ATen's signature.
const at::Tensor& resize_tensor(const at::Tensor& tensor, at::IntArrayRef shape,
                                std::optional<at::MemoryFormat> format) {
  if (tensor.sizes() == shape && !format) return tensor;
  const at::Tensor model = at::detail::empty_meta(shape, tensor.scalar_type(), format);
  lay_out(tensor, shape, model.strides(), tensor.storage_offset());
  return tensor;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

at::Tensor& set_storage(at::Tensor& tensor, at::Storage storage, int64_t offset,
                        at::IntArrayRef shape, at::IntArrayRef strides) {
  at::native::checkSetStorage(tensor, std::move(storage), offset, shape, strides);
  const at::Tensor model = at::detail::empty_meta(shape, tensor.scalar_type());
  lay_out(tensor, shape, strides.empty() ? model.strides() : strides, offset);
  return tensor;
}

}  // namespace

c10::Allocator& allocator() {
  static auto* const only = new PoolAllocator;
  return *only;
}

at::Tensor tensor_on(Buffer buffer, size_t bytes, at::IntArrayRef shape, at::ScalarType dtype) {
  const c10::Storage storage({}, bytes, pointer_to(std::move(buffer)), &allocator(),
                             /*resizable=*/false);
  return at::empty({0}, at::device(kDevice).dtype(dtype)).set_(storage, 0, shape);
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "a tensor on someone else's buffer cannot be resized");
  at::DataPtr memory = allocator().allocate(bytes);
  allocator().copy_data(memory.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(bytes);
}

void add_memory_operators(torch::Library& aten) {
  aten.impl("empty.memory_format", empty_tensor);
  aten.impl("empty_strided", empty_strided_tensor);
  aten.impl("resize_", resize_tensor);
  aten.impl("set_.source_Storage_storage_offset", set_storage);
  // These touch no data, but ATen lists them by device.
  aten.impl("set_.source_Storage", at::native::set_);
  aten.impl("set_.source_Tensor", at::native::set_tensor_);
  aten.impl("is_set_to", at::native::is_set_to);
  aten.impl("as_strided", at::native::as_strided_tensorimpl);
  aten.impl("view", at::native::view);
  aten.impl("_reshape_alias", at::native::_reshape_alias);
  aten.impl("unfold", at::native::unfold);
  aten.impl("view_as_real", at::native::view_as_real);
  aten.impl("view_as_complex", at::native::view_as_complex);
}

}  // namespace torch_ginar::opencl
