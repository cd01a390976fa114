// What both directions of the attention read: one sample's keys.
#pragma once

#include "kernels/cpu/core/faint.h"
#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/matmul.h"
#include "kernels/cpu/ops/attention/graph.h"
#include "kernels/cpu/ops/attention/projection.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

inline constexpr Index kKeys = 120;  // a tile of this height stays in the first cache

// One sample's observed variables, projected. With s the query's score and t the key's,
// exp(LeakyReLU(s + t)) = max(e^s e^t, e^(slope s) e^(slope t)), so the pairs need no exp.
template <class T>
struct Sample {
  explicit Sample(const AttentionInputs& inputs)
      : in(inputs),
        slope(static_cast<T>(in.negative_slope)),
        output_slope(static_cast<T>(in.output_slope)),
        node(in.nodes + 1),
        projected(in.channels + 2, unaliased<T>(in.nodes)),
        key_score(projected[in.channels + 1]),
        query_score(padded<T>(in.nodes)),
        steep(padded<T>(in.nodes)),
        shallow(padded<T>(in.nodes)),
        projection(in.channels + 2, in.in_channels),
        gathered_(in.nodes, in.in_channels),
        x_lanes_(in.in_channels, kBlock<T>) {
    fill_projection(in, projection);
    for (Index i = 0; i < in.nodes; ++i) node[i] = i;
  }

  void project(Index sample) {
    gather(sample);
    for (Index k = 0; k < keys; k += kBlock<T>) {
      const Index rows = least(kBlock<T>, keys - k);
      transpose(x.from(k).data, x.stride, rows, in.in_channels, x_lanes_[0], kBlock<T>, true);
      multiply<T>(in.channels + 2, rows, in.in_channels, {projection[0], projection.stride(), 1},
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
      const Vec<T> below_top = load(key_score + k, keys - k) - top;
      store(steep + k, exp(min(Vec<T>{}, below_top)));
      store(shallow + k, exp(min(Vec<T>{}, below_top * slope)));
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
        return exp(min(splat(Limits<T>::kExponentCap),
                       leaky_relu(score[v] + key_score[key], slope) - shift[v]));
      }
    }

    T slope;
    const T *key_score, *steep, *shallow;
    Vec<T> score[Vectors], shift[Vectors], query_steep[Vectors], query_shallow[Vectors];
  };

  const AttentionInputs& in;
  T slope, output_slope;
  Scratch<Index> node;  // of each key
  Rows<const T> x{};    // of each key
  Matrix<T> projected;  // [channels + 2][keys]
  const T* key_score;
  Scratch<T> query_score, steep, shallow;
  Index keys = 0;
  T top = 0;
  Matrix<T> projection;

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

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
