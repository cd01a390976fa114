#include "kernels/opencl/timing.h"

#include <atomic>
#include <mutex>

namespace torch_ginar::kernels::opencl {
namespace {

std::atomic<bool> timing = false;
std::mutex accounts_mutex;
Timings accounts;

}  // namespace

bool is_timing() { return timing; }

void book(const std::function<void(Timings&)>& entry) {
  const std::scoped_lock lock(accounts_mutex);
  entry(accounts);
}

}  // namespace torch_ginar::kernels::opencl

namespace torch_ginar::opencl {

void start_timing() {
  const std::scoped_lock lock(kernels::opencl::accounts_mutex);
  kernels::opencl::accounts = {};
  kernels::opencl::timing = true;
}

Timings stop_timing() {
  const std::scoped_lock lock(kernels::opencl::accounts_mutex);
  kernels::opencl::timing = false;
  return kernels::opencl::accounts;
}

}  // namespace torch_ginar::opencl
