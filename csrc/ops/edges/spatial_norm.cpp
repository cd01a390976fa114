#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class SpatialNormOnEdges final : public Operator {
 public:
  SpatialNormOnEdges()
      : Operator({.name = "spatial_norm_on_edges",
                  .call = kernels::kKindOf<kernels::EdgeNormForward>,
                  .inputs = "Tensor x, Tensor weights, Tensor edge_index, Tensor? mask=None, "
                            "Tensor? edge_order=None",
                  .options = "float eps=1e-05",
                  .outputs = {"y", "mean", "std"},
                  .costly_gradient = "weights",
                  .graph_dims = 1}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    check_edge_shapes(arguments);
    arguments.require_graph("weights", {arguments.tensor("edge_index").sym_size(1)});
    const at::Tensor x = arguments.tensor("x");
    arguments.require_mask(shape_of(x, 1));
    std::ignore = arguments.non_negative("eps");
    return {3, shape_of(x)};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const EdgeIndex edges(arguments);
    const at::Tensor mask = arguments.mask(shape_of(arguments.tensor("x"), 1));
    const at::Tensor rows = mask.defined() ? mask.unsqueeze(-1) : mask;
    const at::Tensor x = zero_where_masked(arguments.tensor("x"), rows);
    const auto of_target = [&](const at::Tensor& terms) {
      return edges.at_targets(edges.sum_into_targets(terms));
    };
    at::Tensor weights = graph_per_sample(arguments.tensor("weights"), 1, x).unsqueeze(-1);
    if (mask.defined()) weights = at::where(edges.at_sources(rows), weights, 0);
    weights = lifted_if_faint(weights, of_target(weights.detach()));
    const Moments moments(
        edges.at_sources(x), divide_or_zero(weights, of_target(weights)),
        arguments["eps"].toDouble(),
        [&](const at::Tensor& terms) { return edges.sum_into_targets(terms); },
        [&](const at::Tensor& sums) { return edges.at_targets(sums); });
    return {zero_where_masked(moments.normalised(x), rows), moments.mean(), moments.std};
  }

  void prepare_for_repeats(Arguments& arguments) const override { add_edge_order(arguments); }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::EdgeNormForward{.in = inputs(session, arguments),
                                         .y = session.write(results["y"]),
                                         .mean = session.write(results["mean"]),
                                         .std = session.write(results["std"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(kernels::EdgeNormBackward{.in = inputs(session, arguments),
                                          .grad_y = session.read(arguments.tensor("grad_y")),
                                          .grad_mean = session.read(arguments.tensor("grad_mean")),
                                          .grad_std = session.read(arguments.tensor("grad_std")),
                                          .grad_x = session.write(gradients["x"]),
                                          .grad_weights = session.write(gradients["weights"])});
  }

 private:
  static kernels::EdgeNormInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.edges = read_edges(session, arguments),
            .samples = x.numel() / (x.size(-2) * x.size(-1)),
            .channels = x.size(-1),
            .eps = arguments["eps"].toDouble(),
            .x = session.read(x),
            .weights = session.read(arguments.tensor("weights")),
            .mask = session.read(arguments.mask(shape_of(x, 1)))};
  }
};

const c10::OperatorHandle kSpatialNormOnEdges =
    register_operator(std::make_unique<SpatialNormOnEdges>());

}  // namespace

Normalised spatial_norm_on_edges(const at::Tensor& x, const at::Tensor& weights, const Edges& edges,
                                 const OptionalTensor& mask, double eps, std::string_view backend) {
  const Tensors results = call_operator(kSpatialNormOnEdges,
                                        {x, weights, edges.index, mask, edges.order, eps, backend});
  return {results[0], results[1], results[2]};
}

}  // namespace torch_ginar
