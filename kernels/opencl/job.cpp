#include "kernels/opencl/job.h"

#include <exception>
#include <functional>
#include <stdexcept>

#include "kernels/opencl/program.h"

namespace torch_ginar::kernels::opencl {

Job::Job(Queue& queue, DataType type, bool wraps)
    : queue_(&queue), lock_(queue.acquire()), type_(type), wraps_(wraps) {
  if (type == DataType::kFloat64 && !queue.info().has_float64) {
    throw std::runtime_error("OpenCL device '" + queue.info().name +
                             "' has no float64 (cl_khr_fp64); use float32 or another device");
  }
}

Job::~Job() {
  // After an error, kernels may still be using host memory.
  if (!inputs_.empty() || !outputs_.empty()) cl_->clFinish(queue_->handle());
  held_.clear();
  // The error may have been a lack of memory, and a smaller call should find all of it free.
  if (std::uncaught_exceptions() > 0) queue_->pool().clear();
}

cl_mem Job::wrapped(cl_bitfield access, size_t bytes, void* host) {
  return held_.emplace_back(queue_->pool().create(access | CL_MEM_USE_HOST_PTR, bytes, host)).get();
}

cl_mem Job::on_device(size_t bytes) {
  BufferPool& pool = queue_->pool();
  // Where the device's memory is the host's, keeping it would only take it from torch.
  held_.push_back(wraps_ ? pool.create(CL_MEM_READ_WRITE, bytes, nullptr) : pool.take(bytes));
  return held_.back().get();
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
  inputs_.push_back({start, bytes, buffer});
  if (!wrap) queue_->upload({buffer, 0, bytes}, host);
  return buffer;
}

cl_mem Job::output(void* host, size_t bytes) {
  cl_mem buffer = wraps_ ? wrapped(CL_MEM_READ_WRITE, bytes, host) : on_device(bytes);
  outputs_.push_back({static_cast<char*>(host), bytes, buffer});
  return buffer;
}

void* Job::scratch(Index count) { return on_device(count * (type_ == DataType::kFloat64 ? 8 : 4)); }

void Job::launch(const gpu::Launch& launch, gpu::Arguments arguments) {
  const auto program = [&] {
    return Program{std::string(launch.kernel), program_source(launch.kernel),
                   build_options({.type = type_,
                                  .width = launch.width,
                                  .for_gpu = queue_->info().is_gpu,
                                  .exact_division = queue_->has_exact_division()})};
  };
  const std::string variant =
      std::to_string(static_cast<int>(type_)) + "/" + std::to_string(launch.width);
  queue_->launch({launch.kernel, variant, program}, launch.blocks, [&](KernelArguments& all) {
    for (const gpu::Argument& argument : arguments) {
      if (std::holds_alternative<double>(argument) && type_ != DataType::kFloat64) {
        all.add(static_cast<float>(std::get<double>(argument)));
      } else {
        std::visit([&](auto value) { all.add(value); }, argument);
      }
    }
  });
}

void Job::finish() {
  if (inputs_.empty() && outputs_.empty()) return queue_->flush();
  for (const Region& output : outputs_) {
    if (!wraps_) {
      queue_->download({output.buffer, 0, output.bytes}, output.host);
      continue;
    }
    queue_->transfer(0, [&] {  // only a map makes a wrapped buffer's contents visible to the host
      cl_command_queue queue = queue_->handle();
      cl_int status = CL_SUCCESS;
      void* mapped = cl_->clEnqueueMapBuffer(queue, output.buffer, CL_NON_BLOCKING, CL_MAP_READ, 0,
                                             output.bytes, 0, nullptr, nullptr, &status);
      if (status == CL_SUCCESS)
        status = cl_->clEnqueueUnmapMemObject(queue, output.buffer, mapped, 0, nullptr, nullptr);
      check(status, "fetch a result");
    });
  }
  queue_->wait();
  inputs_.clear();
  outputs_.clear();
}

}  // namespace torch_ginar::kernels::opencl
