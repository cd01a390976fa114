// The signatures as the plans see them. Each becomes a struct, whose fields are the kernel's
// parameters:
//
//   kernel::softmax_forward{.x = ..., .mask = ..., ...}.launch(gpu, grid);
//
// It does not compile with arguments that are unnamed, swapped, missing or of the wrong kind, or
// with a read-only buffer in an output's place.
//
// READ and WRITE are buffers of a type, INDEX and REAL are numbers, and INPUT and OUTPUT are
// matrices within a buffer. WINDOWS, SCNN_LAYER, SUM and MAP are the groups of groups.inc.
#pragma once

#include <bit>
#include <concepts>
#include <vector>

#include "kernels/gpu/launcher.h"

namespace torch_ginar::kernels::gpu {

// It comes first in each struct, where an unnamed argument cannot fill it.
struct NamesOnly {};

template <class Value>
struct Parameter {
  // NOLINTNEXTLINE(google-explicit-constructor): callers write plain values.
  Parameter(Value given) : value(given) {}
  template <class Number>
    requires std::is_arithmetic_v<Number> && (std::integral<Number> != std::integral<Value>)
  Parameter(Number) = delete;
  // NOLINTNEXTLINE(google-explicit-constructor): and they read plain values.
  operator Value() const { return value; }

  void append_to(std::vector<Argument>& arguments) const { arguments.emplace_back(value); }

  Value value;
};

struct Grid {
  Index blocks;
  int width = kGroup;
};

inline Grid per_item(Index items) { return {ceil_div(items, kThreadsPerBlock)}; }

// What INPUT and OUTPUT take. A matrix of one row needs no stride.
template <class Item>
Strided<Item*> wide(Item* buffer, Index stride = 0) {
  return {buffer, 0, stride, true};
}
template <class Item>
Strided<Item*> narrow(Item* buffer, Index stride = 0) {
  return {buffer, 0, stride, false};
}
inline const Input kNoInput{nullptr, 0, 0, false};
inline const Output kNoOutput{nullptr, 0, 0, false};

// Each parameter is (its field's type, its name).
#define READ(type, name) (Parameter<const void*>, name)
#define WRITE(type, name) (Parameter<void*>, name)
#define INDEX(name) (Parameter<Index>, name)
#define REAL(name) (Parameter<double>, name)
#define INPUT(name) (Input, name)
#define OUTPUT(name) (Output, name)
#define WINDOWS (WindowLayout, windows)
#define SCNN_LAYER (ScnnLayer, layer)
#define SUM(name) (Sum, name)
#define MAP(name) (Map, name)

// `action parameter` for each of up to 30. A macro cannot call itself, but a rescan can call it.
#define EACH(action, ...) \
  RESCAN(RESCAN(RESCAN(RESCAN(RESCAN(RESCAN(EACH_OF(action, __VA_ARGS__)))))))
#define EACH_OF(action, first, ...) action first __VA_OPT__(EACH_AGAIN LATER(action, __VA_ARGS__))
#define EACH_AGAIN() EACH_OF
#define LATER ()
#define RESCAN(...) AS_IS(AS_IS(AS_IS(AS_IS(__VA_ARGS__))))
#define AS_IS(...) __VA_ARGS__

// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define DECLARE(Type, name) Type name;
#define APPEND(Type, name) name.append_to(arguments);
// NOLINTEND(bugprone-macro-parentheses)
#define FIELDS(...)                                                                   \
  EACH(DECLARE, __VA_ARGS__) void append_to(std::vector<Argument>& arguments) const { \
    EACH(APPEND, __VA_ARGS__)                                                         \
  }

#include "kernels/gpu/core/groups.inc"

struct Sum {
  FIELDS(SUM_FIELDS())
};
struct Map {
  FIELDS(MAP_FIELDS())
};
struct ScnnLayer {
  FIELDS(SCNN_LAYER_FIELDS)
};

struct WindowLayout {
  explicit WindowLayout(const Windows& all)
      : windows(all.count()),
        per_series(all.per_series() * all.inner),
        series_size(all.length * all.inner),
        stride(all.dilation * all.inner),
        period(all.period),
        team_bits(0),
        spacing_bits(0) {}

  // See windows.cl. Both are powers of two, since a shift is far quicker than a division.
  void set_teams(Index team, Index spacing) {
    team_bits = std::countr_zero(static_cast<unsigned>(team));
    spacing_bits = std::countr_zero(static_cast<unsigned>(spacing));
  }

  FIELDS(WINDOW_FIELDS)
};

#define SIGNATURE(name)                                                     \
  struct name {                                                             \
    NamesOnly names_only{};                                                 \
    FIELDS(name##_PARAMETERS) void launch(Launcher& gpu, Grid grid) const { \
      std::vector<Argument> arguments;                                      \
      append_to(arguments);                                                 \
      gpu.launch({#name, grid.blocks, grid.width}, arguments);              \
    }                                                                       \
  };

namespace kernel {
#include "kernels/gpu/signatures.inc"
}  // namespace kernel

#undef READ
#undef WRITE
#undef INDEX
#undef REAL
#undef INPUT
#undef OUTPUT
#undef WINDOWS
#undef SCNN_LAYER
#undef SUM
#undef MAP
#undef EACH
#undef EACH_OF
#undef EACH_AGAIN
#undef LATER
#undef RESCAN
#undef AS_IS
#undef DECLARE
#undef APPEND
#undef FIELDS
#undef SIGNATURE

}  // namespace torch_ginar::kernels::gpu
