// Disjoint windows that are each contiguous, normalised one after another from the first cache.
#pragma once

#include "kernels/cpu/core/panel.h"
#include "kernels/cpu/ops/period_norm/entry.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period {

// In shorter windows, the sums across lanes cost more than a panel's transposes.
template <class T>
bool has_rows(const PeriodNormInputs& in) {
  return !in.sliding && in.windows.inner == 1 && in.windows.dilation == 1 &&
         in.windows.period >= 2 * kLanes<T>;
}

template <class T, bool Masked>
class Row {
 public:
  using V = Vec<T>;

  using RowEntry = Entry<T, Masked>;

  // Makes the passes that sum; `grad_y` may be null.
  TORCH_GINAR_INLINE Row(const PeriodNormInputs& in, Index at, Index size, const void* grad_y)
      : mask_(as<std::uint8_t>(in.mask)), at_(at), size_(size) {
    const auto [total, seen] = sums([&](const RowEntry& entry) {
      return Sums<V>{entry.observed(entry.read(in.x)), Masked ? entry.observed(V{} + 1) : V{}};
    });
    window.set_pivot(total, Masked ? seen : static_cast<T>(size));
    const auto deviation = [x = in.x, pivot = window.pivot](const RowEntry& entry) {
      return entry.observed(entry.read(x) - pivot);
    };
    window.deviations = sums(
        [&](const RowEntry& entry) { return Sums<V>::of(deviation(entry), deviation(entry)); });
    if (grad_y == nullptr) return;
    window.grads = sums([&](const RowEntry& entry) {
      return Sums<V>::of(entry.observed(entry.read(grad_y)), deviation(entry));
    });
  }

  TORCH_GINAR_INLINE void sweep(const auto& body) const {
    Index i = 0;
    for (; i + kLanes<T> <= size_; i += kLanes<T>) body(RowEntry{mask_, at_ + i, kLanes<T>});
    if (i < size_) body(RowEntry{mask_, at_ + i, size_ - i});
  }

  DisjointWindow<T> window{};

 private:
  // In two levels, so that long windows keep their digits, and in two chains that overlap in time.
  TORCH_GINAR_INLINE Sums<T> sums(const auto& term) const {
    constexpr Index kRun = 128 * kLanes<T>;
    const Index whole = size_ / kLanes<T> * kLanes<T>;
    const auto term_at = [&](Index i) { return term(RowEntry{mask_, at_ + i, kLanes<T>}); };
    Sums<V> all{};
    if (whole < size_) all = term(RowEntry{mask_, at_ + whole, size_ - whole});
    for (Index i = 0; i < whole;) {
      const Index end = least(whole, i + kRun);
      Sums<V> even{};
      Sums<V> odd{};
      for (; i + kLanes<T> < end; i += 2 * kLanes<T>) {
        even += term_at(i);
        odd += term_at(i + kLanes<T>);
      }
      if (i < end) even += term_at(i);
      i = end;
      even += odd;
      all += even;
    }
    return {sum_lanes(all.total), sum_lanes(all.along)};
  }

  const std::uint8_t* mask_;
  Index at_, size_;
};

template <class T, bool Masked>
[[gnu::flatten]] void normalise_row(const PeriodNormForward& call, Index number, Index at,
                                    Index size) {
  Row<T, Masked> row(call.in, at, size, nullptr);
  as<T>(call.std)[number] = row.window.finish(static_cast<T>(call.in.eps));
  as<T>(call.mean)[number] = row.window.mean();
  row.sweep([window = row.window, x = call.in.x, y = call.y](const auto& entry) {
    entry.write(y, window.normalised(entry.read(x)));
  });
}

template <class T, bool Masked>
[[gnu::flatten]] void normalise_row(const PeriodNormBackward& call, Index number, Index at,
                                    Index size) {
  Row<T, Masked> row(call.in, at, size, call.grad_y);
  const auto upstream = [&](const void* buffer) {
    return buffer != nullptr ? as<T>(buffer)[number] : 0;
  };
  row.window.finish_backward(static_cast<T>(call.in.eps), upstream(call.grad_mean),
                             upstream(call.grad_std));
  row.sweep([window = row.window, x = call.in.x, grad_y = call.grad_y,
             grad_x = call.grad_x](const auto& entry) {
    entry.write(grad_x, window.gradient(entry.read(x), entry.read_or_zero(grad_y)));
  });
}

template <class T>
void normalise_rows(const auto& call, const ThreadPool& pool) {
  for_each_row(call.in.windows, pool, [&](Index number, Index at, Index size) {
    call.in.mask != nullptr ? normalise_row<T, true>(call, number, at, size)
                            : normalise_row<T, false>(call, number, at, size);
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
