// How work is cut into blocks.
#pragma once

#include <algorithm>
#include <bit>

#include "kernel_parameters.h"

namespace torch_ginar::kernels::gpu {

// About eight blocks for each of an H100's 132 multiprocessors.
inline constexpr Index kBlocksToFill = 1024;

// Cuts a long sum into parts, enough to fill the card but each at least `least` long.
struct Parts {
  Parts(Index total, Index blocks_per_part, Index least)
      : length(round_up(ceil_div(total, ceil_div(kBlocksToFill, blocks_per_part)), least)),
        count(ceil_div(total, length)) {}
  Index length, count;
};

// Threads per window. Contiguous windows are read side by side, four entries to a thread. Strided
// ones coalesce with a thread each, and get more only if they are few or very long.
inline Index team_for(const WindowLayout& windows) {
  const Index wanted =
      windows.stride == 1
          ? windows.period
          : std::max(kBlocksToFill * kThreadsPerBlock / windows.count, windows.period / 1024);
  const Index threads =
      std::clamp<Index>(std::min(wanted, windows.period / 4), 1, kThreadsPerBlock);
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(threads)));
}

inline Grid per_team(const WindowLayout& windows) {
  return per_item(windows.count * team_for(windows));
}

// For the kernels built on pairs.cl, in which a thread owns a variable.
struct Pairs {
  Pairs(Index samples, Index nodes, Index widest)
      : samples(samples), nodes(nodes), width(widest > 16 ? 32 : (widest > 8 ? 16 : 8)) {}

  [[nodiscard]] Grid per_node(Index channels) const {
    return {samples * ceil_div(channels, width) * ceil_div(nodes, kThreadsPerBlock), width};
  }
  // For an [N, N] sum over the samples, in parts.
  [[nodiscard]] Parts sample_parts() const { return {samples, square_blocks(), 1}; }
  [[nodiscard]] Grid per_square() const { return {sample_parts().count * square_blocks(), width}; }

  Index samples, nodes;
  int width;

 private:
  [[nodiscard]] Index square_blocks() const {
    return ceil_div(nodes, kThreadsPerBlock) * ceil_div(nodes, kTile);
  }
};

}  // namespace torch_ginar::kernels::gpu
