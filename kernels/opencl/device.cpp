#include "kernels/opencl/device.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

namespace torch_ginar::kernels::opencl {
namespace {

template <class Id>
std::vector<Id> list_of(const auto& query) {
  cl_uint count = 0;
  if (query(0, nullptr, &count) != CL_SUCCESS) return {};  // "none" is an error code
  std::vector<Id> ids(count);
  if (count > 0) check(query(count, ids.data(), nullptr), "list its devices");
  return ids;
}

class Device {
 public:
  Device(cl_platform_id platform, cl_device_id id) : id_(id) {
    const auto& query = api().clGetDeviceInfo;
    info_.name = text_property(query, id, CL_DEVICE_NAME);
    info_.platform = text_property(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME);
    info_.is_gpu = (property<cl_bitfield>(query, id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) == 0;
    info_.has_float64 =
        text_property(query, id, CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
    info_.shares_host_memory = property<cl_bool>(query, id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
    info_.max_buffer_bytes = property<cl_ulong>(query, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  }

  [[nodiscard]] cl_device_id id() const { return id_; }
  [[nodiscard]] const torch_ginar::opencl::DeviceInfo& info() const { return info_; }

  // The first call opens it, on the `given` queue or else on a new one.
  Queue& queue(cl_command_queue given = nullptr) {
    const Api& cl = api();
    const std::scoped_lock lock(mutex_);
    if (!queue_) {
      queue_.emplace(given != nullptr ? given : new_queue(), info_);
      cl.clRetainCommandQueue(queue_->handle());
      cl.clRetainContext(queue_->context());
    }
    return *queue_;
  }

 private:
  [[nodiscard]] cl_command_queue new_queue() const {
    cl_int status = CL_SUCCESS;
    cl_context context = api().clCreateContext(nullptr, 1, &id_, nullptr, nullptr, &status);
    check(status, "open " + info_.name);
    cl_command_queue queue = api().clCreateCommandQueue(context, id_, 0, &status);
    check(status, "open a queue on " + info_.name);
    return queue;
  }

  cl_device_id id_;
  torch_ginar::opencl::DeviceInfo info_;
  std::mutex mutex_;
  std::optional<Queue> queue_;
};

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

void require_device() { all_devices(); }

Queue& chosen_queue() { return all_devices()[chosen_index()].queue(); }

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

_cl_context* context() { return kernels::opencl::chosen_queue().context(); }

_cl_command_queue* queue() { return kernels::opencl::chosen_queue().handle(); }

void use_queue(_cl_command_queue* queue) {
  using namespace kernels::opencl;  // NOLINT(google-build-using-namespace): OpenCL's names
  if (queue == nullptr) throw std::invalid_argument("queue must not be null");
  const auto& query = api().clGetCommandQueueInfo;
  if ((property<cl_bitfield>(query, queue, CL_QUEUE_PROPERTIES) &
       CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0)
    throw std::invalid_argument("queue must run its commands in order");
  std::deque<Device>& all = all_devices();
  const auto found =
      std::ranges::find(all, property<cl_device_id>(query, queue, CL_QUEUE_DEVICE), &Device::id);
  if (found == all.end()) throw std::invalid_argument("queue must be on one of devices()");
  if (found->queue(queue).handle() != queue) {
    throw std::runtime_error("OpenCL device '" + found->info().name +
                             "' is already open on another queue; call use_queue before any work");
  }
  chosen_index() = static_cast<int>(found - all.begin());
}

void synchronize() { kernels::opencl::chosen_queue().wait(); }

Memory memory() { return kernels::opencl::chosen_queue().pool().memory(); }

void reset_peak_memory() { kernels::opencl::chosen_queue().pool().reset_peak(); }

void empty_cache() { kernels::opencl::chosen_queue().pool().clear(); }

void force_staging(bool forced) { kernels::opencl::staging_forced = forced; }

}  // namespace torch_ginar::opencl
