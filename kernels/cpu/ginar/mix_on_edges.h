// The first half of a GinAR layer on edges: attention, restoring, the given graph and the hubs. A
// task keeps one sample in its cache through all four. docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/edges/attention.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace edges {

// What the tasks share. Without an adjacency, the attention's edges stand in and are never walked.
template <class T>
struct MixGraphs {
  MixGraphs(const EdgeMixInputs& in, const ThreadPool& pool)
      : attention(in.attention.edges, in.attention.samples, 3 * in.attention.channels + 40, pool,
                  /*splits_samples=*/false),
        given(in.adjacency != nullptr ? in.adjacency_edges : in.attention.edges, 1, 0, pool),
        attention_weights(attention, in.attention.graph),
        given_weights(given, in.adjacency) {}

  Graph attention, given;
  Weights<T> attention_weights, given_weights;
};

// One task's [hubs, channels] sums over a sample's variables.
template <class T>
class Hubs {
 public:
  explicit Hubs(const EdgeMixInputs& in)
      : nodes_(in.attention.edges.nodes),
        hubs_(in.hubs),
        channels_(in.attention.channels),
        sums_(hubs_, channels_),
        transposed_(channels_, hubs_) {}

  // All shares are [nodes, hubs].
  void collect(const void* shares, Rows<const T> rows) const {
    multiply<T>(hubs_, channels_, nodes_, {as<T>(shares), 1, hubs_}, rows, rows_of(sums_));
  }
  void add_to_rows(const void* shares, Rows<T> rows) const {
    multiply<T>(nodes_, channels_, hubs_, {as<T>(shares), hubs_, 1}, rows_of(sums_), rows,
                Into::kAdd);
  }
  // dots[variable][hub] += the variable's row times the hub's.
  void add_dots(Rows<const T> rows, Rows<T> dots) const {
    transpose(sums_[0], sums_.stride(), hubs_, channels_, transposed_[0], transposed_.stride(),
              true);
    multiply<T>(nodes_, hubs_, channels_, {rows.data, rows.stride, 1}, rows_of(transposed_), dots,
                Into::kAdd);
  }

 private:
  Index nodes_, hubs_, channels_;
  Matrix<T> sums_, transposed_;
};

template <class T>
class MixForward {
 public:
  MixForward(const EdgeMixForward& call, const MixGraphs<T>& graphs)
      : call_(call),
        graphs_(graphs),
        attention_(in_.attention, graphs.attention, graphs.attention_weights) {}

  void run(Index sample) {
    const Index first = sample * nodes_ * channels_;
    restore(sample, first);
    propagate(as<T>(call_.fixed) + first);
    hubs_.collect(in_.to_hubs, rows_of(restored_));
    hubs_.add_to_rows(in_.from_hubs, rows_of(restored_));
    copy_rows(restored_[0], restored_.stride(), nodes_, channels_, as<T>(call_.adaptive) + first,
              channels_);
  }

 private:
  [[gnu::noinline]] void restore(Index sample, Index first) {
    attention_.rows.project(sample);
    for (Index row = 0; row < nodes_; ++row) {
      const Index at = first + row * channels_;
      const bool has_own = in_.keep_masked || attention_.rows.inputs.is_observed(row);
      attention_.attend(row, graphs_.attention.into(row), [&](Index c, Vec<T> attended) {
        const Index count = channels_ - c;
        const Vec<T> own = has_own ? load(as<T>(in_.attention.x) + at + c, count) : Vec<T>{};
        store(as<T>(call_.statistics) + at + c, attended, count);
        store(as<T>(call_.restored) + at + c, own + attended, count);
        store(restored_[row] + c, own + attended);
      });
    }
  }

  [[gnu::noinline]] void propagate(T* fixed) const {
    for_each_vector<T>(nodes_, channels_, [&](Index row, Index c, Index count) {
      Vec<T> total = load(restored_[row] + c);
      if (in_.adjacency != nullptr) {
        const Incoming edges = graphs_.given.into(row);
        total += gather<T>(edges, graphs_.given_weights.of(edges), rows_of(restored_), c);
      }
      store(fixed + row * channels_ + c, total, count);
    });
  }

  const EdgeMixForward& call_;
  const EdgeMixInputs& in_ = call_.in;
  const MixGraphs<T>& graphs_;
  Index nodes_ = graphs_.attention.nodes, channels_ = in_.attention.channels;
  AttentionSample<T> attention_;
  Hubs<T> hubs_{in_};
  Matrix<T> restored_{nodes_, channels_};
};

template <class T>
class MixBackward {
 public:
  MixBackward(const EdgeMixBackward& call, const MixGraphs<T>& graphs)
      : attention(call.in.attention, graphs.attention, graphs.attention_weights),
        call_(call),
        graphs_(graphs) {}

  void run(Index sample, Index task, const WeightGradient<T>& grad_graph,
           const WeightGradient<T>& grad_adjacency) {
    const Index first = sample * nodes_ * channels_;
    const Rows<const T> restored = restored_.load_sample(sample);
    const Rows<const T> grad_fixed = grad_fixed_.load_sample(sample);
    const Rows<const T> grad_adaptive = grad_adaptive_.load_sample(sample);
    for_each_vector<T>(nodes_, channels_, [&](Index row, Index c, Index count) {
      store(total_[row] + c, load(as<T>(call_.grad_restored) + first + row * channels_ + c, count) +
                                 load(grad_fixed.from(row).data + c) +
                                 load(grad_adaptive.from(row).data + c));
    });
    through_hubs(restored, grad_adaptive);
    if (in_.adjacency != nullptr) through_adjacency(task, restored, grad_fixed, grad_adjacency);
    T* grad_x = as<T>(call_.grad_x) + first;
    attention.run(
        graphs_.attention.share(sample), task,
        {.out = {as<T>(call_.statistics) + first, channels_}, .grad_out = rows_of(total_)},
        grad_graph, grad_x);
    const auto* mask = as<std::uint8_t>(in_.keep_masked ? nullptr : in_.attention.mask);
    for (Index row = 0; row < nodes_; ++row) {
      if (mask == nullptr || mask[sample * nodes_ + row] != 0)
        add_row(total_[row], channels_, grad_x + row * channels_);
    }
  }

  void store_hub_gradients(T* to_hubs, T* from_hubs) const {
    copy_rows(grad_to_hubs_[0], grad_to_hubs_.stride(), nodes_, in_.hubs, to_hubs, in_.hubs);
    copy_rows(grad_from_hubs_[0], grad_from_hubs_.stride(), nodes_, in_.hubs, from_hubs, in_.hubs);
  }

  AttentionBackward<T> attention;

 private:
  [[gnu::noinline]] void through_hubs(Rows<const T> restored, Rows<const T> grad_adaptive) const {
    hubs_.collect(in_.to_hubs, restored);
    hubs_.add_dots(grad_adaptive, rows_of(grad_from_hubs_));
    hubs_.collect(in_.from_hubs, grad_adaptive);
    hubs_.add_dots(restored, rows_of(grad_to_hubs_));
    hubs_.add_to_rows(in_.to_hubs, rows_of(total_));
  }

  [[gnu::noinline]] void through_adjacency(Index task, Rows<const T> restored,
                                           Rows<const T> grad_fixed,
                                           const WeightGradient<T>& grad_adjacency) const {
    for (Index row = 0; row < nodes_; ++row) {
      const Incoming edges = graphs_.given.into(row);
      const T* own = grad_fixed.from(row).data;
      scatter(edges, graphs_.given_weights.of(edges), own, channels_, rows_of(total_));
      if (!grad_adjacency.is_wanted()) continue;
      dot_with_sources(edges, own, restored, channels_, dots_.data());
      add_row(dots_.data(), edges.count, grad_adjacency.of(task, edges));
    }
  }

  const EdgeMixBackward& call_;
  const EdgeMixInputs& in_ = call_.in;
  const MixGraphs<T>& graphs_;
  Index nodes_ = graphs_.attention.nodes, channels_ = in_.attention.channels;
  ObservedRows<T> restored_{call_.restored, nullptr, nodes_, channels_},
      grad_fixed_{call_.grad_fixed, nullptr, nodes_, channels_},
      grad_adaptive_{call_.grad_adaptive, nullptr, nodes_, channels_};
  Hubs<T> hubs_{in_};
  Matrix<T> total_{nodes_, channels_};  // the whole gradient for `restored`
  Matrix<T> grad_to_hubs_{nodes_, in_.hubs}, grad_from_hubs_{nodes_, in_.hubs};
  Scratch<T> dots_{padded<T>(graphs_.given.most_edges)};
};

}  // namespace edges

template <class T>
void compute(const EdgeMixForward& call, const ThreadPool& pool) {
  const edges::MixGraphs<T> graphs(call.in, pool);
  graphs.attention.work.balance([&](Index, const auto& for_each_item) {
    edges::MixForward<T> forward(call, graphs);
    for_each_item([&](Index sample) { forward.run(sample); });
  });
}

template <class T>
void compute(const EdgeMixBackward& call, const ThreadPool& pool) {
  const edges::MixGraphs<T> graphs(call.in, pool);
  const Partition& work = graphs.attention.work;
  const Index channels = call.in.attention.channels;
  const Index shares = graphs.attention.nodes * call.in.hubs;
  const edges::WeightGradient<T> grad_graph(graphs.attention, call.grad_graph);
  const edges::WeightGradient<T> grad_adjacency(graphs.given, call.grad_adjacency, work.tasks());
  const SummedOutput<T> weight(call.grad_weight, channels * channels, work.tasks());
  const SummedOutput<T> score(call.grad_score, 2 * channels, work.tasks());
  const SummedOutput<T> to_hubs(call.grad_to_hubs, shares, work.tasks());
  const SummedOutput<T> from_hubs(call.grad_from_hubs, shares, work.tasks());
  work.run([&](Index task, Index begin, Index end) {
    edges::MixBackward<T> backward(call, graphs);
    for (Index sample = begin; sample < end; ++sample)
      backward.run(sample, task, grad_graph, grad_adjacency);
    backward.attention.gradient().store_parameter_gradients(weight.part(task), score.part(task));
    backward.store_hub_gradients(to_hubs.part(task), from_hubs.part(task));
  });
  for (const SummedOutput<T>* sum : {&weight, &score, &to_hubs, &from_hubs}) sum->finish();
  grad_graph.finish();
  grad_adjacency.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
