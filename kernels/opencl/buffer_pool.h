// A device's buffers. Freed ones are kept, since a training step asks for the same sizes again and
// again. One queue orders all work, so a buffer may be reused while kernels on it are still queued.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/opencl/api.h"
#include "torch_ginar/opencl.h"

namespace torch_ginar::kernels::opencl {

using Buffer = std::shared_ptr<_cl_mem>;

// Takes over one reference to a buffer that no pool knows.
Buffer owned(cl_mem memory);

// Any thread may call it. It must outlive its buffers.
class BufferPool {
 public:
  BufferPool(cl_context context, cl_device_id device);

  // Throws OutOfMemory.
  Buffer take(size_t bytes);
  // Outside the pool and its count.
  [[nodiscard]] Buffer create(cl_bitfield flags, size_t bytes, void* host) const;
  void clear();
  [[nodiscard]] torch_ginar::opencl::Memory memory();
  void reset_peak();

 private:
  struct Idle {
    Buffer buffer;
    size_t bytes;
  };

  Buffer reused_or_new(size_t bytes);
  void give_back(Idle idle);
  void keep_at_most(size_t bytes);

  cl_context context_;
  size_t capacity_, largest_;
  std::mutex mutex_;
  torch_ginar::opencl::Memory memory_;
  std::vector<Idle> idle_;  // the oldest first
};

}  // namespace torch_ginar::kernels::opencl
