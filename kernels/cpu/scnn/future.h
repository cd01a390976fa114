// The future's gates. The extrapolation and the convolution after it are both linear, so they fold
// into one map from each part's last steps, which serves several groups at once.
#pragma once

#include "kernels/cpu/scnn/layer.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

// The two factors of one part's map. `index` counts the extrapolated parts.
template <class T>
struct Factors {
  Factors(const Layer& layer, Index index)
      : part(kLongY + index),
        first_output((callers_position(part) - kLongY) * layer.horizon * layer.channels),
        extrapolation((layer.horizon + 1) * layer.channels, layer.tail + 1),
        taps(2 * layer.channels, 2 * layer.channels) {
    for (Index row = 0; row < layer.horizon * layer.channels; ++row) {
      T* target = extrapolation[layer.channels + row];
      copy_row(as<T>(layer.extrapolation) + (first_output + row) * layer.tail, layer.tail, target);
      target[layer.tail] = as<T>(layer.extrapolation_bias)[first_output + row];
    }
    for_each_tap(layer, [&](Index at, Index gate, Index column) {
      taps[gate][column] = as<T>(layer.weight)[at];
    });
  }

  // Calls `body(offset in the caller's weight, row of taps, column of taps)`.
  void for_each_tap(const Layer& layer, const auto& body) const {
    const Index channels = layer.channels;
    for (Index tap = 0; tap < 4 * channels; ++tap) {
      const Index origin = (tap * kParts + callers_position(part)) * channels;
      const Index gate = tap % (2 * channels);
      const Index column = tap / (2 * channels) * channels;
      for (Index c = 0; c < channels; ++c) body(origin + c, gate, column + c);
    }
  }

  Index part, first_output;
  Matrix<T> extrapolation;  // a step of zeros comes first, and the bias is the last column
  Matrix<T> taps;           // for the step before, then for the step itself
};

// Consecutive groups, counted through the whole batch.
struct Tile {
  Index index, first, count;
};

template <class T>
class FoldedMaps {
 public:
  static constexpr Index kMostGroups = 6;

  FoldedMaps(const Layer& shared, const ThreadPool& threads)
      : layer(shared),
        pool(threads),
        gates(2 * layer.channels * layer.horizon),
        tile_size(least(kMostGroups, 2 * ceil_div(layer.batch * layer.groups, 2 * pool.threads))),
        tiles(ceil_div(layer.batch * layer.groups, tile_size)),
        stride_(padded<T>(layer.tail + 1)),
        maps_(kExtrapolatedParts * gates * stride_, kUnset) {
    const Index pair = 2 * layer.channels;
    for_each_part(pair, [&](Index index) {
      const Factors<T> factors(layer, index);
      for (Index step = 0; step < layer.horizon; ++step) {
        multiply<T>(pair, layer.tail + 1, pair, {factors.taps[0], factors.taps.stride(), 1},
                    rows_of(factors.extrapolation, step * layer.channels),
                    of(index).from(step * pair));
      }
    });
  }

  // [horizon][2 channels] rows of [tail | bias].
  [[nodiscard]] Rows<T> of(Index index) const { return {maps_ + index * gates * stride_, stride_}; }

  [[nodiscard]] Tile tile(Index index) const {
    const Index first = index * tile_size;
    return {index, first, least(tile_size, layer.batch * layer.groups - first)};
  }

  // `body(index)` does about `depth` operations for each entry of its part's map.
  void for_each_part(Index depth, const auto& body) const {
    Partition(pool, kExtrapolatedParts, depth * gates * layer.tail)
        .balance([&](Index, const auto& for_each_item) { for_each_item(body); });
  }

  // Calls `body(for_each_tile)` once in each task.
  void balance_tiles(const auto& body) const {
    Partition(pool, tiles, tile_size * kExtrapolatedParts * gates * layer.tail)
        .balance([&](Index, const auto& for_each_item) {
          body([&](const auto& visit) { for_each_item([&](Index index) { visit(tile(index)); }); });
        });
  }

  const Layer& layer;
  const ThreadPool& pool;
  Index gates, tile_size, tiles;

 private:
  Index stride_;
  Scratch<T> maps_;
};

// Adds the last steps' terms to the saved gates of the future, and writes their product.
template <class T>
void forecast(const ScnnForward& call, const FoldedMaps<T>& maps) {
  using G = Group<T>;
  const Layer& layer = maps.layer;
  const Index channels = layer.channels;
  const Index length = layer.kept + layer.horizon;
  maps.balance_tiles([&](const auto& for_each_tile) {
    const Tracks<T> tails(layer.tail + 1, maps.tile_size);
    const Tracks<T> sums(maps.gates, maps.tile_size);
    const Tracks<T> product(channels, layer.horizon);
    for (Index j = 0; j < maps.tile_size; ++j) tails[layer.tail][j] = G{} + 1;
    for_each_tile([&](Tile tile) {
      for (Index index = 0; index < kExtrapolatedParts; ++index) {
        for (Index j = 0; j < tile.count; ++j) {
          const G* tail = Saved<T>(layer, call.statistics, tile.first + j).tails;
          copy_groups(tail + index * layer.tail, 1, layer.tail, tails[0] + j, tails.stride());
        }
        const Rows<T> map = maps.of(index);
        multiply<T>(maps.gates, tile.count * kSeriesGroup, layer.tail + 1,
                    {map.data, map.stride, 1}, tails.from(0), sums.from(0),
                    index == 0 ? Into::kOverwrite : Into::kAdd);
      }
      for (Index j = 0; j < tile.count; ++j) {
        G* gates = Saved<T>(layer, call.statistics, tile.first + j).gates + layer.kept;
        for (Index c = 0; c < channels; ++c) {
          G* left = gates + c * length;
          G* right = left + channels * length;
          for (Index step = 0, row = c; step < layer.horizon; ++step, row += 2 * channels) {
            left[step] += sums[row][j];
            right[step] += sums[row + channels][j];
            product[c][step] = left[step] * right[step];
          }
        }
        layer.place(tile.first + j).write(product, layer.horizon, call.future, layer.horizon, 0);
      }
    });
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
