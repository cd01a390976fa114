// Listing and choosing OpenCL devices. Each call throws, with the reason, if OpenCL cannot run.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): OpenCL's names.
struct _cl_command_queue;
struct _cl_context;
struct _cl_mem;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace torch_ginar::opencl {

struct DeviceInfo {
  std::string name, platform;
  bool is_gpu = false;
  bool has_float64 = false;
  bool shares_host_memory = false;
  std::uint64_t max_buffer_bytes = 0;
};

std::vector<DeviceInfo> devices();

// An index into devices(), for the whole process. The default is the first GPU, or else 0.
int current_device();
void set_device(int index);

// The current device's. They live as long as the process, and all our work runs in that queue, in
// order. So does yours, if you put it there.
_cl_context* context();
_cl_command_queue* queue();
// Runs on your in-order queue instead, and chooses its device. That device must have had no work.
void use_queue(_cl_command_queue* queue);
// Waits for all that has been queued.
void synchronize();

// Of the current device, in bytes. Idle buffers wait for reuse.
struct Memory {
  std::uint64_t in_use = 0, peak = 0, idle = 0;
  std::uint64_t allocations = 0;  // how many buffers the driver has been asked for
};
Memory memory();
void reset_peak_memory();
// Frees the idle buffers.
void empty_cache();

// Copies tensors to the device even where it could use them in place.
void force_staging(bool forced);

// Seconds spent by all threads' calls.
struct Timings {
  double transfers = 0;
  double kernels = 0;
  std::map<std::string, double> by_kernel;
  std::uint64_t bytes = 0;  // copied between the host and the device
  std::uint64_t waits = 0;  // of the host for the device, without those for the timing
};

// In between, the host waits for each transfer and each kernel, which slows it.
void start_timing();
Timings stop_timing();

// The current OpenCL device as torch's device "ocl". The first call takes torch's one slot for an
// extension's device, and ties it to that OpenCL device for good. It throws if the slot is taken.
c10::Device device();

// How often each ATen operator has run on the CPU, for want of a kernel on the device.
std::map<std::string, std::uint64_t> fallbacks(bool clear = false);

}  // namespace torch_ginar::opencl
