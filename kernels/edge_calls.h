// The calls of the graph operators on edge lists. calls.h has the rules for their buffers.
#pragma once

#include <cstdint>

namespace torch_ginar::kernels {

// A checked edge list, sorted by target and otherwise in the caller's order. An edge's *position*
// is its place in that order, and its *number* is its place in the caller's.
struct EdgeList {
  std::int64_t nodes, count;
  // int32, one array after another:
  //   starts     [nodes + 1]  the position of each target's first edge
  //   sources    [count]
  //   targets    [count]
  //   numbers    [count]
  //   out_starts [nodes + 1]  where each source's edges start in `outgoing`
  //   outgoing   [count]      the positions, sorted by source
  const void* indices;
};

// Of EdgeList's `indices`. A Size may be symbolic.
template <class Size>
Size edge_order_size(const Size& nodes, const Size& count) {
  return (nodes + 1) * 2 + count * 4;
}

template <class Size>
Size nodes_of_order(const Size& size, const Size& count) {
  return (size - count * 4) / 2 - 1;
}

struct EdgeAttentionInputs {
  EdgeList edges;
  std::int64_t samples, in_channels, channels;
  double negative_slope;
  const void* x;
  const void* weight;
  const void* score;
  const void* graph;                     // optional, by number
  const void* mask;                      // optional
  double output_slope = negative_slope;  // 1 for no activation
};

struct EdgeAttentionForward {
  EdgeAttentionInputs in;
  void* out;
};

struct EdgeAttentionBackward {
  EdgeAttentionInputs in;
  const void* out;
  const void* grad_out;
  void* grad_x;
  void* grad_weight;
  void* grad_score;
  void* grad_graph;  // optional
};

// From scores to the hubs' shares and the edges' weights. With `grads` for those, `in` holds them
// too, and `out` gets the scores' gradients.
struct EdgeGraphs {
  template <class Buffer>
  struct Three {
    Buffer to_hubs = nullptr, from_hubs = nullptr;  // [nodes, hubs]
    Buffer edges = nullptr;                         // [count]
  };
  std::int64_t nodes, hubs, count;
  Three<const void*> in = {}, grads = {};
  Three<void*> out = {};
};

// D^-1/2 A D^-1/2, by number. With that and its `grads`, `out` gets the weights' gradient.
struct EdgeNormalise {
  EdgeList edges;
  const void* weights;
  const void* normalised = nullptr;
  const void* grads = nullptr;
  void* out;
};

// The first half of a GinAR layer on edges.
struct EdgeMixInputs {
  EdgeAttentionInputs attention;
  EdgeList adjacency_edges;  // with `adjacency`
  std::int64_t hubs;
  bool keep_masked;
  const void* to_hubs;    // [nodes, hubs]
  const void* from_hubs;  // [nodes, hubs]
  const void* adjacency;  // optional, by number, and already normalised
};

// What a GPU saves. The CPU needs only the attention's output.
template <class Size>
Size edge_statistics_size(const Size& nodes, const Size& channels, const Size& hubs) {
  return nodes * (channels * 3 + 4) + hubs * channels;
}

struct EdgeMixForward {
  EdgeMixInputs in;
  void* restored;
  void* fixed;
  void* adaptive;
  void* statistics;  // wide, with edge_statistics_size for each sample
};

struct EdgeMixBackward {
  EdgeMixInputs in;
  const void* restored;
  const void* statistics;
  const void* grad_restored;
  const void* grad_fixed;
  const void* grad_adaptive;
  void* grad_x;
  void* grad_weight;
  void* grad_score;
  void* grad_graph;
  void* grad_to_hubs;
  void* grad_from_hubs;
  void* grad_adjacency;  // optional
};

struct EdgeConvInputs {
  EdgeList edges;
  std::int64_t samples, channels, features;
  const void* x;
  const void* embedding;
};

struct EdgeConvForward {
  EdgeConvInputs in;
  void* out;
};

struct EdgeConvBackward {
  EdgeConvInputs in;
  const void* grad_out;
  void* grad_x;
  void* grad_embedding;
};

struct EdgeNormInputs {
  EdgeList edges;
  std::int64_t samples, channels;
  double eps;
  const void* x;
  const void* weights;  // by number
  const void* mask;     // optional
};

struct EdgeNormForward {
  EdgeNormInputs in;
  void* y;
  void* mean;
  void* std;
};

struct EdgeNormBackward {
  EdgeNormInputs in;
  const void* grad_y;     // optional
  const void* grad_mean;  // optional
  const void* grad_std;   // optional
  void* grad_x;
  void* grad_weights;  // optional
};

struct EdgePropagateInputs {
  EdgeList edges;
  std::int64_t samples, channels;
  const void* x;
  const void* graph;  // by number
};

struct EdgePropagateForward {
  EdgePropagateInputs in;
  void* out;
};

struct EdgePropagateBackward {
  EdgePropagateInputs in;
  const void* grad_out;
  void* grad_x;
  void* grad_graph;  // optional
};

}  // namespace torch_ginar::kernels
