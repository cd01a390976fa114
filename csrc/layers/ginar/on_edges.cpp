#include "csrc/layers/ginar/on_edges.h"

#include <ATen/OpMathType.h>

#include "csrc/ops/attention_formula.h"

namespace torch_ginar::ginar {
namespace {

CellOperands composed_on_edges(const at::Tensor& x, const OptionalTensor& mask, const EdgeMix& mix,
                               std::string_view backend) {
  const MixOptions& options = mix.options;
  const at::Tensor attended = interposition_attention_on_edges(
      x, mix.weight, mix.score, mix.edges, mix.edge_weights, mask, options.negative_slope, backend);
  const at::Tensor restored = restore(x, after_dropout(attended, options), mask,
                                      options.replace_missing, options.keep_masked);
  return {.restored = restored,
          .fixed = propagate_on_edges(restored, mix.normalised, backend),
          .adaptive = convolve_through_hubs(restored, mix.shares)};
}

class MixOnEdges final : public Operator {
 public:
  MixOnEdges()
      : Operator({.name = "ginar_mix_on_edges",
                  .call = kernels::kKindOf<kernels::EdgeMixForward>,
                  .inputs =
                      "Tensor x, Tensor weight, Tensor score, Tensor edge_index, "
                      "Tensor graph, Tensor to_hubs, Tensor from_hubs, "
                      "Tensor? adjacency_index=None, Tensor? adjacency=None, "
                      "Tensor? mask=None, Tensor? edge_order=None, Tensor? adjacency_order=None",
                  .options = "float negative_slope=0.01, bool keep_masked=False",
                  .outputs = {"restored", "fixed", "adaptive"},
                  .has_statistics = true,
                  .saved_outputs = {"restored"},
                  .costly_gradient = "adjacency"}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_shapes(arguments, "graph");
    const at::Tensor x = arguments.tensor("x");
    arguments.require_shape("weight", {x.sym_size(-1), x.sym_size(-1)});
    const Shape shape = check_attention(arguments);
    arguments.require_dims("to_hubs", 2, "[N, hubs]");
    for (const char* name : {"to_hubs", "from_hubs"})
      arguments.require_shape(name, {x.sym_size(-2), arguments.tensor("to_hubs").sym_size(1)});
    const bool has_adjacency = arguments.tensor("adjacency").defined();
    arguments.require(has_adjacency == arguments.tensor("adjacency_index").defined(),
                      "adjacency and adjacency_index must be given together");
    if (has_adjacency) check_edge_shapes(arguments, "adjacency", "adjacency");
    const c10::SymInt saved = kernels::edge_statistics_size(
        x.sym_size(-2), x.sym_size(-1), arguments.tensor("to_hubs").sym_size(1));
    return {shape, shape, shape, shape_of(x, 2, {saved})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    std::optional<WeightedGraph> normalised;
    if (const OptionalTensor weights = arguments.optional("adjacency")) {
      const at::Tensor index = arguments.tensor("adjacency_index");
      check_edge_range(arguments.schema().name(), "adjacency_index", index, x.sym_size(-2));
      normalised = WeightedGraph{*weights, given_edges(arguments, "adjacency")};
    }
    const auto [restored, fixed, adaptive] =
        composed_on_edges(x, arguments.optional("mask"),
                          {.weight = arguments.tensor("weight"),
                           .score = arguments.tensor("score"),
                           .edges = given_edges(arguments),
                           .edge_weights = arguments.tensor("graph"),
                           .shares = {arguments.tensor("to_hubs"), arguments.tensor("from_hubs")},
                           .normalised = normalised,
                           .options = {.negative_slope = arguments["negative_slope"].toDouble(),
                                       .replace_missing = false,
                                       .keep_masked = arguments["keep_masked"].toBool()}},
                          arguments.backend());
    return {restored, normalised ? fixed : fixed.clone(), adaptive};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgeMixForward{.in = inputs(session, arguments),
                                        .restored = session.write(results["restored"]),
                                        .fixed = session.write(results["fixed"]),
                                        .adaptive = session.write(results["adaptive"]),
                                        .statistics = session.write(results["statistics"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const auto upstream = [&](const char* name) {
      const at::Tensor given = arguments.tensor(name);
      return session.read(given.defined() ? given : at::zeros_like(arguments.tensor("x")));
    };
    session.run(kernels::EdgeMixBackward{.in = inputs(session, arguments),
                                         .restored = session.read(arguments.tensor("restored")),
                                         .statistics = session.read(arguments.tensor("statistics")),
                                         .grad_restored = upstream("grad_restored"),
                                         .grad_fixed = upstream("grad_fixed"),
                                         .grad_adaptive = upstream("grad_adaptive"),
                                         .grad_x = session.write(gradients["x"]),
                                         .grad_weight = session.write(gradients["weight"]),
                                         .grad_score = session.write(gradients["score"]),
                                         .grad_graph = session.write(gradients["graph"]),
                                         .grad_to_hubs = session.write(gradients["to_hubs"]),
                                         .grad_from_hubs = session.write(gradients["from_hubs"]),
                                         .grad_adjacency = session.write(gradients["adjacency"])});
  }

 private:
  static kernels::EdgeMixInputs inputs(Session& session, const Arguments& arguments) {
    const auto read = [&](const char* name) { return session.read(arguments.tensor(name)); };
    return {.attention = read_edge_attention(session, arguments),
            .adjacency_edges = arguments.tensor("adjacency").defined()
                                   ? read_edges(session, arguments, "adjacency")
                                   : kernels::EdgeList{},
            .hubs = arguments.tensor("to_hubs").size(1),
            .keep_masked = arguments["keep_masked"].toBool(),
            .to_hubs = read("to_hubs"),
            .from_hubs = read("from_hubs"),
            .adjacency = read("adjacency")};
  }
};

const c10::OperatorHandle kMixOnEdges = register_operator(std::make_unique<MixOnEdges>());

}  // namespace

at::Tensor convolve_through_hubs(const at::Tensor& x, const Hubs& shares) {
  return x + shares.from_hubs.matmul(shares.to_hubs.t().matmul(x));
}

at::Tensor propagate_on_edges(const at::Tensor& x, const std::optional<WeightedGraph>& normalised,
                              std::string_view backend) {
  if (!normalised || !normalised->edges) return x;
  return x + graph_propagate_on_edges(x, normalised->weights, *normalised->edges, backend);
}

CellOperands mix_on_edges(const at::Tensor& x, const OptionalTensor& mask, const EdgeMix& mix,
                          std::string_view backend) {
  const MixOptions& options = mix.options;
  const bool has_sample_graphs = mix.normalised && mix.normalised->weights.dim() > 1;
  if (options.dropout_mask || (options.replace_missing && mask) || has_sample_graphs)
    return composed_on_edges(x, mask, mix, backend);
  const auto [adjacency, fixed] = mix.normalised.value_or(WeightedGraph{});
  const OptionalTensor none;
  const Tensors results = call_operator(
      kMixOnEdges, {x, mix.weight, mix.score, mix.edges.index, mix.edge_weights, mix.shares.to_hubs,
                    mix.shares.from_hubs, fixed ? fixed->index : none, fixed ? adjacency : none,
                    mask, mix.edges.order, fixed ? fixed->order : none, options.negative_slope,
                    options.keep_masked, backend});
  return {.restored = results[0], .fixed = results[1], .adaptive = results[2]};
}

}  // namespace torch_ginar::ginar
