#include "kernels/opencl/device.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kernels/opencl/program.h"

namespace torch_ginar::kernels::opencl {
namespace {

// `query(size, buffer, needed)` is one of OpenCL's calls that answer with text.
std::string text_of(const auto& query) {
  size_t size = 0;
  check(query(0, nullptr, &size), "read a description");
  std::string text(size, '\0');
  check(query(size, text.data(), nullptr), "read a description");
  return text.substr(0, text.find('\0'));
}

template <class Id>
std::vector<Id> list_of(const auto& query) {
  cl_uint count = 0;
  if (query(0, nullptr, &count) != CL_SUCCESS) return {};  // "none" is an error code
  std::vector<Id> ids(count);
  if (count > 0) check(query(count, ids.data(), nullptr), "list its devices");
  return ids;
}

template <class Value>
Value property(cl_device_id id, cl_uint name) {
  Value value{};
  check(api().clGetDeviceInfo(id, name, sizeof value, &value, nullptr), "query a device");
  return value;
}

// Never destroyed: drivers unload in no fixed order when the process exits.
std::deque<Device>& all_devices() {
  const Api& cl = api();
  static auto* const devices = [&] {
    auto found = std::make_unique<std::deque<Device>>();
    for (cl_platform_id platform : list_of<cl_platform_id>(cl.clGetPlatformIDs)) {
      const auto query = [&](auto... rest) {
        return cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, rest...);
      };
      for (cl_device_id id : list_of<cl_device_id>(query)) found->emplace_back(platform, id);
    }
    return found.release();
  }();
  if (devices->empty()) {
    throw std::runtime_error(
        "no OpenCL platform with a device was found; install a driver (for CPUs, Debian's "
        "pocl-opencl-icd)");
  }
  return *devices;
}

std::atomic<int>& chosen_index() {
  const std::deque<Device>& devices = all_devices();
  static std::atomic<int> index = [&] {
    const auto gpu = std::ranges::find_if(devices, [](const Device& d) { return d.info().is_gpu; });
    return gpu == devices.end() ? 0 : static_cast<int>(gpu - devices.begin());
  }();
  return index;
}

std::atomic<bool> staging_forced{false};

}  // namespace

Device::Device(cl_platform_id platform, cl_device_id id)
    : id_(id),
      has_exact_division_((property<cl_bitfield>(id, CL_DEVICE_SINGLE_FP_CONFIG) &
                           CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0),
      // Drivers allow one buffer about a quarter of their memory.
      pool_(property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE) / 2) {
  const auto text = [&](cl_uint name) {
    return text_of([&](size_t size, void* buffer, size_t* needed) {
      return api().clGetDeviceInfo(id, name, size, buffer, needed);
    });
  };
  info_.name = text(CL_DEVICE_NAME);
  info_.platform = text_of([&](size_t size, void* buffer, size_t* needed) {
    return api().clGetPlatformInfo(platform, CL_PLATFORM_NAME, size, buffer, needed);
  });
  info_.is_gpu = (property<cl_bitfield>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) == 0;
  info_.has_float64 = text(CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
  info_.shares_host_memory = property<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  info_.max_buffer_bytes = property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
}

std::unique_lock<std::mutex> Device::acquire() {
  const Api& cl = api();  // before the lock, which a forked child may have inherited held
  std::unique_lock lock(mutex_);
  if (queue_ == nullptr) {
    cl_int status = CL_SUCCESS;
    context_ = cl.clCreateContext(nullptr, 1, &id_, nullptr, nullptr, &status);
    check(status, "open " + info_.name);
    queue_ = cl.clCreateCommandQueue(context_, id_, 0, &status);
    check(status, "open a queue on " + info_.name);
  }
  return lock;
}

cl_kernel Device::kernel(const gpu::Launch& launch, DataType type) {
  cl_program& program = programs_[{type, launch.width}];
  if (program == nullptr) program = build(type, launch.width);
  const std::string name(launch.kernel);
  cl_kernel& found = kernels_[{program, name}];
  if (found == nullptr) {
    cl_int status = CL_SUCCESS;
    found = api().clCreateKernel(program, name.c_str(), &status);
    check(status, "find kernel " + name);
  }
  return found;
}

cl_program Device::build(DataType type, int width) const {
  const std::string options = build_options({.type = type,
                                             .width = width,
                                             .for_gpu = info_.is_gpu,
                                             .exact_division = has_exact_division_});
  const std::string text = program_source();
  const char* source = text.c_str();
  cl_int status = CL_SUCCESS;
  cl_program program = api().clCreateProgramWithSource(context_, 1, &source, nullptr, &status);
  check(status, "load the kernels");
  if (api().clBuildProgram(program, 1, &id_, options.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    throw std::runtime_error("OpenCL could not build the kernels for " + info_.name + ":\n" +
                             text_of([&](size_t size, void* buffer, size_t* needed) {
                               return api().clGetProgramBuildInfo(
                                   program, id_, CL_PROGRAM_BUILD_LOG, size, buffer, needed);
                             }));
  }
  return program;
}

Device& chosen_device() { return all_devices()[chosen_index()]; }

bool is_staging_forced() { return staging_forced; }

}  // namespace torch_ginar::kernels::opencl

namespace torch_ginar::opencl {

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> infos;
  for (const auto& device : kernels::opencl::all_devices()) infos.push_back(device.info());
  return infos;
}

int current_device() { return kernels::opencl::chosen_index(); }

void set_device(int index) {
  const auto count = static_cast<int>(kernels::opencl::all_devices().size());
  if (index < 0 || index >= count) {
    throw std::invalid_argument("OpenCL device index must be between 0 and " +
                                std::to_string(count - 1) + ", got " + std::to_string(index));
  }
  kernels::opencl::chosen_index() = index;
}

void force_staging(bool forced) { kernels::opencl::staging_forced = forced; }

}  // namespace torch_ginar::opencl
