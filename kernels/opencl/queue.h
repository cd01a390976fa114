// An open device: its context, its one in-order queue, its buffers and its kernels.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "kernels/gpu/launcher.h"
#include "kernels/opencl/buffer_pool.h"
#include "kernels/opencl/compiler.h"

namespace torch_ginar::kernels::opencl {

// Sets a kernel's arguments in their order.
class KernelArguments {
 public:
  explicit KernelArguments(cl_kernel kernel) : kernel_(kernel) {}

  template <class Value>
  void add(const Value& value) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
    check(set_(kernel_, position_++, sizeof(Value), static_cast<const void*>(&value)),
          "set a kernel's argument");
  }

 private:
  decltype(Api::clSetKernelArg) set_ = api().clSetKernelArg;
  cl_kernel kernel_;
  cl_uint position_ = 0;
};

// Any thread may call it. Only `wait` waits for the device.
class Queue {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  Queue(cl_command_queue queue, torch_ginar::opencl::DeviceInfo info);

  [[nodiscard]] const torch_ginar::opencl::DeviceInfo& info() const { return info_; }
  [[nodiscard]] cl_command_queue handle() const { return queue_; }
  [[nodiscard]] cl_context context() const { return context_; }
  [[nodiscard]] BufferPool& pool() { return pool_; }
  [[nodiscard]] bool has_exact_division() const { return has_exact_division_; }
  // Keeps the other threads' calls out.
  [[nodiscard]] Lock acquire();

  struct Kernel {
    std::string_view name;  // in the timings
    std::string variant;    // with the name, it tells this kernel from all others
    std::function<Program()> program;
  };
  void launch(const Kernel& kernel, Index blocks, const std::function<void(KernelArguments&)>& set);

  struct Span {
    cl_mem buffer;
    size_t offset, bytes;
  };
  // With these two, the host's memory is in use until the next `wait`.
  void upload(const Span& span, const void* host, cl_event* done = nullptr);
  void download(const Span& span, void* host);
  // The host's memory is free at once.
  void upload_copy(const Span& span, const void* host);
  // Books the work as a transfer.
  void transfer(size_t bytes, const std::function<void()>& work);
  // Has the device start on what has been queued.
  void flush();
  void wait();

 private:
  // The seconds that the work takes the device, which is idle before and after.
  double seconds_of(const std::function<void()>& work);

  cl_command_queue queue_;
  torch_ginar::opencl::DeviceInfo info_;
  cl_context context_;
  cl_device_id device_;
  bool has_exact_division_;
  BufferPool pool_;
  Compiler compiler_;
  std::recursive_mutex mutex_;
  std::map<std::string, cl_kernel> kernels_;
};

}  // namespace torch_ginar::kernels::opencl
