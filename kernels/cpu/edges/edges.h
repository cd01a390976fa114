// What the operators on edge lists share. A task takes one sample, so that the rows which its edges
// reach in no order stay in its cache. A vector holds channels of one row, or one number for each
// of several edges. docs/kernels.md has the derivations.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::edges {

// One variable's incoming edges.
struct Incoming {
  Index first, count;  // positions
  const std::int32_t* sources;
};

// A run of one sample's targets.
struct Share {
  Index sample, part, first_row, end_row;
};

// The edges, and their division among threads.
class Graph {
 public:
  // `cost` is a rough count of scalar operations for each edge and each variable.
  Graph(const EdgeList& list, Index samples, Index cost, const ThreadPool& pool,
        bool splits_samples = true)
      : nodes(list.nodes),
        count(list.count),
        parts(splits_samples ? parts_per_sample(pool, samples, 1 + (count + nodes) * cost / 200'000)
                             : 1),
        work(pool, samples * parts, (count + nodes) * cost / parts),
        starts_(as<std::int32_t>(list.indices)),
        sources_(starts_ + nodes + 1) {
    for (Index row = 0; row < nodes; ++row) most_edges = most(most_edges, into(row).count);
  }

  [[nodiscard]] Incoming into(Index row) const {
    return {starts_[row], starts_[row + 1] - starts_[row], sources_ + starts_[row]};
  }
  [[nodiscard]] Index number(Index position) const { return sources_[2 * count + position]; }

  [[nodiscard]] Share share(Index item) const {
    const Index part = item % parts;
    return {item / parts, part, first_row(part), first_row(part + 1)};
  }

  Index nodes, count, parts;
  Partition work;
  Index most_edges = 0;  // into one variable

 private:
  // The parts have about as many edges each.
  [[nodiscard]] Index first_row(Index part) const {
    if (part == parts) return nodes;
    Index row = 0;
    while (starts_[row] < count * part / parts) ++row;
    return row;
  }

  const std::int32_t *starts_, *sources_;
};

// The caller's weights by position, or ones.
template <class T>
class Weights {
 public:
  Weights(const Graph& graph, const void* given) : items_(graph.count + kLanes<T>) {
    for (Index k = 0; k < graph.count; ++k)
      items_[k] = given != nullptr ? as<T>(given)[graph.number(k)] : 1;
  }

  // Whole vectors may be read.
  [[nodiscard]] const T* of(const Incoming& edges) const { return items_ + edges.first; }

 private:
  Scratch<T> items_;
};

// Their gradient, if it is wanted, with a sum of its own for each task.
template <class T>
class WeightGradient {
 public:
  WeightGradient(const Graph& graph, void* target)
      : WeightGradient(graph, target, graph.work.tasks()) {}
  WeightGradient(const Graph& graph, void* target, Index tasks)
      : graph_(graph),
        target_(as<T>(target)),
        tasks_(tasks),
        sums_(target != nullptr ? tasks : 0, graph.count + kLanes<T>) {}

  [[nodiscard]] bool is_wanted() const { return target_ != nullptr; }
  // Whole vectors may be added to, with zeros past the last edge.
  [[nodiscard]] T* of(Index task, const Incoming& edges) const { return sums_[task] + edges.first; }

  void finish() const {
    if (!is_wanted()) return;
    sum_parts(sums_[0], tasks_, sums_.stride(), graph_.count, sums_[0]);
    for (Index k = 0; k < graph_.count; ++k) target_[graph_.number(k)] = sums_[0][k];
  }

 private:
  const Graph& graph_;
  T* target_;
  Index tasks_;
  Matrix<T> sums_;
};

// Calls `body(k, which of its lanes are edges)` for each vector of a variable's edges.
template <class T>
TORCH_GINAR_INLINE void for_each_edges(const Incoming& edges, const auto& body) {
  for (Index k = 0; k < edges.count; k += kLanes<T>) body(k, first_lanes<T>(edges.count - k));
}

// The sum of `term(weight, source's vector at column c)`, in four chains to hide their latency.
template <class Sum, class T>
TORCH_GINAR_INLINE Sum sum_along(const Incoming& edges, const T* weights, Rows<const T> x, Index c,
                                 const auto& term) {
  Sum sums[4] = {};
  const auto of = [&](Index k) {
    return term(weights[k], load(x.from(edges.sources[k]).data + c));
  };
  Index k = 0;
  for (; k + 4 <= edges.count; k += 4) unrolled<4>([&](int i) { sums[i] += of(k + i); });
  for (; k < edges.count; ++k) sums[0] += of(k);
  sums[0] += sums[1];
  sums[2] += sums[3];
  sums[0] += sums[2];
  return sums[0];
}

template <class T>
TORCH_GINAR_INLINE Vec<T> gather(const Incoming& edges, const T* weights, Rows<const T> x,
                                 Index c) {
  return sum_along<Vec<T>>(edges, weights, x, c, [](T weight, Vec<T> row) { return weight * row; });
}

// Adds each weight times `own` to its source's row. One task owns `target`, so the order is fixed.
template <class T>
[[gnu::noinline]] void scatter(const Incoming edges, const T* weights, const T* own, Index columns,
                               const Rows<T> target) {
  for (Index c = 0; c < columns; c += kLanes<T>) {
    const Vec<T> value = load(own + c);
#pragma GCC unroll 4
    for (Index k = 0; k < edges.count; ++k)
      add_to(target.from(edges.sources[k]).data + c, weights[k] * value);
  }
}

// sums[k] = the sum over the columns of `term(c, source k's vector at c)`, in whole vectors. Past
// the last edge they repeat it.
template <class T>
TORCH_GINAR_INLINE void sum_columns(const Incoming& edges, Rows<const T> x, Index columns, T* sums,
                                    const auto& term) {
  for (Index k = 0; k < edges.count; k += kLanes<T>) {
    Vec<T> terms[kLanes<T>] = {};
    const auto add = [&](Index last) {
      for (Index c = 0; c < columns; c += kLanes<T>) {
        unrolled<kLanes<T>>([&](int i) {
          terms[i] += term(c, load(x.from(edges.sources[k + least(i, last)]).data + c));
        });
      }
    };
    edges.count - k >= kLanes<T> ? add(kLanes<T>) : add(edges.count - k - 1);
    store(sums + k, fold_square(terms));
  }
}

template <class T>
[[gnu::noinline]] void dot_with_sources(const Incoming edges, const T* own, const Rows<const T> x,
                                        Index columns, T* dots) {
  sum_columns(edges, x, columns, dots, [own](Index c, Vec<T> row) { return load(own + c) * row; });
}

// Divides the weights by their total, unless that is 0, and returns it. Past the last edge they are
// zeros. A true division, so that a lone edge gets exactly 1 and no gradient.
template <class T>
TORCH_GINAR_INLINE T normalise(const Incoming& edges, T* weights) {
  Vec<T> totals{};
  for_each_edges<T>(edges, [&](Index k, auto) { totals += load(weights + k); });
  const T total = sum_lanes(totals);
  if (total != 0)
    for_each_edges<T>(edges, [&](Index k, auto) { store(weights + k, load(weights + k) / total); });
  return total;
}

// Subtracts from the gradients for a softmax's shares their average.
template <class T>
TORCH_GINAR_INLINE void centre(const Incoming& edges, const T* shares, T* grads) {
  Vec<T> averages{};
  for_each_edges<T>(edges, [&](Index k, auto) { averages += load(shares + k) * load(grads + k); });
  const T average = sum_lanes(averages);
  for_each_edges<T>(edges, [&](Index k, auto) { store(grads + k, load(grads + k) - average); });
}

// A gradient shaped like x, which each task gathers in rows of its own.
template <class T>
class RowGradient {
 public:
  RowGradient(const Graph& graph, void* target, Index samples, Index columns)
      : nodes_(graph.nodes),
        columns_(columns),
        sum_(target, samples * nodes_ * columns, graph.parts) {}

  [[nodiscard]] T* of(const Share& share) const {
    return sum_.part(share.part) + share.sample * nodes_ * columns_;
  }
  // Leaves `rows` as zeros.
  void take(const Share& share, Matrix<T>& rows) const {
    copy_rows(rows[0], rows.stride(), nodes_, columns_, of(share), columns_);
    rows.clear();
  }
  void finish() const { sum_.finish(); }

 private:
  Index nodes_, columns_;
  SummedOutput<T> sum_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::edges
