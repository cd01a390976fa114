// The backend "metered", behind the cost report. It runs a sample of each launch's blocks, so its
// results mean nothing. The float32 kernels are compiled with -fsanitize=thread, which reports
// each of their loads and stores to the functions at the end of this file.
#include <cuda_runtime.h>

#include <array>
#include <sstream>
#include <utility>

#include "csrc/backends/cuda_session.h"
#include "traffic.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for the ends of a section.
extern "C" char __start_shared_memory[], __stop_shared_memory[];
// NOLINTEND(bugprone-reserved-identifier)

namespace torch_ginar {
namespace {

emulator::TrafficCounter* active_counter = nullptr;
std::ostringstream launch_log;
Schedule metered_schedule{Schedule::kForward};

emulator::Range range_of(const void* begin, size_t bytes) {
  return {reinterpret_cast<std::uintptr_t>(begin), bytes};
}

class MeteredSession final : public CudaSession {
 public:
  MeteredSession(at::Device device, kernels::DataType type)
      : CudaSession(device, type, &metered_schedule) {}

  void run(const kernels::Call& call) override {
    // Scratch comes later, so these are the call's own tensors.
    tensor_bytes_ = 0;
    for (const emulator::Range& buffer : buffers_) tensor_bytes_ += buffer.bytes;
    CudaSession::run(call);
  }

 private:
  const void* input_buffer(const at::Tensor& tensor) override {
    const void* buffer = CudaSession::input_buffer(tensor);
    buffers_.push_back(range_of(buffer, tensor.nbytes()));
    return buffer;
  }

  void* output_buffer(const at::Tensor& tensor) override {
    // An ordinary value for the blocks that do not run, so that later kernels take the usual paths.
    std::fill_n(tensor.mutable_data_ptr<float>(), tensor.numel(), 0.5F);
    buffers_.push_back(range_of(tensor.const_data_ptr(), tensor.nbytes()));
    return CudaSession::output_buffer(tensor);
  }

  void launch(const kernels::gpu::Launch& launch, kernels::gpu::Arguments arguments) override {
    const auto start = [&] { CudaSession::launch(launch, arguments); };
    // Later launches follow the edges that this one lists, so all its blocks run.
    if (launch.kernel == "ginar_variables") start();
    measure(launch.kernel, launch.width, launch.blocks, kernels::gpu::kThreadsPerBlock, start);
  }

  void launch_on_tensor_cores(const kernels::mma::Launch& launch) override {
    constexpr std::array kPrecisions{"split", "tf32", "bfloat16", "float16"};
    const std::string name = std::string(launch.name()) + "/" + std::to_string(launch.width) + "/" +
                             kPrecisions.at(static_cast<size_t>(launch.precision));
    std::visit([&](const auto& kernel) { list_keys(kernel, launch); }, launch.kernel);
    measure(name, launch.width, launch.blocks, launch.threads(),
            [&] { CudaSession::launch_on_tensor_cores(launch); });
  }

  // Later launches follow the keys that these kernels list in their first blocks, so those all run.
  template <class Kernel>
  void list_keys(const Kernel& kernel, kernels::mma::Launch launch) {
    using namespace kernels::mma;  // NOLINT(google-build-using-namespace): the kernels
    if constexpr (std::same_as<Kernel, Project> || std::same_as<Kernel, AttentionUpstream> ||
                  std::same_as<Kernel, RestoreBackward>) {
      launch.blocks = std::min<kernels::Index>(launch.blocks, kernel.projected.samples);
      CudaSession::launch_on_tensor_cores(launch);
    }
  }

  void measure(std::string_view kernel, int width, kernels::Index blocks, int threads,
               const auto& start) {
    emulator::TrafficCounter counter(
        buffers_, range_of(__start_shared_memory, __stop_shared_memory - __start_shared_memory));
    metered_schedule.observer = active_counter = &counter;
    start();
    metered_schedule.observer = active_counter = nullptr;
    const emulator::Traffic traffic = counter.total();
    launch_log << "kernel=" << kernel << " width=" << width << " blocks=" << blocks
               << " threads=" << threads << " call_bytes=" << tensor_bytes_
               << " least_bytes=" << traffic.least_bytes << " moved_bytes=" << traffic.moved_bytes
               << " global_reads=" << traffic.global_reads << " sectors=" << traffic.sectors
               << " least_sectors=" << traffic.least_sectors
               << " shared_requests=" << traffic.shared_requests
               << " bank_conflicts=" << traffic.bank_conflicts << " words=" << traffic.words
               << " products=" << traffic.products << "\n";
  }

  std::vector<emulator::Range> buffers_;
  size_t tensor_bytes_ = 0;
};

class MeteredBackend final : public Backend {
 public:
  [[nodiscard]] bool accepts(at::Device device) const override { return device.is_cpu(); }
  [[nodiscard]] std::unique_ptr<Session> open(at::Device device,
                                              kernels::DataType type) const override {
    return std::make_unique<MeteredSession>(device, type);
  }
};

const bool kMeterRegistered = register_backend("metered", std::make_unique<MeteredBackend>());

void note(const void* instruction, const void* address, size_t bytes, bool is_write) {
  // Off meanwhile: the counter may share inline library code with the kernels' file.
  if (emulator::TrafficCounter* counter = std::exchange(active_counter, nullptr)) {
    counter->note(threadIdx.x, {instruction, reinterpret_cast<std::uintptr_t>(address),
                                static_cast<unsigned>(bytes), is_write});
    active_counter = counter;
  }
}

}  // namespace

// A line for each launch since the last call.
extern "C" [[gnu::visibility("default")]] const char* take_metered_launches() {
  static std::string taken;
  taken = std::exchange(launch_log, {}).str();
  return taken.c_str();
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names that the compiler calls.
#define REPORT(name, bytes, is_write)                            \
  extern "C" void __tsan_##name##bytes(const void* address) {    \
    note(__builtin_return_address(0), address, bytes, is_write); \
  }
#define REPORT_SIZES(name, is_write)                                         \
  REPORT(name, 1, is_write)                                                  \
  REPORT(name, 2, is_write)                                                  \
  REPORT(name, 4, is_write)                                                  \
  REPORT(name, 8, is_write)                                                  \
  REPORT(name, 16, is_write)                                                 \
  extern "C" void __tsan_##name##_range(const void* address, size_t bytes) { \
    note(__builtin_return_address(0), address, bytes, is_write);             \
  }
REPORT_SIZES(read, false)
REPORT_SIZES(write, true)

extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_update(void* /*slot*/, void* /*table*/) {}
extern "C" char __tsan_atomic8_load(const char* address, int /*order*/) { return *address; }
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace torch_ginar
