// Builds one kernel at a time, and keeps the driver's binaries in the user's cache directory.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "kernels/opencl/api.h"
#include "kernels/opencl/notice.h"

namespace torch_ginar::kernels::opencl {

struct Program {
  std::string kernel, source, options;
};

class Compiler {
 public:
  Compiler(cl_context context, cl_device_id device, const std::string& platform);

  // It shows the notice if it has to build.
  [[nodiscard]] cl_kernel kernel_of(const Program& program, Notice& notice) const;

 private:
  using Built = std::unique_ptr<_cl_program, cl_int (*)(cl_program)>;

  // Null if the driver refuses it.
  [[nodiscard]] Built from_binary(const std::string& binary, const std::string& options) const;
  [[nodiscard]] Built from_source(const Program& program) const;

  cl_context context_;
  cl_device_id device_;
  std::filesystem::path folder_;
  std::string driver_;  // all that tells one driver and device from another
};

}  // namespace torch_ginar::kernels::opencl
