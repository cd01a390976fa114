// Normalisation over weighted neighbours, as matrix products on [d | d^2 | mask], where d is x less
// its mean over all variables. Where a variable's neighbours sit far from that mean the moments
// would cancel, and those entries are redone with direct sums. So are variables whose observed
// weights are faint.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/core/faint.h"
#include "kernels/cpu/core/matmul.h"
#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/core/square_sum.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace spatial {

// The most that the mean square may exceed the variance: six bits of cancellation.
inline constexpr int kCancellationLimit = 64;
inline constexpr Index kColumns = 64;

// A tile is a few samples' channels, or some of one sample's.
struct Tiling {
  explicit Tiling(const SpatialNormInputs& in)
      : channels(least(in.channels, kColumns)),
        samples(least(in.samples, kColumns / channels)),
        per_sample(ceil_div(in.channels, channels)),
        count(ceil_div(in.samples, samples) * per_sample),
        squares(samples * channels),
        flags(2 * squares),
        width(flags + samples) {}

  Index channels, samples, per_sample, count;
  Index squares, flags, width;  // where a row's parts start, and its end
};

// Up to one vector of one sample's channels.
struct Strip {
  Index sample, slot, column, count;
  Index origin;  // in x, for variable 0
};

template <class T>
class Tile {
 public:
  using V = Vec<T>;

  // The mean is pivot + offset, which keeps digits that one number would lose.
  struct Moments {
    V pivot, offset, variance;
  };

  // Of a variable's observed weights, each times `lift`.
  struct Total {
    T value, lift;
  };

  explicit Tile(const SpatialNormInputs& inputs)
      : in(inputs),
        tiling(in),
        features(in.nodes, tiling.width + kLanes<T>),
        sums(in.nodes, tiling.width + kLanes<T>),
        pivots(tiling.squares + kLanes<T>) {}

  void for_each_strip(const auto& body) const {
    for (Index slot = 0; slot < samples_; ++slot) {
      for (Index c = 0; c < channels_; c += kLanes<T>) {
        const Index sample = first_sample_ + slot;
        body(Strip{.sample = sample,
                   .slot = slot,
                   .column = slot * tiling.channels + c,
                   .count = least(kLanes<T>, channels_ - c),
                   .origin = sample * in.nodes * in.channels + first_channel_ + c});
      }
    }
  }

  void load_tile(Index index) {
    first_sample_ = index / tiling.per_sample * tiling.samples;
    first_channel_ = index % tiling.per_sample * tiling.channels;
    samples_ = least(tiling.samples, in.samples - first_sample_);
    channels_ = least(tiling.channels, in.channels - first_channel_);
    if (is_partial()) features.clear();
    for_each_strip([&](const Strip strip) {
      V total{};
      T seen = 0;
      for (Index j = 0; j < in.nodes; ++j) {
        const bool observed = is_observed(strip, j);
        total += observed ? value(strip, j) : V{};
        seen += features[j][tiling.flags + strip.slot] = observed;
      }
      const V pivot = total / (seen > 0 ? seen : 1);
      store(pivots + strip.column, pivot, strip.count);
      for (Index j = 0; j < in.nodes; ++j) {
        const V deviation = is_observed(strip, j) ? value(strip, j) - pivot : V{};
        store(features[j] + strip.column, deviation, strip.count);
        store(features[j] + tiling.squares + strip.column, deviation * deviation, strip.count);
      }
    });
  }

  [[nodiscard]] bool is_partial() const { return samples_ * channels_ < tiling.squares; }

  // Weighted sums of the columns from `first` on.
  void sum_columns(Index first) {
    multiply<T>(in.nodes, tiling.width - first, in.nodes, {as<T>(in.weights), in.nodes, 1},
                {features[0] + first, features.stride()}, {sums[0] + first, sums.stride()});
  }

  [[nodiscard]] bool is_observed(const Strip& strip, Index node) const {
    return in.mask == nullptr || as<std::uint8_t>(in.mask)[strip.sample * in.nodes + node] != 0;
  }
  [[nodiscard]] V value(const Strip& strip, Index node) const {
    return load(as<T>(in.x) + strip.origin + node * in.channels, strip.count);
  }
  [[nodiscard]] Total total_weight(const Strip& strip, Index node) const {
    const T total = sums[node][tiling.flags + strip.slot];
    return total < Limits<T>::kFaint ? lifted_total(strip, node) : Total{total, 1};
  }
  [[nodiscard]] T weight(Index node, Index neighbour, Total total) const {
    return as<T>(in.weights)[node * in.nodes + neighbour] * total.lift;
  }

  // NaN counts as cancelling.
  static bool cancels(V mean_square, V variance, Index count) {
    const auto fine = (mean_square <= variance * kCancellationLimit) | ~first_lanes<T>(count);
    return max_lanes(fine ? V{} : V{} + 1) != 0;
  }

  [[nodiscard]] Moments direct_moments(const Strip& strip, Index node, Total total) const {
    const auto average = [&](const auto& term) {
      V sum{};
      for (Index j = 0; j < in.nodes; ++j) {
        if (is_observed(strip, j)) sum += term(weight(node, j, total), value(strip, j));
      }
      return sum / total.value;
    };
    const V pivot = average([](T weight, V x) { return weight * x; });
    const V offset = average([&](T weight, V x) { return weight * (x - pivot); });
    return {pivot, offset, average([&](T weight, V x) {
              return weight * (x - pivot - offset) * (x - pivot - offset);
            })};
  }

  const SpatialNormInputs& in;
  Tiling tiling;
  Matrix<T> features, sums;
  Scratch<T> pivots;

 private:
  [[gnu::noinline]] [[nodiscard]] Total lifted_total(const Strip& strip, Index node) const {
    Total total{0, Limits<T>::kLift};
    for (Index j = 0; j < in.nodes; ++j)
      total.value += is_observed(strip, j) ? weight(node, j, total) : 0;
    return total;
  }

  Index first_sample_ = 0;
  Index first_channel_ = 0;
  Index samples_ = 0;
  Index channels_ = 0;
};

template <class T>
void forward_strip(const SpatialNormForward call, const Tile<T>& tile, const Strip strip) {
  using V = Vec<T>;
  const T eps = static_cast<T>(call.in.eps);
  const V pivot = load(tile.pivots + strip.column);
  for (Index i = 0; i < call.in.nodes; ++i) {
    const auto total = tile.total_weight(strip, i);
    typename Tile<T>::Moments moments{};
    V offset{};
    if (total.value != 0) {
      const T inverse_total = 1 / total.value;
      offset = load(tile.sums[i] + strip.column) * inverse_total;
      const V square = load(tile.sums[i] + tile.tiling.squares + strip.column) * inverse_total;
      moments = {pivot, offset, max(V{}, square - offset * offset)};
      if (total.lift != 1 || Tile<T>::cancels(square, moments.variance + eps, strip.count)) {
        moments = tile.direct_moments(strip, i, total);
      }
    }
    const V std = sqrt(moments.variance + eps);
    const V y = (tile.value(strip, i) - moments.pivot - moments.offset) / std;
    const Index at = strip.origin + i * call.in.channels;
    store(as<T>(call.y) + at, tile.is_observed(strip, i) ? y : V{}, strip.count);
    store(as<T>(call.mean) + at, moments.pivot + moments.offset, strip.count);
    store(as<T>(call.std) + at, std, strip.count);
    store(as<T>(call.statistics) + at, offset, strip.count);
  }
}

// Variable i's moments send `a (x - mean) + b ((x - mean)^2 - variance)` to each weight, and its
// derivative to each x. Expanded in d, the coefficients line up with the tile's features.
template <class T>
class Backward {
 public:
  using V = Vec<T>;

  Backward(const SpatialNormBackward& call, const Matrix<T>& transposed, Rows<T> grad_weights)
      : call_(call),
        in_(call.in),
        transposed_weights_(transposed),
        grad_weights_(grad_weights),
        tile_(in_),
        coefficients_(in_.nodes, tile_.tiling.width),
        transposed_features_(grad_weights.data != nullptr ? tile_.tiling.width : 0, in_.nodes) {}

  // A tile takes this, then add_rows until each variable has had its turn, then finish.
  void start(Index index) {
    const Tiling& tiling = tile_.tiling;
    tile_.load_tile(index);
    tile_.sum_columns(tiling.flags);
    coefficients_.clear();
    tile_.for_each_strip([&](const Strip strip) { through_own_values(strip); });
    if (grad_weights_.data == nullptr) return;
    transpose(tile_.features[0], tile_.features.stride(), in_.nodes, tiling.width,
              transposed_features_[0], transposed_features_.stride(), true);
  }

  void add_rows(Index begin, Index end) {
    tile_.for_each_strip([&](const Strip strip) { through_moments(strip, begin, end); });
    if (grad_weights_.data == nullptr || begin == end) return;
    multiply<T>(end - begin, in_.nodes, tile_.tiling.width,
                {coefficients_[begin], coefficients_.stride(), 1}, rows_of(transposed_features_),
                grad_weights_.from(begin), Into::kAdd);
  }

  void finish() {
    const Tiling& tiling = tile_.tiling;
    multiply<T>(in_.nodes, tiling.flags, in_.nodes,
                {transposed_weights_[0], transposed_weights_.stride(), 1}, rows_of(coefficients_),
                rows_of(tile_.sums));
    tile_.for_each_strip([&](const Strip strip) {
      for (Index j = 0; j < in_.nodes; ++j) {
        const T* sums = tile_.sums[j] + strip.column;
        const V deviation = load(tile_.features[j] + strip.column);
        send(strip, j, load(sums) + 2 * deviation * load(sums + tiling.squares));
      }
    });
  }

 private:
  TORCH_GINAR_INLINE void send(const Strip& strip, Index node, V grad) const {
    if (!tile_.is_observed(strip, node)) return;
    T* target = as<T>(call_.grad_x) + strip.origin + node * in_.channels;
    store(target, load(target, strip.count) + grad, strip.count);
  }

  [[nodiscard]] TORCH_GINAR_INLINE V read_at(const void* buffer, const Strip& strip,
                                             Index node) const {
    return load_or_zero(as<T>(buffer), strip.origin + node * in_.channels, strip.count);
  }

  void through_own_values(const Strip strip) const {
    for (Index i = 0; i < in_.nodes; ++i) {
      const V direct = tile_.is_observed(strip, i)
                           ? read_at(call_.grad_y, strip, i) / read_at(call_.std, strip, i)
                           : V{};
      store(as<T>(call_.grad_x) + strip.origin + i * in_.channels, direct, strip.count);
    }
  }

  void through_moments(const Strip strip, Index begin, Index end) {
    const auto real = first_lanes<T>(strip.count);
    const auto read = [&](const void* buffer, Index node) { return read_at(buffer, strip, node); };
    for (Index i = begin; i < end; ++i) {
      const auto total = tile_.total_weight(strip, i);
      if (total.value == 0) continue;
      const V std = read(call_.std, i);
      const V scale = 1 / std;
      const V offset = read(call_.statistics, i);
      const bool is_direct =
          total.lift != 1 || Tile<T>::cancels(offset * offset + std * std, std * std, strip.count);
      const auto moments =
          is_direct ? tile_.direct_moments(strip, i, total)
                    : typename Tile<T>::Moments{load(tile_.pivots + strip.column), offset,
                                                std * std - static_cast<T>(in_.eps)};
      const bool observed = tile_.is_observed(strip, i);
      const V direct = observed ? read(call_.grad_y, i) * scale : V{};
      const V y = observed ? (tile_.value(strip, i) - moments.pivot - moments.offset) * scale : V{};
      const auto sent = moment_gradient(read(call_.grad_mean, i), read(call_.grad_std, i),
                                        Sums<V>::of(direct, y), splat(1 / total.value));
      const V a = sent.constant;
      const V b = sent.slope * scale / 2;
      if (is_direct) {
        send_directly(strip, i, total, moments, a, b);
        continue;
      }
      T* row = coefficients_[i];
      store(row + strip.column, a - 2 * b * offset, strip.count);
      store(row + tile_.tiling.squares + strip.column, b, strip.count);
      const V constant = b * (offset * offset - moments.variance) - a * offset;
      row[tile_.tiling.flags + strip.slot] += sum_lanes(real ? constant : V{});
    }
  }

  [[gnu::noinline]] void send_directly(const Strip& strip, Index node,
                                       typename Tile<T>::Total total,
                                       const typename Tile<T>::Moments& moments, V a, V b) {
    const T limit = largest_gradient_term<T>(in_.samples * ceil_div(in_.channels, kLanes<T>));
    for (Index j = 0; j < in_.nodes; ++j) {
      if (!tile_.is_observed(strip, j)) continue;
      const V deviation = tile_.value(strip, j) - moments.pivot - moments.offset;
      send(strip, j, tile_.weight(node, j, total) * (a + 2 * b * deviation));
      if (grad_weights_.data == nullptr) continue;
      const V grad = a * deviation + b * (deviation * deviation - moments.variance);
      const T sum = sum_lanes(first_lanes<T>(strip.count) ? grad : V{});
      grad_weights_.data[node * grad_weights_.stride + j] +=
          saturated(splat(sum * total.lift), limit)[0];
    }
  }

  const SpatialNormBackward& call_;
  const SpatialNormInputs& in_;
  const Matrix<T>& transposed_weights_;
  Rows<T> grad_weights_;
  Tile<T> tile_;
  Matrix<T> coefficients_, transposed_features_;
};

inline Partition partition(const SpatialNormInputs& in, const ThreadPool& pool) {
  const Tiling tiling(in);
  return {pool, tiling.count, (in.nodes + 50) * in.nodes * tiling.width};
}

}  // namespace spatial

template <class T>
void compute(const SpatialNormForward& call, const ThreadPool& pool) {
  spatial::partition(call.in, pool).run([&](Index, Index begin, Index end) {
    spatial::Tile<T> tile(call.in);
    for (Index index = begin; index < end; ++index) {
      tile.load_tile(index);
      tile.sum_columns(0);
      tile.for_each_strip(
          [&](const spatial::Strip strip) { spatial::forward_strip(call, tile, strip); });
    }
  });
}

template <class T>
void compute(const SpatialNormBackward& call, const ThreadPool& pool) {
  const Index nodes = call.in.nodes;
  const Matrix<T> transposed(nodes, nodes);
  transpose(as<T>(call.in.weights), nodes, nodes, nodes, transposed[0], transposed.stride(), true);
  const Partition work = spatial::partition(call.in, pool);
  const SquareSum<T> grad_weights(pool, work.tasks(), call.grad_weights != nullptr ? nodes : 0,
                                  padded<T>(nodes));
  const Workers<spatial::Backward<T>> workers(pool);
  grad_weights.fill(
      work, nodes,
      [&](Index task, Index tile) {
        workers.of(task, call, transposed, grad_weights.of(task)).start(tile);
      },
      [&](Index task, Index, Index begin, Index end) { workers[task].add_rows(begin, end); },
      [&](Index task, Index) { workers[task].finish(); });
  grad_weights.write_square(call.grad_weights);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
