// From the future's gradient to those of the last steps and of the folded maps' two factors.
#pragma once

#include "kernels/cpu/core/inner_products.h"
#include "kernels/cpu/scnn/future.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
class FutureGradient {
 public:
  using G = Group<T>;

  FutureGradient(const ScnnBackward& call, const FoldedMaps<T>& maps)
      : call_(call),
        layer_(maps.layer),
        maps_(maps),
        grad_gates_(maps.tiles * maps.gates * maps.tile_size, kUnset),
        totals_(maps.tiles, maps.gates) {}

  // Fills `grad_tails` [groups of the batch][8 parts][tail] and the extrapolation's gradients, and
  // adds to the weight's.
  void run(G* grad_tails) const {
    maps_.balance_tiles([&](const auto& for_each_tile) {
      const Tracks<T> upstream(layer_.channels, layer_.horizon);
      const Tracks<T> sums(layer_.tail, maps_.tile_size);
      for_each_tile([&](Tile tile) {
        through_product(tile, upstream);
        to_tails(tile, sums, grad_tails + tile.first * kExtrapolatedParts * layer_.tail);
      });
    });
    maps_.for_each_part(layer_.batch * layer_.nodes + 4 * layer_.channels, [&](Index index) {
      const Matrix<T> grad_map(maps_.gates, layer_.tail + 1);
      to_map(index, grad_map);
      to_factors(Factors<T>(layer_, index), grad_map);
    });
  }

 private:
  // [horizon][2 channels] rows of tile_size groups.
  [[nodiscard]] G* grad_gates(Tile tile) const {
    return grad_gates_ + tile.index * maps_.gates * maps_.tile_size;
  }

  void through_product(Tile tile, const Tracks<T>& upstream) const {
    const Index channels = layer_.channels;
    const Index length = layer_.kept + layer_.horizon;
    const Index size = maps_.tile_size;
    G* grad = grad_gates(tile);
    if (tile.count < size) std::memset(grad, 0, maps_.gates * size * sizeof(G));
    for (Index j = 0; j < tile.count; ++j) {
      layer_.place(tile.first + j).read(call_.grad_future, layer_.horizon, upstream, 0);
      const G* gates = Saved<T>(layer_, call_.statistics, tile.first + j).gates + layer_.kept;
      for (Index c = 0; c < channels; ++c) {
        const G* left = gates + c * length;
        const G* right = left + channels * length;
        for (Index step = 0, row = c; step < layer_.horizon; ++step, row += 2 * channels) {
          grad[row * size + j] = upstream[c][step] * right[step];
          grad[(row + channels) * size + j] = upstream[c][step] * left[step];
        }
      }
    }
    for (Index row = 0; row < maps_.gates; ++row) {
      G total{};
      for (Index j = 0; j < size; ++j) total += grad[row * size + j];
      totals_[tile.index][row] = sum_lanes(total);
    }
  }

  void to_tails(Tile tile, const Tracks<T>& sums, G* grad_tails) const {
    for (Index index = 0; index < kExtrapolatedParts; ++index) {
      const Rows<T> map = maps_.of(index);
      multiply<T>(layer_.tail, tile.count * kSeriesGroup, maps_.gates, {map.data, 1, map.stride},
                  {items(grad_gates(tile)), maps_.tile_size * kSeriesGroup}, sums.from(0));
      for (Index j = 0; j < tile.count; ++j) {
        copy_groups(sums[0] + j, sums.stride(), layer_.tail,
                    grad_tails + (j * kExtrapolatedParts + index) * layer_.tail, 1);
      }
    }
  }

  void to_map(Index index, const Matrix<T>& grad_map) const {
    const Index tail = layer_.tail;
    const Matrix<T> tails(maps_.tile_size * kSeriesGroup, tail);
    const Matrix<T> grad_bias(1, maps_.gates);
    for (Index each = 0; each < maps_.tiles; ++each) {
      const Tile tile = maps_.tile(each);
      for (Index j = 0; j < tile.count; ++j) {
        from_groups<T>(Saved<T>(layer_, call_.statistics, tile.first + j).tails + index * tail, 1,
                       kSeriesGroup, tail, rows_of(tails, j * kSeriesGroup));
      }
      multiply<T>(maps_.gates, tail, tile.count * kSeriesGroup,
                  {items(grad_gates(tile)), maps_.tile_size * kSeriesGroup, 1}, rows_of(tails),
                  rows_of(grad_map), Into::kAdd);
      add_row(totals_[each], maps_.gates, grad_bias[0]);
    }
    for (Index row = 0; row < maps_.gates; ++row) grad_map[row][tail] = grad_bias[0][row];
  }

  void to_factors(const Factors<T>& factors, const Matrix<T>& grad_map) const {
    const Index channels = layer_.channels;
    const Index pair = 2 * channels;
    const Index tail = layer_.tail;
    const Matrix<T> grad_extrapolation((layer_.horizon + 1) * channels, tail + 1);
    const Scratch<Vec<T>> grad_taps(pair * pair);
    for (Index step = 0; step < layer_.horizon; ++step) {
      const Rows<T> grad = rows_of(grad_map, step * pair);
      multiply<T>(pair, tail + 1, pair, {factors.taps[0], 1, factors.taps.stride()}, grad,
                  rows_of(grad_extrapolation, step * channels), Into::kAdd);
      add_inner_products<T>(pair, pair, tail + 1, grad,
                            rows_of(factors.extrapolation, step * channels), {grad_taps, pair});
    }
    for (Index row = 0, at = factors.first_output; row < layer_.horizon * channels; ++row, ++at) {
      const T* grad = grad_extrapolation[channels + row];
      copy_row(grad, tail, as<T>(call_.grad_extrapolation) + at * tail);
      as<T>(call_.grad_extrapolation_bias)[at] = grad[tail];
    }
    factors.for_each_tap(layer_, [&](Index at, Index gate, Index column) {
      as<T>(call_.grad_weight)[at] += sum_lanes(grad_taps[gate * pair + column]);
    });
  }

  const ScnnBackward& call_;
  const Layer& layer_;
  const FoldedMaps<T>& maps_;
  Scratch<G> grad_gates_;
  Matrix<T> totals_;  // of each tile's grad_gates over its variables
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
