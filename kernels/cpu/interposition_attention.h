// Attention over observed keys. A block of queries sits in the lanes and meets every key in a
// [keys][kBlock] tile; masked keys are dropped before any work is spent on them.
#pragma once

#include "kernels/cpu/attention/backward.h"
#include "kernels/cpu/attention/forward.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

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
