// What Python cannot reach through torch.ops: backends, devices and instruction sets.
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/backends/cpu_allocator.h"
#include "csrc/dispatch/autograd_position.h"
#include "csrc/dispatch/operator_list.h"
#include "csrc/dispatch/python_lock.h"
#include "csrc/layers/published/layout.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/large_blocks.h"
#include "kernels/opencl/program.h"
#include "torch_ginar/backend.h"
#include "torch_ginar/opencl.h"

namespace {

// The message alone, without the C++ stack that torch appends.
std::optional<std::string> why_unavailable(const std::string& name) {
  try {
    torch_ginar::require_backend(name);
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return {};
}

void run_unlocked(const std::function<void()>& work) {
  std::optional<pybind11::gil_scoped_release> released;
  if (PyGILState_Check() != 0) released.emplace();
  work();
}

auto opencl_devices() {
  std::vector<std::tuple<std::string, std::string, bool, bool, bool, std::uint64_t>> rows;
  for (const auto& device : torch_ginar::opencl::devices()) {
    rows.emplace_back(device.name, device.platform, device.is_gpu, device.has_float64,
                      device.shares_host_memory, device.max_buffer_bytes);
  }
  return rows;
}

// The source and the options as a GPU's driver gets them. `type` counts in DataType's order.
auto opencl_gpu_program(std::uint8_t type, int width) {
  namespace kernels = torch_ginar::kernels;
  return std::pair(kernels::opencl::program_source(),
                   kernels::opencl::build_options({.type = kernels::DataType{type},
                                                   .width = width,
                                                   .for_gpu = true,
                                                   .exact_division = true}));
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  namespace cpu = torch_ginar::kernels::cpu;
  namespace opencl = torch_ginar::opencl;
  using Unlocked = pybind11::call_guard<pybind11::gil_scoped_release>;
  // The message alone, as above.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11's signature.
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const c10::Error& error) {
      PyErr_SetString(PyExc_RuntimeError, error.msg().c_str());
    }
  });
  module.attr("scnn_parts") = torch_ginar::kernels::kScnnParts;
  module.attr("extrapolated_parts") = torch_ginar::kernels::kExtrapolatedParts;
  module.attr("outer_level") = torch_ginar::kernels::kOuterLevel;
  module.attr("inner_level") = torch_ginar::kernels::kInnerLevel;
  module.attr("small_network_levels") = torch_ginar::kernels::kSmallNetworkLevels;
  module.def("published_ginar", torch_ginar::layout::published_ginar);
  module.def("published_scnn", torch_ginar::layout::published_scnn);
  torch_ginar::set_python_unlocker(run_unlocked);
  module.def("has_kernel", torch_ginar::operator_has_kernel);
  module.def("operator_names", torch_ginar::operator_names);
  module.def("available_backends", torch_ginar::available_backends);
  module.def("why_unavailable", why_unavailable);
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("instruction_set", cpu::instruction_set);
  module.def("set_instruction_set", cpu::set_instruction_set);
  module.def("use_large_blocks_everywhere", torch_ginar::use_large_blocks_everywhere);
  module.def("free_kept_blocks", cpu::free_kept_blocks);
  module.def("next_autograd_position", torch_ginar::next_autograd_position);
  module.def("running_autograd_position", torch_ginar::running_autograd_position);
  module.def("opencl_gpu_program", opencl_gpu_program);
  module.def("opencl_devices", opencl_devices);
  module.def("opencl_current_device", opencl::current_device);
  module.def("opencl_set_device", opencl::set_device);
  module.def("opencl_force_staging", opencl::force_staging);
  module.def("opencl_start_timing", opencl::start_timing);
  module.def("opencl_stop_timing", [] {
    const auto [transfers, kernels, by_kernel, bytes, waits] = opencl::stop_timing();
    return std::tuple(transfers, kernels, by_kernel, bytes, waits);
  });
  module.def("opencl_take_slot", [] { opencl::device(); }, Unlocked());
  module.def("opencl_fallbacks", opencl::fallbacks);
  module.def("opencl_synchronize", opencl::synchronize, Unlocked());
  module.def("opencl_memory", [] {
    const auto [in_use, peak, idle, allocations] = opencl::memory();
    return std::tuple(in_use, peak, idle, allocations);
  });
  module.def("opencl_reset_peak_memory", opencl::reset_peak_memory);
  module.def("opencl_empty_cache", opencl::empty_cache);
  module.def("opencl_context", [] { return reinterpret_cast<std::uintptr_t>(opencl::context()); });
  module.def("opencl_queue", [] { return reinterpret_cast<std::uintptr_t>(opencl::queue()); });
  module.def("opencl_use_queue", [](std::uintptr_t queue) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's handles are integers.
    opencl::use_queue(reinterpret_cast<_cl_command_queue*>(queue));
  });
}
