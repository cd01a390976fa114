// Attention over observed keys. A block of queries sits in the lanes and meets every key in a
// [keys][kBlock] tile; masked keys are dropped before any work is spent on them.
#pragma once

#include "kernels/cpu/functions.h"
#include "kernels/cpu/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace attention {

inline constexpr Index kKeys = 120;  // a tile of this height stays in the first cache

// The graph as [query block][key][kBlock], so that a tile reads it in order.
template <class T>
class PackedGraph {
 public:
  PackedGraph(const AttentionInputs& in, const ThreadPool& pool)
      : key_stride_(in.graph != nullptr ? kBlock<T> : 0),
        nodes_(in.nodes),
        items_(most(kBlock<T>, ceil_div(nodes_, kBlock<T>) * nodes_ * key_stride_)) {
    if (in.graph == nullptr) {
      for (Index i = 0; i < kBlock<T>; ++i) items_[i] = 1;
      return;
    }
    Partition(pool, ceil_div(nodes_, kBlock<T>), nodes_ * kBlock<T>)
        .run([&](Index, Index begin, Index end) {
          for (Index first = begin * kBlock<T>; first < end * kBlock<T>; first += kBlock<T>) {
            to_lanes(as<T>(in.graph) + first * nodes_, least(kBlock<T>, nodes_ - first), nodes_,
                     block(first));
          }
        });
  }

  [[nodiscard]] T* block(Index first_query) const {
    return items_.data() + first_query / kBlock<T> * nodes_ * key_stride_;
  }
  [[nodiscard]] Index key_stride() const { return key_stride_; }

 private:
  Index key_stride_, nodes_;
  Scratch<T> items_;
};

// One sample's observed variables, projected. With s the query's score and t the key's,
// exp(LeakyReLU(s + t)) = max(e^s e^t, e^(slope s) e^(slope t)), so the pairs need no exp.
template <class T>
struct Sample {
  explicit Sample(const AttentionInputs& inputs)
      : in(inputs),
        slope(static_cast<T>(in.negative_slope)),
        node(in.nodes + 1),
        projected(in.channels + 2, unaliased<T>(in.nodes)),
        key_score(projected[in.channels + 1]),
        query_score(padded<T>(in.nodes)),
        steep(padded<T>(in.nodes)),
        shallow(padded<T>(in.nodes)),
        gathered_(in.nodes, in.in_channels),
        x_lanes_(in.in_channels, kBlock<T>) {
    for (Index i = 0; i < in.nodes; ++i) node[i] = i;
  }

  void project(Index sample) {
    gather(sample);
    for (Index k = 0; k < keys; k += kBlock<T>) {
      const Index rows = least(kBlock<T>, keys - k);
      transpose(x.from(k).data, x.stride, rows, in.in_channels, x_lanes_[0], kBlock<T>, true);
      multiply<T>(in.channels + 2, rows, in.in_channels, {as<T>(in.projection), in.in_channels, 1},
                  rows_of(x_lanes_), {projected[0] + k, projected.stride()});
    }
    if (keys == in.nodes) {
      copy_row(projected[in.channels], keys, query_score.data());
    } else {
      query_score.clear();
      for (Index k = 0; k < keys; ++k) query_score[node[k]] = projected[in.channels][k];
    }
    Vec<T> tops = splat(-kInfinity<T>);
    for (Index k = 0; k < keys; k += kLanes<T>) {
      tops = first_lanes<T>(keys - k) ? max(load(key_score + k), tops) : tops;
    }
    top = keys > 0 ? max_lanes(tops) : 0;
    for (Index k = 0; k < keys; k += kLanes<T>) {
      const Vec<T> gap = load(key_score + k, keys - k) - top;
      store(steep + k, exp(min(Vec<T>{}, gap)));
      store(shallow + k, exp(min(Vec<T>{}, gap * slope)));
    }
  }

  // The largest score that a query can have with any key.
  [[nodiscard]] Vec<T> bound(Vec<T> score) const { return leaky_relu(score + top, slope); }

  // exp(LeakyReLU(s + t) - shift) for Vectors of queries. Factored, it is exact only if no
  // weight that matters underflows, which holds when the shift is near bound().
  template <int Vectors, bool Factored>
  struct Weights {
    Weights(const Sample& owner, Index first, const T* shifts)
        : slope(owner.slope),
          key_score(owner.key_score),
          steep(owner.steep),
          shallow(owner.shallow) {
      unrolled<Vectors>([&](int v) {
        score[v] = load(owner.query_score + first + v * kLanes<T>);
        shift[v] = load(shifts + v * kLanes<T>);
        if constexpr (Factored) {
          query_steep[v] = exp(score[v] + owner.top - shift[v]);
          query_shallow[v] = exp((score[v] + owner.top) * slope - shift[v]);
        }
      });
    }

    TORCH_GINAR_INLINE Vec<T> operator()(Index key, int v) const {
      if constexpr (Factored) {
        return max(query_steep[v] * steep[key], query_shallow[v] * shallow[key]);
      } else {
        constexpr T kCap = kIsFloat<T> ? kExponentCap32 : kExponentCap64;
        return exp(min(splat(kCap), leaky_relu(score[v] + key_score[key], slope) - shift[v]));
      }
    }

    T slope;
    const T *key_score, *steep, *shallow;
    Vec<T> score[Vectors], shift[Vectors], query_steep[Vectors], query_shallow[Vectors];
  };

  const AttentionInputs& in;
  T slope;
  Scratch<Index> node;  // of each key
  Rows<const T> x{};    // of each key
  Matrix<T> projected;  // [channels + 2][keys]
  const T* key_score;
  Scratch<T> query_score, steep, shallow;
  Index keys = 0;
  T top = 0;

 private:
  void gather(Index sample) {
    const Index channels = in.in_channels;
    const T* rows = as<T>(in.x) + sample * in.nodes * channels;
    Index count = in.nodes;
    if (in.mask != nullptr) {
      const std::uint8_t* mask = as<std::uint8_t>(in.mask) + sample * in.nodes;
      Index* nodes = node;
      count = 0;
      for (Index i = 0, end = in.nodes; i < end; ++i) {
        nodes[count] = i;
        count += mask[i] != 0;
      }
    }
    keys = count;
    x = {rows, channels};
    if (keys == in.nodes && channels % kLanes<T> == 0) return;
    const Index* nodes = node;
    const Rows<T> target = rows_of(gathered_);
    for_each_vector<T>(keys, channels, [=](Index k, Index c, Index lanes) {
      store(target.from(k).data + c, load(rows + nodes[k] * channels + c, lanes));
    });
    x = target;
  }

  Matrix<T> gathered_, x_lanes_;
};

template <class T>
class Forward {
 public:
  Forward(const AttentionForward& call, const PackedGraph<T>& graph)
      : call_(call),
        in_(call.in),
        graph_(graph),
        sample_(in_),
        tile_(kKeys, kBlock<T>),
        mixed_(in_.channels, kBlock<T>) {}

  void run(Index sample, Index part, Index parts) {
    sample_.project(sample);
    for (Index first = part * kBlock<T>; first < in_.nodes; first += parts * kBlock<T>) {
      const Index rows = least(kBlock<T>, in_.nodes - first);
      const Index at = sample * in_.nodes + first;
      prefetch(as<T>(in_.x) + (at + in_.nodes) * in_.in_channels, rows * in_.in_channels);
      prefetch(as<T>(call_.out) + at * in_.channels, rows * in_.channels);
      with_block_vectors<T>(rows, [&]<int Vectors>() { weigh<Vectors>(first, rows); });
      finish(sample, first, rows);
    }
  }

 private:
  template <int Vectors>
  void weigh(Index first, Index rows) {
    if (sample_.slope <= 1) {
      for (Index i = 0; i < rows; i += kLanes<T>) {
        store(shift_ + i, sample_.bound(load(sample_.query_score + first + i)));
      }
      mix<Vectors, true>(first, rows);
      // A sparse graph can exclude the top key, and then the rest may have underflowed.
      constexpr T kSafeTotal = kIsFloat<T> ? 1e-18 : 1e-150;
      bool safe = true;
      for (Index i = 0; i < rows; ++i) safe &= total_[i] >= kSafeTotal;
      if (safe) return;
    }
    shift_by_row_maximum(first, rows);
    mix<Vectors, false>(first, rows);
  }

  void shift_by_row_maximum(Index first, Index rows) {
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> score = load(sample_.query_score + first + i);
      const T* edges = graph_.block(first) + i;
      Vec<T> top = splat(-kInfinity<T>);
      for (Index k = 0; k < sample_.keys; ++k) {
        const Vec<T> edge = load(edges + sample_.node[k] * graph_.key_stride());
        top = edge != 0 ? max(splat(sample_.key_score[k]), top) : top;
      }
      top = top == -kInfinity<T> ? splat(sample_.top) : top;
      store(shift_ + i, leaky_relu(score + top, sample_.slope));
    }
  }

  template <int Vectors, bool Factored>
  void mix(Index first, Index rows) {
    const typename Sample<T>::template Weights<Vectors, Factored> weights(sample_, first, shift_);
    const Matrix<T>& values = sample_.projected;
    std::memset(total_, 0, sizeof total_);
    Index key = 0;
    do {  // NOLINT(cppcoreguidelines-avoid-do-while): without keys, one empty product gives zeros
      const Index keys = least(kKeys, sample_.keys - key);
      fill_tile<Vectors>(weights, first, key, keys);
      multiply<T>(in_.channels, rows, keys, {values[0] + key, values.stride(), 1}, rows_of(tile_),
                  rows_of(mixed_), key > 0 ? Into::kAdd : Into::kOverwrite);
    } while ((key += kKeys) < sample_.keys);
  }

  template <int Vectors>
  [[gnu::noinline]] void fill_tile(const auto& shared, Index first, Index key, Index keys) {
    const auto weights = shared;  // a copy cannot alias the tile, and so stays in registers
    const T* graph = graph_.block(first);
    const Index stride = graph_.key_stride();
    const Index* node = sample_.node;
    T* tile = tile_[0];
    Vec<T> total[Vectors] = {};
    for (Index k = key; k < key + keys; ++k, tile += kBlock<T>) {
      const T* edges = graph + node[k] * stride;
      Vec<T> weight[Vectors];
      unrolled<Vectors>([&](int v) { weight[v] = weights(k, v) * load(edges + v * kLanes<T>); });
      unrolled<Vectors>([&](int v) {
        store(tile + v * kLanes<T>, weight[v]);
        total[v] += weight[v];
      });
    }
    unrolled<Vectors>([&](int v) { add_to(total_ + v * kLanes<T>, total[v]); });
  }

  void finish(Index sample, Index first, Index rows) {
    const T slope = sample_.slope;
    T* const end = mixed_[in_.channels];
    T* statistics = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> scale = reciprocal_or_zero(load(total_ + i));
      store(statistics + i, load(shift_ + i), rows - i);
      store(statistics + in_.nodes + i, scale, rows - i);
      for (T* mixed = mixed_[0] + i; mixed < end; mixed += kBlock<T>) {
        store(mixed, leaky_relu(load(mixed) * scale, slope));
      }
    }
    from_lanes(mixed_[0], rows, in_.channels,
               as<T>(call_.out) + (sample * in_.nodes + first) * in_.channels);
  }

  const AttentionForward& call_;
  const AttentionInputs& in_;
  const PackedGraph<T>& graph_;
  Sample<T> sample_;
  Matrix<T> tile_, mixed_;
  T shift_[kBlock<T>] = {};
  T total_[kBlock<T>] = {};
};

template <class T>
class Backward {
 public:
  // `grad_graph` is this task's own sum, laid out like PackedGraph, or null.
  Backward(const AttentionBackward& call, const PackedGraph<T>& graph, T* grad_graph)
      : call_(call),
        in_(call.in),
        graph_(graph),
        grad_graph_(grad_graph),
        sample_(in_),
        projection_(in_.channels + 2, in_.in_channels),
        grad_projection_(in_.channels + 2, in_.in_channels),
        tile_(kKeys, kBlock<T>),
        grad_lanes_(in_.channels, kBlock<T>),
        grad_rows_(kBlock<T>, in_.channels),
        grad_projected_(in_.nodes, in_.channels + 2),
        grad_x_(in_.nodes, in_.in_channels),
        grad_key_score_(in_.nodes),
        grad_query_score_(padded<T>(in_.nodes)) {
    copy_rows(as<T>(in_.projection), in_.in_channels, in_.channels + 2, in_.in_channels,
              projection_[0], projection_.stride());
  }

  void run(Index sample, Index part, Index parts, T* grad_x) {
    sample_.project(sample);
    grad_projected_.clear();
    grad_key_score_.clear();
    grad_query_score_.clear();
    for (Index first = part * kBlock<T>; first < in_.nodes; first += parts * kBlock<T>) {
      const Index rows = least(kBlock<T>, in_.nodes - first);
      const Index at = sample * in_.nodes + first;
      const bool factored = load_upstream(sample, first, rows);
      prefetch(as<T>(call_.out) + (at + rows) * in_.channels, kBlock<T> * in_.channels);
      prefetch(as<T>(call_.grad_out) + (at + rows) * in_.channels, kBlock<T> * in_.channels);
      with_block_vectors<T>(rows, [&]<int Vectors>() {
        factored ? through_block<Vectors, true>(first, rows)
                 : through_block<Vectors, false>(first, rows);
      });
      prefetch(as<T>(in_.x) + (at + in_.nodes) * in_.in_channels, rows * in_.in_channels);
      prefetch(grad_x + at * in_.in_channels, rows * in_.in_channels);
    }
    through_projection(grad_x + sample * in_.nodes * in_.in_channels);
  }

  void store_grad_projection(T* target) const {
    copy_rows(grad_projection_[0], grad_projection_.stride(), in_.channels + 2, in_.in_channels,
              target, in_.in_channels);
  }

 private:
  template <int Vectors, bool Factored>
  void through_block(Index first, Index rows) {
    const typename Sample<T>::template Weights<Vectors, Factored> weights(sample_, first, shift_);
    const Matrix<T>& values = sample_.projected;
    for (Index key = 0; key < sample_.keys; key += kKeys) {
      const Index keys = least(kKeys, sample_.keys - key);
      multiply<T>(keys, rows, in_.channels, {values[0] + key, 1, values.stride()},
                  rows_of(grad_lanes_), rows_of(tile_));
      through_weights<Vectors>(weights, first, key, keys);
      multiply<T>(keys, in_.channels, rows, {tile_[0], kBlock<T>, 1}, rows_of(grad_rows_),
                  rows_of(grad_projected_, key), Into::kAdd);
    }
  }

  // Takes the gradient back through the activation and the division by the row's total.
  // Returns whether the block's shifts allow factored weights.
  bool load_upstream(Index sample, Index first, Index rows) {
    const Index channels = in_.channels;
    const T slope = sample_.slope;
    const T* out = as<T>(call_.out) + (sample * in_.nodes + first) * channels;
    const T* grad_out = as<T>(call_.grad_out) + (sample * in_.nodes + first) * channels;
    const T* shifts = as<T>(call_.statistics) + 2 * sample * in_.nodes + first;
    const T* scales = shifts + in_.nodes;
    const Rows<T> grad_rows = rows_of(grad_rows_);
    Vec<T> averages[kBlock<T>];
    for_each_vector<T>(rows, channels, [=, &averages](Index i, Index c, Index count) {
      const Vec<T> value = load(out + i * channels + c, count);
      const Vec<T> grad = load(grad_out + i * channels + c, count) * scales[i];
      averages[i] = c > 0 ? averages[i] + grad * value : grad * value;
      store(grad_rows.from(i).data + c, value > 0 ? grad : grad * slope);
    });
    transpose(grad_rows.data, grad_rows.stride, rows, channels, grad_lanes_[0], kBlock<T>, true);
    bool factored = slope <= 1;
    for (Index i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> bound = sample_.bound(load(sample_.query_score + first + i));
      const Vec<T> shift = first_lanes<T>(rows - i) ? load(shifts + i, rows - i) : bound;
      factored &= max_lanes(bound - shift) <= 1;
      store(shift_ + i, shift);
      store(average_ + i, sum_each(averages + i, rows - i));
    }
    return factored;
  }

  // The tile comes in as the gradient for each weight and leaves as the weights.
  template <int Vectors>
  [[gnu::noinline]] void through_weights(const auto& shared, Index first, Index key, Index keys) {
    const auto weights = shared;
    const T* graph = graph_.block(first);
    const Index stride = graph_.key_stride();
    const Index* node = sample_.node;
    T* grad_graph = grad_graph_ != nullptr ? grad_graph_ + first * in_.nodes : nullptr;
    T* tile = tile_[0];
    Vec<T>* grad_keys = grad_key_score_;
    Vec<T> grad_query[Vectors] = {};
    for (Index k = key; k < key + keys; ++k, tile += kBlock<T>) {
      const Index edges = node[k] * stride;
      const T threshold = -weights.key_score[k];
      Vec<T> grad_key = grad_keys[k];
      unrolled<Vectors>([&](int v) {
        const Index i = v * kLanes<T>;
        const Vec<T> weight = weights(k, v);
        const Vec<T> edge = load(graph + edges + i);
        const Vec<T> grad_edge = weight * (load(tile + i) - load(average_ + i));
        if (grad_graph != nullptr) add_to(grad_graph + edges + i, grad_edge);
        store(tile + i, weight * edge);
        const Vec<T> gain = weights.score[v] > threshold ? edge : edge * weights.slope;
        grad_query[v] += grad_edge * gain;
        grad_key += grad_edge * gain;
      });
      grad_keys[k] = grad_key;
    }
    unrolled<Vectors>(
        [&](int v) { add_to(grad_query_score_ + first + v * kLanes<T>, grad_query[v]); });
  }

  void through_projection(T* grad_x) {
    const Index keys = sample_.keys;
    const Index channels = in_.in_channels;
    const Index outputs = in_.channels + 2;
    const Index* node = sample_.node;
    const Rows<T> scores{grad_projected_[0] + in_.channels, grad_projected_.stride()};
    for (Index k = 0; k < keys; k += kLanes<T>) {
      const Vec<T> key_scores = sum_each(grad_key_score_ + k, keys - k);
      for (Index i = 0; i < least(kLanes<T>, keys - k); ++i) {
        scores.from(k + i).data[0] = grad_query_score_[node[k + i]];
        scores.from(k + i).data[1] = key_scores[i];
      }
    }
    multiply<T>(outputs, channels, keys, {grad_projected_[0], 1, grad_projected_.stride()},
                sample_.x, rows_of(grad_projection_), Into::kAdd);
    const bool in_place = keys == in_.nodes && channels % kLanes<T> == 0;
    const Rows<T> rows = in_place ? Rows<T>{grad_x, channels} : rows_of(grad_x_);
    multiply<T>(keys, channels, outputs, {grad_projected_[0], grad_projected_.stride(), 1},
                rows_of(projection_), rows);
    if (in_place) return;
    std::memset(grad_x, 0, in_.nodes * channels * sizeof(T));
    for_each_vector<T>(keys, channels, [=](Index k, Index c, Index count) {
      store(grad_x + node[k] * channels + c, load(rows.from(k).data + c), count);
    });
  }

  const AttentionBackward& call_;
  const AttentionInputs& in_;
  const PackedGraph<T>& graph_;
  T* grad_graph_;
  Sample<T> sample_;
  Matrix<T> projection_, grad_projection_, tile_, grad_lanes_, grad_rows_;
  Matrix<T> grad_projected_, grad_x_;
  Scratch<Vec<T>> grad_key_score_;
  Scratch<T> grad_query_score_;
  T shift_[kBlock<T>] = {};
  T average_[kBlock<T>] = {};
};

}  // namespace attention

template <class T>
void compute(const AttentionForward& call, const ThreadPool& pool) {
  const AttentionInputs& in = call.in;
  const attention::PackedGraph<T> graph(in, pool);
  const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
  Partition(pool, in.samples * parts, in.nodes * in.nodes * in.channels / parts)
      .share([&](Index, const auto& for_each_item) {
        attention::Forward<T> forward(call, graph);
        for_each_item([&](Index item) { forward.run(item / parts, item % parts, parts); });
      });
}

template <class T>
void compute(const AttentionBackward& call, const ThreadPool& pool) {
  const AttentionInputs& in = call.in;
  const attention::PackedGraph<T> graph(in, pool);
  const Index blocks = ceil_div(in.nodes, kBlock<T>);
  const Index parts = parts_per_sample(pool, in.samples, blocks);
  const Partition work(pool, in.samples * parts, 2 * in.nodes * in.nodes * in.channels / parts);

  const Index block_size = call.grad_graph != nullptr ? in.nodes * kBlock<T> : 0;
  const Index graph_size = blocks * block_size;
  const Scratch<T> grad_graphs(work.tasks() * graph_size);
  const SummedOutput<T> grad_x(call.grad_x, in.samples * in.nodes * in.in_channels, parts);
  const SummedOutput<T> grad_projection(call.grad_projection, (in.channels + 2) * in.in_channels,
                                        work.tasks());
  work.run([&](Index task, Index begin, Index end) {
    attention::Backward<T> backward(call, graph,
                                    graph_size > 0 ? grad_graphs + task * graph_size : nullptr);
    for (Index item = begin; item < end; ++item) {
      backward.run(item / parts, item % parts, parts, grad_x.part(item % parts));
    }
    backward.store_grad_projection(grad_projection.part(task));
  });
  grad_x.finish();
  grad_projection.finish();

  if (graph_size == 0) return;
  Partition(pool, blocks, work.tasks() * block_size).run([&](Index, Index begin, Index end) {
    for (Index block = begin; block < end; ++block) {
      T* total = grad_graphs + block * block_size;
      const Index first = block * kBlock<T>;
      sum_parts(total, work.tasks(), graph_size, block_size, total);
      from_lanes(total, least(kBlock<T>, in.nodes - first), in.nodes,
                 as<T>(call.grad_graph) + first * in.nodes);
    }
  });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
