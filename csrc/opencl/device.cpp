// Takes torch's slot for an extension's device, and exchanges buffers with other OpenCL code.
#include "kernels/opencl/device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/engine.h>

#include <mutex>

#include "csrc/opencl/tensors.h"

namespace torch_ginar::opencl {
namespace {

std::atomic<kernels::opencl::Queue*> registered_queue = nullptr;

void check_index(at::Device device) {
  TORCH_CHECK(device.index() <= 0, "the only OpenCL device that torch knows is ", kDevice, ", got ",
              device, "; opencl.set_device chooses what it stands for");
}

// One device with one stream, which is in order. So an event has nothing to order.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  [[nodiscard]] at::DeviceType type() const override { return kDevice.type(); }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  [[nodiscard]] at::Device getDevice() const override { return kDevice; }
  void setDevice(at::Device device) const override { check_index(device); }
  void uncheckedSetDevice(at::Device /*device*/) const noexcept override {}
  [[nodiscard]] at::Device exchangeDevice(at::Device device) const override {
    check_index(device);
    return kDevice;
  }

  [[nodiscard]] c10::Stream getStream(at::Device /*device*/) const override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  [[nodiscard]] c10::Stream getDefaultStream(at::Device device) const override {
    return getStream(device);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}

  void synchronizeEvent(void* /*event*/) const override { tensor_queue().wait(); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { tensor_queue().wait(); }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { tensor_queue().wait(); }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return 1; }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override { return 0; }
  // Uploads copy their source anyway.
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetDefaultCPUAllocator();
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

// Never destroyed, like the device.
torch::Library& new_library(const char* name, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
}

void take_slot(kernels::opencl::Queue& queue) {
  TORCH_CHECK(!c10::is_privateuse1_backend_registered() && !at::isPrivateUse1HooksRegistered() &&
                  !c10::impl::hasDeviceGuardImpl(kDevice.type()),
              "torch has one slot for an extension's device, and '", c10::get_privateuse1_backend(),
              "' holds it in this process; use_backend(\"opencl\") works without it");
  registered_queue = &queue;
  c10::register_privateuse1_backend("ocl");
  c10::impl::registerDeviceGuard(kDevice.type(), new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kDevice.type(), &allocator());
  static torch::Library& aten = new_library("aten", c10::DispatchKey::PrivateUse1);
  static torch::Library& above_autograd =
      new_library("aten", c10::DispatchKey::AutogradPrivateUse1);
  static torch::Library& any = new_library("_", c10::DispatchKey::PrivateUse1);
  add_memory_operators(aten);
  add_copies(aten);
  add_elementwise_operators(aten);
  add_reductions(aten);
  add_products(aten);
  add_training_operators(aten, above_autograd);
  add_fallbacks(aten, above_autograd);
  // These keys would resolve their bits by a copy, and so for ever. Our copy reads the bits itself.
  for (const c10::DispatchKey key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative})
    new_library("aten", key).impl("_copy_from", torch::CppFunction::makeFallthrough());
  any.fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
}

// Autograd starts its threads for the devices that it knows at the process's first backward pass.
// If that has passed and it knew none, only a subclass may have it look again.
struct BackwardThreads : torch::autograd::Engine {
  static void start() {
    Engine& engine = get_default_engine();
    engine.initialize_device_threads_pool();
    if ((engine.*&BackwardThreads::device_ready_queues_).empty())
      (engine.*&BackwardThreads::start_device_threads)();
  }
};

}  // namespace

bool is_ours(at::Device device) { return device.is_privateuseone() && registered_queue != nullptr; }

kernels::opencl::Queue& tensor_queue() { return *registered_queue; }

at::Device device() {
  kernels::opencl::Queue& chosen = kernels::opencl::chosen_queue();
  static std::once_flag once;
  std::call_once(once, [&] {
    take_slot(chosen);
    BackwardThreads::start();
  });
  TORCH_CHECK(&chosen == &tensor_queue(), "torch's device 'ocl' already stands for '",
              tensor_queue().info().name, "', and cannot change to '", chosen.info().name,
              "'; call set_device before device()");
  return kDevice;
}

at::Tensor from_buffer(_cl_mem* buffer, at::IntArrayRef shape, at::ScalarType dtype) {
  using namespace kernels::opencl;  // NOLINT(google-build-using-namespace): OpenCL's names
  device();
  TORCH_CHECK_VALUE(buffer != nullptr, "buffer must not be null");
  const auto& query = api().clGetMemObjectInfo;
  TORCH_CHECK_VALUE(property<cl_context>(query, buffer, CL_MEM_CONTEXT) == tensor_queue().context(),
                    "buffer belongs to another OpenCL context; make it in context(), or give "
                    "use_queue a queue of yours first");
  TORCH_CHECK_VALUE((property<cl_bitfield>(query, buffer, CL_MEM_FLAGS) &
                     (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY)) == 0,
                    "buffer must be CL_MEM_READ_WRITE, since any tensor may be read and written");
  const auto bytes = property<size_t>(query, buffer, CL_MEM_SIZE);
  at::detail::check_size_nonnegative(shape);
  const size_t needed = at::detail::computeStorageNbytesContiguous(shape, c10::elementSize(dtype));
  TORCH_CHECK_VALUE(needed <= bytes, "shape ", shape, " needs ", needed, " bytes, and buffer has ",
                    bytes);
  check(api().clRetainMemObject(buffer), "retain a buffer");
  return tensor_on(owned(buffer), bytes, shape, dtype);
}

_cl_mem* buffer_of(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(is_ours(tensor.device()), "tensor must be on the OpenCL device, got ",
                    tensor.device());
  TORCH_CHECK_VALUE(memory_of(tensor) != nullptr, "tensor is empty, and so has no buffer");
  return memory_of(tensor);
}

// For Python, whose module knows no tensors.
TORCH_LIBRARY_FRAGMENT(torch_ginar_opencl, library) {
  // NOLINTBEGIN(performance-no-int-to-ptr): Python's handles are integers.
  library.def("from_buffer", [](int64_t buffer, at::IntArrayRef shape, at::ScalarType dtype) {
    return from_buffer(reinterpret_cast<_cl_mem*>(buffer), shape, dtype);
  });
  // NOLINTEND(performance-no-int-to-ptr)
  library.def("buffer_of", [](const at::Tensor& tensor) {
    return reinterpret_cast<int64_t>(buffer_of(tensor));
  });
}

}  // namespace torch_ginar::opencl
