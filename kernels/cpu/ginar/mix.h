// Everything in a GinAR layer that joins the variables. A task takes one sample through the
// attention and both graph convolutions, so that what passes between them never leaves the cache.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/ginar/graphs.h"
#include "kernels/cpu/ops/attention/backward.h"
#include "kernels/cpu/ops/attention/forward.h"
#include "kernels/cpu/ops/graph_conv/backward.h"
#include "kernels/cpu/ops/graph_conv/forward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace mix {

inline Partition partition(const MixInputs& in, const ThreadPool& pool) {
  return {pool, in.samples, in.nodes * (in.nodes + 40) * (2 * in.channels + in.features)};
}

// Where one sample's statistics lie.
template <class T>
struct Saved {
  Saved(const MixInputs& in, T* statistics, Index sample)
      : attention(statistics + sample * in.nodes * (in.channels + 4)),
        conv(attention + 2 * in.nodes),
        attended(conv + 2 * in.nodes) {}

  T *attention, *conv, *attended;
};

// The steps between the kernels, which the backward pass repeats rather than reads.
template <class T>
class Sample {
 public:
  Sample(const MixInputs& in, const Graphs<T>& graphs)
      : in_(in),
        graphs_(graphs),
        embedding_(in.nodes * in.features, kUnset),
        map_(in.channels, in.features),
        embedding_rows_(in.nodes, in.features),
        propagator_(in.nodes, in.channels) {
    transpose(as<T>(in.conv_weight), in.channels, in.features, in.channels, map_[0], map_.stride(),
              true);
  }

  [[nodiscard]] AttentionInputs attention_inputs(Index sample) const {
    AttentionInputs one = in_.attention();
    one.samples = 1;
    one.x = at(in_.x, sample);
    one.mask = mask(sample);
    return one;
  }

  [[nodiscard]] GraphConvInputs conv_inputs(const T* restored) const {
    return {.samples = 1,
            .nodes = in_.nodes,
            .channels = in_.channels,
            .features = in_.features,
            .x = restored,
            .embedding = embedding_.data()};
  }

  template <class Void>
  [[nodiscard]] auto* at(Void* tensor, Index sample) const {
    return as<T>(tensor) + sample * in_.nodes * in_.channels;
  }

  // Calls `body(offset, count, whether x counts, whether the attention does)` for each vector.
  TORCH_GINAR_INLINE void for_each_term(Index sample, const auto& body) const {
    const std::uint8_t* seen = mask(sample);
    const bool replacing = seen != nullptr && in_.replace_missing;
    if (seen == nullptr || (in_.keep_masked && !replacing)) {
      for_each_vector<T>(in_.nodes * in_.channels,
                         [&](Index i, Index count) { body(i, count, true, true); });
      return;
    }
    const Index channels = in_.channels;
    for_each_vector<T>(in_.nodes, channels, [&](Index row, Index c, Index count) {
      body(row * channels + c, count, seen[row] != 0, !replacing || seen[row] == 0);
    });
  }

  void restore_and_embed(Index sample, const T* attended, T* restored) const {
    const T* x = at(in_.x, sample);
    for_each_term(sample, [=](Index i, Index count, bool own, bool rebuilt) {
      store(
          restored + i,
          (own ? load(x + i, count) : Vec<T>{}) + (rebuilt ? load(attended + i, count) : Vec<T>{}),
          count);
    });
    embedding_rows_.write(embedding_, in_.nodes, [&](Rows<T> target) {
      copy_rows(as<T>(in_.conv_bias), in_.features, in_.nodes, in_.features, target.data,
                target.stride);
      multiply<T>(in_.nodes, in_.features, in_.channels, {restored, in_.channels, 1}, rows_of(map_),
                  target, Into::kAdd);
    });
  }

  void propagate(const T* source, T* target) const {
    if (graphs_.given) {
      propagator_.run(graphs_.given->graph(), source, 1, target);
    } else {
      std::memcpy(target, source, in_.nodes * in_.channels * sizeof(T));
    }
  }

 private:
  [[nodiscard]] const std::uint8_t* mask(Index sample) const {
    return in_.mask != nullptr ? as<std::uint8_t>(in_.mask) + sample * in_.nodes : nullptr;
  }

  const MixInputs& in_;
  const Graphs<T>& graphs_;
  Scratch<T> embedding_;
  Matrix<T> map_;
  WholeRows<T> embedding_rows_;
  propagate::Propagator<T> propagator_;
};

template <class T>
class Forward {
 public:
  Forward(const MixForward& call, const Graphs<T>& graphs)
      : call_(call), sample_(call.in, graphs), attention_(attention_call_, graphs.learned) {}

  void run(Index sample) {
    const Saved<T> saved(call_.in, as<T>(call_.statistics), sample);
    T* restored = sample_.at(call_.restored, sample);
    attention_call_ = {sample_.attention_inputs(sample), saved.attended, nullptr, saved.attention};
    attention_.run(0, 0, 1);
    sample_.restore_and_embed(sample, saved.attended, restored);
    conv_call_ = {sample_.conv_inputs(restored), sample_.at(call_.adaptive, sample), nullptr,
                  saved.conv};
    conv_.run(0, 0, 1);
    sample_.propagate(restored, sample_.at(call_.fixed, sample));
  }

 private:
  const MixForward& call_;
  Sample<T> sample_;
  // Each kernel sees a call of one sample, which moves along.
  AttentionForward attention_call_{sample_.attention_inputs(0), {}, {}, {}};
  GraphConvForward conv_call_{sample_.conv_inputs(nullptr), {}, {}, {}};
  attention::Forward<T> attention_;
  graph_conv::Forward<T> conv_{conv_call_};
};

template <class T>
class Backward {
 public:
  Backward(const MixBackward& call, const Graphs<T>& graphs, T* grad_graph, T* grad_conv_bias)
      : call_(call),
        in_(call.in),
        grad_conv_bias_(grad_conv_bias),
        sample_(in_, graphs),
        attention_(attention_call_, graphs.learned, grad_graph, in_.samples) {
    attention_call_.grad_out = grad_attended_;
    std::memset(grad_conv_bias, 0, in_.nodes * in_.features * sizeof(T));
  }

  // The three steps of attention::Backward, with the rest of the mix before and after them.
  void start(Index sample) {
    const Saved<const T> saved(in_, as<T>(call_.statistics), sample);
    sample_.restore_and_embed(sample, saved.attended, restored_);
    through_conv(sample, saved);
    if (call_.grad_fixed != nullptr)
      sample_.propagate(sample_.at(call_.grad_fixed, sample), from_fixed_);
    const T* direct =
        call_.grad_restored != nullptr ? sample_.at(call_.grad_restored, sample) : nullptr;
    const T* from_fixed = from_fixed_;
    const T* from_conv = from_conv_;
    const T* from_embedding = from_embedding_;
    T* grad_attended = grad_attended_;
    T* grad_own = from_conv_;
    sample_.for_each_term(sample, [=](Index i, Index count, bool own, bool rebuilt) {
      const Vec<T> grad = load_or_zero(direct, i, count) + load(from_fixed + i, count) +
                          load(from_conv + i, count) + load(from_embedding + i, count);
      store(grad_attended + i, rebuilt ? grad : Vec<T>{}, count);
      store(grad_own + i, own ? grad : Vec<T>{}, count);
    });

    attention_call_.in = sample_.attention_inputs(sample);
    attention_call_.out = saved.attended;
    attention_call_.statistics = saved.attention;
    attention_.start(0);
  }

  void add_blocks(Index sample, Index begin, Index end) {
    attention_.add_blocks(0, 0, 1, begin, end, sample_.at(call_.grad_x, sample));
  }

  void finish(Index sample) {
    T* grad_x = sample_.at(call_.grad_x, sample);
    attention_.finish(0, grad_x);
    add_row(from_conv_.data(), size_, grad_x);  // which start left as the gradient of x's own term
  }

  void store_parameter_gradients(T* weight, T* score, T* conv_weight) const {
    attention_.store_parameter_gradients(weight, score);
    copy_rows(grad_map_[0], grad_map_.stride(), in_.features, in_.channels, conv_weight,
              in_.channels);
  }

 private:
  void through_conv(Index sample, const Saved<const T>& saved) {
    if (call_.grad_adaptive == nullptr) {
      from_conv_.clear();
      return;
    }
    conv_call_.out = sample_.at(call_.adaptive, sample);
    conv_call_.statistics = saved.conv;
    conv_call_.grad_out = sample_.at(call_.grad_adaptive, sample);
    conv_.run(0, 0, 1, from_conv_, grad_embedding_);
    add_row(grad_embedding_.data(), in_.nodes * in_.features, grad_conv_bias_);
    multiply<T>(in_.features, in_.channels, in_.nodes, {grad_embedding_, 1, in_.features},
                rows_.of(restored_, in_.nodes), rows_of(grad_map_), Into::kAdd);
    rows_.write(from_embedding_, in_.nodes, [&](Rows<T> target) {
      multiply<T>(in_.nodes, in_.channels, in_.features, {grad_embedding_, in_.features, 1}, map_,
                  target);
    });
  }

  const MixBackward& call_;
  const MixInputs& in_;
  T* grad_conv_bias_;
  Sample<T> sample_;
  Index size_ = in_.nodes * in_.channels;
  Scratch<T> restored_{size_}, grad_attended_{size_}, grad_embedding_{in_.nodes * in_.features};
  Scratch<T> from_fixed_{size_}, from_conv_{size_}, from_embedding_{size_};  // sent to `restored`
  WholeRows<T> rows_{in_.nodes, in_.channels}, map_rows_{in_.features, in_.channels};
  Rows<const T> map_ = map_rows_.of(as<T>(in_.conv_weight), in_.features);
  Matrix<T> grad_map_{in_.features, in_.channels};
  AttentionBackward attention_call_{sample_.attention_inputs(0), {}, {}, {}, {}, {}, {}, {}};
  GraphConvBackward conv_call_{sample_.conv_inputs(restored_), {}, {}, {}, {}, {}};
  attention::Backward<T> attention_;
  graph_conv::Backward<T> conv_{conv_call_};
};

}  // namespace mix

template <class T>
void compute(const MixForward& call, const ThreadPool& pool) {
  const mix::Graphs<T> graphs(call.in, /*transposed=*/false, pool);
  mix::partition(call.in, pool).balance([&](Index, const auto& for_each_item) {
    mix::Forward<T> forward(call, graphs);
    for_each_item([&](Index sample) { forward.run(sample); });
  });
  copy_if_wanted<T>(call.adaptive, call.in.samples * call.in.nodes * call.in.channels,
                    call.unrounded_adaptive);
}

template <class T>
void compute(const MixBackward& call, const ThreadPool& pool) {
  const MixInputs& in = call.in;
  const mix::Graphs<T> graphs(in, /*transposed=*/true, pool);
  const Partition work = mix::partition(in, pool);
  const attention::GraphGradient<T> grad_graph(pool, work.tasks(), in.nodes, /*is_wanted=*/true);
  const SummedOutput<T> weight(call.grad_weight, in.channels * in.channels, work.tasks());
  const SummedOutput<T> score(call.grad_score, 2 * in.channels, work.tasks());
  const SummedOutput<T> conv_weight(call.grad_conv_weight, in.features * in.channels, work.tasks());
  const SummedOutput<T> conv_bias(call.grad_conv_bias, in.nodes * in.features, work.tasks());
  const Workers<mix::Backward<T>> workers(pool);
  grad_graph.fill(
      work, ceil_div(in.nodes, kBlock<T>),
      [&](Index task, Index sample) {
        workers.of(task, call, graphs, grad_graph.of(task).data, conv_bias.part(task))
            .start(sample);
      },
      [&](Index task, Index sample, Index begin, Index end) {
        workers[task].add_blocks(sample, begin, end);
      },
      [&](Index task, Index sample) { workers[task].finish(sample); });
  for (Index task = 0; task < work.tasks(); ++task)
    workers[task].store_parameter_gradients(weight.part(task), score.part(task),
                                            conv_weight.part(task));
  weight.finish();
  score.finish();
  conv_weight.finish();
  conv_bias.finish();
  graphs.learned.send_back(grad_graph, call, pool);
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
