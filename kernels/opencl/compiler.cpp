#include "kernels/opencl/compiler.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

namespace torch_ginar::kernels::opencl {
namespace {

namespace fs = std::filesystem;

std::string digest(const std::string& text) {
  return std::to_string(std::hash<std::string>{}(text));
}

// Empty for none.
fs::path cache_folder(const std::string& platform) {
  if (const char* chosen = std::getenv("TORCH_GINAR_OPENCL_CACHE")) return chosen;
  // PoCL has a cache of its own there. Asked for a binary, it would compile each kernel twice.
  if (platform == "Portable Computing Language") return {};
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && cache[0] == '/') return fs::path(cache) / "torch_ginar/opencl";
  return home != nullptr ? fs::path(home) / ".cache/torch_ginar/opencl" : fs::path();
}

// A binary on disk, after a line with its digest: drivers crash on damaged ones. Where it cannot be
// written, each process builds for itself.
class CachedBinary {
 public:
  CachedBinary(const fs::path& folder, std::string key)
      : key_(std::move(key)), path_(folder / digest(key_)) {}

  // Empty if there is no whole one.
  [[nodiscard]] std::string read() const {
    std::ifstream file(path_, std::ios::binary);
    std::string expected;
    std::ostringstream binary;
    if (std::getline(file, expected)) binary << file.rdbuf();
    return expected == digest(key_ + binary.str()) ? binary.str() : "";
  }

  void write(const std::string& binary) const {
    if (binary.empty()) return;
    std::error_code ignored;
    fs::create_directories(path_.parent_path(), ignored);
    const fs::path draft = path_.string() + "." + std::to_string(getpid());
    std::ofstream(draft, std::ios::binary) << digest(key_ + binary) << '\n' << binary;
    fs::rename(draft, path_, ignored);
    fs::remove(draft, ignored);
  }

 private:
  std::string key_;
  fs::path path_;
};

// In a user's context with several devices, it has been built for one.
std::string binary_of(cl_program program) {
  const auto& query = api().clGetProgramInfo;
  std::vector<size_t> sizes(property<cl_uint>(query, program, CL_PROGRAM_NUM_DEVICES));
  check(
      query(program, CL_PROGRAM_BINARY_SIZES, sizes.size() * sizeof(size_t), sizes.data(), nullptr),
      "measure a binary");
  const auto ours = std::ranges::max_element(sizes);
  std::string binary(*ours, '\0');
  std::vector<char*> places(sizes.size());
  places[ours - sizes.begin()] = binary.data();
  check(query(program, CL_PROGRAM_BINARIES, places.size() * sizeof(char*),
              static_cast<void*>(places.data()), nullptr),
        "read a binary");
  return binary;
}

}  // namespace

Compiler::Compiler(cl_context context, cl_device_id device, const std::string& platform)
    : context_(context), device_(device), folder_(cache_folder(platform)), driver_(platform) {
  for (const cl_uint name : {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION})
    driver_ += "\n" + text_property(api().clGetDeviceInfo, device, name);
}

cl_kernel Compiler::kernel_of(const Program& program, Notice& notice) const {
  const CachedBinary cached(folder_, driver_ + "\n" + program.options + "\n" + program.source);
  Built built = from_binary(folder_.empty() ? "" : cached.read(), program.options);
  if (!built) {
    notice.show();
    built = from_source(program);
    if (!folder_.empty()) cached.write(binary_of(built.get()));
  }
  cl_int status = CL_SUCCESS;
  cl_kernel kernel = api().clCreateKernel(built.get(), program.kernel.c_str(), &status);
  check(status, "find kernel " + program.kernel);
  return kernel;  // which keeps its program
}

Compiler::Built Compiler::from_binary(const std::string& binary, const std::string& options) const {
  const Api& cl = api();
  Built built(nullptr, cl.clReleaseProgram);
  if (binary.empty()) return built;
  const size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  built.reset(cl.clCreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, nullptr));
  if (built &&
      cl.clBuildProgram(built.get(), 1, &device_, options.c_str(), nullptr, nullptr) != CL_SUCCESS)
    built.reset();
  return built;
}

Compiler::Built Compiler::from_source(const Program& program) const {
  const Api& cl = api();
  const char* source = program.source.c_str();
  cl_int status = CL_SUCCESS;
  Built built(cl.clCreateProgramWithSource(context_, 1, &source, nullptr, &status),
              cl.clReleaseProgram);
  check(status, "load kernel " + program.kernel);
  if (cl.clBuildProgram(built.get(), 1, &device_, program.options.c_str(), nullptr, nullptr) !=
      CL_SUCCESS) {
    throw std::runtime_error(
        "OpenCL could not build kernel " + program.kernel + " for " +
        text_property(cl.clGetDeviceInfo, device_, CL_DEVICE_NAME) + ":\n" +
        text_property(cl.clGetProgramBuildInfo, built.get(), device_, CL_PROGRAM_BUILD_LOG));
  }
  return built;
}

}  // namespace torch_ginar::kernels::opencl
