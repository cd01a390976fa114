// Listing and choosing OpenCL devices. Each call throws, with the reason, if OpenCL cannot run.
#pragma once

#include <string>
#include <vector>

namespace torch_ginar::opencl {

struct DeviceInfo {
  std::string name, platform;
  bool is_gpu = false;
  bool has_float64 = false;
  bool shares_host_memory = false;
};

std::vector<DeviceInfo> devices();

// An index into devices(), for the whole process. The default is the first GPU, or else 0.
int current_device();
void set_device(int index);

// Copies tensors to the device even where it could use them in place.
void force_staging(bool forced);

// Seconds spent by all threads' calls.
struct Timings {
  double transfers = 0;
  double kernels = 0;
};

// In between, each call waits for its transfers and its kernels separately, which slows it a
// little.
void start_timing();
Timings stop_timing();

}  // namespace torch_ginar::opencl
