// The recurrence over time. A task walks a strip of columns whose state stays in cache.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/layout.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace scan {

template <class V>
TORCH_GINAR_INLINE V next_state(V previous, V candidate, V forget) {
  return forget * previous + (1 - forget) * candidate;
}

template <class V>
TORCH_GINAR_INLINE V hidden(V state, V reset, V skip) {
  return reset * elu(state) + (1 - reset) * skip;
}

template <class V>
struct StepGradient {
  V candidate, forget, reset, skip, previous;
};

template <class V>
TORCH_GINAR_INLINE StepGradient<V> step_back(V previous, V candidate, V forget, V reset, V skip,
                                             V grad_hidden, V grad_state) {
  const V state = next_state(previous, candidate, forget);
  const auto [scale, fraction] = exp_parts(min(V{}, state));
  const V activated = state > 0 ? state : scale * fraction + (scale - 1);
  grad_state += grad_hidden * reset * (scale * fraction + scale);
  return {.candidate = grad_state * (1 - forget),
          .forget = grad_state * (previous - candidate),
          .reset = grad_hidden * (activated - skip),
          .skip = grad_hidden * (1 - reset),
          .previous = grad_state * forget};
}

// Calls `body(states, batch, first column, columns)`; `states` has `rows` scratch rows.
template <class T>
void for_each_strip(const ScanInputs& in, const ThreadPool& pool, Index rows, const auto& body) {
  constexpr Index kWidest = 1024;
  const Index strips = most(ceil_div(in.width, kWidest),
                            parts_per_sample(pool, in.batch, ceil_div(in.width, kLanes<T>)));
  const Index width = padded<T>(ceil_div(in.width, strips));
  Partition(pool, in.batch * strips, 30 * in.steps * width).run([&](Index, Index begin, Index end) {
    const Matrix<T> states(rows, width);
    for (Index item = begin; item < end; ++item) {
      const Index batch = item / strips;
      const Index first = item % strips * width;
      const Index columns = least(width, in.width - first);
      for (Index i = 0; i < columns; i += kLanes<T>) {
        store(states[0] + i,
              load_or_zero(as<T>(in.state), batch * in.width + first + i, columns - i));
      }
      body(states, batch, first, columns);
    }
  });
}

}  // namespace scan

template <class T>
void compute(const ScanForward& call, const ThreadPool& pool) {
  const auto strip = [&](const Matrix<T>& states, Index batch, Index first, Index columns) {
    const ScanInputs in = call.in;
    T* const hidden = as<T>(call.hidden);
    T* const current = states[0];
    for (Index t = 0; t < in.steps; ++t) {
      for (Index i = 0; i < columns; i += kLanes<T>) {
        const Index at = (batch * in.steps + t) * in.width + first + i;
        const auto read = [&](const void* from) { return load(as<T>(from) + at, columns - i); };
        const Vec<T> state =
            scan::next_state(load(current + i), read(in.candidate), read(in.forget));
        store(current + i, state);
        store(hidden + at, scan::hidden(state, read(in.reset), read(in.skip)), columns - i);
      }
    }
    copy_row(current, columns, as<T>(call.final_state) + batch * in.width + first);
  };
  scan::for_each_strip<T>(call.in, pool, 1, strip);
}

// The states are recomputed, not saved: that reads two tensors which are needed anyway.
template <class T>
void compute(const ScanBackward& shared_call, const ThreadPool& pool) {
  const auto strip = [&](const Matrix<T>& states, Index batch, Index first, Index columns) {
    const ScanBackward call = shared_call;  // a copy that no store can alias
    const ScanInputs& in = call.in;
    const Index origin = batch * in.steps * in.width + first;
    for (Index t = 0; t + 1 < in.steps; ++t) {
      for (Index i = 0; i < columns; i += kLanes<T>) {
        const Index at = origin + t * in.width + i;
        const auto read = [&](const void* from) { return load(as<T>(from) + at, columns - i); };
        store(states[t + 1] + i,
              scan::next_state(load(states[t] + i), read(in.candidate), read(in.forget)));
      }
    }
    T* const carried = states[in.steps];
    const Index state_at = batch * in.width + first;
    for (Index i = 0; i < columns; i += kLanes<T>) {
      store(carried + i, load_or_zero(as<T>(call.grad_final_state), state_at + i, columns - i));
    }
    for (Index t = in.steps - 1; t >= 0; --t) {
      const T* previous = states[t];
      for (Index i = 0; i < columns; i += kLanes<T>) {
        const Index at = origin + t * in.width + i;
        const auto read = [&](const void* from) {
          return load_or_zero(as<T>(from), at, columns - i);
        };
        const auto write = [&](void* to, Vec<T> value) {
          store(as<T>(to) + at, value, columns - i);
        };
        const auto grad =
            scan::step_back(load(previous + i), read(in.candidate), read(in.forget), read(in.reset),
                            read(in.skip), read(call.grad_hidden), load(carried + i));
        write(call.grad_candidate, grad.candidate);
        write(call.grad_forget, grad.forget);
        write(call.grad_reset, grad.reset);
        write(call.grad_skip, grad.skip);
        store(carried + i, grad.previous);
      }
    }
    if (call.grad_state != nullptr) copy_row(carried, columns, as<T>(call.grad_state) + state_at);
  };
  scan::for_each_strip<T>(shared_call.in, pool, shared_call.in.steps + 1, strip);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
