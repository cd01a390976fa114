// adaptive_graph_conv on edges.
#pragma once

#include "kernels/cpu/edges/edges.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace edges {

// One task's sample, and the softmax of one variable at a time.
template <class T>
class ConvSample {
 public:
  ConvSample(const EdgeConvInputs& in, const Graph& graph)
      : scores(padded<T>(graph.most_edges)),
        shares(padded<T>(graph.most_edges)),
        features_(in.features),
        inputs_(in.x, nullptr, graph.nodes, in.channels),
        embeddings_(in.embedding, nullptr, graph.nodes, in.features) {}

  void load_sample(Index sample) {
    x = inputs_.load_sample(sample);
    embedding = embeddings_.load_sample(sample);
  }

  [[gnu::noinline]] void weigh(Index row, const Incoming edges) const {
    dot_with_sources(edges, embedding.from(row).data, embedding, features_, scores.data());
    Vec<T> tops{};
    for_each_edges<T>(edges, [&](Index k, auto) { tops = max(load(scores + k), tops); });
    const T top = max_lanes(tops);
    for_each_edges<T>(edges, [&](Index k, auto exists) {
      store(shares + k, exists ? exp(max(Vec<T>{}, load(scores + k)) - top) : Vec<T>{});
    });
    normalise(edges, shares.data());
  }

  Rows<const T> x{}, embedding{};
  Scratch<T> scores, shares;

 private:
  Index features_;
  ObservedRows<T> inputs_, embeddings_;
};

}  // namespace edges

template <class T>
void compute(const EdgeConvForward& call, const ThreadPool& pool) {
  const EdgeConvInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, in.channels + in.features + 20, pool);
  graph.work.balance([&](Index, const auto& for_each_item) {
    edges::ConvSample<T> sample(in, graph);
    for_each_item([&](Index item) {
      const edges::Share share = graph.share(item);
      sample.load_sample(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        const edges::Incoming edges = graph.into(row);
        sample.weigh(row, edges);
        T* out = as<T>(call.out) + (share.sample * graph.nodes + row) * in.channels;
        for (Index c = 0; c < in.channels; c += kLanes<T>) {
          const Vec<T> mixed = gather(edges, sample.shares.data(), sample.x, c);
          store(out + c, load(sample.x.from(row).data + c) + mixed, in.channels - c);
        }
      }
    });
  });
}

template <class T>
void compute(const EdgeConvBackward& call, const ThreadPool& pool) {
  const EdgeConvInputs& in = call.in;
  const edges::Graph graph(in.edges, in.samples, 3 * (in.channels + in.features) + 20, pool);
  const edges::RowGradient<T> grad_x(graph, call.grad_x, in.samples, in.channels);
  const edges::RowGradient<T> grad_embedding(graph, call.grad_embedding, in.samples, in.features);
  graph.work.balance([&](Index, const auto& for_each_item) {
    edges::ConvSample<T> sample(in, graph);
    ObservedRows<T> upstream(call.grad_out, nullptr, graph.nodes, in.channels);
    Matrix<T> to_x(graph.nodes, in.channels);
    Matrix<T> to_embedding(graph.nodes, in.features);
    const Scratch<T> grads(padded<T>(graph.most_edges));
    for_each_item([&](Index item) {
      const edges::Share share = graph.share(item);
      sample.load_sample(share.sample);
      const Rows<const T> grad_out = upstream.load_sample(share.sample);
      for (Index row = share.first_row; row < share.end_row; ++row) {
        const edges::Incoming edges = graph.into(row);
        const T* own = grad_out.from(row).data;
        sample.weigh(row, edges);
        dot_with_sources(edges, own, sample.x, in.channels, grads.data());
        centre(edges, sample.shares.data(), grads.data());
        edges::for_each_edges<T>(edges, [&](Index k, auto) {
          const Vec<T> grad = load(sample.shares + k) * load(grads + k);
          store(grads + k, load(sample.scores + k) <= 0 ? Vec<T>{} : grad);
        });
        add_row(own, in.channels, to_x[row]);
        scatter(edges, sample.shares.data(), own, in.channels, rows_of(to_x));
        for (Index c = 0; c < in.features; c += kLanes<T>)
          add_to(to_embedding[row] + c, gather(edges, grads.data(), sample.embedding, c));
        scatter(edges, grads.data(), sample.embedding.from(row).data, in.features,
                rows_of(to_embedding));
      }
      grad_x.take(share, to_x);
      grad_embedding.take(share, to_embedding);
    });
  });
  grad_x.finish();
  grad_embedding.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
