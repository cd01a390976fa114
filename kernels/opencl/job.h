// One kernel call on an OpenCL device: its buffers, its launches and the return of its results.
#pragma once

#include <vector>

#include "kernels/opencl/device.h"

namespace torch_ginar::kernels::opencl {

// Host memory given to a job must outlive it. Where the device shares host memory it is wrapped,
// and otherwise copied.
class Job final : public gpu::Launcher {
 public:
  explicit Job(DataType type);
  ~Job() override;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  cl_mem input(const void* host, size_t bytes);
  cl_mem output(void* host, size_t bytes);
  [[nodiscard]] DataType type() const override { return type_; }
  void* scratch(Index count) override;
  void launch(const gpu::Launch& launch, gpu::Arguments arguments) override;
  // Waits until every output is in host memory.
  void finish();
  // Waits for all that has been queued.
  void wait();

 private:
  struct Region {
    char* host;
    size_t bytes;
    cl_mem buffer;
  };

  cl_mem create(cl_bitfield flags, size_t bytes, void* host) const;
  cl_mem wrapped(cl_bitfield access, size_t bytes, void* host);
  cl_mem on_device(size_t bytes);

  const Api* cl_;
  Device* device_;
  std::unique_lock<std::mutex> lock_;
  DataType type_;
  bool wraps_;
  bool has_finished_ = false;
  std::vector<cl_mem> released_later_;
  std::vector<BufferPool::Buffer> borrowed_;
  std::vector<Region> inputs_, outputs_;
};

}  // namespace torch_ginar::kernels::opencl
