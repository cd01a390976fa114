// Disjoint windows that are each contiguous, normalised one after another from the first cache.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/panel.h"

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

  // One vector of the window.
  struct Entry {
    [[nodiscard]] TORCH_GINAR_INLINE V read(const void* buffer) const {
      return load(as<T>(buffer) + at, count);
    }
    [[nodiscard]] TORCH_GINAR_INLINE V observed(V value) const {
      if constexpr (Masked) return load_flags<T>(mask + at, count) != 0 ? value : V{};
      return count == kLanes<T> ? value : (first_lanes<T>(count) ? value : V{});
    }

    const std::uint8_t* mask;
    Index at, count;
  };

  TORCH_GINAR_INLINE Row(const PeriodNormInputs& in, Index at, Index size, const void* grad_y)
      : mask_(as<std::uint8_t>(in.mask)), at_(at), size_(size) {
    const auto [total, seen] = sums<2>([&](const Entry& entry, V* sum) {
      sum[0] += entry.observed(entry.read(in.x));
      if constexpr (Masked) sum[1] += entry.observed(V{} + 1);
    });
    count = Masked ? (seen > 0 ? seen : 1) : static_cast<T>(size);
    pivot = total / count;
    const auto [excess, squares, grads, products] = sums<4>([&](const Entry& entry, V* sum) {
      const V deviation = entry.observed(entry.read(in.x) - pivot);
      sum[0] += deviation;
      sum[1] += deviation * deviation;
      if (grad_y == nullptr) return;
      const V upstream = entry.observed(entry.read(grad_y));
      sum[2] += upstream;
      sum[3] += upstream * deviation;
    });
    offset = excess / count;
    std = sqrt(max(V{}, splat(squares - excess * offset)) / count + static_cast<T>(in.eps))[0];
    grad = grads;
    along = products - grads * offset;
  }

  TORCH_GINAR_INLINE void sweep(const auto& body) const {
    Index i = 0;
    for (; i + kLanes<T> <= size_; i += kLanes<T>) body(Entry{mask_, at_ + i, kLanes<T>});
    if (i < size_) body(Entry{mask_, at_ + i, size_ - i});
  }

  T count, pivot, offset, std;  // the mean is pivot + offset
  T grad, along;  // sums of the upstream gradient, and of its product with the deviation

 private:
  // In two levels, so that long windows keep their digits.
  template <int Count>
  TORCH_GINAR_INLINE std::array<T, Count> sums(const auto& add) const {
    constexpr Index kRun = 128 * kLanes<T>;
    const Index whole = size_ / kLanes<T> * kLanes<T>;
    V totals[Count] = {};
    if (whole < size_) add(Entry{mask_, at_ + whole, size_ - whole}, totals);
    for (Index start = 0; start < whole; start += kRun) {
      V run[Count] = {};
      for (Index i = start, end = least(whole, start + kRun); i < end; i += kLanes<T>)
        add(Entry{mask_, at_ + i, kLanes<T>}, run);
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
[[gnu::flatten]] void normalise_row(const PeriodNormForward& call, Index window, Index at,
                                    Index size) {
  const Row<T, Masked> row(call.in, at, size, nullptr);
  as<T>(call.mean)[window] = row.pivot + row.offset;
  as<T>(call.std)[window] = row.std;
  row.sweep([&, x = call.in.x, y = as<T>(call.y), scale = 1 / row.std](const auto& entry) {
    store(y + entry.at, entry.observed((entry.read(x) - row.pivot - row.offset) * scale),
          entry.count);
  });
}

template <class T, bool Masked>
[[gnu::flatten]] void normalise_row(const PeriodNormBackward& call, Index window, Index at,
                                    Index size) {
  const Row<T, Masked> row(call.in, at, size, call.grad_y);
  const auto upstream = [&](const void* buffer) {
    return buffer != nullptr ? as<T>(buffer)[window] : 0;
  };
  const T scale = 1 / row.std;
  const T constant = (upstream(call.grad_mean) - row.grad * scale) / row.count;
  const T slope = (upstream(call.grad_std) - row.along * scale * scale) * scale / row.count;
  row.sweep([&, x = call.in.x, grad_y = as<T>(call.grad_y),
             grad_x = as<T>(call.grad_x)](const auto& entry) {
    const Vec<T> deviation = entry.read(x) - row.pivot - row.offset;
    const Vec<T> direct = load_or_zero(grad_y, entry.at, entry.count) * scale;
    store(grad_x + entry.at, entry.observed(direct + constant + slope * deviation), entry.count);
  });
}

template <class T>
void normalise_rows(const auto& call, const ThreadPool& pool) {
  for_each_row(call.in.windows, pool, [&](Index window, Index at, Index size) {
    call.in.mask != nullptr ? normalise_row<T, true>(call, window, at, size)
                            : normalise_row<T, false>(call, window, at, size);
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::period
