// SCNN's two causal convolutions, their product and the residual map in one pass. A task follows
// a block of variables through time, and the components meet only in its scratch rows.
#pragma once

#include "kernels/cpu/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace fusion {

class Blocks {
 public:
  // Long runs of each input suit the prefetcher; this many rows still fit the second cache.
  static constexpr Index kMostRows = 120;

  Blocks(const FusionInputs& in, const ThreadPool& pool)
      : in_(in),
        rows_(ceil_div(in.nodes, most(ceil_div(in.nodes, kMostRows),
                                      parts_per_sample(pool, in.batch, ceil_div(in.nodes, 8))))),
        per_sample_(ceil_div(in.nodes, rows_)),
        work_(pool, in.batch * per_sample_, 40 * in.steps * rows_ * in.channels * in.channels) {}

  struct Block {
    Index rows;
    Index first;        // the row of step 0, in a [batch, steps, nodes] tensor
    Index first_phase;  // the same in a [batch, cycle, nodes] tensor
  };

  [[nodiscard]] Block operator[](Index item) const {
    const Index batch = item / per_sample_;
    const Index node = item % per_sample_ * rows_;
    return {least(rows_, in_.nodes - node), batch * in_.steps * in_.nodes + node,
            batch * in_.cycle * in_.nodes + node};
  }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] const Partition& work() const { return work_; }

 private:
  const FusionInputs& in_;
  Index rows_, per_sample_;
  Partition work_;
};

template <class T>
void gather_parts(const FusionInputs& in, Index first, Index rows, const Matrix<T>& parts) {
  for (Index part = 0; part < kFusionParts; ++part) {
    copy_rows(as<T>(in.parts[part]) + first * in.channels, in.channels, rows, in.channels,
              parts[0] + part * in.channels, parts.stride());
  }
}

// Calls `body(row, column, count)` for each vector of a [rows, columns] array.
template <class T>
TORCH_GINAR_INLINE void for_each_vector(Index rows, Index columns, const auto& body) {
  for (Index column = 0; column < columns; column += kLanes<T>) {
    if (columns - column >= kLanes<T>) {
      for (Index row = 0; row < rows; ++row) body(row, column, kLanes<T>);
    } else {
      for (Index row = 0; row < rows; ++row) body(row, column, columns - column);
    }
  }
}

template <class T>
class Forward {
 public:
  Forward(const FusionForward& call, Index rows)
      : call_(call),
        channels_(call.in.channels),
        weight_(kFusionParts * channels_, 4 * channels_),
        mix_(channels_, channels_),
        parts_(rows, kFusionParts * channels_),
        taps_(2 * rows, 4 * channels_),
        product_(rows, channels_),
        mixed_(rows, channels_) {
    const Index inputs = kFusionParts * channels_;
    transpose(as<T>(call.in.weight), inputs, 4 * channels_, inputs, weight_[0], weight_.stride(),
              true);
    transpose(as<T>(call.in.mix), channels_, channels_, channels_, mix_[0], mix_.stride(), true);
  }

  void run(const Blocks::Block block) {
    const FusionInputs& in = call_.in;
    const Index channels = channels_;
    const Index stride = taps_.stride();
    taps_.clear();
    for (Index t = 0; t < in.steps; ++t) {
      const Index first = block.first + t * in.nodes;
      T* now = taps_[t % 2 * block.rows];
      const T* before = taps_[(t + 1) % 2 * block.rows];
      gather_parts(in, first, block.rows, parts_);
      multiply<T>(block.rows, 4 * channels, kFusionParts * channels,
                  {parts_[0], parts_.stride(), 1}, rows_of(weight_), {now, stride});

      const T* periodic =
          as<T>(in.periodic) + (block.first_phase + t % in.cycle * in.nodes) * 2 * channels;
      T* gates = as<T>(call_.statistics) + first * 2 * channels;
      const Rows<T> product = rows_of(product_);
      for_each_vector<T>(block.rows, channels, [=](Index row, Index c, Index count) {
        const auto gate = [=](Index column) {
          const Vec<T> value = load(before + row * stride + column, count) +
                               load(now + row * stride + 2 * channels + column, count) +
                               load(periodic + row * 2 * channels + column, count);
          store(gates + row * 2 * channels + column, value, count);
          return value;
        };
        store(product.data + row * product.stride + c, gate(c) * gate(channels + c));
      });
      multiply<T>(block.rows, channels, channels, {product.data, product.stride, 1}, rows_of(mix_),
                  rows_of(mixed_));

      const T* x = as<T>(in.parts[0]) + first * channels;
      const T* bias = as<T>(in.mix_bias);
      const Rows<T> mixed = rows_of(mixed_);
      T* out = as<T>(call_.out) + first * channels;
      for_each_vector<T>(block.rows, channels, [=](Index row, Index c, Index count) {
        const Vec<T> update = load(mixed.data + row * mixed.stride + c) + load(bias + c, count);
        store(out + row * channels + c, load(x + row * channels + c, count) + update, count);
      });
    }
  }

 private:
  const FusionForward& call_;
  Index channels_;
  Matrix<T> weight_, mix_, parts_, taps_, product_, mixed_;
};

template <class T>
class Backward {
 public:
  Backward(const FusionBackward& call, Index rows)
      : call_(call),
        channels_(call.in.channels),
        inputs_(kFusionParts * channels_),
        weight_(4 * channels_, inputs_),
        grad_weight_(4 * channels_, inputs_),
        mix_(channels_, channels_),
        grad_mix_(channels_ + 1, channels_),
        parts_(rows, inputs_),
        grad_taps_(rows, 4 * channels_),
        product_(rows, channels_) {
    copy_rows(as<T>(call.in.weight), inputs_, 4 * channels_, inputs_, weight_[0], weight_.stride());
    copy_rows(as<T>(call.in.mix), channels_, channels_, channels_, mix_[0], mix_.stride());
  }

  void run(const Blocks::Block block) {
    const FusionInputs& in = call_.in;
    grad_taps_.clear();
    const auto grad_periodic = [&](Index phase) {
      return as<T>(call_.grad_periodic) + (block.first_phase + phase * in.nodes) * 2 * channels_;
    };
    for (Index phase = 0; phase < in.cycle; ++phase) {
      std::memset(grad_periodic(phase), 0, block.rows * 2 * channels_ * sizeof(T));
    }
    for (Index t = in.steps - 1; t >= 0; --t) {
      through_product(block.first + t * in.nodes, block.rows, grad_periodic(t % in.cycle));
      through_convolution(block.first + t * in.nodes, block.rows);
    }
  }

  void store_parameter_gradients(T* weight, T* mix, T* mix_bias) const {
    copy_rows(grad_weight_[0], grad_weight_.stride(), 4 * channels_, inputs_, weight, inputs_);
    copy_rows(grad_mix_[0], grad_mix_.stride(), channels_, channels_, mix, channels_);
    copy_row(grad_mix_[channels_], channels_, mix_bias);
  }

 private:
  // Leaves each row of grad_taps_ as [the next step's gate gradients | this step's].
  void through_product(Index first, Index rows, T* grad_periodic) {
    const Index channels = channels_;
    const T* upstream = as<T>(call_.grad_out) + first * channels;
    const T* gates = as<T>(call_.statistics) + first * 2 * channels;
    const Rows<T> product = rows_of(product_);
    const Rows<T> taps = rows_of(grad_taps_);
    multiply<T>(rows, channels, channels, {upstream, channels, 1}, rows_of(mix_), product);
    for_each_vector<T>(rows, channels, [=](Index row, Index c, Index count) {
      const Vec<T> grad = load(product.data + row * product.stride + c);
      const Vec<T> left = load(gates + row * 2 * channels + c, count);
      const Vec<T> right = load(gates + row * 2 * channels + channels + c, count);
      store(product.data + row * product.stride + c, left * right);
      const auto send = [=](Index column, Vec<T> value) {
        T* tap = taps.data + row * taps.stride + column;
        T* periodic = grad_periodic + row * 2 * channels + column;
        store(tap, load(tap + 2 * channels, count), count);
        store(tap + 2 * channels, value, count);
        store(periodic, load(periodic, count) + value, count);
      };
      send(c, grad * right);
      send(channels + c, grad * left);
    });
    multiply<T>(channels, channels, rows, {upstream, 1, channels}, product, rows_of(grad_mix_),
                Into::kAdd);
    for (Index c = 0; c < channels; c += kLanes<T>) {
      Vec<T> total{};
      for (Index row = 0; row < rows; ++row)
        total += load(upstream + row * channels + c, channels - c);
      add_to(grad_mix_[channels] + c, total);
    }
  }

  void through_convolution(Index first, Index rows) {
    const Index channels = channels_;
    const Rows<T> parts = rows_of(parts_);
    gather_parts(call_.in, first, rows, parts_);
    multiply<T>(4 * channels, inputs_, rows, {grad_taps_[0], 1, grad_taps_.stride()}, parts,
                rows_of(grad_weight_), Into::kAdd);
    multiply<T>(rows, inputs_, 4 * channels, {grad_taps_[0], grad_taps_.stride(), 1},
                rows_of(weight_), parts);
    const T* upstream = as<T>(call_.grad_out) + first * channels;
    for_each_vector<T>(rows, channels, [=](Index row, Index c, Index count) {
      add_to(parts.data + row * parts.stride + c, load(upstream + row * channels + c, count));
    });
    for (Index part = 0; part < kFusionParts; ++part) {
      copy_rows(parts.data + part * channels, parts.stride, rows, channels,
                as<T>(call_.grad_parts[part]) + first * channels, channels);
    }
  }

  const FusionBackward& call_;
  Index channels_, inputs_;
  Matrix<T> weight_, grad_weight_, mix_, grad_mix_, parts_, grad_taps_, product_;
};

}  // namespace fusion

template <class T>
void compute(const FusionForward& call, const ThreadPool& pool) {
  const fusion::Blocks blocks(call.in, pool);
  blocks.work().run([&](Index, Index begin, Index end) {
    fusion::Forward<T> forward(call, blocks.rows());
    for (Index item = begin; item < end; ++item) forward.run(blocks[item]);
  });
}

template <class T>
void compute(const FusionBackward& call, const ThreadPool& pool) {
  const fusion::Blocks blocks(call.in, pool);
  const Index channels = call.in.channels;
  const Index tasks = blocks.work().tasks();
  const SummedOutput<T> weight(call.grad_weight, 4 * kFusionParts * channels * channels, tasks);
  const SummedOutput<T> mix(call.grad_mix, channels * channels, tasks);
  const SummedOutput<T> mix_bias(call.grad_mix_bias, channels, tasks);
  blocks.work().run([&](Index task, Index begin, Index end) {
    fusion::Backward<T> backward(call, blocks.rows());
    for (Index item = begin; item < end; ++item) backward.run(blocks[item]);
    backward.store_parameter_gradients(weight.part(task), mix.part(task), mix_bias.part(task));
  });
  weight.finish();
  mix.finish();
  mix_bias.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
