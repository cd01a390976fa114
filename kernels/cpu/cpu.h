// The CPU kernels' entry point, and the choice of instruction set.
#pragma once

#include <string>
#include <vector>

#include "kernels/calls.h"

namespace torch_ginar::kernels::cpu {

// The host's threads. `run` calls `task(context, i)` once for each i below `tasks`.
struct ThreadPool {
  Index threads;
  void (*run)(Index tasks, void (*task)(const void*, Index), const void* context);
  // The most that the threads' own copies of an [N, N] gradient may take together.
  Index most_copied_bytes = Index{64} << 20U;
};

// Whether run() serves such calls.
bool has_kernel(CallKind kind);
// `type` is float32 or float64: callers widen the 16-bit types.
void run(const Call& call, DataType type, const ThreadPool& pool);

// The instruction sets that this processor can run, fastest first.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void set_instruction_set(const std::string& name);

}  // namespace torch_ginar::kernels::cpu
