#include "csrc/layers/scnn/composition.h"
#include "csrc/ops/edges/edge_index.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

class ScnnBlock final : public Operator {
 public:
  explicit ScnnBlock(bool is_on_edges)
      : Operator({.name = is_on_edges ? "scnn_block_on_edges" : "scnn_block",
                  .call = kernels::kKindOf<kernels::ScnnForward>,
                  .inputs = std::string("Tensor x, Tensor graph, ") +
                            (is_on_edges ? "Tensor edge_index, " : "") +
                            "Tensor extrapolation, Tensor extrapolation_bias, "
                            "Tensor weight, Tensor bias, Tensor? mix=None, Tensor? mix_bias=None, "
                            "Tensor? mask=None" +
                            (is_on_edges ? ", Tensor? edge_order=None" : ""),
                  .options = "int cycle=1, bool keep_masked=False",
                  .outputs = {"history", "future"},
                  .has_statistics = true,
                  .costly_gradient = "graph"}),
        is_on_edges_(is_on_edges) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require(x.dim() == 4 && x.sym_size(3) > 0, "x must be [B, T, N, C >= 1], got shape ",
                      x.sym_sizes());
    const c10::SymInt steps = x.sym_size(1);
    const c10::SymInt nodes = x.sym_size(2);
    const c10::SymInt channels = x.sym_size(3);
    const at::Tensor maps = arguments.tensor("extrapolation");
    arguments.require(maps.dim() == 4 && maps.sym_size(1) > 0 && maps.sym_size(3) >= channels &&
                          maps.sym_size(3) <= steps * channels,
                      "extrapolation must be [8, horizon >= 1, C, short_period * C] with "
                      "short_period between 1 and T=",
                      steps, ", got shape ", maps.sym_sizes());
    const c10::SymInt horizon = maps.sym_size(1);
    const c10::SymInt short_period = maps.sym_size(3) / channels;
    if (is_on_edges_) {
      check_edge_shapes(arguments, "graph");
    } else {
      arguments.require_shape("graph", {nodes, nodes});
    }
    arguments.require_shape(
        "extrapolation", {kernels::kExtrapolatedParts, horizon, channels, short_period * channels});
    arguments.require_shape("extrapolation_bias", {kernels::kExtrapolatedParts, horizon, channels});
    arguments.require_shape("weight", {2, channels * 2, channels * kernels::kScnnParts});
    arguments.require_shape("bias", {channels * 2});
    arguments.require_shape("mix", {channels, channels});
    arguments.require_shape("mix_bias", {channels});
    const bool has_history = arguments.tensor("mix").defined();
    arguments.require(has_history == arguments.tensor("mix_bias").defined(),
                      "mix and mix_bias must be given together");
    arguments.require_mask(shape_of(x, 1));
    const int64_t cycle = arguments["cycle"].toInt();
    arguments.require(cycle >= 1 && steps >= cycle, "cycle must be between 1 and T=", steps,
                      ", got ", cycle);
    return {{x.sym_size(0), has_history ? steps : 0, nodes, channels},
            {x.sym_size(0), horizon, nodes, channels},
            {x.sym_size(0), (nodes + kernels::kSeriesGroup - 1) / kernels::kSeriesGroup,
             kernels::scnn_statistics_rows(has_history ? steps : short_period, short_period,
                                           horizon, channels),
             kernels::kSeriesGroup}};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    return composed_block(arguments,
                          is_on_edges_ ? OptionalEdges(given_edges(arguments)) : std::nullopt);
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const bool has_history = arguments.tensor("mix").defined();
    session.run(
        kernels::ScnnForward{.in = inputs(session, arguments),
                             .history = has_history ? session.write(results["history"]) : nullptr,
                             .future = session.write(results["future"]),
                             .statistics = session.write(results["statistics"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const bool has_history = arguments.tensor("mix").defined();
    session.run(kernels::ScnnBackward{
        .in = inputs(session, arguments),
        .statistics = session.read(aligned(arguments.tensor("statistics"))),
        .grad_history = has_history ? session.read(arguments.tensor("grad_history")) : nullptr,
        .grad_future = session.read(arguments.tensor("grad_future")),
        .grad_x = session.write(gradients["x"]),
        .grad_graph = session.write(gradients["graph"]),
        .grad_extrapolation = session.write(gradients["extrapolation"]),
        .grad_extrapolation_bias = session.write(gradients["extrapolation_bias"]),
        .grad_weight = session.write(gradients["weight"]),
        .grad_bias = session.write(gradients["bias"]),
        .grad_out_weight = session.write(gradients["mix"]),
        .grad_out_bias = session.write(gradients["mix_bias"])});
  }

 private:
  // Hooks on saved tensors may hand them back at any address. An OpenCL buffer has none.
  static at::Tensor aligned(const at::Tensor& tensor) {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    return address % 64 == 0 || tensor.is_privateuseone() ? tensor : tensor.clone();
  }

  kernels::ScnnInputs inputs(Session& session, const Arguments& arguments) const {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor extrapolation = arguments.tensor("extrapolation");
    return {.batch = x.size(0),
            .steps = x.size(1),
            .nodes = x.size(2),
            .channels = x.size(3),
            .cycle = arguments["cycle"].toInt(),
            .short_period = extrapolation.size(3) / x.size(3),
            .horizon = extrapolation.size(1),
            .keep_masked = arguments["keep_masked"].toBool(),
            .x = session.read(x),
            .graph = session.read(arguments.tensor("graph")),
            .extrapolation = session.read(extrapolation),
            .extrapolation_bias = session.read(arguments.tensor("extrapolation_bias")),
            .weight = session.read(arguments.tensor("weight")),
            .bias = session.read(arguments.tensor("bias")),
            .out_weight = session.read(arguments.tensor("mix")),
            .out_bias = session.read(arguments.tensor("mix_bias")),
            .mask = session.read(arguments.mask(shape_of(x, 1))),
            .edges = is_on_edges_ ? read_edges(session, arguments) : kernels::EdgeList{}};
  }

  bool is_on_edges_;
};

const c10::OperatorHandle kScnnBlock =
    register_operator(std::make_unique<ScnnBlock>(/*is_on_edges=*/false));
const c10::OperatorHandle kScnnBlockOnEdges =
    register_operator(std::make_unique<ScnnBlock>(/*is_on_edges=*/true));

}  // namespace

std::tuple<at::Tensor, at::Tensor> scnn_block_on_graph(
    const at::Tensor& x, const WeightedGraph& graph, const at::Tensor& extrapolation,
    const at::Tensor& extrapolation_bias, const at::Tensor& weight, const at::Tensor& bias,
    const OptionalTensor& mix, const OptionalTensor& mix_bias, const OptionalTensor& mask,
    int64_t cycle, bool keep_masked, std::string_view backend) {
  torch::jit::Stack stack{x,      graph.weights, extrapolation, extrapolation_bias,
                          weight, bias,          mix,           mix_bias,
                          mask,   cycle,         keep_masked,   backend};
  if (graph.edges) {
    stack.emplace(stack.end() - 3, graph.edges->order);
    stack.emplace(stack.begin() + 2, graph.edges->index);
  }
  const Tensors results =
      call_operator(graph.edges ? kScnnBlockOnEdges : kScnnBlock, std::move(stack));
  return {results[0], results[1]};
}

std::tuple<at::Tensor, at::Tensor> scnn_block(
    const at::Tensor& x, const at::Tensor& graph, const at::Tensor& extrapolation,
    const at::Tensor& extrapolation_bias, const at::Tensor& weight, const at::Tensor& bias,
    const OptionalTensor& mix, const OptionalTensor& mix_bias, const OptionalTensor& mask,
    int64_t cycle, bool keep_masked, std::string_view backend) {
  return scnn_block_on_graph(x, {graph}, extrapolation, extrapolation_bias, weight, bias, mix,
                             mix_bias, mask, cycle, keep_masked, backend);
}

}  // namespace torch_ginar
