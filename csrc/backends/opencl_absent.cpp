// Stands in for the device functions in a build with TORCH_GINAR_OPENCL=OFF.
#include <stdexcept>

#include "torch_ginar/opencl.h"

namespace torch_ginar::opencl {
namespace {

[[noreturn]] void absent() {
  throw std::runtime_error("torch_ginar was built with TORCH_GINAR_OPENCL=OFF");
}

}  // namespace

std::vector<DeviceInfo> devices() { absent(); }
int current_device() { absent(); }
void set_device(int /*index*/) { absent(); }
void force_staging(bool /*forced*/) { absent(); }
void start_timing() { absent(); }
Timings stop_timing() { absent(); }

}  // namespace torch_ginar::opencl
