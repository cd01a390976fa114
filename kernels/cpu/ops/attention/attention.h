// Attention over observed keys. A block of queries sits in the lanes and meets every key in a
// [keys][kBlock] tile; masked keys are dropped before any work is spent on them. Without a graph,
// sorted.h visits no pairs at all. docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/ops/attention/backward.h"
#include "kernels/cpu/ops/attention/forward.h"
#include "kernels/cpu/ops/attention/sorted.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
void compute(const AttentionForward& call, const ThreadPool& pool) {
  const AttentionInputs& in = call.in;
  if (attention::is_sorted(in)) {
    attention::sorted_forward<T>(call, pool);
  } else {
    const attention::PackedGraph<T> graph(in, pool);
    const Index parts = parts_per_sample(pool, in.samples, ceil_div(in.nodes, kBlock<T>));
    Partition(pool, in.samples * parts, in.nodes * in.nodes * in.channels / parts)
        .balance([&](Index, const auto& for_each_item) {
          attention::Forward<T> forward(call, graph);
          for_each_item([&](Index item) { forward.run(item / parts, item % parts, parts); });
        });
  }
  copy_if_wanted<T>(call.out, in.samples * in.nodes * in.channels, call.unrounded_out);
}

template <class T>
void compute(const AttentionBackward& call, const ThreadPool& pool) {
  const AttentionInputs& in = call.in;
  if (attention::is_sorted(in)) return attention::sorted_backward<T>(call, pool);
  const attention::PackedGraph<T> graph(in, pool);
  const Index blocks = ceil_div(in.nodes, kBlock<T>);
  const Index parts = parts_per_sample(pool, in.samples, blocks);
  const Partition work(pool, in.samples * parts, 2 * in.nodes * in.nodes * in.channels / parts);

  const attention::GraphGradient<T> grad_graph(pool, work.tasks(), in.nodes,
                                               call.grad_graph != nullptr);
  const SummedOutput<T> grad_x(call.grad_x, in.samples * in.nodes * in.in_channels, parts);
  const SummedOutput<T> weight(call.grad_weight, in.channels * in.in_channels, work.tasks());
  const SummedOutput<T> score(call.grad_score, 2 * in.channels, work.tasks());
  const Workers<attention::Backward<T>> workers(pool);
  grad_graph.fill(
      work, blocks,
      [&](Index task, Index item) {
        workers.of(task, call, graph, grad_graph.of(task).data, in.samples).start(item / parts);
      },
      [&](Index task, Index item, Index begin, Index end) {
        workers[task].add_blocks(item / parts, item % parts, parts, begin, end,
                                 grad_x.part(item % parts));
      },
      [&](Index task, Index item) {
        workers[task].finish(item / parts, grad_x.part(item % parts));
      });
  for (Index task = 0; task < work.tasks(); ++task)
    workers[task].store_parameter_gradients(weight.part(task), score.part(task));
  grad_x.finish();
  weight.finish();
  score.finish();

  if (call.grad_graph == nullptr) return;
  Partition(pool, blocks, 8 * work.tasks() * in.nodes * kBlock<T>)
      .run([&](Index, Index begin, Index end) {
        for (Index first = begin * kBlock<T>; first < end * kBlock<T>; first += kBlock<T>) {
          from_lanes(grad_graph.block_total(first), least(kBlock<T>, in.nodes - first), in.nodes,
                     as<T>(call.grad_graph) + first * in.nodes);
        }
      });
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
