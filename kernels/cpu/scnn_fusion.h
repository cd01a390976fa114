// SCNN's two causal convolutions, their product and the residual map in one pass. A task follows
// a block of variables through time, and the components meet only in its scratch rows.
#pragma once

#include "kernels/cpu/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace fusion {

// Consecutive rows of a [batch, steps, nodes] tensor: a block of variables at one step, or, if
// there are few variables, all of them at several steps.
struct Chunk {
  Index batch, node, nodes, step, steps;
  Index first, rows;
};

class Chunks {
 public:
  // Long runs of each input suit the prefetcher; this many rows still fit the second cache.
  static constexpr Index kMostRows = 120;

  Chunks(const FusionInputs& in, const ThreadPool& pool)
      : in_(in),
        nodes_(ceil_div(in.nodes, most(ceil_div(in.nodes, kMostRows),
                                       parts_per_sample(pool, in.batch, ceil_div(in.nodes, 16))))),
        blocks_(ceil_div(in.nodes, nodes_)),
        steps_(blocks_ == 1 ? kMostRows / nodes_ : 1),
        work_(pool, in.batch * blocks_, 40 * in.steps * nodes_ * in.channels * in.channels) {}

  [[nodiscard]] Chunk at(Index item, Index index) const {
    const Index batch = item / blocks_;
    const Index node = item % blocks_ * nodes_;
    const Index nodes = least(nodes_, in_.nodes - node);
    const Index step = index * steps_;
    const Index steps = least(steps_, in_.steps - step);
    return {batch,        node, nodes, step, steps, (batch * in_.steps + step) * in_.nodes + node,
            nodes * steps};
  }
  [[nodiscard]] Index per_item() const { return ceil_div(in_.steps, steps_); }
  [[nodiscard]] const Partition& work() const { return work_; }

 private:
  const FusionInputs& in_;
  Index nodes_, blocks_, steps_;
  Partition work_;
};

inline Index periodic_offset(const FusionInputs& in, const Chunk& chunk, Index step) {
  return ((chunk.batch * in.cycle + step % in.cycle) * in.nodes + chunk.node) * 2 * in.channels;
}

// Calls `body(scratch row, offset in the tails)` for the chunk's rows in the recent steps.
void for_each_tail(const FusionInputs& in, const Chunk& chunk, const auto& body) {
  const Index start = in.steps - in.recent;
  for (Index t = most(chunk.step, start); t < chunk.step + chunk.steps; ++t) {
    for (Index i = 0; i < chunk.nodes; ++i) {
      const Index row = (chunk.batch * in.nodes + chunk.node + i) * in.recent + t - start;
      body((t - chunk.step) * chunk.nodes + i, row * kFusionParts * in.channels);
    }
  }
}

template <class T>
void gather_parts(const FusionInputs& in, const Chunk& chunk, const Matrix<T>& parts) {
  for (Index part = 0; part < kFusionParts; ++part) {
    copy_rows(as<T>(in.parts[part]) + chunk.first * in.channels, in.channels, chunk.rows,
              in.channels, parts[0] + part * in.channels, parts.stride());
  }
}

template <class T>
class Forward {
 public:
  explicit Forward(const FusionForward& call)
      : call_(call),
        channels_(call.in.channels),
        inputs_(kFusionParts * channels_),
        weight_(inputs_, 4 * channels_),
        mix_(channels_, channels_),
        parts_(Chunks::kMostRows, inputs_),
        taps_(2 * Chunks::kMostRows, 4 * channels_),
        product_(Chunks::kMostRows, channels_),
        mixed_(Chunks::kMostRows, channels_) {
    transpose(as<T>(call.in.weight), inputs_, 4 * channels_, inputs_, weight_[0], weight_.stride(),
              true);
    transpose(as<T>(call.in.mix), channels_, channels_, channels_, mix_[0], mix_.stride(), true);
  }

  // Chunks come in time order. The first rows of taps_ hold the step before the chunk.
  void run(const Chunk& chunk) {
    const FusionInputs& in = call_.in;
    if (chunk.step == 0) taps_.clear();
    gather_parts(in, chunk, parts_);
    for_each_tail(in, chunk, [&](Index row, Index offset) {
      copy_row(parts_[row], inputs_, as<T>(call_.tails) + offset);
    });
    multiply<T>(chunk.rows, 4 * channels_, inputs_, {parts_[0], parts_.stride(), 1},
                rows_of(weight_), rows_of(taps_, chunk.nodes));
    for (Index step = 0; step < chunk.steps; ++step) gate(chunk, step);
    copy_rows(taps_[chunk.rows], taps_.stride(), chunk.nodes, 2 * channels_, taps_[0],
              taps_.stride());
    multiply<T>(chunk.rows, channels_, channels_, {product_[0], product_.stride(), 1},
                rows_of(mix_), rows_of(mixed_));

    const Index channels = channels_;
    const T* x = as<T>(in.parts[0]) + chunk.first * channels;
    const T* bias = as<T>(in.mix_bias);
    const Rows<T> mixed = rows_of(mixed_);
    T* out = as<T>(call_.out) + chunk.first * channels;
    for_each_vector<T>(chunk.rows, channels, [=](Index row, Index c, Index count) {
      const Vec<T> update = load(mixed.data + row * mixed.stride + c) + load(bias + c, count);
      store(out + row * channels + c, load(x + row * channels + c, count) + update, count);
    });
  }

 private:
  void gate(const Chunk& chunk, Index step) {
    const Index channels = channels_;
    const Index start = step * chunk.nodes;
    const Rows<T> before = rows_of(taps_, start);
    const T* now = taps_[start + chunk.nodes] + 2 * channels;
    const T* periodic =
        as<T>(call_.in.periodic) + periodic_offset(call_.in, chunk, chunk.step + step);
    T* gates = as<T>(call_.statistics) + (chunk.first + start) * 2 * channels;
    const Rows<T> product = rows_of(product_, start);
    for_each_vector<T>(chunk.nodes, channels, [=](Index row, Index c, Index count) {
      const auto factor = [=](Index column) {
        const Vec<T> value = load(before.data + row * before.stride + column, count) +
                             load(now + row * before.stride + column, count) +
                             load(periodic + row * 2 * channels + column, count);
        store(gates + row * 2 * channels + column, value, count);
        return value;
      };
      store(product.data + row * product.stride + c, factor(c) * factor(channels + c));
    });
  }

  const FusionForward& call_;
  Index channels_, inputs_;
  Matrix<T> weight_, mix_, parts_, taps_, product_, mixed_;
};

template <class T>
class Backward {
 public:
  explicit Backward(const FusionBackward& call)
      : call_(call),
        channels_(call.in.channels),
        inputs_(kFusionParts * channels_),
        weight_(4 * channels_, inputs_),
        grad_weight_(4 * channels_, inputs_),
        mix_(channels_, channels_),
        grad_mix_(channels_ + 1, channels_),
        parts_(Chunks::kMostRows, inputs_),
        grad_taps_(2 * Chunks::kMostRows, 4 * channels_),
        product_(Chunks::kMostRows, channels_) {
    copy_rows(as<T>(call.in.weight), inputs_, 4 * channels_, inputs_, weight_[0], weight_.stride());
    copy_rows(as<T>(call.in.mix), channels_, channels_, channels_, mix_[0], mix_.stride());
  }

  // Chunks come latest first. A row of grad_taps_ holds the gate gradients of the next step, then
  // of its own; the first rows carry them to the chunk before.
  void run(const Chunk& chunk) {
    const FusionInputs& in = call_.in;
    if (chunk.step + chunk.steps == in.steps) {
      grad_taps_.clear();
      for (Index phase = 0; phase < in.cycle; ++phase) {
        std::memset(as<T>(call_.grad_periodic) + periodic_offset(in, chunk, phase), 0,
                    chunk.nodes * 2 * channels_ * sizeof(T));
      }
    }
    copy_rows(grad_taps_[0], grad_taps_.stride(), chunk.nodes, 2 * channels_,
              grad_taps_[chunk.rows], grad_taps_.stride());
    const T* upstream = as<T>(call_.grad_out) + chunk.first * channels_;
    multiply<T>(chunk.rows, channels_, channels_, {upstream, channels_, 1}, rows_of(mix_),
                rows_of(product_));
    for (Index step = 0; step < chunk.steps; ++step) through_product(chunk, step);
    multiply<T>(channels_, channels_, chunk.rows, {upstream, 1, channels_}, rows_of(product_),
                rows_of(grad_mix_), Into::kAdd);
    through_convolution(chunk, upstream);
  }

  void store_parameter_gradients(T* weight, T* mix, T* mix_bias) const {
    copy_rows(grad_weight_[0], grad_weight_.stride(), 4 * channels_, inputs_, weight, inputs_);
    copy_rows(grad_mix_[0], grad_mix_.stride(), channels_, channels_, mix, channels_);
    copy_row(grad_mix_[channels_], channels_, mix_bias);
  }

 private:
  // product_ comes in as the product's gradient and leaves as the product.
  void through_product(const Chunk& chunk, Index step) {
    const Index channels = channels_;
    const Index start = step * chunk.nodes;
    const T* gates = as<T>(call_.statistics) + (chunk.first + start) * 2 * channels;
    T* grad_periodic =
        as<T>(call_.grad_periodic) + periodic_offset(call_.in, chunk, chunk.step + step);
    const Rows<T> product = rows_of(product_, start);
    const Rows<T> before = rows_of(grad_taps_, start);
    T* now = grad_taps_[start + chunk.nodes] + 2 * channels;
    for_each_vector<T>(chunk.nodes, channels, [=](Index row, Index c, Index count) {
      const Vec<T> grad = load(product.data + row * product.stride + c);
      const Vec<T> left = load(gates + row * 2 * channels + c, count);
      const Vec<T> right = load(gates + row * 2 * channels + channels + c, count);
      store(product.data + row * product.stride + c, left * right);
      const auto send = [=](Index column, Vec<T> value) {
        T* periodic = grad_periodic + row * 2 * channels + column;
        store(before.data + row * before.stride + column, value, count);
        store(now + row * before.stride + column, value, count);
        store(periodic, load(periodic, count) + value, count);
      };
      send(c, grad * right);
      send(channels + c, grad * left);
    });
  }

  void through_convolution(const Chunk& chunk, const T* upstream) {
    const Rows<T> parts = rows_of(parts_);
    const T* grad_taps = grad_taps_[chunk.nodes];
    gather_parts(call_.in, chunk, parts_);
    multiply<T>(4 * channels_, inputs_, chunk.rows, {grad_taps, 1, grad_taps_.stride()}, parts,
                rows_of(grad_weight_), Into::kAdd);
    multiply<T>(chunk.rows, inputs_, 4 * channels_, {grad_taps, grad_taps_.stride(), 1},
                rows_of(weight_), parts);
    for (Index c = 0; c < channels_; c += kLanes<T>) {
      Vec<T> total{};
      for (Index row = 0, channels = channels_; row < chunk.rows; ++row) {
        const Vec<T> grad = load(upstream + row * channels + c, channels - c);
        add_to(parts.data + row * parts.stride + c, grad);
        total += grad;
      }
      add_to(grad_mix_[channels_] + c, total);
    }
    for_each_tail(call_.in, chunk, [&](Index row, Index offset) {
      for (Index i = 0; i < inputs_; i += kLanes<T>) {
        add_to(parts_[row] + i, load_or_zero(as<T>(call_.grad_tails), offset + i, inputs_ - i));
      }
    });
    for (Index part = 0; part < kFusionParts; ++part) {
      copy_rows(parts.data + part * channels_, parts.stride, chunk.rows, channels_,
                as<T>(call_.grad_parts[part]) + chunk.first * channels_, channels_);
    }
  }

  const FusionBackward& call_;
  Index channels_, inputs_;
  Matrix<T> weight_, grad_weight_, mix_, grad_mix_, parts_, grad_taps_, product_;
};

}  // namespace fusion

template <class T>
void compute(const FusionForward& call, const ThreadPool& pool) {
  const fusion::Chunks chunks(call.in, pool);
  chunks.work().run([&](Index, Index begin, Index end) {
    fusion::Forward<T> forward(call);
    for (Index item = begin; item < end; ++item) {
      for (Index index = 0; index < chunks.per_item(); ++index) forward.run(chunks.at(item, index));
    }
  });
}

template <class T>
void compute(const FusionBackward& call, const ThreadPool& pool) {
  const fusion::Chunks chunks(call.in, pool);
  const Index channels = call.in.channels;
  const Index tasks = chunks.work().tasks();
  const SummedOutput<T> weight(call.grad_weight, 4 * kFusionParts * channels * channels, tasks);
  const SummedOutput<T> mix(call.grad_mix, channels * channels, tasks);
  const SummedOutput<T> mix_bias(call.grad_mix_bias, channels, tasks);
  chunks.work().run([&](Index task, Index begin, Index end) {
    fusion::Backward<T> backward(call);
    for (Index item = begin; item < end; ++item) {
      for (Index index = chunks.per_item() - 1; index >= 0; --index)
        backward.run(chunks.at(item, index));
    }
    backward.store_parameter_gradients(weight.part(task), mix.part(task), mix_bias.part(task));
  });
  weight.finish();
  mix.finish();
  mix_bias.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
