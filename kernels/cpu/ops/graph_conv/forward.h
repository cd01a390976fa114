// One sample of the adaptive convolution's forward pass.
#pragma once

#include "kernels/cpu/ops/graph_conv/weight.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv {

template <class T>
class Forward {
 public:
  explicit Forward(const GraphConvForward& call)
      : call_(call),
        in_(call.in),
        x_rows_(in_.nodes, in_.channels),
        queries_(round_up(in_.nodes, kBlock<T>) / kBlock<T> * in_.features, kBlock<T>),
        outgoing_(kKeys, kBlock<T>),
        incoming_(kKeys, kBlock<T>),
        sums_(in_.nodes, in_.channels),
        key_totals_(in_.nodes),
        shift_(padded<T>(in_.nodes)) {}

  // The parts of a sample share no sums, so each of their blocks meets every key, one way.
  void run(Index sample, Index part, Index parts) {
    const Index nodes = in_.nodes;
    embedding_ = as<T>(in_.embedding) + sample * nodes * in_.features;
    x_ = x_rows_.of(as<T>(in_.x) + sample * nodes * in_.channels, nodes);
    for (Index first = 0; first < nodes; first += kBlock<T>) {
      to_lanes(embedding_ + first * in_.features, rows_at(first), in_.features,
               queries(first).data);
    }
    if (!shift_by_bounds()) {
      for (Index first = part * kBlock<T>; first < nodes; first += parts * kBlock<T>)
        shift_by_maximum(first);
    }
    sums_.clear();
    key_totals_.clear();
    for (Index first = part * kBlock<T>; first < nodes; first += parts * kBlock<T>) {
      const Index rows = rows_at(first);
      const Index at = sample * nodes + first;
      prefetch(as<T>(in_.embedding) + (at + nodes) * in_.features, rows * in_.features);
      prefetch(as<T>(in_.x) + (at + nodes) * in_.channels, rows * in_.channels);
      prefetch(as<T>(call_.out) + at * in_.channels, rows * in_.channels);
      std::memset(totals_, 0, sizeof totals_);
      const Index one_way = parts > 1 ? nodes : first + rows;
      for (Index key = parts > 1 ? 0 : first; key < nodes; key += kKeys) {
        const Index keys = least(kKeys, nodes - key);
        through_tile(first, rows, key, keys, most(0, least(keys, one_way - key)));
      }
      finish(sample, first, rows);
    }
  }

 private:
  [[nodiscard]] Index rows_at(Index first) const { return least(kBlock<T>, in_.nodes - first); }
  [[nodiscard]] Rows<T> queries(Index first) const {
    return rows_of(queries_, first / kBlock<T> * in_.features);
  }

  void score(Index first, Index key, Index keys) {
    multiply<T>(keys, rows_at(first), in_.features,
                {embedding_ + key * in_.features, in_.features, 1}, queries(first),
                rows_of(outgoing_));
  }

  // A row's top score lies between |e_i|^2 and |e_i| max |e|. The middle will do for a shift, if
  // both ends leave the sums far from the limits of the type.
  bool shift_by_bounds() {
    constexpr T kWidestRange = 40;  // bits; the sums lose half as many of the type's range
    Vec<T> top{};
    for (Index i = 0; i < in_.nodes; i += kLanes<T>) {
      const T* lanes = queries(i).data + i % kBlock<T>;
      Vec<T> square{};
      for (Index f = 0; f < in_.features; ++f, lanes += kBlock<T>)
        square += load(lanes) * load(lanes);
      store(shift_ + i, in_bits(square));
      top = max(in_bits(square), top);
    }
    const T largest = max_lanes(top);
    if (!(largest <= 4 * kWidestRange)) return false;
    for (Index i = 0; i < in_.nodes; i += kLanes<T>) {
      const Vec<T> own = load(shift_ + i);
      store(shift_ + i, nearest_integer((own + sqrt(own * largest)) / 2));
    }
    return true;
  }

  void shift_by_maximum(Index first) {
    with_block_vectors<T>(rows_at(first), [&]<int Vectors>() {
      Vec<T> top[Vectors] = {};
      for (Index key = 0; key < in_.nodes; key += kKeys) {
        const Index keys = least(kKeys, in_.nodes - key);
        score(first, key, keys);
        for (Index k = 0; k < keys; ++k) {
          unrolled<Vectors>(
              [&](int v) { top[v] = max(load(outgoing_[k] + v * kLanes<T>), top[v]); });
        }
      }
      unrolled<Vectors>(
          [&](int v) { store(shift_ + first + v * kLanes<T>, nearest_integer(in_bits(top[v]))); });
    });
  }

  // All but the first `one_way` keys are also served as queries. The block is then a full one.
  void through_tile(Index first, Index rows, Index key, Index keys, Index one_way) {
    score(first, key, keys);
    with_block_vectors<T>(rows,
                          [&]<int Vectors>() { weigh<Vectors, false>(first, key, 0, one_way); });
    if (one_way < keys) {
      weigh<kBlockVectors, true>(first, key, one_way, keys);
      multiply<T>(keys - one_way, in_.channels, rows, {incoming_[one_way], kBlock<T>, 1},
                  x_.from(first), rows_of(sums_, key + one_way), Into::kAdd);
    }
    multiply<T>(rows, in_.channels, keys, {outgoing_[0], 1, kBlock<T>}, x_.from(key),
                rows_of(sums_, first), Into::kAdd);
  }

  template <int Vectors, bool BothWays>
  [[gnu::noinline]] void weigh(Index first, Index key, Index begin, Index end) {
    const T* query_shift = shift_ + first;
    const T* key_shift = shift_ + key;
    Vec<T>* key_totals = key_totals_ + key;
    T* outgoing = outgoing_[0];
    T* incoming = incoming_[0];
    Vec<T> totals[Vectors] = {};
    for (Index k = begin; k < end; ++k) {
      Vec<T> key_total = key_totals[k];
      const Vec<T> shift = splat(key_shift[k]);
      unrolled<Vectors>([&](int v) {
        const Index at = k * kBlock<T> + v * kLanes<T>;
        const Weight weight(load(outgoing + at));
        const Vec<T> to_key = weight.shifted(load(query_shift + v * kLanes<T>));
        store(outgoing + at, to_key);
        totals[v] += to_key;
        if constexpr (BothWays) {
          const Vec<T> from_key = weight.shifted(shift);
          store(incoming + at, from_key);
          key_total += from_key;
        }
      });
      if constexpr (BothWays) key_totals[k] = key_total;
    }
    unrolled<Vectors>([&](int v) { add_to(totals_ + v * kLanes<T>, totals[v]); });
  }

  void finish(Index sample, Index first, Index rows) {
    const Index channels = in_.channels;
    T* statistics = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    T* scales = statistics + in_.nodes;
    for (Index i = 0; i < rows; i += kLanes<T>) {
      store(statistics + i, load(shift_ + first + i), rows - i);
      store(scales + i, 1 / (load(totals_ + i) + sum_each(key_totals_ + first + i, rows - i)),
            rows - i);
    }
    const Rows<const T> x = x_.from(first);
    const Rows<T> sums = rows_of(sums_, first);
    T* out = as<T>(call_.out) + (sample * in_.nodes + first) * channels;
    for_each_vector<T>(rows, channels, [=](Index i, Index c, Index count) {
      store(out + i * channels + c,
            load(x.from(i).data + c) + load(sums.from(i).data + c) * scales[i], count);
    });
  }

  const GraphConvForward& call_;
  const GraphConvInputs& in_;
  const T* embedding_ = nullptr;
  Rows<const T> x_{};
  WholeRows<T> x_rows_;
  Matrix<T> queries_, outgoing_, incoming_, sums_;
  Scratch<Vec<T>> key_totals_;
  Scratch<T> shift_;
  T totals_[kBlock<T>] = {};
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv
