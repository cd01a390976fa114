// The attention without a graph, from one sort and running sums. The statistics hold the sorted
// order. docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/core/sort.h"
#include "kernels/cpu/ops/attention/running_sums.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

// With few observed keys in the average sample, visiting every pair can be quicker.
inline bool is_sorted(const AttentionInputs& in) {
  constexpr Index kLeastKeys = 192, kMostNodes = Index{1} << 29U;  // ranks are int32
  if (in.graph != nullptr || in.nodes < kLeastKeys || in.nodes > kMostNodes) return false;
  if (in.mask == nullptr) return true;
  Index keys = 0;
  for (Index i = 0; i < in.samples * in.nodes; ++i) keys += as<std::uint8_t>(in.mask)[i] != 0;
  return keys >= kLeastKeys * in.samples;
}

template <class T>
class SortedForward {
 public:
  explicit SortedForward(const AttentionForward& call) : call_(call) {}

  void run(Index sample) {
    rows_.project(sample);
    sort();
    line_.build(rows_);
    T* statistics = as<T>(call_.statistics) + 2 * sample * nodes_;
    std::memset(statistics, 0, 2 * nodes_ * sizeof(T));
    std::memcpy(statistics, line_.order, (line_.keys + nodes_) * sizeof(std::int32_t));
    shallow_.start();
    steep_.start();
    for (Index piece = 0; piece < line_.pieces; ++piece) {
      shallow_.fill(piece);
      steep_.fill(piece);
      write(piece, as<T>(call_.out) + sample * nodes_ * in_.channels);
    }
  }

 private:
  // Keys go in first, so that a pair whose score is 0 falls on the shallow side.
  [[gnu::noinline]] void sort() const {
    const auto nodes = static_cast<std::int32_t>(nodes_);
    Index keys = 0;
    for (std::int32_t node = 0; node < nodes; ++node) {
      sorter_.set(keys, rows_.as_key()[node], node);
      keys += rows_.inputs.is_observed(node);
    }
    for (std::int32_t node = 0; node < nodes; ++node)
      sorter_.set(keys + node, -rows_.as_query()[node], nodes + node);
    sorter_.sort(keys + nodes, line_.order);
  }

  [[gnu::noinline]] void write(Index piece, T* out) const {
    const Index channels = in_.channels;
    const auto slope = static_cast<T>(in_.output_slope);
    const auto [first, end] = line_.ranks(kQuery, piece);
    for (Index rank = first; rank < end; ++rank) {
      prefetch(out + line_.node[least(rank + kRanksAhead, 2 * nodes_)] * channels, channels);
      const T *shallow = shallow_.at(rank), *steep = steep_.at(rank);
      const T a = line_.shallow[rank], b = line_.steep[rank];
      T* row = out + line_.node[rank] * channels;
      for_each_vector<T>(channels, [=](Index c, Index count) {
        store(row + c, leaky_relu(a * load(shallow + c) + b * load(steep + c), slope), count);
      });
    }
  }

  const AttentionForward& call_;
  const AttentionInputs& in_ = call_.in;
  Index nodes_ = in_.nodes;
  ProjectedRows<T> rows_{in_, nodes_};
  Sorter<T> sorter_{2 * nodes_};
  Line<T> line_{nodes_, static_cast<T>(in_.negative_slope)};
  RunningSums<T, kKey, kUp> shallow_{line_, nodes_, rows_.values};
  RunningSums<T, kKey, kDown> steep_{line_, nodes_, rows_.values};
};

template <class T>
class SortedBackward {
 public:
  explicit SortedBackward(const AttentionBackward& call) : call_(call) {}

  void run(Index sample) {
    rows_.project(sample);
    std::memcpy(line_.order, as<T>(call_.statistics) + 2 * sample * nodes_,
                2 * nodes_ * sizeof(std::int32_t));
    line_.build(rows_);
    const Index at = sample * nodes_ * in_.channels;
    load_upstream(as<T>(call_.out) + at, as<T>(call_.grad_out) + at);
    sum_averages();
    gradient_.scores.clear();
    shallow_values_.start();
    steep_upstream_.start();
    shallow_upstream_.start();
    for (Index piece = 0; piece < line_.pieces; ++piece) {
      shallow_values_.fill(piece);
      steep_upstream_.fill(piece);
      shallow_upstream_.fill(piece);
      through_queries(piece);
      through_keys(piece);
    }
    gradient_.send_back(as<T>(call_.grad_x) + sample * nodes_ * in_.in_channels);
  }

  [[nodiscard]] const ProjectedRowsGradient<T>& gradient() const { return gradient_; }

 private:
  // Calls `take(i, the sum of the lanes of vector(i))`. Several such sums at once are cheaper.
  TORCH_GINAR_INLINE static void sum_each_of(Index first, Index end, const auto& vector,
                                             const auto& take) {
    for (; first < end; first += kLanes<T>) {
      const Index count = least(kLanes<T>, end - first);
      Vec<T> vectors[kLanes<T>];
      for (Index i = 0; i < count; ++i) vectors[i] = vector(first + i);
      T sums[kLanes<T>];
      store(sums, sum_each(vectors, count));
      for (Index i = 0; i < count; ++i) take(first + i, sums[i]);
    }
  }

  [[gnu::noinline]] void load_upstream(const T* out, const T* grad_out) const {
    const Index channels = in_.channels;
    const auto slope = static_cast<T>(in_.output_slope);
    const auto along_out = [&](Index node) {
      T* upstream = upstream_[node];
      Vec<T> along{};
      for_each_vector<T>(channels, [&](Index c, Index count) {
        const Vec<T> value = load(out + node * channels + c, count);
        const Vec<T> grad = load(grad_out + node * channels + c, count);
        along += grad * value;
        store(upstream + c, value > 0 ? grad : grad * slope);
      });
      return along;
    };
    sum_each_of(0, nodes_, along_out, [&](Index node, T sum) { averages_[node] = sum; });
  }

  // The keys' ranks get the sums of the queries' ranks, in the same arrays.
  [[gnu::noinline]] void sum_averages() const {
    for (Index rank = nodes_; rank < 2 * nodes_; ++rank) {
      shallow_averages_[rank] = line_.shallow[rank] * averages_[line_.node[rank]];
      steep_averages_[rank] = line_.steep[rank] * averages_[line_.node[rank]];
    }
    line_.template sum_numbers<kDown>(kQuery, shallow_averages_, true, shallow_averages_);
    line_.template sum_numbers<kUp>(kQuery, steep_averages_, false, steep_averages_);
  }

  // The two sides' gradients cancel but for their slopes, so the shallow one is enough.
  [[gnu::noinline]] void through_queries(Index piece) const {
    const Index stride = upstream_.stride();
    const auto along_shallow = [&](Index rank) {
      const T *upstream = upstream_[line_.node[rank]], *values = shallow_values_.at(rank);
      Vec<T> along{};
      for (Index c = 0; c < stride; c += kLanes<T>) along += load(upstream + c) * load(values + c);
      return along;
    };
    const auto [first, end] = line_.ranks(kQuery, piece);
    sum_each_of(first, end, along_shallow, [&](Index rank, T sum) {
      const T side =
          line_.shallow[rank] * sum - shallow_averages_[rank] * line_.shallow_total[rank];
      const bool has_steep = line_.next_other[rank] < line_.keys;
      gradient_.scores[0][line_.node[rank]] = has_steep ? (slope_ - 1) * side : 0;
    });
  }

  [[gnu::noinline]] void through_keys(Index piece) const {
    const Index stride = upstream_.stride();
    const T slope = slope_;
    const auto along_values = [&](Index rank) {
      prefetch(gradient_.values[line_.node[rank + kRanksAhead]], stride);
      const T *shallow = shallow_upstream_.at(rank), *steep = steep_upstream_.at(rank);
      const T a = line_.shallow[rank], b = line_.steep[rank];
      const T* values = rows_.values[line_.node[rank]];
      T* grad_values = gradient_.values[line_.node[rank]];
      Vec<T> along{};
      for (Index c = 0; c < stride; c += kLanes<T>) {
        const Vec<T> from_shallow = a * load(shallow + c), from_steep = b * load(steep + c);
        store(grad_values + c, from_shallow + from_steep);
        along += (slope * from_shallow + from_steep) * load(values + c);
      }
      return along;
    };
    const auto [first, end] = line_.ranks(kKey, piece);
    sum_each_of(first, end, along_values, [&](Index rank, T sum) {
      gradient_.scores[1][line_.node[rank]] =
          sum - slope * line_.shallow[rank] * shallow_averages_[rank] -
          line_.steep[rank] * steep_averages_[rank];
    });
  }

  const AttentionBackward& call_;
  const AttentionInputs& in_ = call_.in;
  Index nodes_ = in_.nodes;
  T slope_ = static_cast<T>(in_.negative_slope);
  ProjectedRows<T> rows_{in_, nodes_};
  ProjectedRowsGradient<T> gradient_{rows_, in_.weight};
  Line<T> line_{nodes_, slope_};
  Matrix<T> upstream_{nodes_, in_.channels};  // the gradient before the output's activation
  Scratch<T> averages_{nodes_};               // each query's, which any softmax subtracts
  Scratch<T> shallow_averages_{2 * nodes_}, steep_averages_{2 * nodes_};
  RunningSums<T, kKey, kUp> shallow_values_{line_, nodes_, rows_.values};
  RunningSums<T, kQuery, kUp> steep_upstream_{line_, nodes_, upstream_};
  RunningSums<T, kQuery, kDown> shallow_upstream_{line_, nodes_, upstream_};
};

inline Partition sorted_samples(const AttentionInputs& in, const ThreadPool& pool) {
  return {pool, in.samples, in.nodes * (200 + in.channels * (in.in_channels + 8))};
}

template <class T>
void sorted_forward(const AttentionForward& call, const ThreadPool& pool) {
  sorted_samples(call.in, pool).balance([&](Index, const auto& for_each_item) {
    SortedForward<T> forward(call);
    for_each_item([&](Index sample) { forward.run(sample); });
  });
}

template <class T>
void sorted_backward(const AttentionBackward& call, const ThreadPool& pool) {
  const AttentionInputs& in = call.in;
  const Partition work = sorted_samples(in, pool);
  const SummedOutput<T> weight(call.grad_weight, in.channels * in.in_channels, work.tasks());
  const SummedOutput<T> score(call.grad_score, 2 * in.channels, work.tasks());
  work.run([&](Index task, Index begin, Index end) {
    SortedBackward<T> backward(call);
    for (Index sample = begin; sample < end; ++sample) backward.run(sample);
    backward.gradient().store_parameter_gradients(weight.part(task), score.part(task));
  });
  weight.finish();
  score.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
