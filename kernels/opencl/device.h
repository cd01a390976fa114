// An OpenCL device with its queue and compiled kernels. Devices live as long as the process.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "kernels/gpu/launcher.h"
#include "kernels/opencl/api.h"
#include "kernels/opencl/buffer_pool.h"
#include "torch_ginar/opencl.h"

namespace torch_ginar::kernels::opencl {

class Device {
 public:
  Device(cl_platform_id platform, cl_device_id id);

  [[nodiscard]] const torch_ginar::opencl::DeviceInfo& info() const { return info_; }

  // Everything below needs this lock: kernel arguments are shared state, and two calls must not
  // wrap the same host memory at once.
  [[nodiscard]] std::unique_lock<std::mutex> acquire();
  [[nodiscard]] cl_context context() const { return context_; }
  [[nodiscard]] cl_command_queue queue() const { return queue_; }
  [[nodiscard]] BufferPool& pool() { return pool_; }
  cl_kernel kernel(const gpu::Launch& launch, DataType type);

 private:
  [[nodiscard]] cl_program build(DataType type, int width) const;

  cl_device_id id_;
  torch_ginar::opencl::DeviceInfo info_;
  bool has_exact_division_;
  BufferPool pool_;
  std::mutex mutex_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::map<std::pair<DataType, int>, cl_program> programs_;
  std::map<std::pair<cl_program, std::string>, cl_kernel> kernels_;
};

// Throws, with the reason, if there is none.
Device& chosen_device();
bool is_staging_forced();

}  // namespace torch_ginar::kernels::opencl
