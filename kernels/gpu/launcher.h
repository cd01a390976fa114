// What the launch plans need from a GPU runtime, and the plans' entry point.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/calls.h"
#include "kernels/mma/parameters.h"

namespace torch_ginar::kernels::gpu {

// Small blocks waste few threads on a few hundred variables, and 32 of them
// still fill a multiprocessor. tiles.cl is laid out for these three numbers.
inline constexpr int kThreadsPerBlock = 64;
inline constexpr int kOthers = 32;
inline constexpr int kGroup = 16;

// The channels that a block of a pair kernel keeps in registers.
inline constexpr int kMostChannels = 64;
// The channels that a thread of spatial_norm keeps.
inline constexpr int kSpatialChannels = 8;
// The threads that share a variable's edges: a sector of them in float32.
inline constexpr int kEdgeTeam = 8;

// A buffer, an index_t or a real.
using Argument = std::variant<const void*, Index, double>;
using Arguments = std::span<const Argument>;

struct Launch {
  std::string_view kernel;
  Index blocks;
  int width;  // the WIDTH that the kernel is compiled for: 16, 32 or 64
};

// A row-major matrix within a buffer, of the accumulation type ("wide") or of the tensors' own.
template <class Pointer>
struct Strided {
  Strided(Pointer buffer, Index start, Index stride, bool is_wide)
      : buffer(buffer), start(start), stride(stride), is_wide(is_wide) {}
  template <class Other>
    requires std::is_convertible_v<Other, Pointer>
  // NOLINTNEXTLINE(google-explicit-constructor): whatever is written may be read.
  Strided(const Strided<Other>& other)
      : Strided(other.buffer, other.start, other.stride, other.is_wide) {}
  [[nodiscard]] Strided from(Index offset) const {
    return {buffer, start + offset, stride, is_wide};
  }
  void append_to(std::vector<Argument>& arguments) const {
    arguments.insert(arguments.end(), {buffer, start, stride, Index{is_wide}});
  }

  Pointer buffer;
  Index start, stride;
  bool is_wide;
};
using Input = Strided<const void*>;
using Output = Strided<void*>;

// out[item] = a[item] b[item], each [rows, depth] times [depth, columns].
struct Product {
  struct Factor {
    Input matrix;
    bool is_transposed = false;  // it is stored with its axes swapped
    Index step = 0;              // from one item to the next
  };
  Factor a, b;
  Output out;
  Index rows, columns, depth;
  Index items = 1, out_step = 0;
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  [[nodiscard]] virtual DataType type() const = 0;
  // Room for `count` reals, usable by all later launches of this call.
  virtual void* scratch(Index count) = 0;
  // Launches run in order.
  virtual void launch(const Launch& launch, Arguments arguments) = 0;
  // Has the vendor's library compute a product of the accumulation type, if there is one.
  virtual bool multiply_by_library(const Product& /*product*/) { return false; }
  // That of its products on tensor cores. Without one, it gets no launch on them.
  [[nodiscard]] virtual std::optional<mma::Precision> precision() const { return {}; }
  virtual void launch_on_tensor_cores(const mma::Launch& /*launch*/) {}

  [[nodiscard]] bool is_narrow() const {
    return type() == DataType::kFloat16 || type() == DataType::kBFloat16;
  }
};

// Whether run() serves such calls.
bool has_plan(CallKind kind);
void run(const Call& call, Launcher& launcher);

}  // namespace torch_ginar::kernels::gpu
