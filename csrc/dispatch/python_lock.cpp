#include "csrc/dispatch/python_lock.h"

#include <atomic>

namespace torch_ginar {
namespace {

std::atomic<Unlocker> python_unlocker = nullptr;

}  // namespace

void set_python_unlocker(Unlocker unlocker) { python_unlocker = unlocker; }

void run_without_python_lock(const std::function<void()>& work) {
  const Unlocker unlocker = python_unlocker;
  unlocker != nullptr ? unlocker(work) : work();
}

}  // namespace torch_ginar
