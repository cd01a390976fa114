#include <atomic>
#include <stdexcept>

#include "kernels/cpu/cpu.h"

namespace torch_ginar::kernels::cpu {

using EntryPoint = void(const Call&, DataType, const ThreadPool&);
using KernelQuery = bool(CallKind);

// Weak, since a build may leave any of them out.
namespace portable {
[[gnu::weak]] EntryPoint dispatch;
[[gnu::weak]] KernelQuery has_kernel;
}  // namespace portable
namespace avx2 {
[[gnu::weak]] EntryPoint dispatch;
[[gnu::weak]] KernelQuery has_kernel;
}  // namespace avx2
namespace avx512 {
[[gnu::weak]] EntryPoint dispatch;
[[gnu::weak]] KernelQuery has_kernel;
}  // namespace avx512

namespace {

struct InstructionSet {
  const char* name;
  EntryPoint* dispatch;
  KernelQuery* has_kernel;
};

const std::vector<InstructionSet>& supported() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      found.push_back({"avx512", avx512::dispatch, avx512::has_kernel});
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back({"avx2", avx2::dispatch, avx2::has_kernel});
    }
#endif
    found.push_back({"portable", portable::dispatch, portable::has_kernel});
    std::erase_if(found, [](const InstructionSet& set) { return set.dispatch == nullptr; });
    if (found.empty()) {
      throw std::runtime_error(
          "torch_ginar was built for another processor alone; build it again, here or without "
          "TORCH_GINAR_ONLY_THIS_CPU");
    }
    return found;
  }();
  return sets;
}

std::atomic<const InstructionSet*>& chosen() {
  static std::atomic<const InstructionSet*> set{supported().data()};
  return set;
}

}  // namespace

bool has_kernel(CallKind kind) { return chosen().load()->has_kernel(kind); }

void run(const Call& call, DataType type, const ThreadPool& pool) {
  chosen().load()->dispatch(call, type, pool);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported()) names.emplace_back(set.name);
  return names;
}

std::string instruction_set() { return chosen().load()->name; }

void set_instruction_set(const std::string& name) {
  std::string choices;
  for (const InstructionSet& set : supported()) {
    if (name == set.name) {
      chosen() = &set;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::invalid_argument("instruction set '" + name +
                              "' is not built or cannot run here; choose from " + choices);
}

}  // namespace torch_ginar::kernels::cpu
