#include "kernels/opencl/queue.h"

#include <chrono>

#include "kernels/opencl/timing.h"

namespace torch_ginar::kernels::opencl {

Queue::Queue(cl_command_queue queue, torch_ginar::opencl::DeviceInfo info)
    : queue_(queue),
      info_(std::move(info)),
      context_(property<cl_context>(api().clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT)),
      device_(property<cl_device_id>(api().clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE)),
      has_exact_division_(
          (property<cl_bitfield>(api().clGetDeviceInfo, device_, CL_DEVICE_SINGLE_FP_CONFIG) &
           CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0),
      pool_(context_, device_),
      compiler_(context_, device_, info_.platform) {}

Queue::Lock Queue::acquire() {
  api();  // before the lock, which a forked child may have inherited held
  return Lock(mutex_);
}

void Queue::launch(const Kernel& kernel, Index blocks,
                   const std::function<void(KernelArguments&)>& set) {
  const Lock lock = acquire();  // a kernel's arguments are shared state
  const std::string name(kernel.name);
  cl_kernel& built = kernels_[name + "/" + kernel.variant];
  Notice notice(name);
  if (built == nullptr) built = compiler_.kernel_of(kernel.program(), notice);
  KernelArguments arguments(built);
  set(arguments);
  const auto start = [&] {
    const size_t block = gpu::kThreadsPerBlock;
    const size_t threads = blocks * block;
    check(api().clEnqueueNDRangeKernel(queue_, built, 1, nullptr, &threads, &block, 0, nullptr,
                                       nullptr),
          "launch " + name);
  };
  // Some drivers finish building only at the first launch, so a notice stays until that has run.
  if (!is_timing() && !notice.is_shown()) return start();
  const double seconds = seconds_of(start);
  book([&](Timings& timings) {
    timings.kernels += seconds;
    timings.by_kernel[name] += seconds;
  });
}

void Queue::upload(const Span& span, const void* host, cl_event* done) {
  transfer(span.bytes, [&] {
    check(api().clEnqueueWriteBuffer(queue_, span.buffer, CL_NON_BLOCKING, span.offset, span.bytes,
                                     host, 0, nullptr, done),
          "copy to the device");
  });
}

void Queue::download(const Span& span, void* host) {
  transfer(span.bytes, [&] {
    check(api().clEnqueueReadBuffer(queue_, span.buffer, CL_NON_BLOCKING, span.offset, span.bytes,
                                    host, 0, nullptr, nullptr),
          "copy from the device");
  });
}

void Queue::upload_copy(const Span& span, const void* host) {
  auto copy = std::make_unique<std::string>(static_cast<const char*>(host), span.bytes);
  cl_event done = nullptr;
  upload(span, copy->data(), &done);
  const auto free = [](cl_event, cl_int, void* bytes) { delete static_cast<std::string*>(bytes); };
  const cl_int status = api().clSetEventCallback(done, CL_COMPLETE, free, copy.release());
  api().clReleaseEvent(done);
  check(status, "follow a copy");
}

void Queue::transfer(size_t bytes, const std::function<void()>& work) {
  if (!is_timing()) return work();
  const double seconds = seconds_of(work);
  book([&](Timings& timings) {
    timings.transfers += seconds;
    timings.bytes += bytes;
  });
}

void Queue::flush() { check(api().clFlush(queue_), "start its kernels"); }

void Queue::wait() {
  if (is_timing()) book([](Timings& timings) { ++timings.waits; });
  check(api().clFinish(queue_), "finish its kernels");
}

double Queue::seconds_of(const std::function<void()>& work) {
  const Lock lock = acquire();
  const auto when_idle = [&] {
    check(api().clFinish(queue_), "finish its kernels");
    return std::chrono::steady_clock::now();
  };
  const auto started = when_idle();
  work();
  return std::chrono::duration<double>(when_idle() - started).count();
}

}  // namespace torch_ginar::kernels::opencl
