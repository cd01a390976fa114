// From the parameters of a GinAR layer on edges to its graphs, in few launches on a GPU. Elsewhere
// these operators are compositions.
#include "csrc/layers/ginar/on_edges.h"
#include "csrc/ops/edges/edge_index.h"

namespace torch_ginar::ginar {
namespace {

class EdgeGraphsOperator final : public Operator {
 public:
  EdgeGraphsOperator()
      : Operator({.name = "_edge_graphs",
                  .call = kernels::kKindOf<kernels::EdgeGraphs>,
                  .inputs = "Tensor to_hubs, Tensor from_hubs, Tensor edge_scores",
                  .outputs = {"to_shares", "from_shares", "edge_weights"},
                  .saved_outputs = {"to_shares", "from_shares", "edge_weights"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor scores = arguments.tensor("to_hubs");
    arguments.require(scores.dim() == 2, "to_hubs must be [N, hubs], got shape ",
                      scores.sym_sizes());
    arguments.require_shape("from_hubs", scores.sym_sizes());
    return {shape_of(scores), shape_of(scores), shape_of(arguments.tensor("edge_scores"))};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const auto [to_hubs, from_hubs] = hub_shares(
        {arguments.tensor("to_hubs"), arguments.tensor("from_hubs")}, arguments.backend());
    return {to_hubs, from_hubs, arguments.tensor("edge_scores").exp()};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const auto read = [&](const char* name) { return session.read(arguments.tensor(name)); };
    kernels::EdgeGraphs call = sized(arguments);
    call.in = {read("to_hubs"), read("from_hubs"), read("edge_scores")};
    call.out = {session.write(results["to_shares"]), session.write(results["from_shares"]),
                session.write(results["edge_weights"])};
    session.run(call);
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const auto read = [&](const char* name) { return session.read(arguments.tensor(name)); };
    const auto upstream = [&](const std::string& name) {
      const at::Tensor given = arguments.tensor("grad_" + name);
      return session.read(given.defined() ? given : at::zeros_like(arguments.tensor(name)));
    };
    kernels::EdgeGraphs call = sized(arguments);
    call.in = {read("to_shares"), read("from_shares"), read("edge_weights")};
    call.grads = {upstream("to_shares"), upstream("from_shares"), upstream("edge_weights")};
    call.out = {session.write(gradients["to_hubs"]), session.write(gradients["from_hubs"]),
                session.write(gradients["edge_scores"])};
    session.run(call);
  }

 private:
  static kernels::EdgeGraphs sized(const Arguments& arguments) {
    return {.nodes = arguments.tensor("to_hubs").size(0),
            .hubs = arguments.tensor("to_hubs").size(1),
            .count = arguments.tensor("edge_scores").numel()};
  }
};

at::Tensor composed_normalised(const at::Tensor& weights, const Edges& edges,
                               const c10::SymInt& nodes, std::string_view backend) {
  // Not index_add: on CUDA it adds with atomics, in no fixed order.
  const at::Tensor ones = weights.new_ones_symint(shape_of(weights, 1, {nodes, 1}));
  const at::Tensor scales =
      degree_scales(graph_propagate_on_edges(ones, weights, edges, backend).squeeze(-1));
  return scales.index_select(-1, edges.index[1]) * weights *
         scales.index_select(-1, edges.index[0]);
}

class NormalisedEdgesOperator final : public Operator {
 public:
  NormalisedEdgesOperator()
      : Operator({.name = "_normalised_edges",
                  .call = kernels::kKindOf<kernels::EdgeNormalise>,
                  .inputs = "Tensor values, Tensor edge_index, Tensor edge_order",
                  .outputs = {"normalised"},
                  .saved_outputs = {"normalised"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_index(arguments.schema().name(), arguments.tensor("edge_index"));
    arguments.require_shape("values", {arguments.tensor("edge_index").sym_size(1)});
    arguments.require(nodes_of(arguments) >= 0, "edge_order is not that of edge_index");
    return {shape_of(arguments.tensor("values"))};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    return {composed_normalised(arguments.tensor("values"), given_edges(arguments),
                                nodes_of(arguments), arguments.backend())};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgeNormalise{.edges = edges_of(session, arguments),
                                       .weights = session.read(arguments.tensor("values")),
                                       .out = session.write(results["normalised"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::EdgeNormalise{.edges = edges_of(session, arguments),
                                       .weights = session.read(arguments.tensor("values")),
                                       .normalised = session.read(arguments.tensor("normalised")),
                                       .grads = session.read(arguments.tensor("grad_normalised")),
                                       .out = session.write(gradients["values"])});
  }

 private:
  static c10::SymInt nodes_of(const Arguments& arguments) {
    return kernels::nodes_of_order(arguments.tensor("edge_order").sym_numel(),
                                   arguments.tensor("edge_index").sym_size(1));
  }
  static kernels::EdgeList edges_of(Session& session, const Arguments& arguments) {
    return {.nodes = nodes_of(arguments).expect_int(),
            .count = arguments.tensor("edge_index").size(1),
            .indices = session.read(arguments.tensor("edge_order"))};
  }
};

const c10::OperatorHandle kEdgeGraphs = register_operator(std::make_unique<EdgeGraphsOperator>());
const c10::OperatorHandle kNormalisedEdges =
    register_operator(std::make_unique<NormalisedEdgesOperator>());

}  // namespace

Hubs hub_shares(const Hubs& scores, std::string_view backend) {
  return {.to_hubs = local_softmax(scores.to_hubs, {}, 0, {}, backend),
          .from_hubs = local_softmax(scores.from_hubs, {}, 1, {}, backend)};
}

std::pair<Hubs, at::Tensor> shares_and_weights(const Hubs& scores, const at::Tensor& edge_scores,
                                               std::string_view backend) {
  const Tensors found =
      call_operator(kEdgeGraphs, {scores.to_hubs, scores.from_hubs, edge_scores, backend});
  return {{found[0], found[1]}, found[2]};
}

WeightedGraph normalised_edges(const at::Tensor& weights, const Edges& edges,
                               const c10::SymInt& nodes, std::string_view backend) {
  if (!edges.order || weights.dim() > 1)
    return {composed_normalised(weights, edges, nodes, backend), edges};
  return {call_operator(kNormalisedEdges, {weights, edges.index, edges.order, backend})[0], edges};
}

}  // namespace torch_ginar::ginar
