// One sample of the adaptive convolution's backward pass.
#pragma once

#include "kernels/cpu/ops/graph_conv/weight.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv {

// Seven half-size products, where the whole square would need five.
template <class T>
class Backward {
 public:
  explicit Backward(const GraphConvBackward& call)
      : call_(call),
        in_(call.in),
        embedding_rows_(in_.nodes, in_.features),
        upstream_(in_.nodes, in_.channels),
        grad_x_(in_.nodes, in_.channels),
        grad_embedding_(in_.nodes, in_.features),
        x_lanes_(in_.channels, kBlock<T>),
        upstream_lanes_(in_.channels, kBlock<T>),
        embedding_lanes_(in_.features, kBlock<T>),
        scores_(kKeys, kBlock<T>),
        outgoing_(kKeys, kBlock<T>),
        incoming_(kKeys, kBlock<T>),
        average_lanes_(in_.nodes),
        shift_(padded<T>(in_.nodes)),
        average_(padded<T>(in_.nodes)) {}

  // Either gradient may be null.
  void run(Index sample, Index part, Index parts, T* grad_x, T* grad_embedding) {
    const Index nodes = in_.nodes;
    const Index channels = in_.channels;
    const Index features = in_.features;
    load_sample(sample, part == 0);
    wants_x_ = grad_x != nullptr;
    wants_embedding_ = grad_embedding != nullptr;
    if (wants_embedding_ && has_sharp_row())
      refine_averages(as<T>(call_.statistics) + (2 * sample + 1) * nodes);
    if (wants_x_) grad_x += sample * nodes * channels;
    if (wants_embedding_) grad_embedding += sample * nodes * features;
    for (Index first = part * kBlock<T>; first < nodes; first += parts * kBlock<T>) {
      const Index rows = least(kBlock<T>, nodes - first);
      const Index next = (sample + 1) * nodes + first;
      to_lanes(x_ + first * channels, rows, channels, x_lanes_[0]);
      for (const void* input : {in_.x, call_.out, call_.grad_out})
        prefetch(as<T>(input) + next * channels, rows * channels);
      load_queries(first, rows);
      prefetch(as<T>(in_.embedding) + next * features, rows * features);
      for (Index key = first; key < nodes; key += kKeys)
        through_tile(first, rows, key, least(kKeys, nodes - key));
      if (wants_x_) prefetch(grad_x + first * channels, rows * channels);
      if (wants_embedding_) prefetch(grad_embedding + first * features, rows * features);
    }
    if (wants_x_) copy_rows(grad_x_[0], grad_x_.stride(), nodes, channels, grad_x, channels);
    if (wants_embedding_)
      copy_rows(grad_embedding_[0], grad_embedding_.stride(), nodes, features, grad_embedding,
                features);
  }

 private:
  // Folds each row's reciprocal total into its upstream gradient.
  void load_sample(Index sample, bool with_residual) {
    const Index nodes = in_.nodes;
    const Index channels = in_.channels;
    const T* x = x_ = as<T>(in_.x) + sample * nodes * channels;
    const T* out = as<T>(call_.out) + sample * nodes * channels;
    const T* grad_out = as<T>(call_.grad_out) + sample * nodes * channels;
    const T* statistics = as<T>(call_.statistics) + 2 * sample * nodes;
    const Rows<T> upstream = rows_of(upstream_);
    const Rows<T> grad_x = rows_of(grad_x_);
    Vec<T>* averages = average_lanes_;
    for_each_vector<T>(nodes, channels, [=](Index i, Index c, Index count) {
      const Index at = i * channels + c;
      const Vec<T> grad = load(grad_out + at, count);
      const Vec<T> scaled = grad * statistics[nodes + i];
      averages[i] =
          (c > 0 ? averages[i] : Vec<T>{}) + scaled * (load(out + at, count) - load(x + at, count));
      store(upstream.from(i).data + c, scaled);
      store(grad_x.from(i).data + c, with_residual ? grad : Vec<T>{});
    });
    for (Index i = 0; i < nodes; i += kLanes<T>)
      store(average_ + i, sum_each(averages + i, nodes - i));
    copy_row(statistics, nodes, shift_.data());
    embedding_ = embedding_rows_.of(as<T>(in_.embedding) + sample * nodes * in_.features, nodes);
    grad_embedding_.clear();
  }

  void load_queries(Index first, Index rows) {
    transpose(upstream_[first], upstream_.stride(), rows, in_.channels, upstream_lanes_[0],
              kBlock<T>, true);
    transpose(embedding_.from(first).data, embedding_.stride, rows, in_.features,
              embedding_lanes_[0], kBlock<T>, true);
  }

  [[nodiscard]] bool has_sharp_row() const {
    Vec<T> top{};
    for (Index i = 0; i < in_.nodes; i += kLanes<T>) top = max(load(shift_ + i), top);
    return max_lanes(top) > Limits<T>::kSharpScore * std::numbers::log2e_v<T>;
  }

  // An average taken from the output differs, by rounding, from that of the very products which it
  // is subtracted from. This adds the difference, so that a row with one key gets exactly zero.
  [[gnu::noinline]] void refine_averages(const T* scales) {
    for (Index first = 0; first < in_.nodes; first += kBlock<T>) {
      const Index rows = least(kBlock<T>, in_.nodes - first);
      load_queries(first, rows);
      T excess[kBlock<T>] = {};
      for (Index key = 0; key < in_.nodes; key += kKeys) {
        const Index keys = least(kKeys, in_.nodes - key);
        score_outgoing(rows, key, keys);
        for_each_vector<T>(keys, rows, [&](Index k, Index i, Index) {
          const Vec<T> weight = Weight(load(scores_[k] + i)).shifted(load(shift_ + first + i));
          add_to(excess + i, weight * (load(outgoing_[k] + i) - load(average_ + first + i)));
        });
      }
      for (Index i = 0; i < rows; ++i) average_[first + i] += excess[i] * scales[first + i];
    }
  }

  // The tile's scores, and the gradients for its queries' weights.
  void score_outgoing(Index rows, Index key, Index keys) {
    multiply<T>(keys, rows, in_.features, {embedding_.from(key).data, embedding_.stride, 1},
                rows_of(embedding_lanes_), rows_of(scores_));
    if (!wants_embedding_) return;
    multiply<T>(keys, rows, in_.channels, {x_ + key * in_.channels, in_.channels, 1},
                rows_of(upstream_lanes_), rows_of(outgoing_));
  }

  void through_tile(Index first, Index rows, Index key, Index keys) {
    score_outgoing(rows, key, keys);
    if (wants_embedding_) {
      multiply<T>(keys, rows, in_.channels, {upstream_[key], upstream_.stride(), 1},
                  rows_of(x_lanes_), rows_of(incoming_));
    }
    with_block_vectors<T>(rows, [&]<int Vectors>() { through_softmax<Vectors>(first, key, keys); });

    // Keys inside the block have already been served, as queries.
    const Index inside = most(0, first + rows - key);
    const auto both_ways = [&](Index columns, const Matrix<T>& to_queries, const Matrix<T>& to_keys,
                               Rows<const T> values, const Matrix<T>& sums) {
      multiply<T>(rows, columns, keys, {to_queries[0], 1, kBlock<T>}, values.from(key),
                  rows_of(sums, first), Into::kAdd);
      if (inside >= keys) return;
      multiply<T>(keys - inside, columns, rows, {to_keys[inside], kBlock<T>, 1}, values.from(first),
                  rows_of(sums, key + inside), Into::kAdd);
    };
    if (wants_embedding_) both_ways(in_.features, scores_, scores_, embedding_, grad_embedding_);
    if (wants_x_) both_ways(in_.channels, incoming_, outgoing_, rows_of(upstream_), grad_x_);
  }

  // Turns the scores into their gradient, and the weights' gradients into the weights.
  template <int Vectors>
  [[gnu::noinline]] void through_softmax(Index first, Index key, Index keys) {
    const T* query_shift = shift_ + first;
    const T* query_average = average_ + first;
    const T* key_shift = shift_ + key;
    const T* key_average = average_ + key;
    T* scores = scores_[0];
    T* outgoing = outgoing_[0];
    T* incoming = incoming_[0];
    for (Index k = 0; k < keys; ++k) {
      const Vec<T> shift = splat(key_shift[k]);
      const Vec<T> average = splat(key_average[k]);
      unrolled<Vectors>([&](int v) {
        const Index i = v * kLanes<T>;
        const Index at = k * kBlock<T> + i;
        const Weight weight(load(scores + at));
        const Vec<T> to_key = weight.shifted(load(query_shift + i));
        const Vec<T> from_key = weight.shifted(shift);
        const Vec<T> grad = to_key * (load(outgoing + at) - load(query_average + i)) +
                            from_key * (load(incoming + at) - average);
        store(scores + at, weight.bits == 0 ? Vec<T>{} : grad);
        store(outgoing + at, to_key);
        store(incoming + at, from_key);
      });
    }
  }

  const GraphConvBackward& call_;
  const GraphConvInputs& in_;
  bool wants_x_ = true, wants_embedding_ = true;
  const T* x_ = nullptr;
  Rows<const T> embedding_{};
  WholeRows<T> embedding_rows_;
  Matrix<T> upstream_, grad_x_, grad_embedding_;
  Matrix<T> x_lanes_, upstream_lanes_, embedding_lanes_, scores_, outgoing_, incoming_;
  Scratch<Vec<T>> average_lanes_;
  Scratch<T> shift_, average_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv
