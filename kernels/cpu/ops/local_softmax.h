// Softmax within groups: contiguous groups wider than a vector directly, all others side by side in
// a panel.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/panel.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace softmax {

template <class T>
bool has_long_rows(const Windows& groups) {
  return groups.inner == 1 && groups.period > kLanes<T>;
}

// With nothing left in a group, any finite shift gives zeros.
template <class V>
TORCH_GINAR_INLINE V usable_shift(V top) {
  return top == -kInfinity<Element<V>> ? V{} : top;
}

// An entry whose output is zero takes no part, whatever its upstream gradient holds.
template <class V>
TORCH_GINAR_INLINE V weighted(V y, V value) {
  return y == 0 ? V{} : y * value;
}

template <class T, bool Masked>
void forward_row(const T* x, const std::uint8_t* mask, Index size, T* y) {
  constexpr Index kStep = kLanes<T>;
  const Index whole = size / kStep;
  const Index rest = size % kStep;
  const auto read = [&](Index v, Index count) {
    const Vec<T> value = load(x + v * kStep, count);
    if constexpr (Masked) {
      return load_flags<T>(mask + v * kStep, count) != 0 ? value : splat(-kInfinity<T>);
    } else {
      return count == kStep ? value : (first_lanes<T>(count) ? value : splat(-kInfinity<T>));
    }
  };
  const Vec<T> last = rest > 0 ? read(whole, rest) : splat(-kInfinity<T>);
  Vec<T> top = last;
  for (Index v = 0; v < whole; ++v) top = max(read(v, kStep), top);
  const Vec<T> shift = usable_shift(splat(max_lanes(top)));
  const Vec<T> tail = rest > 0 ? exp(last - shift) : Vec<T>{};
  const T total = sum_lanes(tail + sum_steps(whole, [&](Index v) {
                              const Vec<T> weight = exp(read(v, kStep) - shift);
                              store(y + v * kStep, weight);
                              return weight;
                            }));
  const Vec<T> scale = reciprocal_or_zero(splat(total));
  if (__builtin_isnan(total)) {
    for (Index v = 0; v < whole; ++v) {
      store(y + v * kStep, read(v, kStep) == -kInfinity<T> ? Vec<T>{} : scale);
    }
  } else {
    for (Index v = 0; v < whole; ++v) store(y + v * kStep, load(y + v * kStep) * scale);
  }
  if (rest > 0) store(y + whole * kStep, last == -kInfinity<T> ? Vec<T>{} : tail * scale, rest);
}

template <class T>
void backward_row(const T* y, const T* grad_y, Index size, T* grad_x) {
  const T average = sum_lanes(sum_steps(ceil_div(size, kLanes<T>), [&](Index v) {
    const Index i = v * kLanes<T>;
    return weighted(load(y + i, size - i), load(grad_y + i, size - i));
  }));
  for (Index i = 0; i < size; i += kLanes<T>) {
    store(grad_x + i, weighted(load(y + i, size - i), load(grad_y + i, size - i) - average),
          size - i);
  }
}

// A group that fits a few registers. The processor overlaps the sums of consecutive ones.
template <int Vectors, class T>
TORCH_GINAR_INLINE void forward_short_row(const T* x, const std::uint8_t* mask, Index size, T* y) {
  const Vec<T> nothing = splat(-kInfinity<T>);
  const auto count = [size](int v) { return v + 1 < Vectors ? kLanes<T> : size - v * kLanes<T>; };
  Vec<T> values[Vectors];
  Vec<T> top = nothing;
  unrolled<Vectors>([&](int v) {
    values[v] = load(x + v * kLanes<T>, count(v));
    if (mask != nullptr) {
      values[v] = load_flags<T>(mask + v * kLanes<T>, count(v)) != 0 ? values[v] : nothing;
    } else if (count(v) < kLanes<T>) {
      values[v] = first_lanes<T>(count(v)) ? values[v] : nothing;
    }
    top = max(values[v], top);
  });
  const Vec<T> shift = usable_shift(splat(max_lanes(top)));
  Vec<T> weights[Vectors];
  Vec<T> total{};
  unrolled<Vectors>([&](int v) { total += weights[v] = exp(values[v] - shift); });
  const T scale = 1 / sum_lanes(total);
  unrolled<Vectors>([&](int v) {
    store(y + v * kLanes<T>, values[v] == nothing ? Vec<T>{} : weights[v] * scale, count(v));
  });
}

template <int Vectors, class T>
TORCH_GINAR_INLINE void backward_short_row(const T* y, const T* grad_y, Index size, T* grad_x) {
  const auto count = [size](int v) { return v + 1 < Vectors ? kLanes<T> : size - v * kLanes<T>; };
  Vec<T> weights[Vectors];
  Vec<T> grads[Vectors];
  Vec<T> total{};
  unrolled<Vectors>([&](int v) {
    weights[v] = load(y + v * kLanes<T>, count(v));
    grads[v] = load(grad_y + v * kLanes<T>, count(v));
    total += weighted(weights[v], grads[v]);
  });
  const T average = sum_lanes(total);
  unrolled<Vectors>([&](int v) {
    store(grad_x + v * kLanes<T>, weighted(weights[v], grads[v] - average), count(v));
  });
}

// `flags` comes in as what is observed and leaves as the result.
template <class V>
void forward_lanes(V* x, V* flags, Index size) {
  const V nothing = splat(-kInfinity<Element<V>>);
  V top = nothing;
  for (Index t = 0; t < size; ++t) {
    x[t] = flags[t] != 0 ? x[t] : nothing;
    top = max(x[t], top);
  }
  const V shift = usable_shift(top);
  const V scale = 1 / sum_steps(size, [&](Index t) { return flags[t] = exp(x[t] - shift); });
  for (Index t = 0; t < size; ++t) flags[t] = x[t] == nothing ? V{} : flags[t] * scale;
}

}  // namespace softmax

template <class T>
void compute(const LocalSoftmaxForward& call, const ThreadPool& pool) {
  const T* x = as<T>(call.x);
  const auto* mask = as<std::uint8_t>(call.mask);
  T* y = as<T>(call.y);
  if (softmax::has_long_rows<T>(call.groups)) {
    for_each_row(call.groups, pool, [=](Index, Index at, Index size) {
      if (size <= kBlock<T>) {
        with_block_vectors<T>(size, [&]<int Vectors>() {
          softmax::forward_short_row<Vectors>(x + at, mask != nullptr ? mask + at : nullptr, size,
                                              y + at);
        });
        return;
      }
      mask != nullptr ? softmax::forward_row<T, true>(x + at, mask + at, size, y + at)
                      : softmax::forward_row<T, false>(x + at, nullptr, size, y + at);
    });
    return;
  }
  for_each_panel<T>(call.groups, 2, pool, [&](const Panel<T>& panel) {
    panel.gather(x, 0);
    panel.gather_observed(mask, 1);
    for (Index group = 0; group < panel.groups(); ++group) {
      softmax::forward_lanes(panel.steps(0, group), panel.steps(1, group), call.groups.period);
    }
    panel.scatter(1, y);
  });
}

template <class T>
void compute(const LocalSoftmaxBackward& call, const ThreadPool& pool) {
  const T* y = as<T>(call.y);
  const T* grad_y = as<T>(call.grad_y);
  T* grad_x = as<T>(call.grad_x);
  if (softmax::has_long_rows<T>(call.groups)) {
    for_each_row(call.groups, pool, [=](Index, Index at, Index size) {
      if (size <= kBlock<T>) {
        with_block_vectors<T>(size, [&]<int Vectors>() {
          softmax::backward_short_row<Vectors>(y + at, grad_y + at, size, grad_x + at);
        });
        return;
      }
      softmax::backward_row(y + at, grad_y + at, size, grad_x + at);
    });
    return;
  }
  for_each_panel<T>(call.groups, 2, pool, [&](const Panel<T>& panel) {
    const Index size = call.groups.period;
    panel.gather(y, 0);
    panel.gather(grad_y, 1);
    for (Index group = 0; group < panel.groups(); ++group) {
      const Vec<T>* weights = panel.steps(0, group);
      Vec<T>* grad = panel.steps(1, group);
      const Vec<T> average =
          sum_steps(size, [&](Index t) { return softmax::weighted(weights[t], grad[t]); });
      for (Index t = 0; t < size; ++t) grad[t] = softmax::weighted(weights[t], grad[t] - average);
    }
    panel.scatter(1, grad_x);
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
