// What Python cannot reach through torch.ops: backends, devices and instruction sets.
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernels/cpu/cpu.h"
#include "torch_ginar/backend.h"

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

}  // namespace

PYBIND11_MODULE(_C, module) {
  namespace cpu = torch_ginar::kernels::cpu;
  module.def("available_backends", torch_ginar::available_backends);
  module.def("why_unavailable", why_unavailable);
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("instruction_set", cpu::instruction_set);
  module.def("set_instruction_set", cpu::set_instruction_set);
}
