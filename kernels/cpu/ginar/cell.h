// GinAR's gate projection, three layer norms, sigmoids and scan in one pass. A task follows a
// block of variables through time, so the 3-channels-wide gate tensor never reaches memory.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/core/matmul.h"
#include "kernels/cpu/core/moments.h"
#include "kernels/cpu/ops/gated_scan.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace cell {

inline constexpr Index kGates = 3;  // candidate, forget, reset

// A block of variables of one sample.
struct Block {
  Index batch, first, rows;
};

template <class T>
Block block_at(const CellInputs& in, Index item) {
  const Index blocks = ceil_div(in.nodes, kBlock<T>);
  const Index first = item % blocks * kBlock<T>;
  return {item / blocks, first, least(kBlock<T>, in.nodes - first)};
}

template <class T>
Index blocks(const CellInputs& in) {
  return in.batch * ceil_div(in.nodes, kBlock<T>);
}

template <class T>
Index block_cost(const CellInputs& in) {
  return 10 * in.steps * kBlock<T> * in.channels * in.channels;
}

inline Index step_offset(const CellInputs& in, const Block& block, Index step) {
  return ((block.batch * in.steps + step) * in.nodes + block.first) * in.channels;
}

inline Index state_offset(const CellInputs& in, const Block& block) {
  return (block.batch * in.nodes + block.first) * in.channels;
}

// The block's rows at one step, if there is such a step and such a tensor.
template <class T>
TORCH_GINAR_INLINE void prefetch_step(const CellInputs& in, const Block& block, Index step,
                                      const void* tensor) {
  if (tensor == nullptr || step < 0 || step >= in.steps) return;
  prefetch(as<T>(tensor) + step_offset(in, block, step), block.rows * in.channels);
}

template <class T>
void to_lanes_or_zero(const void* source, Index offset, Index rows, Index channels, T* block) {
  if (source != nullptr) {
    to_lanes(as<T>(source) + offset, rows, channels, block);
  } else {
    std::memset(block, 0, channels * kBlock<T> * sizeof(T));
  }
}

// Calls `body(offset)` for each vector of a [channels][kBlock] array that holds some of `rows`.
template <class T>
TORCH_GINAR_INLINE void for_each_in_block(Index channels, Index rows, const auto& body) {
  with_block_vectors<T>(rows, [&]<int Vectors>() {
    for (Index at = 0; at < channels * kBlock<T>; at += kBlock<T>) {
      unrolled<Vectors>([&](int v) { body(at + v * kLanes<T>); });
    }
  });
}

// What one step leaves for the backward pass, each as rows of kBlock lanes.
template <class T>
struct Step {
  static constexpr Index rows(Index channels) { return 2 * kGates * channels + kGates; }
  Step(T* start, Index channels)
      : normalised(start),
        gates(normalised + kGates * channels * kBlock<T>),
        inverse_std(gates + kGates * channels * kBlock<T>) {}

  T *normalised, *gates, *inverse_std;
};

template <class T>
class Gates {
 public:
  explicit Gates(const CellInputs& in) : in_(in), inputs_(2 * in.channels, kBlock<T>) {}

  void compute(const Block& block, Index time, const Step<T>& step) {
    const Index channels = in_.channels;
    const Index offset = step_offset(in_, block, time);
    to_lanes(as<T>(in_.fixed) + offset, block.rows, channels, inputs_[0]);
    to_lanes(as<T>(in_.adaptive) + offset, block.rows, channels, inputs_[channels]);
    prefetch_step<T>(in_, block, time + 1, in_.fixed);
    prefetch_step<T>(in_, block, time + 1, in_.adaptive);
    multiply<T>(kGates * channels, block.rows, 2 * channels, {as<T>(in_.weight), 2 * channels, 1},
                rows_of(inputs_), {step.normalised, kBlock<T>});
    with_block_vectors<T>(block.rows, [&]<int Vectors>() {
      for (Index gate = 0; gate < kGates; ++gate) normalise<Vectors>(gate, step);
    });
    T* sigmoids = step.gates + channels * kBlock<T>;
    for_each_in_block<T>(2 * channels, block.rows,
                         [=](Index at) { store(sigmoids + at, sigmoid(load(sigmoids + at))); });
  }

 private:
  template <int Vectors>
  void normalise(Index gate, const Step<T> step) const {
    const Index channels = in_.channels;
    const Index begin = gate * channels;
    const T inverse_count = T(1) / static_cast<T>(channels);
    const T* bias = as<T>(in_.bias);
    const T* norm_weight = as<T>(in_.norm_weight);
    const T* norm_bias = as<T>(in_.norm_bias);
    const auto each = [&](const auto& body) {
      for (Index c = begin; c < begin + channels; ++c) {
        unrolled<Vectors>([&](int v) { body(c, v, c * kBlock<T> + v * kLanes<T>); });
      }
    };
    Vec<T> mean[Vectors] = {};
    Vec<T> scale[Vectors] = {};
    each([&](Index c, int v, Index at) { mean[v] += load(step.normalised + at) + bias[c]; });
    unrolled<Vectors>([&](int v) { mean[v] *= inverse_count; });
    each([&](Index c, int v, Index at) {
      const Vec<T> centred = load(step.normalised + at) + bias[c] - mean[v];
      store(step.normalised + at, centred);
      scale[v] += centred * centred;
    });
    unrolled<Vectors>([&](int v) {
      scale[v] = 1 / sqrt(scale[v] * inverse_count + static_cast<T>(in_.eps));
      store(step.inverse_std + gate * kBlock<T> + v * kLanes<T>, scale[v]);
    });
    for (Index c = begin; c < begin + channels; ++c) {
      const Vec<T> weight = splat(norm_weight[c]);
      const Vec<T> shift = splat(norm_bias[c]);
      unrolled<Vectors>([&](int v) {
        const Index at = c * kBlock<T> + v * kLanes<T>;
        const Vec<T> normalised = load(step.normalised + at) * scale[v];
        store(step.normalised + at, normalised);
        store(step.gates + at, normalised * weight + shift);
      });
    }
  }

  const CellInputs& in_;
  Matrix<T> inputs_;
};

template <class T>
class Forward {
 public:
  explicit Forward(const CellForward& call)
      : call_(call),
        in_(call.in),
        gates_(in_),
        step_(Step<T>::rows(in_.channels), kBlock<T>),
        state_(in_.channels, kBlock<T>),
        hidden_(in_.channels, kBlock<T>) {}

  void run(const Block& block) {
    const Index channels = in_.channels;
    const Index gate_size = channels * kBlock<T>;
    const Step<T> now(step_[0], channels);
    T* state = state_[0];
    T* hidden = hidden_[0];
    to_lanes_or_zero(in_.state, state_offset(in_, block), block.rows, channels, state);
    for (Index t = 0; t < in_.steps; ++t) {
      const Index offset = step_offset(in_, block, t);
      gates_.compute(block, t, now);
      to_lanes(as<T>(in_.x) + offset, block.rows, channels, hidden);
      prefetch_step<T>(in_, block, t + 1, in_.x);
      prefetch_step<T>(in_, block, t + 1, call_.hidden);
      for_each_in_block<T>(channels, block.rows, [=](Index at) {
        const T* gate = now.gates + at;
        const Vec<T> next = scan::next_state(load(state + at), load(gate), load(gate + gate_size));
        store(state + at, next);
        store(hidden + at, scan::hidden(next, load(gate + 2 * gate_size), load(hidden + at)));
      });
      from_lanes(hidden, block.rows, channels, as<T>(call_.hidden) + offset);
    }
    from_lanes(state, block.rows, channels, as<T>(call_.final_state) + state_offset(in_, block));
  }

 private:
  const CellForward& call_;
  const CellInputs& in_;
  Gates<T> gates_;
  Matrix<T> step_, state_, hidden_;
};

template <class T>
class Backward {
 public:
  explicit Backward(const CellBackward& call)
      : call_(call),
        in_(call.in),
        channels_(in_.channels),
        gates_(in_),
        steps_(in_.steps * Step<T>::rows(channels_), kBlock<T>),
        states_((in_.steps + 1) * channels_, kBlock<T>),
        skip_(channels_, kBlock<T>),
        upstream_(channels_, kBlock<T>),
        weight_(2 * kGates * channels_, channels_),
        grad_weight_(2 * kGates * channels_, channels_),
        vector_sums_(kGates * channels_, 3 * kLanes<T>),
        rows_(kBlock<T>, channels_) {
    for (const Index half : {0, 1}) {
      copy_rows(as<T>(in_.weight) + half * channels_, 2 * channels_, kGates * channels_, channels_,
                weight_[half * kGates * channels_], weight_.stride());
    }
  }

  void run(const Block& block) {
    to_lanes_or_zero(in_.state, state_offset(in_, block), block.rows, channels_, states_[0]);
    const Index gate_size = channels_ * kBlock<T>;
    for (Index t = 0; t < in_.steps; ++t) {
      const Step<T> now = step(t);
      T* state = states_[t * channels_];
      gates_.compute(block, t, now);
      prefetch_step<T>(in_, block, t, in_.x);
      for_each_in_block<T>(channels_, block.rows, [&](Index at) {
        store(state + gate_size + at, scan::next_state(load(state + at), load(now.gates + at),
                                                       load(now.gates + gate_size + at)));
      });
    }
    T* carried = states_[in_.steps * channels_];
    to_lanes_or_zero(call_.grad_final_state, state_offset(in_, block), block.rows, channels_,
                     carried);
    for (Index t = in_.steps - 1; t >= 0; --t) {
      through_scan(block, t, carried);
      prefetch_step<T>(in_, block, t, call_.grad_fixed);
      prefetch_step<T>(in_, block, t, call_.grad_adaptive);
      with_block_vectors<T>(block.rows, [&]<int Vectors>() {
        for (Index gate = 0; gate < kGates; ++gate)
          through_norm<Vectors>(gate, step(t), block.rows);
      });
      prefetch_step<T>(in_, block, t - 1, call_.grad_hidden);
      prefetch_step<T>(in_, block, t - 1, call_.grad_x);
      through_projection(block, t);
    }
    if (call_.grad_state != nullptr) {
      from_lanes(carried, block.rows, channels_,
                 as<T>(call_.grad_state) + state_offset(in_, block));
    }
  }

  void move_parameter_gradients(T* weight, T* bias, T* norm_weight, T* norm_bias) {
    for (const Index half : {0, 1}) {
      copy_rows(grad_weight_[half * kGates * channels_], grad_weight_.stride(), kGates * channels_,
                channels_, weight + half * channels_, 2 * channels_);
    }
    for (Index c = 0; c < kGates * channels_; ++c) {
      bias[c] = sum_lanes(load(vector_sums_[c] + kBias));
      norm_weight[c] = sum_lanes(load(vector_sums_[c] + kNormWeight));
      norm_bias[c] = sum_lanes(load(vector_sums_[c] + kNormBias));
    }
    grad_weight_.clear();
    vector_sums_.clear();
  }

 private:
  static constexpr Index kBias = 0;
  static constexpr Index kNormWeight = kLanes<T>;
  static constexpr Index kNormBias = 2 * kLanes<T>;

  [[nodiscard]] Step<T> step(Index time) const {
    return {steps_[time * Step<T>::rows(channels_)], channels_};
  }

  // Replaces the step's gates by the gradients of the layer norms' outputs.
  void through_scan(const Block& block, Index time, T* carried) {
    const Index offset = step_offset(in_, block, time);
    T* skip = skip_[0];
    T* upstream = upstream_[0];
    to_lanes(as<T>(in_.x) + offset, block.rows, channels_, skip);
    to_lanes_or_zero(call_.grad_hidden, offset, block.rows, channels_, upstream);
    const T* previous = states_[time * channels_];
    T* candidates = step(time).gates;
    T* forgets = candidates + channels_ * kBlock<T>;
    T* resets = forgets + channels_ * kBlock<T>;
    for_each_in_block<T>(channels_, block.rows, [&](Index at) {
      const Vec<T> forget = load(forgets + at);
      const Vec<T> reset = load(resets + at);
      const auto grad = scan::step_back(load(previous + at), load(candidates + at), forget, reset,
                                        load(skip + at), load(upstream + at), load(carried + at));
      store(candidates + at, grad.candidate);
      store(forgets + at, grad.forget * forget * (1 - forget));
      store(resets + at, grad.reset * reset * (1 - reset));
      store(skip + at, grad.skip);
      store(carried + at, grad.previous);
    });
    from_lanes(skip, block.rows, channels_, as<T>(call_.grad_x) + offset);
  }

  // Replaces the gradients of the layer norms' outputs by those of the layer norms' inputs.
  template <int Vectors>
  void through_norm(Index gate, const Step<T> now, Index rows) {
    const Index begin = gate * channels_;
    const Index end = begin + channels_;
    const T inverse_count = T(1) / static_cast<T>(channels_);
    const T* norm_weight = as<T>(in_.norm_weight);
    // Lanes past the last variable hold no data, and with eps = 0 they can hold NaN.
    const auto real = first_lanes<T>(rows - (Vectors - 1) * kLanes<T>);
    const auto only_real = [&](int v, Vec<T> value) {
      return v + 1 < Vectors ? value : (real ? value : Vec<T>{});
    };
    Sums<Vec<T>> sums[Vectors] = {};
    for (Index c = begin; c < end; ++c) {
      Vec<T> grad_scale{};
      Vec<T> grad_shift{};
      unrolled<Vectors>([&](int v) {
        const Index at = c * kBlock<T> + v * kLanes<T>;
        const Vec<T> grad = only_real(v, load(now.gates + at));
        const Vec<T> product = only_real(v, grad * load(now.normalised + at));
        grad_shift += grad;
        grad_scale += product;
        sums[v] += {grad * norm_weight[c], product * norm_weight[c]};
      });
      add_to(vector_sums_[c] + kNormWeight, grad_scale);
      add_to(vector_sums_[c] + kNormBias, grad_shift);
    }
    // Still to be divided by the deviation, like the direct part.
    MomentGradient<Vec<T>> sent[Vectors];
    unrolled<Vectors>([&](int v) {
      sent[v] = moment_gradient(Vec<T>{}, Vec<T>{}, sums[v], splat(inverse_count));
    });
    for (Index c = begin; c < end; ++c) {
      Vec<T> grad_bias{};
      unrolled<Vectors>([&](int v) {
        const Index at = c * kBlock<T> + v * kLanes<T>;
        const Vec<T> grad = (load(now.gates + at) * norm_weight[c] + sent[v].constant +
                             load(now.normalised + at) * sent[v].slope) *
                            load(now.inverse_std + gate * kBlock<T> + v * kLanes<T>);
        store(now.gates + at, grad);
        grad_bias += only_real(v, grad);
      });
      add_to(vector_sums_[c] + kBias, grad_bias);
    }
  }

  void through_projection(const Block& block, Index time) {
    const Index offset = step_offset(in_, block, time);
    const T* grad = step(time).gates;
    const Index outputs = kGates * channels_;
    const auto through = [&](const void* input, Index first_row, void* grad_input) {
      multiply<T>(outputs, channels_, block.rows, {grad, kBlock<T>, 1},
                  rows_.of(as<T>(input) + offset, block.rows), rows_of(grad_weight_, first_row),
                  Into::kAdd);
      rows_.write(as<T>(grad_input) + offset, block.rows, [&](Rows<T> target) {
        multiply<T>(block.rows, channels_, outputs, {grad, 1, kBlock<T>},
                    rows_of(weight_, first_row), target);
      });
    };
    through(in_.fixed, 0, call_.grad_fixed);
    through(in_.adaptive, outputs, call_.grad_adaptive);
  }

  const CellBackward& call_;
  const CellInputs& in_;
  Index channels_;
  Gates<T> gates_;
  Matrix<T> steps_, states_, skip_, upstream_, weight_, grad_weight_, vector_sums_;
  WholeRows<T> rows_;
};

}  // namespace cell

template <class T>
void compute(const CellForward& call, const ThreadPool& pool) {
  const Index blocks = cell::blocks<T>(call.in);
  Partition(pool, blocks, cell::block_cost<T>(call.in))
      .balance([&](Index, const auto& for_each_item) {
        cell::Forward<T> forward(call);
        for_each_item([&](Index item) { forward.run(cell::block_at<T>(call.in, item)); });
      });
}

template <class T>
void compute(const CellBackward& call, const ThreadPool& pool) {
  // Each run of blocks sums the parameters' gradients apart, whichever thread takes it.
  constexpr Index kRunsPerThread = 16;
  const Index blocks = cell::blocks<T>(call.in);
  const Index runs = least(blocks, pool.threads > 1 ? kRunsPerThread * pool.threads : 1);
  const Index outputs = cell::kGates * call.in.channels;
  const SummedOutput<T> weight(call.grad_weight, outputs * 2 * call.in.channels, runs);
  const SummedOutput<T> bias(call.grad_bias, outputs, runs);
  const SummedOutput<T> norm_weight(call.grad_norm_weight, outputs, runs);
  const SummedOutput<T> norm_bias(call.grad_norm_bias, outputs, runs);
  Partition(pool, runs, blocks / runs * cell::block_cost<T>(call.in))
      .balance([&](Index, const auto& for_each_item) {
        cell::Backward<T> backward(call);
        for_each_item([&](Index run) {
          for (Index item = blocks * run / runs; item < blocks * (run + 1) / runs; ++item) {
            backward.run(cell::block_at<T>(call.in, item));
          }
          backward.move_parameter_gradients(weight.part(run), bias.part(run), norm_weight.part(run),
                                            norm_bias.part(run));
        });
      });
  weight.finish();
  bias.finish();
  norm_weight.finish();
  norm_bias.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
