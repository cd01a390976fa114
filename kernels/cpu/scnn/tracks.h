// The layout of an SCNN layer's scratch: eight variables side by side, and time along each row.
// Work over time is then plain array arithmetic, and a map over channels is one matrix product.
#pragma once

#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

template <class T>
using Group = typename VectorOf<T, kSeriesGroup * sizeof(T)>::type;

template <class G>
Element<G>* items(G* groups) {
  return reinterpret_cast<Element<G>*>(groups);
}

template <class G>
const Element<G>* items(const G* groups) {
  return reinterpret_cast<const Element<G>*>(groups);
}

// Calls `body(i)` for each value of `steps` steps, in whole vectors. No call may depend on another.
TORCH_GINAR_INLINE void for_each_value(Index steps, const auto& body) {
#pragma omp simd
  for (Index i = 0; i < steps * kSeriesGroup; ++i) body(i);
}

// For the loops that for_each_value cannot serve, since they sum over time or use one value per
// variable at every step. `at(track)` is `track[step]`; with AVX-512 it is that step and the next,
// so that a whole vector is used.
template <class T, int Steps>
struct At {
  // NOLINTNEXTLINE(modernize-use-using): as in VectorOf
  typedef T Value
      __attribute__((vector_size(Steps * sizeof(Group<T>)), aligned(sizeof(T)), may_alias));

  Value& operator()(Group<T>* track) const { return *reinterpret_cast<Value*>(track + step); }
  const Value& operator()(const Group<T>* track) const {
    return *reinterpret_cast<const Value*>(track + step);
  }
  // The same group at each of the steps.
  static auto repeated(Group<T> group) {
    Value value;
    for (int i = 0; i < Steps * kSeriesGroup; ++i) value[i] = group[i % kSeriesGroup];
    return value;
  }

  Index step;
};

// Calls `body(at)` until `count` steps are covered.
template <class T>
TORCH_GINAR_INLINE void along(Index count, const auto& body) {
  Index step = 0;
  if constexpr (kLanes<T> == 2 * kSeriesGroup) {
    for (; step + 2 <= count; step += 2) body(At<T, 2>{step});
  }
  for (; step < count; ++step) body(At<T, 1>{step});
}

// The sum over `count` steps of `term(at)`.
template <class T>
TORCH_GINAR_INLINE Group<T> sum_along(Index count, const auto& term) {
  Group<T> sums[2] = {};
  along<T>(count, [&](auto at) { decltype(at){0}(sums) += term(at); });
  return sums[0] + sums[1];
}

template <class T>
class Tracks {
 public:
  // A spare step lets a wider vector run past the end. Rows an odd number of cache lines apart
  // do not compete for the same sets.
  Tracks(Index rows, Index steps) : stride_(round_up(steps - 1, 4) + 2), groups_(rows * stride_) {}

  void clear() { groups_.clear(); }
  Group<T>* operator[](Index row) const { return groups_.data() + row * stride_; }
  [[nodiscard]] Index stride() const { return stride_; }
  [[nodiscard]] Rows<T> from(Index row, Index step = 0) const {
    return {items((*this)[row] + step), stride_ * kSeriesGroup};
  }

 private:
  Index stride_;
  Scratch<Group<T>> groups_;
};

template <class G>
TORCH_GINAR_INLINE void copy_groups(const G* source, Index source_stride, Index count, G* target,
                                    Index target_stride) {
  for (Index i = 0; i < count; ++i) target[i * target_stride] = source[i * source_stride];
}

// target[column * stride] holds that column of up to eight rows; absent rows read as zero.
template <class T>
TORCH_GINAR_INLINE void to_groups(Rows<const T> source, Index rows, Index columns, Group<T>* target,
                                  Index stride) {
  Index column = 0;
  for (; column + kSeriesGroup <= columns; column += kSeriesGroup) {
    Group<T> square[kSeriesGroup];
    unrolled<kSeriesGroup>([&](int i) {
      Group<T> row{};
      if (i < rows) std::memcpy(&row, source.data + i * source.stride + column, sizeof row);
      square[i] = row;
    });
    transpose_square(square);
    unrolled<kSeriesGroup>([&](int i) { target[(column + i) * stride] = square[i]; });
  }
  for (; column < columns; ++column) {
    T* lanes = items(target + column * stride);
    for (Index i = 0; i < kSeriesGroup; ++i) {
      lanes[i] = i < rows ? source.data[i * source.stride + column] : 0;
    }
  }
}

template <class T>
TORCH_GINAR_INLINE void from_groups(const Group<T>* source, Index stride, Index rows, Index columns,
                                    Rows<T> target) {
  Index column = 0;
  for (; column + kSeriesGroup <= columns; column += kSeriesGroup) {
    Group<T> square[kSeriesGroup];
    unrolled<kSeriesGroup>([&](int i) { square[i] = source[(column + i) * stride]; });
    transpose_square(square);
    unrolled<kSeriesGroup>([&](int i) {
      const Group<T> row = square[i];
      if (i < rows) std::memcpy(target.data + i * target.stride + column, &row, sizeof row);
    });
  }
  for (; column < columns; ++column) {
    for (Index i = 0; i < rows; ++i)
      target.data[i * target.stride + column] = source[column * stride][i];
  }
}

// One group of one sample, in a caller's [batch, length, nodes, channels] tensor.
class Place {
 public:
  Place(const ScnnInputs& in, Index sample, Index group)
      : sample(sample),
        first_node(group * kSeriesGroup),
        nodes(least(kSeriesGroup, in.nodes - first_node)),
        channels_(in.channels),
        step_size_(in.nodes * in.channels) {}

  // Into [channel][column + step]. A null tensor reads as zeros.
  template <class T>
  [[gnu::noinline]] void read(const void* tensor, Index length, const Tracks<T>& tracks,
                              Index column) const {
    if (tensor == nullptr) {
      for (Index c = 0; c < channels_; ++c)
        std::memset(tracks[c] + column, 0, length * sizeof(Group<T>));
      return;
    }
    const Place place = *this;
    const T* source = as<T>(tensor) + offset(length, 0);
    Group<T>* target = tracks[0] + column;
    for (Index t = 0, stride = tracks.stride(); t < length; ++t, source += place.step_size_) {
      place.prefetch(source);
      to_groups<T>({source, place.channels_}, place.nodes, place.channels_, target + t, stride);
    }
  }

  // The first `count` columns of `tracks` become the steps from `first` on.
  template <class T>
  [[gnu::noinline]] void write(const Tracks<T>& tracks, Index count, void* tensor, Index length,
                               Index first) const {
    const Place place = *this;
    const Group<T>* source = tracks[0];
    T* target = as<T>(tensor) + offset(length, first);
    for (Index t = 0, stride = tracks.stride(); t < count; ++t, target += place.step_size_) {
      place.prefetch(target);
      from_groups<T>(source + t, stride, place.nodes, place.channels_, {target, place.channels_});
    }
  }

  Index sample, first_node, nodes;

 private:
  [[nodiscard]] Index offset(Index length, Index step) const {
    return (sample * length + step) * step_size_ + first_node * channels_;
  }

  // Steps lie pages apart, which the hardware prefetcher does not follow.
  template <class T>
  TORCH_GINAR_INLINE void prefetch(const T* step) const {
    constexpr Index kStepsAhead = 8;
    constexpr Index kLine = 64 / sizeof(T);
    for (Index i = 0; i < nodes * channels_ + kLine; i += kLine) {
      __builtin_prefetch(step + kStepsAhead * step_size_ + i);
    }
  }

  Index channels_, step_size_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
