// out = x + softmax(ReLU(e e^T)) x, one [keys][kBlock] tile of scores at a time. The scores are
// symmetric, so a block of queries meets only the keys from its own on, and each tile serves both
// directions. Shifts are whole powers of two: the two weights of a pair share their mantissa.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/matmul.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace graph_conv {

inline constexpr Index kKeys = 48;  // three tiles of this height share the first cache

template <class V>
TORCH_GINAR_INLINE V in_bits(V score) {
  return max(V{}, score * std::numbers::log2e_v<Element<V>>);
}

// exp(ReLU(score)), as a mantissa and an exponent of any size.
template <class V>
struct Weight {
  TORCH_GINAR_INLINE explicit Weight(V score)
      : bits(in_bits(score)),
        exponent(nearest_integer(bits)),
        mantissa(exp2_of_fraction(bits - exponent)) {}

  [[nodiscard]] TORCH_GINAR_INLINE V shifted(auto shift) const {
    return times_power_of_two(mantissa, exponent - shift);
  }

  V bits, exponent, mantissa;
};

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

  void run(Index sample, Index part, Index parts, T* grad_x, T* grad_embedding) {
    const Index nodes = in_.nodes;
    const Index channels = in_.channels;
    const Index features = in_.features;
    load_sample(sample, part == 0);
    if (has_sharp_row()) refine_averages(as<T>(call_.statistics) + (2 * sample + 1) * nodes);
    grad_x += sample * nodes * channels;
    grad_embedding += sample * nodes * features;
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
      prefetch(grad_x + first * channels, rows * channels);
      prefetch(grad_embedding + first * features, rows * features);
    }
    copy_rows(grad_x_[0], grad_x_.stride(), nodes, channels, grad_x, channels);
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
    multiply<T>(keys, rows, in_.channels, {x_ + key * in_.channels, in_.channels, 1},
                rows_of(upstream_lanes_), rows_of(outgoing_));
  }

  void through_tile(Index first, Index rows, Index key, Index keys) {
    score_outgoing(rows, key, keys);
    multiply<T>(keys, rows, in_.channels, {upstream_[key], upstream_.stride(), 1},
                rows_of(x_lanes_), rows_of(incoming_));
    with_block_vectors<T>(rows, [&]<int Vectors>() { through_softmax<Vectors>(first, key, keys); });

    multiply<T>(rows, in_.features, keys, {scores_[0], 1, kBlock<T>}, embedding_.from(key),
                rows_of(grad_embedding_, first), Into::kAdd);
    multiply<T>(rows, in_.channels, keys, {incoming_[0], 1, kBlock<T>}, rows_of(upstream_, key),
                rows_of(grad_x_, first), Into::kAdd);
    // Keys inside the block have already been served, as queries.
    const Index inside = most(0, first + rows - key);
    if (inside >= keys) return;
    multiply<T>(keys - inside, in_.features, rows, {scores_[inside], kBlock<T>, 1},
                embedding_.from(first), rows_of(grad_embedding_, key + inside), Into::kAdd);
    multiply<T>(keys - inside, in_.channels, rows, {outgoing_[inside], kBlock<T>, 1},
                rows_of(upstream_, first), rows_of(grad_x_, key + inside), Into::kAdd);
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
  const T* x_ = nullptr;
  Rows<const T> embedding_{};
  WholeRows<T> embedding_rows_;
  Matrix<T> upstream_, grad_x_, grad_embedding_;
  Matrix<T> x_lanes_, upstream_lanes_, embedding_lanes_, scores_, outgoing_, incoming_;
  Scratch<Vec<T>> average_lanes_;
  Scratch<T> shift_, average_;
};

}  // namespace graph_conv

template <class T>
void compute(const GraphConvForward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  Partition(pool, in.samples * parts, in.nodes * in.nodes * (in.channels + in.features) / parts)
      .balance([&](Index, const auto& for_each_item) {
        graph_conv::Forward<T> forward(call);
        for_each_item([&](Index item) { forward.run(item / parts, item % parts, parts); });
      });
  copy_if_wanted<T>(call.out, in.samples * in.nodes * in.channels, call.unrounded_out);
}

template <class T>
void compute(const GraphConvBackward& call, const ThreadPool& pool) {
  const GraphConvInputs& in = call.in;
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  const Index rows = in.samples * in.nodes;
  const SummedOutput<T> grad_x(call.grad_x, rows * in.channels, parts);
  const SummedOutput<T> grad_embedding(call.grad_embedding, rows * in.features, parts);
  Partition(pool, in.samples * parts, 2 * in.nodes * in.nodes * (in.channels + in.features) / parts)
      .balance([&](Index, const auto& for_each_item) {
        graph_conv::Backward<T> backward(call);
        for_each_item([&](Index item) {
          const Index part = item % parts;
          backward.run(item / parts, part, parts, grad_x.part(part), grad_embedding.part(part));
        });
      });
  grad_x.finish();
  grad_embedding.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
