// One kernel call on an OpenCL device: its buffers, its launches and the return of its results.
#pragma once

#include <vector>

#include "kernels/opencl/queue.h"

namespace torch_ginar::kernels::opencl {

// Host memory given to a job must outlive it. A job that is given none never waits.
class Job final : public gpu::Launcher {
 public:
  // With `wraps`, the device uses the host's memory in place. Otherwise that is copied.
  Job(Queue& queue, DataType type, bool wraps = false);
  ~Job() override;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  cl_mem input(const void* host, size_t bytes);
  cl_mem output(void* host, size_t bytes);
  [[nodiscard]] DataType type() const override { return type_; }
  void* scratch(Index count) override;
  void launch(const gpu::Launch& launch, gpu::Arguments arguments) override;
  // Afterwards every output is in host memory.
  void finish();

 private:
  struct Region {
    char* host;
    size_t bytes;
    cl_mem buffer;
  };

  cl_mem wrapped(cl_bitfield access, size_t bytes, void* host);
  cl_mem on_device(size_t bytes);

  const Api* cl_ = &api();
  Queue* queue_;
  Queue::Lock lock_;  // two jobs must not wrap the same host memory at once
  DataType type_;
  bool wraps_;
  std::vector<Buffer> held_;
  std::vector<Region> inputs_, outputs_;
};

}  // namespace torch_ginar::kernels::opencl
