// graph_propagate on edges.
#pragma once

#include "kernels/cpu/edges/edges.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {

template <class T>
void compute(const EdgePropagateForward& call, const ThreadPool& pool) {
  const EdgePropagateInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, in.channels, pool);
  const edges::Weights<T> weights(graph, in.graph);
  graph.work.balance([&](Index, const auto& for_each_item) {
    ObservedRows<T> inputs(in.x, nullptr, graph.nodes, in.channels);
    for_each_item([&](Index item) {
      const edges::Share share = graph.share(item);
      const Rows<const T> x = inputs.load_sample(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        const edges::Incoming edges = graph.into(row);
        T* out = as<T>(call.out) + (share.sample * graph.nodes + row) * in.channels;
        for (Index c = 0; c < in.channels; c += kLanes<T>)
          store(out + c, gather(edges, weights.of(edges), x, c), in.channels - c);
      }
    });
  });
}

template <class T>
void compute(const EdgePropagateBackward& call, const ThreadPool& pool) {
  const EdgePropagateInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, 2 * in.channels, pool);
  const edges::Weights<T> weights(graph, in.graph);
  const edges::WeightGradient<T> grad_graph(graph, call.grad_graph);
  const edges::RowGradient<T> grad_x(graph, call.grad_x, in.samples, in.channels);
  graph.work.run([&](Index task, Index begin, Index end) {
    ObservedRows<T> inputs(in.x, nullptr, graph.nodes, in.channels);
    ObservedRows<T> upstream(call.grad_out, nullptr, graph.nodes, in.channels);
    Matrix<T> sent(graph.nodes, in.channels);
    const Scratch<T> dots(padded<T>(graph.most_edges));
    for (Index item = begin; item < end; ++item) {
      const edges::Share share = graph.share(item);
      const Rows<const T> x = inputs.load_sample(share.sample);
      const Rows<const T> grads = upstream.load_sample(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        const edges::Incoming edges = graph.into(row);
        scatter(edges, weights.of(edges), grads.from(row).data, in.channels, rows_of(sent));
        if (!grad_graph.is_wanted()) continue;
        dot_with_sources(edges, grads.from(row).data, x, in.channels, dots.data());
        add_row(dots.data(), edges.count, grad_graph.of(task, edges));
      }
      grad_x.take(share, sent);
    }
  });
  grad_x.finish();
  grad_graph.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
