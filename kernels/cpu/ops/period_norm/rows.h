// Disjoint windows that are each contiguous, normalised one after another from the first cache.
#pragma once

#include <array>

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

  // Makes both passes; `grad_y` may be null.
  TORCH_GINAR_INLINE Row(const PeriodNormInputs& in, Index at, Index size, const void* grad_y)
      : mask_(as<std::uint8_t>(in.mask)), at_(at), size_(size) {
    const auto [total, seen] = sums<2>([&](const RowEntry& entry, V* sum) {
      sum[0] += entry.observed(entry.read(in.x));
      if constexpr (Masked) sum[1] += entry.observed(V{} + 1);
    });
    window.set_pivot(total, Masked ? seen : static_cast<T>(size));
    const auto [excess, squares, grads, products] = sums<4>([&](const RowEntry& entry, V* sum) {
      const V deviation = entry.observed(entry.read(in.x) - window.pivot);
      sum[0] += deviation;
      sum[1] += deviation * deviation;
      if (grad_y == nullptr) return;
      const V upstream = entry.observed(entry.read(grad_y));
      sum[2] += upstream;
      sum[3] += upstream * deviation;
    });
    window.deviations = {excess, squares};
    window.grads = {grads, products};
  }

  TORCH_GINAR_INLINE void sweep(const auto& body) const {
    Index i = 0;
    for (; i + kLanes<T> <= size_; i += kLanes<T>) body(RowEntry{mask_, at_ + i, kLanes<T>});
    if (i < size_) body(RowEntry{mask_, at_ + i, size_ - i});
  }

  DisjointWindow<T> window{};

 private:
  // In two levels, so that long windows keep their digits.
  template <int Count>
  TORCH_GINAR_INLINE std::array<T, Count> sums(const auto& add) const {
    constexpr Index kRun = 128 * kLanes<T>;
    const Index whole = size_ / kLanes<T> * kLanes<T>;
    V totals[Count] = {};
    if (whole < size_) add(RowEntry{mask_, at_ + whole, size_ - whole}, totals);
    for (Index start = 0; start < whole; start += kRun) {
      V run[Count] = {};
      for (Index i = start, end = least(whole, start + kRun); i < end; i += kLanes<T>)
        add(RowEntry{mask_, at_ + i, kLanes<T>}, run);
      unrolled<Count>([&](int k) { totals[k] += run[k]; });
    }
    std::array<T, Count> results{};
    unrolled<Count>([&](int k) { results[k] = sum_lanes(totals[k]); });
    return results;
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
  row.sweep([&, x = call.in.x, y = call.y](const auto& entry) {
    entry.write(y, row.window.normalised(entry.read(x)));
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
  row.sweep([&, x = call.in.x, grad_y = call.grad_y, grad_x = call.grad_x](const auto& entry) {
    entry.write(grad_x, row.window.gradient(entry.read(x), entry.read_or_zero(grad_y)));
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
