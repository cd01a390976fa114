#include "kernels/opencl/buffer_pool.h"

#include <algorithm>

namespace torch_ginar::kernels::opencl {
namespace {

constexpr size_t kMostIdle = 1024;

}  // namespace

Buffer owned(cl_mem memory) { return {memory, api().clReleaseMemObject}; }

BufferPool::BufferPool(cl_context context, cl_device_id device)
    : context_(context),
      capacity_(property<cl_ulong>(api().clGetDeviceInfo, device, CL_DEVICE_GLOBAL_MEM_SIZE)),
      largest_(property<cl_ulong>(api().clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE)) {}

Buffer BufferPool::create(cl_bitfield flags, size_t bytes, void* host) const {
  // Some drivers accept a larger buffer, and fail only when a kernel uses it.
  if (bytes > largest_) {
    throw OutOfMemory("the OpenCL device allows " + std::to_string(largest_) +
                      " bytes in one buffer (CL_DEVICE_MAX_MEM_ALLOC_SIZE), and this call needs " +
                      std::to_string(bytes) + "; use a smaller batch or another backend");
  }
  cl_int status = CL_SUCCESS;
  cl_mem memory = api().clCreateBuffer(context_, flags, bytes, host, &status);
  check(status, "allocate " + std::to_string(bytes) + " bytes");
  return owned(memory);
}

Buffer BufferPool::take(size_t bytes) {
  const Buffer buffer = reused_or_new(bytes);
  return {buffer.get(), [this, buffer, bytes](cl_mem) { give_back({buffer, bytes}); }};
}

Buffer BufferPool::reused_or_new(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  Buffer buffer;
  if (const auto found = std::ranges::find(idle_, bytes, &Idle::bytes); found != idle_.end()) {
    buffer = found->buffer;
    idle_.erase(found);
    memory_.idle -= bytes;
  } else {
    // Drivers promise more than they have, and some then end the process. So we count.
    if (bytes <= largest_ && memory_.in_use + bytes > capacity_) {
      throw OutOfMemory("the OpenCL device is out of memory: " + std::to_string(memory_.in_use) +
                        " of its " + std::to_string(capacity_) + " bytes are in use, and " +
                        std::to_string(bytes) + " more are needed");
    }
    keep_at_most(capacity_ - std::min(capacity_, memory_.in_use + bytes));
    try {
      buffer = create(CL_MEM_READ_WRITE, bytes, nullptr);
    } catch (const OutOfMemory&) {  // other programs use the device too
      keep_at_most(0);
      buffer = create(CL_MEM_READ_WRITE, bytes, nullptr);
    }
    ++memory_.allocations;
  }
  memory_.in_use += bytes;
  memory_.peak = std::max(memory_.peak, memory_.in_use);
  return buffer;
}

void BufferPool::give_back(Idle idle) {
  const std::scoped_lock lock(mutex_);
  memory_.in_use -= idle.bytes;
  memory_.idle += idle.bytes;
  idle_.push_back(std::move(idle));
  keep_at_most(largest_ / 2);  // drivers allow one buffer about a quarter of their memory
}

void BufferPool::keep_at_most(size_t bytes) {
  while (memory_.idle > bytes || idle_.size() > kMostIdle) {
    memory_.idle -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }
}

void BufferPool::clear() {
  const std::scoped_lock lock(mutex_);
  keep_at_most(0);
}

torch_ginar::opencl::Memory BufferPool::memory() {
  const std::scoped_lock lock(mutex_);
  return memory_;
}

void BufferPool::reset_peak() {
  const std::scoped_lock lock(mutex_);
  memory_.peak = memory_.in_use;
}

}  // namespace torch_ginar::kernels::opencl
