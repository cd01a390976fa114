// out = x + softmax(ReLU(e e^T)) x, one [keys][kBlock] tile of scores at a time.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace graph_conv {

template <class T>
class Forward {
 public:
  explicit Forward(const GraphConvForward& call)
      : call_(call),
        in_(call.in),
        queries_(in_.features, kBlock<T>),
        tile_(in_.nodes, kBlock<T>),
        mixed_(in_.channels, kBlock<T>),
        rows_(kBlock<T> * in_.channels) {}

  void run(Index sample, Index first) {
    const Index rows = least(kBlock<T>, in_.nodes - first);
    const T* x = as<T>(in_.x) + sample * in_.nodes * in_.channels;
    const T* embedding = as<T>(in_.embedding) + sample * in_.nodes * in_.features;
    to_lanes(embedding + first * in_.features, rows, in_.features, queries_[0]);
    multiply<T>(in_.nodes, rows, in_.features, {embedding, in_.features, 1}, rows_of(queries_),
                rows_of(tile_));
    with_block_vectors<T>(rows, [&]<int Vectors>() { exponentiate<Vectors>(); });
    multiply<T>(in_.channels, rows, in_.nodes, {x, 1, in_.channels}, rows_of(tile_),
                rows_of(mixed_));

    T* statistics = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    copy_row(shift_, rows, statistics);
    copy_row(scale_, rows, statistics + in_.nodes);
    for (Index c = 0; c < in_.channels; ++c) {
      for (Index i = 0; i < rows; i += kLanes<T>) {
        store(mixed_[c] + i, load(mixed_[c] + i) * load(scale_ + i));
      }
    }
    from_lanes(mixed_[0], rows, in_.channels, rows_.data());
    x += first * in_.channels;
    T* out = as<T>(call_.out) + (sample * in_.nodes + first) * in_.channels;
    for (Index i = 0, size = rows * in_.channels; i < size; i += kLanes<T>) {
      store(out + i, load(x + i, size - i) + load(rows_ + i, size - i), size - i);
    }
  }

 private:
  template <int Vectors>
  [[gnu::noinline]] void exponentiate() {
    T* const end = tile_[in_.nodes];
    Vec<T> top[Vectors] = {};
    for (const T* scores = tile_[0]; scores < end; scores += kBlock<T>) {
      unrolled<Vectors>([&](int v) { top[v] = max(load(scores + v * kLanes<T>), top[v]); });
    }
    Vec<T> total[Vectors] = {};
    for (T* scores = tile_[0]; scores < end; scores += kBlock<T>) {
      unrolled<Vectors>([&](int v) {
        const Vec<T> weight = exp(max(Vec<T>{}, load(scores + v * kLanes<T>)) - top[v]);
        store(scores + v * kLanes<T>, weight);
        total[v] += weight;
      });
    }
    unrolled<Vectors>([&](int v) {
      store(shift_ + v * kLanes<T>, top[v]);
      store(scale_ + v * kLanes<T>, 1 / total[v]);
    });
  }

  const GraphConvForward& call_;
  const GraphConvInputs& in_;
  Matrix<T> queries_, tile_, mixed_;
  Scratch<T> rows_;
  T shift_[kBlock<T>] = {};
  T scale_[kBlock<T>] = {};
};

// The scores are symmetric, so a block of queries meets only the keys up to its own and sends
// gradients both ways: seven half-size products where the whole square would need five.
template <class T>
class Backward {
 public:
  explicit Backward(const GraphConvBackward& call)
      : call_(call),
        in_(call.in),
        upstream_(in_.nodes, in_.channels),
        embedding_(in_.nodes, in_.features),
        grad_x_(in_.nodes, in_.channels),
        grad_embedding_(in_.nodes, in_.features),
        x_lanes_(in_.channels, kBlock<T>),
        upstream_lanes_(in_.channels, kBlock<T>),
        embedding_lanes_(in_.features, kBlock<T>),
        scores_(kKeys, kBlock<T>),
        outgoing_(kKeys, kBlock<T>),
        incoming_(kKeys, kBlock<T>),
        shift_(padded<T>(in_.nodes)),
        average_(padded<T>(in_.nodes)) {}

  void run(Index sample, Index part, Index parts, T* grad_x, T* grad_embedding) {
    load_sample(sample, part == 0);
    for (Index first = part * kBlock<T>; first < in_.nodes; first += parts * kBlock<T>) {
      const Index rows = least(kBlock<T>, in_.nodes - first);
      to_lanes(x_ + first * in_.channels, rows, in_.channels, x_lanes_[0]);
      transpose(upstream_[first], upstream_.stride(), rows, in_.channels, upstream_lanes_[0],
                kBlock<T>, true);
      transpose(embedding_[first], embedding_.stride(), rows, in_.features, embedding_lanes_[0],
                kBlock<T>, true);
      for (Index key = 0; key < first + rows; key += kKeys) {
        through_tile(first, rows, key, least(kKeys, first + rows - key));
      }
    }
    copy_rows(grad_x_[0], grad_x_.stride(), in_.nodes, in_.channels,
              grad_x + sample * in_.nodes * in_.channels, in_.channels);
    copy_rows(grad_embedding_[0], grad_embedding_.stride(), in_.nodes, in_.features,
              grad_embedding + sample * in_.nodes * in_.features, in_.features);
  }

 private:
  static constexpr Index kKeys = 48;  // three tiles of this height share the first cache

  // Folds each row's reciprocal total into its upstream gradient.
  void load_sample(Index sample, bool with_residual) {
    const Index channels = in_.channels;
    x_ = as<T>(in_.x) + sample * in_.nodes * channels;
    const T* out = as<T>(call_.out) + sample * in_.nodes * channels;
    const T* grad_out = as<T>(call_.grad_out) + sample * in_.nodes * channels;
    const T* statistics = as<T>(call_.statistics) + 2 * sample * in_.nodes;
    copy_row(statistics, in_.nodes, shift_.data());
    for (Index i = 0; i < in_.nodes; ++i) {
      Vec<T> average{};
      for (Index c = 0; c < channels; c += kLanes<T>) {
        const Index at = i * channels + c;
        const Vec<T> grad = load(grad_out + at, channels - c);
        const Vec<T> scaled = grad * statistics[in_.nodes + i];
        average += scaled * (load(out + at, channels - c) - load(x_ + at, channels - c));
        store(upstream_[i] + c, scaled);
        store(grad_x_[i] + c, with_residual ? grad : Vec<T>{});
      }
      average_[i] = sum_lanes(average);
    }
    copy_rows(as<T>(in_.embedding) + sample * in_.nodes * in_.features, in_.features, in_.nodes,
              in_.features, embedding_[0], embedding_.stride());
    grad_embedding_.clear();
  }

  void through_tile(Index first, Index rows, Index key, Index keys) {
    multiply<T>(keys, rows, in_.features, {embedding_[key], embedding_.stride(), 1},
                rows_of(embedding_lanes_), rows_of(scores_));
    multiply<T>(keys, rows, in_.channels, {x_ + key * in_.channels, in_.channels, 1},
                rows_of(upstream_lanes_), rows_of(outgoing_));
    multiply<T>(keys, rows, in_.channels, {upstream_[key], upstream_.stride(), 1},
                rows_of(x_lanes_), rows_of(incoming_));
    for (Index i = 0; i < rows; i += kLanes<T>) through_softmax(first, i, key, keys);

    multiply<T>(rows, in_.features, keys, {scores_[0], 1, kBlock<T>}, rows_of(embedding_, key),
                rows_of(grad_embedding_, first), Into::kAdd);
    multiply<T>(rows, in_.channels, keys, {incoming_[0], 1, kBlock<T>}, rows_of(upstream_, key),
                rows_of(grad_x_, first), Into::kAdd);
    // Keys inside the block have already been served, as queries.
    const Index earlier = least(keys, first - key);
    multiply<T>(earlier, in_.features, rows, {scores_[0], kBlock<T>, 1}, rows_of(embedding_, first),
                rows_of(grad_embedding_, key), Into::kAdd);
    multiply<T>(earlier, in_.channels, rows, {outgoing_[0], kBlock<T>, 1},
                rows_of(upstream_, first), rows_of(grad_x_, key), Into::kAdd);
  }

  // Turns the scores into their gradient, and the weights' gradients into the weights.
  [[gnu::noinline]] void through_softmax(Index first, Index lane, Index key, Index keys) {
    const Vec<T> query_shift = load(shift_ + first + lane);
    const Vec<T> query_average = load(average_ + first + lane);
    const T* key_shift = shift_ + key;
    const T* key_average = average_ + key;
    T* scores = scores_[0] + lane;
    T* outgoing = outgoing_[0] + lane;
    T* incoming = incoming_[0] + lane;
    for (Index k = 0; k < keys; ++k) {
      const Index at = k * kBlock<T>;
      const Vec<T> score = max(Vec<T>{}, load(scores + at));
      const Vec<T> to_key = exp(score - query_shift);
      const Vec<T> from_key = exp(score - key_shift[k]);
      const Vec<T> grad = to_key * (load(outgoing + at) - query_average) +
                          from_key * (load(incoming + at) - key_average[k]);
      store(scores + at, score == 0 ? Vec<T>{} : grad);
      store(outgoing + at, to_key);
      store(incoming + at, from_key);
    }
  }

  const GraphConvBackward& call_;
  const GraphConvInputs& in_;
  const T* x_ = nullptr;
  Matrix<T> upstream_, embedding_, grad_x_, grad_embedding_;
  Matrix<T> x_lanes_, upstream_lanes_, embedding_lanes_, scores_, outgoing_, incoming_;
  Scratch<T> shift_, average_;
};

}  // namespace graph_conv

template <class T>
void compute(const GraphConvForward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index blocks = ceil_div(in.nodes, kBlock<T>);
  Partition(pool, in.samples * blocks, kBlock<T> * in.nodes * (in.channels + in.features))
      .run([&](Index, Index begin, Index end) {
        graph_conv::Forward<T> forward(call);
        for (Index item = begin; item < end; ++item) {
          forward.run(item / blocks, item % blocks * kBlock<T>);
        }
      });
}

template <class T>
void compute(const GraphConvBackward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  const Index rows = in.samples * in.nodes;
  const SummedOutput<T> grad_x(call.grad_x, rows * in.channels, parts);
  const SummedOutput<T> grad_embedding(call.grad_embedding, rows * in.features, parts);
  Partition(pool, in.samples * parts, 2 * in.nodes * in.nodes * (in.channels + in.features) / parts)
      .run([&](Index, Index begin, Index end) {
        graph_conv::Backward<T> backward(call);
        for (Index item = begin; item < end; ++item) {
          const Index part = item % parts;
          backward.run(item / parts, part, parts, grad_x.part(part), grad_embedding.part(part));
        }
      });
  grad_x.finish();
  grad_embedding.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
