// What the launch plans need from a GPU runtime, and the plans' entry point.
#pragma once

#include <initializer_list>
#include <string_view>
#include <variant>

#include "kernels/calls.h"

namespace torch_ginar::kernels::gpu {

// Small blocks waste few threads on a few hundred variables, and 32 of them
// still fill a multiprocessor.
inline constexpr int kThreadsPerBlock = 64;
inline constexpr int kTile = 16;
inline constexpr int kNarrowestWidth = 8;

// A buffer, an index_t or a real.
using Argument = std::variant<const void*, Index, double>;

struct Launch {
  std::string_view kernel;
  Index blocks;
  int width;  // the WIDTH that the kernel is compiled for: 8, 16 or 32
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  // Room for `count` reals, usable by all later launches of this call.
  virtual void* scratch(Index count) = 0;
  // Launches run in order.
  virtual void launch(const Launch& launch, std::initializer_list<Argument> arguments) = 0;
};

// Whether run() serves the calls of this operator.
bool has_plan(std::string_view operator_name);
void run(const Call& call, Launcher& launcher);

}  // namespace torch_ginar::kernels::gpu
