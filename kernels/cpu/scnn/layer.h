// What all phases of an SCNN layer need: its sizes, the order of its parts, and its statistics.
#pragma once

#include "kernels/cpu/core/faint.h"
#include "kernels/cpu/scnn/tracks.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

// Each part takes `channels` rows. Parts that one phase owns are adjacent.
enum Part : std::uint8_t {
  kInput,
  kLongY,
  kSeasonalY,
  kShortY,
  kShortMean,
  kShortStd,
  kSpatialY,
  kSpatialMean,
  kSpatialStd,
  kLongMean,
  kLongStd,
  kSeasonalMean,
  kSeasonalStd,
  kParts
};

static_assert(kParts == kScnnParts);

// Where each part lies in the caller's weight.
constexpr Index callers_position(Index part) {
  using enum ScnnPart;
  constexpr ScnnPart kSame[] = {kInput,    kLongY,        kSeasonalY,   kShortY,     kShortMean,
                                kShortStd, kSpatialY,     kSpatialMean, kSpatialStd, kLongMean,
                                kLongStd,  kSeasonalMean, kSeasonalStd};
  return position_of(kSame[part]);
}

struct Parts {
  Index begin, end;
};

inline constexpr Parts kTemporal{kInput, kSpatialY};
inline constexpr Parts kSpatial{kSpatialY, kLongMean};
inline constexpr Parts kVarying{kInput, kLongMean};
inline constexpr Parts kHeld{kLongMean, kSeasonalMean};
inline constexpr Parts kRepeated{kSeasonalMean, kParts};

// One channel of a span's parts as plain arrays: `rows[part][step * kSeriesGroup + variable]`.
template <class T>
class PartRows {
 public:
  PartRows(const Tracks<T>& parts, Index channel, Index channels)
      : first_(parts.from(channel).data), stride_(channels * parts.from(0).stride) {}

  T* operator[](Part part) const { return first_ + part * stride_; }

 private:
  T* first_;
  Index stride_;
};

// Steps, counted from the first that is kept.
struct Span {
  Index first, count;
};

// The parts exist for this many steps at a time, which keeps them in cache.
inline constexpr Index kSpan = 24;

TORCH_GINAR_INLINE void for_each_span(Index steps, const auto& body) {
  for (Index first = 0; first < steps; first += kSpan)
    body(Span{first, least(kSpan, steps - first)});
}

struct Layer : ScnnInputs {
  explicit Layer(const ScnnInputs& in)
      : ScnnInputs(in),
        groups(ceil_div(nodes, kSeriesGroup)),
        kept(out_weight != nullptr ? steps : short_period),
        skipped(steps - kept),
        widest_span(most(kSpan, cycle)),
        tail(short_period * channels) {}

  // `index` counts the groups of the whole batch.
  [[nodiscard]] Place place(Index index) const { return {*this, index / groups, index % groups}; }

  Index groups;       // of one sample
  Index kept;         // the last steps, whose parts something reads
  Index skipped;      // the steps before those
  Index widest_span;  // in steps or phases
  Index tail;         // the values of one part that its extrapolation reads
};

// The sums of a variable whose observed weights are faint are redone with the weights times this.
// It is negative: it cancels in the moments, and leaves a negative inverse total as the mark by
// which the backward pass knows these variables.
template <class T>
inline constexpr T kFaintLift = -Limits<T>::kLift;

// One group's statistics.
template <class T>
struct Saved {
  Saved(const Layer& layer, const void* statistics, Index sample, Index group)
      : Saved(layer, statistics, sample * layer.groups + group) {}
  Saved(const Layer& layer, const void* statistics, Index index)
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): both passes share this map
      : observed(static_cast<Group<T>*>(const_cast<void*>(statistics)) +
                 index * scnn_statistics_rows(layer.kept, layer.short_period, layer.horizon,
                                              layer.channels)),
        inverse_total(observed + layer.kept),
        short_y(inverse_total + layer.kept),
        mean(short_y + layer.channels * layer.kept),
        std(mean + layer.channels * layer.kept),
        gates(std + layer.channels * layer.kept),
        tails(gates + 2 * layer.channels * (layer.kept + layer.horizon)) {}

  Group<T>* observed;  // [kept]
  Group<T>*
      inverse_total;  // [kept]: one over the weight of the observed neighbours; see kFaintLift
  Group<T>* short_y;  // [channels][kept]
  Group<T>* mean;     // [channels][kept], over the neighbours
  Group<T>* std;      // [channels][kept]
  Group<T>* gates;    // [2 channels][kept + horizon]
  Group<T>* tails;    // [8 parts][short_period][channels]
};

// A span of each track of a [tracks][length] array. The pieces are too short for the hardware.
template <class G>
TORCH_GINAR_INLINE void prefetch_span(const G* array, Index tracks, Index length, Span span) {
  for (Index track = 0; track < tracks; ++track)
    prefetch(items(array + track * length + span.first), span.count * kSeriesGroup);
}

// Calls `body(entry of the span's parts, offset in the tails)` for the span's steps among the last
// short_period.
template <class T>
TORCH_GINAR_INLINE void for_each_in_tail(const Layer& layer, Parts range, Span span,
                                         const Tracks<T>& parts, const auto& body) {
  const Index channels = layer.channels;
  const Index from = layer.kept - layer.short_period - span.first;
  if (from >= span.count) return;
  for (Index part = most(range.begin, kLongY); part < range.end; ++part) {
    for (Index c = 0; c < channels; ++c) {
      Group<T>* row = parts[part * channels + c];
      const Index origin = (part - kLongY) * layer.tail + c;
      for (Index k = most(0, from); k < span.count; ++k)
        body(row[k], origin + (k - from) * channels);
    }
  }
}

// Calls `body(caller's offset, tap row, part row)` for each entry of the fusion weight.
void for_each_weight(const Layer& layer, const auto& body) {
  const Index channels = layer.channels;
  for (Index tap = 0; tap < 4 * channels; ++tap) {
    for (Index part = 0; part < kParts; ++part) {
      for (Index c = 0; c < channels; ++c) {
        body((tap * kParts + callers_position(part)) * channels + c, tap, part * channels + c);
      }
    }
  }
}

// The fusion weight with its columns in the order of Part.
template <class T>
struct Taps : Matrix<T> {
  explicit Taps(const Layer& layer) : Matrix<T>(4 * layer.channels, kParts * layer.channels) {
    for_each_weight(layer, [&](Index at, Index tap, Index row) {
      (*this)[tap][row] = as<T>(layer.weight)[at];
    });
  }
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
