// Device buffers that outlive a call, since a training step asks for the same sizes again and
// again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "kernels/opencl/api.h"

namespace torch_ginar::kernels::opencl {

// Its device's lock guards it.
class BufferPool {
 public:
  struct Buffer {
    cl_mem memory;
    size_t bytes;
  };

  // It keeps at most this many bytes idle, and drops the buffers that have been idle longest.
  explicit BufferPool(size_t capacity) : cl_(&api()), capacity_(capacity) {}

  // An idle buffer of exactly this size, or null.
  cl_mem take(size_t bytes) {
    const auto found = std::ranges::find(idle_, bytes, &Buffer::bytes);
    if (found == idle_.end()) return nullptr;
    cl_mem memory = found->memory;
    idle_.erase(found);
    idle_bytes_ -= bytes;
    return memory;
  }

  void give_back(Buffer buffer) {
    idle_.push_back(buffer);
    idle_bytes_ += buffer.bytes;
    while (idle_bytes_ > capacity_ || idle_.size() > kMostBuffers) drop_oldest();
  }

  void clear() {
    while (!idle_.empty()) drop_oldest();
  }

 private:
  void drop_oldest() {
    cl_->clReleaseMemObject(idle_.front().memory);
    idle_bytes_ -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }

  static constexpr size_t kMostBuffers = 256;
  const Api* cl_;
  size_t capacity_;
  size_t idle_bytes_ = 0;
  std::vector<Buffer> idle_;
};

}  // namespace torch_ginar::kernels::opencl
