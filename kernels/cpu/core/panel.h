// Windows of any tensor layout, brought side by side into lanes. A kernel then sees a plain
// array of vectors, one per step, whatever the dimension, dilation or ragged end.
#pragma once

#include "kernels/cpu/core/layout.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

// Steps on either side of each window, which are read with it and not written.
struct Halo {
  Index before = 0, after = 0;
};

// Windows are numbered as in a dense [outer, windows, inner] tensor of their statistics. A panel
// holds a run of them, as groups of one vector's width.
template <class T>
class Panel {
 public:
  static constexpr Index kMostGroups = 16;

  // A halo is no longer than a window.
  Panel(const Windows& windows, Index arrays, Halo halo)
      : windows_(windows),
        stride_(windows.dilation * windows.inner),
        series_size_(windows.length * windows.inner),
        per_series_(windows.per_series() * windows.inner),
        size_(halo.before + windows.period + halo.after),
        // Wide panels read whole cache lines; narrow ones keep long windows in cache.
        groups_(most(1, least(kMostGroups, 3072 / size_))),
        arrays_(arrays * groups_ * size_),
        before_{0, halo.before},
        own_{halo.before, windows.period},
        after_{halo.before + windows.period, halo.after} {}

  [[nodiscard]] Index most_windows() const { return groups_ * kLanes<T>; }

  // Moves to `count` windows from `first` on.
  void locate(Index first, Index count) {
    first_ = first;
    count_ = count;
    const Index span = windows_.period * stride_;
    Index series = first / per_series_ * series_size_;
    Index segment = first % per_series_ / stride_ * span;
    Index column = first % per_series_ % stride_;
    for (Index i = 0; i < count; ++i) {
      const Index rest = series_size_ - segment;
      own_.offset[i] = series + segment + column;
      own_.length[i] = rest >= span ? windows_.period : ceil_div(rest - column, stride_);
      if (size_ > windows_.period) {
        before_.offset[i] = own_.offset[i] - before_.size * stride_;
        before_.length[i] = segment > 0 ? before_.size : 0;
        after_.offset[i] = own_.offset[i] + span;
        after_.length[i] = least(after_.size, ceil_div(most(rest - span - column, 0), stride_));
      }
      if (++column < least(stride_, rest)) continue;
      column = 0;
      segment += span;
      if (segment >= series_size_) {
        segment = 0;
        series += series_size_;
      }
    }
    for (Part* part : {&before_, &own_, &after_})
      part->is_uniform = part->size > 0 && part->are_adjacent(0, count);
  }

  // The steps of each array, with the halo.
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index groups() const { return ceil_div(count_, kLanes<T>); }
  [[nodiscard]] Index first_window(Index group) const { return first_ + group * kLanes<T>; }
  [[nodiscard]] Index lanes(Index group) const {
    return least(kLanes<T>, count_ - group * kLanes<T>);
  }
  [[nodiscard]] Vec<T>* steps(Index array, Index group) const {
    return arrays_.data() + (array * groups_ + group) * size_;
  }

  // Steps that do not exist, and a null source, read as zero.
  template <class Source>
  void gather(const Source* source, Index array) const {
    if (source == nullptr || !own_.is_uniform || own_.length[0] < size_) {
      std::memset(steps(array, 0), 0, groups() * size_ * sizeof(Vec<T>));
    }
    for (const Part* part : {&before_, &own_, &after_}) {
      if (source != nullptr && part->size > 0) gather_part(*part, source, array);
    }
  }

  // Non-zero where a step exists and is observed.
  void gather_observed(const void* mask, Index array) const {
    if (mask != nullptr) {
      gather(as<std::uint8_t>(mask), array);
      return;
    }
    for (const Part* part : {&before_, &own_, &after_}) {
      for (Index group = 0; group < groups() && part->size > 0; ++group) {
        Integer<T> lengths[kLanes<T>] = {};
        for (Index i = 0; i < lanes(group); ++i) {
          lengths[i] = static_cast<Integer<T>>(part->length[group * kLanes<T> + i]);
        }
        const Vec<Integer<T>> length = load(lengths);
        Vec<T>* observed = steps(array, group) + part->first_step;
        for (Index t = 0, size = part->size; t < size; ++t) {
          observed[t] = length > static_cast<Integer<T>>(t) ? splat(T(1)) : Vec<T>{};
        }
      }
    }
  }

  void scatter(Index array, T* target) const {
    const Index ahead = kRowsAhead * stride_;
    walk(
        own_, array,
        [&](Vec<T>& step, Index at, Index count) {
          __builtin_prefetch(target + at + ahead, 1);
          store(target + at, step, count);
        },
        [&](Vec<T>* steps, Index count, const Index* offset, const Index* length, Index lanes,
            Index start) {
          Vec<T> square[kLanes<T>];
          unrolled<kLanes<T>>([&](int t) { square[t] = t < count ? steps[t] : Vec<T>{}; });
          transpose_square(square);
          for (Index i = 0; i < lanes; ++i) {
            if (length[i] > start) store(target + offset[i] + start, square[i], length[i] - start);
          }
        },
        [&](Vec<T>& step, Index lane, Index at) { target[at] = step[lane]; });
  }

 private:
  // Steps lie pages apart, which the hardware prefetcher does not follow.
  static constexpr Index kRowsAhead = 6;

  // The windows themselves, or one side of their halo.
  struct Part {
    // Whether these windows have one length and start at consecutive addresses.
    [[nodiscard]] bool are_adjacent(Index begin, Index count) const {
      bool same = true;
      for (Index i = 1; i < count; ++i) {
        same &= offset[begin + i] == offset[begin] + i && length[begin + i] == length[begin];
      }
      return same;
    }

    Index first_step, size;  // in the arrays
    bool is_uniform = false;
    Index offset[kMostGroups * kLanes<T>] = {};
    Index length[kMostGroups * kLanes<T>] = {};
  };

  template <class Source>
  void gather_part(const Part& part, const Source* source, Index array) const {
    const Index ahead = kRowsAhead * stride_;
    const auto read = [source](Index at, Index count) {
      if constexpr (std::is_same_v<Source, T>) {
        return load(source + at, count);
      } else {
        return load_flags<T>(source + at, count);
      }
    };
    walk(
        part, array,
        [&](Vec<T>& step, Index at, Index count) {
          __builtin_prefetch(source + at + ahead);
          step = read(at, count);
        },
        [&](Vec<T>* steps, Index count, const Index* offset, const Index* length, Index lanes,
            Index start) {
          Vec<T> square[kLanes<T>];
          unrolled<kLanes<T>>([&](int i) {
            const bool exists = i < lanes && length[i] > start;
            square[i] = exists ? read(offset[i] + start, length[i] - start) : Vec<T>{};
          });
          transpose_square(square);
          for (Index t = 0; t < count; ++t) steps[t] = square[t];
        },
        [&](Vec<T>& step, Index lane, Index at) { step[lane] = static_cast<T>(source[at]); });
  }

  // Visits every step by the widest move that the layout allows: a vector of adjacent windows,
  // a square of contiguous windows, or single items.
  TORCH_GINAR_INLINE void walk(const Part& part, Index array, const auto& vector,
                               const auto& square, const auto& item) const {
    const Index stride = stride_;
    const Index size = size_;
    if (part.is_uniform) {
      Vec<T>* const all = steps(array, 0) + part.first_step;
      const Index count = count_;
      for (Index t = 0, length = part.length[0], at = part.offset[0]; t < length;
           ++t, at += stride) {
        for (Index i = 0; i < count; i += kLanes<T>) {
          vector(all[i / kLanes<T> * size + t], at + i, count - i);
        }
      }
      return;
    }
    for (Index group = 0; group < groups(); ++group) {
      Vec<T>* const column = steps(array, group) + part.first_step;
      const Index* offset = part.offset + group * kLanes<T>;
      const Index* length = part.length + group * kLanes<T>;
      const Index count = lanes(group);
      if (stride == 1) {
        for (Index t = 0; t < part.size; t += kLanes<T>) {
          square(column + t, least(kLanes<T>, part.size - t), offset, length, count, t);
        }
      } else if (part.are_adjacent(group * kLanes<T>, count)) {
        for (Index t = 0; t < length[0]; ++t) vector(column[t], offset[0] + t * stride, count);
      } else {
        for (Index i = 0; i < count; ++i) {
          for (Index t = 0; t < length[i]; ++t) item(column[t], i, offset[i] + t * stride);
        }
      }
    }
  }

  Windows windows_;
  Index stride_, series_size_, per_series_, size_, groups_;
  Scratch<Vec<T>> arrays_;
  Index first_ = 0;
  Index count_ = 0;
  Part before_, own_, after_;
};

// Calls `body(panel)` for panels of `arrays` arrays that together cover every window.
template <class T>
void for_each_panel(const Windows& windows, Index arrays, const ThreadPool& pool, const auto& body,
                    Halo halo = {}) {
  const Index count = windows.count();
  Partition(pool, ceil_div(count, kLanes<T>), 20 * kLanes<T> * windows.period)
      .run([&](Index, Index begin, Index end) {
        Panel<T> panel(windows, arrays, halo);
        const Index last = least(count, end * kLanes<T>);
        for (Index first = begin * kLanes<T>; first < last; first += panel.most_windows()) {
          panel.locate(first, least(panel.most_windows(), last - first));
          body(panel);
        }
      });
}

// Calls `body(window, offset, size)` for windows that are each contiguous, and so need no panel.
void for_each_row(const Windows& windows, const ThreadPool& pool, const auto& body) {
  const Index per_series = windows.per_series();
  Partition(pool, windows.count(), 20 * windows.period).run([&](Index, Index begin, Index end) {
    const Index length = windows.length;
    const Index period = windows.period;
    Index start = begin % per_series * period;
    Index at = begin / per_series * length + start;
    for (Index row = begin; row < end; ++row) {
      const Index size = least(period, length - start);
      body(row, at, size);
      at += size;
      start = start + size < length ? start + size : 0;
    }
  });
}

// The sum of `term(i)` for i below `count`, in two levels so that long windows keep their digits.
TORCH_GINAR_INLINE auto sum_steps(Index count, const auto& term) {
  constexpr Index kRun = 256;
  decltype(term(Index{})) total{};
  for (Index start = 0; start < count; start += kRun) {
    decltype(total) run{};
    for (Index i = start, end = least(count, start + kRun); i < end; ++i) run += term(i);
    total += run;
  }
  return total;
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
