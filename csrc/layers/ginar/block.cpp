#include "csrc/layers/ginar/block.h"

#include "csrc/backends/kept_tensor.h"
#include "csrc/dispatch/operator.h"

namespace torch_ginar::ginar {
namespace {

class GinarBlock final : public Operator {
 public:
  GinarBlock()
      : Operator({.name = "_ginar_block",
                  .call = kernels::kKindOf<kernels::GinarForward>,
                  .inputs = "Tensor x, Tensor attention_weight, Tensor score, Tensor source, "
                            "Tensor target, Tensor conv_weight, Tensor embedding, "
                            "Tensor embedding_weight, Tensor conv_bias, Tensor weight, "
                            "Tensor bias, Tensor norm_weight, Tensor norm_bias, "
                            "Tensor? adjacency=None, Tensor? state=None, Tensor? mask=None, "
                            "Tensor? dropout_mask=None",
                  .options = "float negative_slope=0.01, bool replace_missing=False, "
                             "bool keep_masked=False, float dropout_scale=1., "
                             "str gate=\"sigmoid\", float eps=1e-05",
                  .outputs = {"hidden", "final_state"},
                  .has_statistics = true,
                  .costly_gradient = "adjacency"}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    arguments.require(x.dim() == 4, "x must be [B, T, N, C], got shape ", x.sym_sizes());
    arguments.require_dims("source", 2, "[N, G]");
    arguments.require_dims("conv_weight", 2, "[E, C]");
    arguments.require_dims("embedding", 2, "[N, G]");
    const c10::SymInt nodes = x.sym_size(2);
    const c10::SymInt channels = x.sym_size(3);
    const c10::SymInt rank = arguments.tensor("source").sym_size(1);
    const c10::SymInt features = arguments.tensor("conv_weight").sym_size(0);
    const c10::SymInt embedding_size = arguments.tensor("embedding").sym_size(1);
    const Shape state{x.sym_size(0), nodes, channels};
    arguments.require_shape("attention_weight", {channels, channels});
    arguments.require_shape("score", {2, channels});
    arguments.require_shape("source", {nodes, rank});
    arguments.require_shape("target", {rank, nodes});
    arguments.require_shape("conv_weight", {features, channels});
    arguments.require_shape("embedding", {nodes, embedding_size});
    arguments.require_shape("embedding_weight", {features, embedding_size});
    arguments.require_shape("conv_bias", {features});
    arguments.require_shape("weight", {channels * 3, channels * 2});
    for (const char* name : {"bias", "norm_weight", "norm_bias"})
      arguments.require_shape(name, {channels * 3});
    arguments.require_shape("adjacency", {nodes, nodes});
    arguments.require_shape("state", state);
    arguments.require_mask(shape_of(x, 1));
    arguments.require_shape("dropout_mask", x.sym_sizes());
    for (const char* name : {"negative_slope", "eps"}) std::ignore = arguments.non_negative(name);
    const std::string_view gate = arguments["gate"].toStringView();
    arguments.require(gate == "sigmoid" || gate == "gelu",
                      "gate must be 'sigmoid' or 'gelu', got '", gate, "'");
    return {shape_of(x), state, {statistics_layout(arguments).size}};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const CellOperands operands = cell_operands(
        arguments.tensor("x"), arguments.optional("mask"), arguments.optional("adjacency"),
        {.weight = arguments.tensor("attention_weight"),
         .score = arguments.tensor("score"),
         .source = arguments.tensor("source"),
         .target = arguments.tensor("target")},
        embedding_map(arguments.tensor("conv_weight"), arguments.tensor("embedding"),
                      arguments.tensor("embedding_weight"), arguments.tensor("conv_bias")),
        {.negative_slope = arguments["negative_slope"].toDouble(),
         .replace_missing = arguments["replace_missing"].toBool(),
         .keep_masked = arguments["keep_masked"].toBool(),
         .dropout_mask = arguments.optional("dropout_mask"),
         .dropout_scale = arguments["dropout_scale"].toDouble()},
        arguments.backend());
    const auto [hidden, state] = gate_and_scan(operands, arguments.optional("state"),
                                               {.weight = arguments.tensor("weight"),
                                                .bias = arguments.tensor("bias"),
                                                .norm_weight = arguments.tensor("norm_weight"),
                                                .norm_bias = arguments.tensor("norm_bias")},
                                               arguments["gate"].toStringView(),
                                               arguments["eps"].toDouble(), arguments.backend());
    return {hidden, state};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::GinarForward{.in = inputs(session, arguments),
                                      .hidden = session.write(results["hidden"]),
                                      .final_state = session.write(results["final_state"]),
                                      .statistics = session.write(results["statistics"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor statistics = arguments.tensor("statistics");
    at::Tensor grad_joined;
    if (gradients["adjacency"].defined())
      grad_joined = statistics.new_empty_symint(shape_of(x, 1, {2, x.sym_size(3)}));
    session.run(kernels::GinarBackward{
        .in = inputs(session, arguments),
        .statistics = session.read(statistics),
        .grad_hidden = session.read(arguments.tensor("grad_hidden")),
        .grad_final_state = session.read(arguments.tensor("grad_final_state")),
        .grad_joined = session.write(grad_joined),
        .grad_x = session.write(gradients["x"]),
        .grad_attention_weight = session.write(gradients["attention_weight"]),
        .grad_score = session.write(gradients["score"]),
        .grad_source = session.write(gradients["source"]),
        .grad_target = session.write(gradients["target"]),
        .grad_conv_weight = session.write(gradients["conv_weight"]),
        .grad_embedding = session.write(gradients["embedding"]),
        .grad_embedding_weight = session.write(gradients["embedding_weight"]),
        .grad_embedding_bias = session.write(gradients["conv_bias"]),
        .grad_weight = session.write(gradients["weight"]),
        .grad_bias = session.write(gradients["bias"]),
        .grad_norm_weight = session.write(gradients["norm_weight"]),
        .grad_norm_bias = session.write(gradients["norm_bias"]),
        .grad_state = session.write(gradients["state"])});
    if (!grad_joined.defined()) return;
    KeptTensor::fetch(statistics);
    const at::Tensor restored =
        statistics.narrow_symint(0, statistics_layout(arguments).restored, x.sym_numel());
    gradients["adjacency"].copy_(adjacency_gradient(
        arguments.tensor("adjacency"), restored.reshape_as(x), grad_joined.select(3, 0)));
  }

 private:
  static kernels::GinarStatistics<c10::SymInt> statistics_layout(const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {x.sym_size(0) * x.sym_size(1) * x.sym_size(2), x.sym_size(2), x.sym_size(3),
            arguments.tensor("conv_weight").sym_size(0), arguments.tensor("adjacency").defined()};
  }

  static kernels::GinarInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    const auto read = [&](const char* name) { return session.read(arguments.tensor(name)); };
    return {.mix = {.samples = x.size(0) * x.size(1),
                    .nodes = x.size(2),
                    .channels = x.size(3),
                    .rank = arguments.tensor("source").size(1),
                    .features = arguments.tensor("conv_weight").size(0),
                    .negative_slope = arguments["negative_slope"].toDouble(),
                    .replace_missing = arguments["replace_missing"].toBool(),
                    .keep_masked = arguments["keep_masked"].toBool(),
                    .x = read("x"),
                    .weight = read("attention_weight"),
                    .score = read("score"),
                    .source = read("source"),
                    .target = read("target"),
                    .conv_weight = read("conv_weight"),
                    .conv_bias = nullptr,
                    .adjacency = read("adjacency"),
                    .mask = session.read(arguments.mask(shape_of(x, 1)))},
            .cell = {.batch = x.size(0),
                     .steps = x.size(1),
                     .nodes = x.size(2),
                     .channels = x.size(3),
                     .eps = arguments["eps"].toDouble(),
                     .x = nullptr,
                     .fixed = nullptr,
                     .adaptive = nullptr,
                     .weight = read("weight"),
                     .bias = read("bias"),
                     .norm_weight = read("norm_weight"),
                     .norm_bias = read("norm_bias"),
                     .state = read("state")},
            .embedding_size = arguments.tensor("embedding").size(1),
            .is_gelu = arguments["gate"].toStringView() == "gelu",
            .dropout_scale = arguments["dropout_scale"].toDouble(),
            .embedding = read("embedding"),
            .embedding_weight = read("embedding_weight"),
            .embedding_bias = read("conv_bias"),
            .dropout_mask = read("dropout_mask")};
  }
};

const c10::OperatorHandle kGinarBlock = register_operator(std::make_unique<GinarBlock>());

}  // namespace

std::tuple<at::Tensor, at::Tensor> block(const at::Tensor& x, const OptionalTensor& mask,
                                         const OptionalTensor& state,
                                         const OptionalTensor& adjacency, const Layer& layer,
                                         std::string_view backend) {
  const auto& [attention, conv, cell, options, gate] = layer;
  // clang-format off
  const Tensors results = call_operator(kGinarBlock, {
      x, attention.weight, attention.score, attention.source, attention.target,
      conv.weight, conv.embedding, conv.embedding_weight, conv.bias,
      cell.weight, cell.bias, cell.norm_weight, cell.norm_bias,
      adjacency, state, mask, options.dropout_mask,
      options.negative_slope, options.replace_missing, options.keep_masked, options.dropout_scale,
      gate, kLayerNormEps, backend});
  // clang-format on
  return {results[0], results[1]};
}

}  // namespace torch_ginar::ginar
