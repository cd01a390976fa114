// Stands in for the device functions in a build with TORCH_GINAR_OPENCL=OFF.
#include <stdexcept>

#include "torch_ginar/opencl_tensors.h"

namespace torch_ginar::opencl {
namespace {

[[noreturn]] void absent() {
  throw std::runtime_error("torch_ginar was built with TORCH_GINAR_OPENCL=OFF");
}

}  // namespace

std::vector<DeviceInfo> devices() { absent(); }
int current_device() { absent(); }
void set_device(int /*index*/) { absent(); }
_cl_context* context() { absent(); }
_cl_command_queue* queue() { absent(); }
void use_queue(_cl_command_queue* /*queue*/) { absent(); }
void synchronize() { absent(); }
Memory memory() { absent(); }
void reset_peak_memory() { absent(); }
void empty_cache() { absent(); }
void force_staging(bool /*forced*/) { absent(); }
void start_timing() { absent(); }
Timings stop_timing() { absent(); }
at::Device device() { absent(); }
at::Tensor from_buffer(_cl_mem* /*buffer*/, at::IntArrayRef /*shape*/, at::ScalarType /*dtype*/) {
  absent();
}
_cl_mem* buffer_of(const at::Tensor& /*tensor*/) { absent(); }
std::map<std::string, std::uint64_t> fallbacks(bool /*clear*/) { absent(); }

}  // namespace torch_ginar::opencl
