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

inline Index team_for(Index threads) { return team_of(2 * threads - 1); }

// For threads that take `item_size` neighbouring items of each window at a time. A team is large
// enough to fill its sectors and, where it can be, to leave each thread about `turns` turns.
inline WindowLayout in_teams(const Windows& windows, Index item_size, Index turns) {
  WindowLayout layout(windows);
  const Index per_sector = kSectorItems / item_size;
  // A few long windows need a whole block each more than they need whole sectors.
  const bool is_starved = windows.period > 512 && windows.count() < kBlocksToFill / 8;
  const Index spacing = is_starved ? 1 : team_for(std::min<Index>(layout.stride, per_sector));
  const Index to_fill = team_for(std::min(windows.period, per_sector / spacing));
  layout.set_teams(
      std::clamp(team_for(ceil_div(windows.period, turns)), to_fill, kThreadsPerBlock / spacing),
      spacing);
  return layout;
}

// For the kernels built on portions.cl.
struct Portions {
  explicit Portions(const Windows& all)
      : is_side_by_side(all.inner % 4 == 0),
        size(all.outer * all.length * all.inner),
        windows(
            is_side_by_side
                ? in_teams({all.outer, all.length, all.inner / 4, all.period, all.dilation}, 4, 4)
                : in_teams(all, 1, 16)) {
    if (all.inner * all.dilation > 1) return;
    // A thread takes four entries of a contiguous window at a time.
    const Index quads = ceil_div(all.period, 4);
    windows.set_teams(team_for(std::max(ceil_div(quads, 4), std::min<Index>(quads, 4))), 1);
  }

  bool is_side_by_side;
  Index size;
  WindowLayout windows;
};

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
