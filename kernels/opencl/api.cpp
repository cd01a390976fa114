#include "kernels/opencl/api.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

namespace torch_ginar::kernels::opencl {
namespace {

Api open_loader() {
  const char* chosen = std::getenv("TORCH_GINAR_OPENCL_LOADER");
  const std::string name = chosen != nullptr ? chosen : "libOpenCL.so.1";
  // A tool such as Oclgrind preloads its own OpenCL, which then comes first.
  const bool preloaded = chosen == nullptr && dlsym(RTLD_DEFAULT, "clGetPlatformIDs") != nullptr;
  void* library = preloaded ? RTLD_DEFAULT : dlopen(name.c_str(), RTLD_NOW);
  if (!preloaded && library == nullptr) {
    throw std::runtime_error("the OpenCL loader " + name +
                             " was not found (Debian: ocl-icd-libopencl1)");
  }
  const auto find = [&](const char* function) {
    void* address = dlsym(library, function);
    if (address == nullptr) throw std::runtime_error(name + " has no " + function);
    return address;
  };
  Api found;
#define TORCH_GINAR_FIND(result, function, ...) \
  found.function = reinterpret_cast<decltype(found.function)>(find(#function));
  TORCH_GINAR_OPENCL_FUNCTIONS(TORCH_GINAR_FIND)
#undef TORCH_GINAR_FIND
  return found;
}

}  // namespace

const Api& api() {
  static const Api loaded = open_loader();
  // A driver's threads do not survive a fork, and a child would wait for them for ever.
  static const pid_t owner = getpid();
  if (getpid() != owner) {
    throw std::runtime_error(
        "this process was forked after its parent started OpenCL; use the 'spawn' start method");
  }
  return loaded;
}

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  const std::string message =
      "OpenCL could not " + std::string(action) + ": error " + std::to_string(status);
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY)
    throw OutOfMemory(message + " (out of memory)");
  throw std::runtime_error(message);
}

}  // namespace torch_ginar::kernels::opencl
