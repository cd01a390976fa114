// Softmax within groups whose entries may lie anywhere. Nothing is sorted: each pass runs through
// the entries in their order, and gathers what it needs in a table with a row for each group.
#pragma once

#include "kernels/cpu/ops/local_softmax.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace indexed_softmax {

inline constexpr Index kChunk = 2048;  // numbers that stay in the first cache between two loops

// Calls `body(place in x, place in a table)` for each number of the entries [begin, end).
// `Inner` is 0 where the compiler is not to know it.
template <Index Inner>
TORCH_GINAR_INLINE void for_each_number(const IndexedGroups& groups, Index begin, Index end,
                                        const auto& body) {
  const Index inner = Inner > 0 ? Inner : groups.inner;
  const auto* index = as<std::int32_t>(groups.index);
  for (Index entry = begin; entry < end; ++entry) {
    const Index row = index[entry] * inner;
#pragma omp simd
    for (Index c = 0; c < inner; ++c) body(entry * inner + c, row + c);
  }
}

// Calls `body.operator()<Inner>(offset in x, its entries' parts)` for each slice along `outer`.
// Only with fewer slices than threads is there more than one part.
void for_each_slice(const IndexedGroups& groups, const ThreadPool& pool, const auto& body) {
  const Index size = groups.length * groups.inner;
  const auto slice = [&](Index outer, const ThreadPool& threads) {
    // A part's own table pays only if it has several entries for each group.
    const Index cost = 20 * groups.inner;
    const ThreadPool few{least(threads.threads, most(1, groups.length / groups.count / 2)),
                         threads.run};
    const Partition parts(few, groups.length, cost);
    switch (groups.inner) {
      case 1:
        return body.template operator()<1>(outer * size, parts);
      case 4:
        return body.template operator()<4>(outer * size, parts);
      case 8:
        return body.template operator()<8>(outer * size, parts);
      default:
        return body.template operator()<0>(outer * size, parts);
    }
  };
  if (groups.outer < pool.threads) {
    for (Index outer = 0; outer < groups.outer; ++outer) slice(outer, pool);
    return;
  }
  Partition(pool, groups.outer, 20 * size).run([&](Index, Index begin, Index end) {
    for (Index outer = begin; outer < end; ++outer) slice(outer, {1, pool.run});
  });
}

// Calls `body(offset in x, size)` for each group, where each is a run of single numbers.
void for_each_run(const IndexedGroups& groups, const ThreadPool& pool, const auto& body) {
  const auto* starts = as<std::int32_t>(groups.starts);
  const Index cost = 10 * ceil_div(groups.length, groups.count);
  Partition(pool, groups.outer * groups.count, cost).run([&](Index, Index begin, Index end) {
    for (Index run = begin; run < end; ++run) {
      const Index group = run % groups.count, size = starts[group + 1] - starts[group];
      if (size > 0) body(run / groups.count * groups.length + starts[group], size);
    }
  });
}

// A number for each group and channel. Each part has its own, until they are merged into the first.
template <class Number>
class Tables {
 public:
  Tables(const IndexedGroups& groups, const Partition& parts)
      : size_(groups.count * groups.inner),
        parts_(parts.tasks()),
        numbers_(size_ * parts_, kUnset) {}

  [[nodiscard]] Number* filled(Index part, Number value) const {
    Number* table = numbers_ + part * size_;
    for (Index i = 0; i < size_; ++i) table[i] = value;
    return table;
  }

  const Number* merged(const auto& combine, const auto& finish) const {
    Number* first = numbers_;
    for (Index part = 1; part < parts_; ++part) {
      const Number* other = first + part * size_;
      for (Index i = 0; i < size_; ++i) first[i] = combine(first[i], other[i]);
    }
    for (Index i = 0; i < size_; ++i) first[i] = finish(first[i]);
    return first;
  }

 private:
  Index size_, parts_;
  Scratch<Number> numbers_;
};

// Sums are in float64, since one group may take millions of terms one after another.
inline constexpr auto kSum = [](double a, double b) { return a + b; };

template <Index Inner, class T>
void forward(const IndexedGroups& groups, const Partition& parts, const T* x,
             const std::uint8_t* mask, T* y) {
  constexpr auto kLarger = [](T a, T b) { return a > b ? a : b; };
  const Index inner = groups.inner;
  const T* scores = mask != nullptr ? y : x;
  const Tables<T> tops(groups, parts);
  parts.run([&](Index part, Index begin, Index end) {
    for (Index i = begin * inner; mask != nullptr && i < end * inner; ++i)
      y[i] = mask[i] != 0 ? x[i] : -kInfinity<T>;
    T* top = tops.filled(part, -kInfinity<T>);
    for_each_number<Inner>(groups, begin, end, [=](Index at, Index group) {
      top[group] = kLarger(scores[at], top[group]);
    });
  });
  const T* shift = tops.merged(kLarger, [](T top) { return top == -kInfinity<T> ? 0 : top; });

  const Tables<double> totals(groups, parts);
  parts.run([&](Index part, Index begin, Index end) {
    double* total = totals.filled(part, 0);
    for (Index first = begin, last = 0; first < end; first = last) {
      last = least(end, first + ceil_div(kChunk, inner));
      for_each_number<Inner>(groups, first, last,
                             [=](Index at, Index group) { y[at] = scores[at] - shift[group]; });
      for (Index i = first * inner; i < last * inner; i += kLanes<T>)
        store(y + i, exp(load(y + i, last * inner - i)), last * inner - i);
      for_each_number<Inner>(groups, first, last,
                             [=](Index at, Index group) { total[group] += y[at]; });
    }
  });
  const double* scale = totals.merged(kSum, [](double total) { return 1 / total; });
  parts.run([&](Index, Index begin, Index end) {
    for_each_number<Inner>(groups, begin, end, [=](Index at, Index group) {
      y[at] = softmax::weighted(y[at], static_cast<T>(scale[group]));
    });
  });
}

template <Index Inner, class T>
void backward(const IndexedGroups& groups, const Partition& parts, const T* y, const T* grad_y,
              T* grad_x) {
  const Tables<double> sums(groups, parts);
  parts.run([&](Index part, Index begin, Index end) {
    double* sum = sums.filled(part, 0);
    for_each_number<Inner>(groups, begin, end, [=](Index at, Index group) {
      sum[group] += softmax::weighted(y[at], grad_y[at]);
    });
  });
  const double* average = sums.merged(kSum, [](double sum) { return sum; });
  parts.run([&](Index, Index begin, Index end) {
    for_each_number<Inner>(groups, begin, end, [=](Index at, Index group) {
      grad_x[at] = softmax::weighted(y[at], grad_y[at] - static_cast<T>(average[group]));
    });
  });
}

}  // namespace indexed_softmax

template <class T>
void compute(const IndexedSoftmaxForward& call, const ThreadPool& pool) {
  const auto* mask = as<std::uint8_t>(call.mask);
  if (call.groups.index == nullptr) {
    return indexed_softmax::for_each_run(call.groups, pool, [&](Index at, Index size) {
      const auto row =
          mask != nullptr ? softmax::forward_row<T, true> : softmax::forward_row<T, false>;
      row(as<T>(call.x) + at, mask != nullptr ? mask + at : nullptr, size, as<T>(call.y) + at);
    });
  }
  indexed_softmax::for_each_slice(
      call.groups, pool, [&]<Index Inner>(Index at, const Partition& parts) {
        indexed_softmax::forward<Inner>(call.groups, parts, as<T>(call.x) + at,
                                        mask != nullptr ? mask + at : nullptr, as<T>(call.y) + at);
      });
}

template <class T>
void compute(const IndexedSoftmaxBackward& call, const ThreadPool& pool) {
  if (call.groups.index == nullptr) {
    return indexed_softmax::for_each_run(call.groups, pool, [&](Index at, Index size) {
      softmax::backward_row(as<T>(call.y) + at, as<T>(call.grad_y) + at, size,
                            as<T>(call.grad_x) + at);
    });
  }
  indexed_softmax::for_each_slice(
      call.groups, pool, [&]<Index Inner>(Index at, const Partition& parts) {
        indexed_softmax::backward<Inner>(call.groups, parts, as<T>(call.y) + at,
                                         as<T>(call.grad_y) + at, as<T>(call.grad_x) + at);
      });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
