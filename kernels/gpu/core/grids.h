// How work is cut into blocks.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/gpu/core/parameters.h"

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

// The most threads, up to `wanted`, that divide a block evenly.
inline Index team_of(Index wanted) {
  const Index threads = std::clamp<Index>(wanted, 1, kThreadsPerBlock);
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(threads)));
}

// In float32, this many neighbouring threads fill one 32-byte sector.
inline constexpr Index kSectorItems = 8;

// A team is large enough to fill its sectors and, where it can be, to leave each thread so few
// entries that its later passes find them in the first cache.
inline WindowLayout in_teams(const Windows& windows) {
  WindowLayout layout(windows);
  const auto rounded_up = [](Index threads) { return team_of(2 * threads - 1); };
  // A few very long windows need a whole block each more than they need whole sectors.
  const bool is_starved = windows.period > 8192 && windows.count() < kBlocksToFill;
  const Index spacing = is_starved ? 1 : rounded_up(std::min<Index>(layout.stride, kSectorItems));
  const Index to_fill = rounded_up(std::min(windows.period, kSectorItems / spacing));
  layout.set_teams(std::clamp(team_of(windows.period / 8), to_fill, kThreadsPerBlock / spacing),
                   spacing);
  return layout;
}

inline Grid per_team(const WindowLayout& layout) {
  return {ceil_div(layout.windows, kThreadsPerBlock >> layout.team_bits)};
}

// The blocks that cover a matrix product's result.
inline Index result_blocks(Index rows, Index columns) {
  return ceil_div(rows, kThreadsPerBlock) * ceil_div(columns, kOthers);
}

// For the kernels built on pairs.cl. Wider tiles of float64 would not fit into shared memory.
inline int width_for(const Launcher& gpu, Index channels) {
  int width = kGroup;
  while (width < channels && width < kMostChannels && gpu.type() != DataType::kFloat64) width *= 2;
  return width;
}

inline Grid per_variable(Index samples, Index nodes, int width = kGroup) {
  return {samples * ceil_div(nodes, kThreadsPerBlock), width};
}

}  // namespace torch_ginar::kernels::gpu
