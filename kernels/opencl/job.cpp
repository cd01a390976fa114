#include "kernels/opencl/job.h"

#include <functional>
#include <stdexcept>

namespace torch_ginar::kernels::opencl {

Job::Job(DataType type)
    : cl_(&api()),
      device_(&chosen_device()),
      lock_(device_->acquire()),
      type_(type),
      wraps_(device_->info().shares_host_memory && !is_staging_forced()) {
  if (type == DataType::kFloat64 && !device_->info().has_float64) {
    throw std::runtime_error("OpenCL device '" + device_->info().name +
                             "' has no float64 (cl_khr_fp64); use float32 or another device");
  }
}

Job::~Job() {
  cl_->clFinish(device_->queue());  // after an error, kernels may still be using host memory
  for (cl_mem buffer : released_later_) cl_->clReleaseMemObject(buffer);
  for (const BufferPool::Buffer& buffer : borrowed_) device_->pool().give_back(buffer);
  // The failure may have been a lack of memory, and a smaller call should find all of it free.
  if (!has_finished_) device_->pool().clear();
}

cl_mem Job::create(cl_bitfield flags, size_t bytes, void* host) const {
  // Some drivers accept a larger buffer, and fail only when a kernel uses it.
  if (const auto& device = device_->info(); bytes > device.max_buffer_bytes) {
    throw std::runtime_error(
        "OpenCL device '" + device.name + "' allows " + std::to_string(device.max_buffer_bytes) +
        " bytes in one buffer (CL_DEVICE_MAX_MEM_ALLOC_SIZE), and this call needs " +
        std::to_string(bytes) + "; use a smaller batch or another backend");
  }
  cl_int status = CL_SUCCESS;
  cl_mem buffer = cl_->clCreateBuffer(device_->context(), flags, bytes, host, &status);
  check(status, "allocate " + std::to_string(bytes) + " bytes");
  return buffer;
}

cl_mem Job::wrapped(cl_bitfield access, size_t bytes, void* host) {
  return released_later_.emplace_back(create(access | CL_MEM_USE_HOST_PTR, bytes, host));
}

cl_mem Job::on_device(size_t bytes) {
  // Where the device's memory is the host's, keeping it would only take it from torch.
  cl_mem buffer = wraps_ ? nullptr : device_->pool().take(bytes);
  if (buffer == nullptr) buffer = create(CL_MEM_READ_WRITE, bytes, nullptr);
  if (wraps_) return released_later_.emplace_back(buffer);
  borrowed_.push_back({buffer, bytes});
  return buffer;
}

cl_mem Job::input(const void* host, size_t bytes) {
  char* const start = static_cast<char*>(const_cast<void*>(host));
  // Two buffers over overlapping host memory are undefined: share the buffer, or else copy.
  bool wrap = wraps_;
  for (const Region& other : inputs_) {
    if (other.host == start && other.bytes >= bytes) return other.buffer;
    const std::less<> before;
    wrap &= !(before(start, other.host + other.bytes) && before(other.host, start + bytes));
  }
  cl_mem buffer = wrap ? wrapped(CL_MEM_READ_ONLY, bytes, start) : on_device(bytes);
  if (!wrap) {
    check(cl_->clEnqueueWriteBuffer(device_->queue(), buffer, CL_NON_BLOCKING, 0, bytes, host, 0,
                                    nullptr, nullptr),
          "copy an input");
  }
  inputs_.push_back({start, bytes, buffer});
  return buffer;
}

cl_mem Job::output(void* host, size_t bytes) {
  cl_mem buffer = wraps_ ? wrapped(CL_MEM_READ_WRITE, bytes, host) : on_device(bytes);
  outputs_.push_back({static_cast<char*>(host), bytes, buffer});
  return buffer;
}

void* Job::scratch(Index count) { return on_device(count * (type_ == DataType::kFloat64 ? 8 : 4)); }

void Job::launch(const gpu::Launch& launch, gpu::Arguments arguments) {
  cl_kernel kernel = device_->kernel(launch, type_);
  const std::string action = "launch " + std::string(launch.kernel);
  cl_uint position = 0;
  const auto set = [&](auto value) {
    check(cl_->clSetKernelArg(kernel, position++, sizeof value, static_cast<const void*>(&value)),
          action);
  };
  for (const gpu::Argument& argument : arguments) {
    if (std::holds_alternative<double>(argument) && type_ != DataType::kFloat64) {
      set(static_cast<float>(std::get<double>(argument)));
    } else {
      std::visit(set, argument);
    }
  }
  const size_t block = gpu::kThreadsPerBlock;
  const size_t threads = launch.blocks * block;
  check(cl_->clEnqueueNDRangeKernel(device_->queue(), kernel, 1, nullptr, &threads, &block, 0,
                                    nullptr, nullptr),
        action);
}

void Job::finish() {
  cl_command_queue queue = device_->queue();
  for (const auto& [host, bytes, buffer] : outputs_) {
    cl_int status = CL_SUCCESS;
    if (wraps_) {  // only a map makes a wrapped buffer's contents visible to the host
      void* mapped = cl_->clEnqueueMapBuffer(queue, buffer, CL_NON_BLOCKING, CL_MAP_READ, 0, bytes,
                                             0, nullptr, nullptr, &status);
      if (status == CL_SUCCESS)
        status = cl_->clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, nullptr);
    } else {
      status = cl_->clEnqueueReadBuffer(queue, buffer, CL_NON_BLOCKING, 0, bytes, host, 0, nullptr,
                                        nullptr);
    }
    check(status, "fetch a result");
  }
  wait();
  has_finished_ = true;
}

void Job::wait() { check(cl_->clFinish(device_->queue()), "finish its kernels"); }

}  // namespace torch_ginar::kernels::opencl
