#include "csrc/layers/attention.h"

#include <ATen/OpMathType.h>

#include "csrc/layers/ginar/composition.h"
#include "csrc/ops/attention_formula.h"

namespace torch_ginar::functional {
namespace {

constexpr std::string_view kAttentionName = "InterpositionAttention";

int64_t checked_dim(const char* name, int64_t dim, const at::Tensor& x) {
  TORCH_CHECK(dim >= -x.dim() && dim < x.dim(), kAttentionName, ": ", name, "=", dim,
              " is no dimension of x, which has shape ", x.sym_sizes());
  return dim < 0 ? dim + x.dim() : dim;
}

// A call in the operators' terms: x is [..., N, Cin], and the mask has its leading shape.
class AttentionCall {
 public:
  AttentionCall(const at::Tensor& given_x, const OptionalTensor& given_mask,
                const CallersGraph& given, const AttentionLayer& layer, std::string_view backend)
      : graph(given.graph),
        edges(given.edges),
        node_dim_(checked_dim("node_dim", layer.node_dim, given_x)),
        channel_dim_(checked_dim("channel_dim", layer.channel_dim, given_x)) {
    TORCH_CHECK(node_dim_ != channel_dim_, kAttentionName, ": node_dim=", layer.node_dim,
                " and channel_dim=", layer.channel_dim,
                " are the same dimension of x, which has shape ", given_x.sym_sizes());
    x = given_x.movedim({node_dim_, channel_dim_}, {-2, -1});
    const c10::SymInt nodes = layer.source ? layer.source->sym_size(0) : x.sym_size(-2);
    TORCH_CHECK(x.sym_size(-2) == nodes && x.sym_size(-1) == layer.weight.sym_size(1),
                kAttentionName, ": x must have num_nodes=", nodes, " at node_dim=", layer.node_dim,
                " and in_channels=", layer.weight.sym_size(1),
                " at channel_dim=", layer.channel_dim, ", got shape ", given_x.sym_sizes());
    check_input(kAttentionName, x, layer.weight);
    TORCH_CHECK(layer.heads >= 1 && layer.weight.sym_size(0) % layer.heads == 0, kAttentionName,
                ": heads must divide channels=", layer.weight.sym_size(0), ", got ", layer.heads);
    if (given_mask) mask = arranged(*given_mask, given_x);
    if (graph) graph = as_weights(*graph, x);
    check_graph();
    if (layer.source && layer.target && (layer.prior || (!graph && !edges)))
      multiply_graph_by(ginar::learned_graph(*layer.source, *layer.target, backend));
  }

  [[nodiscard]] at::Tensor in_callers_order(const at::Tensor& out) const {
    return out.movedim({-2, -1}, {node_dim_, channel_dim_}).contiguous();
  }

  at::Tensor x;
  OptionalTensor mask, graph;
  OptionalEdges edges;

 private:
  void multiply_graph_by(at::Tensor learned) {
    if (edges) {
      check_edge_range(kAttentionName, "edge_index", edges->index, x.sym_size(-2));
      learned = learned.index({edges->index[1], edges->index[0]});
    }
    graph = graph ? *graph * learned : learned;
  }

  // It has the dimensions of x in their order, without the channels' or with 1 there.
  [[nodiscard]] at::Tensor arranged(const at::Tensor& given, const at::Tensor& given_x) const {
    const bool has_channels = given.dim() == given_x.dim() && given.sym_size(channel_dim_) == 1;
    Shape shape = shape_of(given_x);
    shape.erase(shape.begin() + channel_dim_);
    return checked_mask(kAttentionName, has_channels ? given.squeeze(channel_dim_) : given, shape,
                        x.device())
        .movedim(node_dim_ - (node_dim_ > channel_dim_ ? 1 : 0), -1);
  }

  void check_graph() const {
    if (edges) {
      check_edge_index(kAttentionName, edges->index);
      TORCH_CHECK(edges->index.device() == x.device(), kAttentionName,
                  ": edge_index must be on the device of x, got ", edges->index.device());
    }
    if (!graph) return;
    TORCH_CHECK(
        graph->layout() == at::kStrided && graph->device() == x.device(), kAttentionName,
        ": graph must be a dense tensor on the device of x; give a sparse one as edge_index");
    TORCH_CHECK(graph->dtype() == x.dtype() || (is_under_autocast(x) && graph->is_floating_point()),
                kAttentionName, ": graph must have the dtype of x, ", x.dtype(), ", got ",
                graph->dtype());
    const Shape one = edges ? Shape{edges->index.sym_size(1)} : Shape(2, x.sym_size(-2));
    check_graph_shape(kAttentionName, "graph", *graph, one, x);
  }

  int64_t node_dim_, channel_dim_;
};

template <auto Function>
at::Tensor with_named_arguments(const at::Tensor& x, const OptionalTensor& mask,
                                const OptionalTensor& graph, const OptionalTensor& edge_index,
                                const OptionalTensor& edge_order, const at::Tensor& weight,
                                const at::Tensor& score, const OptionalTensor& source,
                                const OptionalTensor& target, double negative_slope, int64_t heads,
                                int64_t node_dim, int64_t channel_dim, bool activation, bool prior,
                                std::string_view backend) {
  return Function(x, mask, {.graph = graph, .edges = edges_if_given(edge_index, edge_order)},
                  {weight, score, source, target, negative_slope, heads, node_dim, channel_dim,
                   activation, prior},
                  backend);
}

}  // namespace

at::Tensor attention_layer(const at::Tensor& x, const OptionalTensor& mask,
                           const CallersGraph& given, const AttentionLayer& layer,
                           std::string_view backend) {
  const AttentionCall call(x, mask, given, layer, backend);
  return call.in_callers_order(
      call.edges
          ? interposition_attention_on_edges(call.x, layer.weight, layer.score, *call.edges,
                                             call.graph, call.mask, layer.negative_slope, backend,
                                             layer.activation, layer.heads)
          : interposition_attention(call.x, layer.weight, layer.score, call.graph, call.mask,
                                    layer.negative_slope, backend, layer.activation, layer.heads));
}

at::Tensor attention_layer_weights(const at::Tensor& x, const OptionalTensor& mask,
                                   const CallersGraph& given, const AttentionLayer& layer,
                                   std::string_view backend) {
  const AttentionCall call(x, mask, given, layer, backend);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::ScalarType type = layer.weight.scalar_type();
  const auto wide = [&](const at::Tensor& tensor) { return tensor.to(at::toOpMathType(type)); };
  OptionalTensor graph = call.graph ? OptionalTensor(wide(*call.graph)) : std::nullopt;
  if (graph) graph = aligned_graph(*graph, call.edges ? 1 : 2, call.x);
  const Tensors heads = by_head(
      layer.weight, layer.score, layer.heads,
      [&](const at::Tensor& weight, const at::Tensor& score) {
        const AttentionFormula formula(wide(call.x), wide(weight), wide(score),
                                       call.mask.value_or(at::Tensor()), layer.negative_slope);
        if (!call.edges) {
          const at::Tensor weights = formula.dense_weights(graph);
          return divide_or_zero(weights, weights.sum(-1, /*keepdim=*/true));
        }
        const EdgeIndex edges(kAttentionName, call.edges->index, call.x.sym_size(-2));
        const at::Tensor weights = formula.edge_weights(graph, edges);
        return divide_or_zero(weights, edges.at_targets(edges.sum_into_targets(weights)))
            .squeeze(-1);
      });
  return at::stack(heads, call.x.dim() - 2).to(type);
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  const std::string named =
      "(Tensor x, Tensor? mask, Tensor? graph, Tensor? edge_index, Tensor? edge_order, *, Tensor "
      "weight, Tensor score, "
      "Tensor? source, Tensor? target, float negative_slope, int heads, int node_dim, "
      "int channel_dim, bool activation, bool prior, str backend) -> Tensor";
  define_composite(library, "_interposition_attention_layer", named,
                   with_named_arguments<attention_layer>);
  define_composite(library, "_interposition_attention_weights", named,
                   with_named_arguments<attention_layer_weights>);
}

}  // namespace torch_ginar::functional
