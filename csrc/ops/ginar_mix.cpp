#include "csrc/ops/ginar_mix.h"

#include "csrc/ops/attention_projection.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/operator.h"
#include "csrc/ops/unrounded.h"

namespace torch_ginar {
namespace {

at::Tensor degree_scales(const at::Tensor& adjacency) {
  const at::Tensor degree = adjacency.sum(-1);
  const at::Tensor linked = degree > 0;
  // The gradient of rsqrt cubes its result, which overflows for a small degree.
  return divide_or_zero(linked, at::where(linked, degree, 1).sqrt());
}

class GinarMix final : public Operator {
 public:
  GinarMix()
      : Operator({.name = "ginar_mix",
                  .inputs = "Tensor x, Tensor weight, Tensor score, Tensor source, Tensor target, "
                            "Tensor conv_weight, Tensor conv_bias, Tensor? adjacency=None, "
                            "Tensor? mask=None",
                  .options = "float negative_slope=0.01, bool replace_missing=False, "
                             "bool keep_masked=False",
                  .outputs = {"restored", "fixed", "adaptive"},
                  .has_statistics = true,
                  .saved_outputs = {"restored", "adaptive"},
                  .costly_gradient = "adjacency",
                  .cpu_only = true}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    arguments.require_dims("x", 2, "[..., N, C]");
    arguments.require_dims("source", 2, "[N, G]");
    arguments.require_dims("conv_weight", 2, "[E, C]");
    const at::Tensor x = arguments.tensor("x");
    const c10::SymInt nodes = x.sym_size(-2);
    const c10::SymInt channels = x.sym_size(-1);
    const c10::SymInt rank = arguments.tensor("source").sym_size(1);
    const c10::SymInt features = arguments.tensor("conv_weight").sym_size(0);
    arguments.require_shape("weight", {channels, channels});
    arguments.require_shape("score", {2, channels});
    arguments.require_shape("source", {nodes, rank});
    arguments.require_shape("target", {rank, nodes});
    arguments.require_shape("conv_weight", {features, channels});
    arguments.require_shape("conv_bias", {nodes, features});
    arguments.require_shape("adjacency", {nodes, nodes});
    arguments.require_mask(shape_of(x, 1));
    std::ignore = arguments.non_negative("negative_slope");
    return {shape_of(x), shape_of(x), shape_of(x),
            shape_of(x, 2, {channels + 4 + unrounded_rows(x, channels), nodes})};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const std::string_view backend = arguments.backend();
    const at::Tensor x = arguments.tensor("x");
    const OptionalTensor mask = arguments.optional("mask");
    const OptionalTensor adjacency = arguments.optional("adjacency");
    const at::Tensor attended = interposition_attention(
        x, arguments.tensor("weight"), arguments.tensor("score"),
        learned_graph(arguments.tensor("source"), arguments.tensor("target"), backend), mask,
        arguments["negative_slope"].toDouble(), backend);
    const at::Tensor restored =
        ginar_restore(x, attended, mask, arguments["replace_missing"].toBool(),
                      arguments["keep_masked"].toBool());
    const at::Tensor embedding = node_linear(restored, arguments.tensor("conv_weight"),
                                             arguments.tensor("conv_bias"), backend);
    // matmul would round differently with and without gradients, as it picks its method by them.
    const at::Tensor fixed =
        adjacency ? at::linear(restored.mT().contiguous(), propagation_matrix(*adjacency)).mT()
                  : restored.clone();
    return {restored, fixed, adaptive_graph_conv(restored, embedding, backend)};
  }

  void forward(Session& session, const Arguments& arguments,
               const Tensors& results) const override {
    const SavedResults saved(results[3], results[2]);
    session.run(kernels::MixForward{.in = inputs(session, arguments),
                                    .restored = session.write(results[0]),
                                    .fixed = session.write(results[1]),
                                    .adaptive = session.write(results[2]),
                                    .unrounded_adaptive = session.write(saved.unrounded_copy),
                                    .statistics = session.write(saved.statistics)});
  }

  void backward(Session& session, const Arguments& arguments,
                const Tensors& gradients) const override {
    const AttentionProjection projection(arguments);
    const at::Tensor grad_projection = projection.empty_gradient();
    const SavedResults saved(arguments.tensor("statistics"), arguments.tensor("adaptive"));
    session.run(
        kernels::MixBackward{.in = inputs(session, arguments),
                             .adaptive = session.read(saved.wide_out),
                             .statistics = session.read(saved.statistics),
                             .grad_restored = session.read(arguments.tensor("grad_restored")),
                             .grad_fixed = session.read(arguments.tensor("grad_fixed")),
                             .grad_adaptive = session.read(arguments.tensor("grad_adaptive")),
                             .grad_x = session.write(gradients[0]),
                             .grad_projection = session.write(grad_projection),
                             .grad_source = session.write(gradients[3]),
                             .grad_target = session.write(gradients[4]),
                             .grad_conv_weight = session.write(gradients[5]),
                             .grad_conv_bias = session.write(gradients[6])});
    projection.send_back(grad_projection, gradients[1], gradients[2]);
    if (gradients[7].defined()) gradients[7].copy_(grad_adjacency(arguments));
  }

 private:
  // Rarely wanted, and a dense product whatever the graph.
  static at::Tensor grad_adjacency(const Arguments& arguments) {
    const auto wide = [&](const char* name) {
      const at::Tensor tensor = arguments.tensor(name);
      return tensor.to(at::toOpMathType(tensor.scalar_type()));
    };
    const at::Tensor adjacency = wide("adjacency");
    if (!arguments.optional("grad_fixed")) return at::zeros_like(adjacency);
    const auto by_node = [&](const char* name) { return wide(name).movedim(-2, 0).flatten(1); };
    const at::Tensor scales = degree_scales(adjacency);
    const at::Tensor direct =
        scales.unsqueeze(-1) * by_node("grad_fixed").mm(by_node("restored").t()) * scales;
    const at::Tensor shares = direct * adjacency;
    return direct - ((shares.sum(0) + shares.sum(1)) * scales * scales / 2).unsqueeze(-1);
  }

  static kernels::MixInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    return {.samples = x.numel() / (x.size(-2) * x.size(-1)),
            .nodes = x.size(-2),
            .channels = x.size(-1),
            .rank = arguments.tensor("source").size(1),
            .features = arguments.tensor("conv_weight").size(0),
            .negative_slope = arguments["negative_slope"].toDouble(),
            .replace_missing = arguments["replace_missing"].toBool(),
            .keep_masked = arguments["keep_masked"].toBool(),
            .x = session.read(x),
            .projection = session.read(AttentionProjection(arguments).matrix()),
            .source = session.read(arguments.tensor("source")),
            .target = session.read(arguments.tensor("target")),
            .conv_weight = session.read(arguments.tensor("conv_weight")),
            .conv_bias = session.read(arguments.tensor("conv_bias")),
            .adjacency = session.read(arguments.tensor("adjacency")),
            .mask = session.read(arguments.mask(shape_of(x, 1)))};
  }
};

const c10::OperatorHandle kGinarMix = register_operator(std::make_unique<GinarMix>());

}  // namespace

at::Tensor learned_graph(const at::Tensor& source, const at::Tensor& target,
                         std::string_view backend) {
  const at::Tensor scores = source.mm(target).to(source.scalar_type()).relu_();
  return at::eye_symint(source.sym_size(0), source.options())
      .add_(local_softmax(scores, {}, -1, {}, backend));
}

at::Tensor propagation_matrix(const at::Tensor& adjacency) {
  const at::Tensor scales = degree_scales(adjacency);
  at::Tensor matrix = scales.unsqueeze(-1) * adjacency * scales;
  matrix.diagonal().add_(1);
  return matrix;
}

at::Tensor ginar_restore(const at::Tensor& x, const at::Tensor& attended,
                         const OptionalTensor& mask, bool replace_missing, bool keep_masked) {
  if (!mask) return x + attended;
  const at::Tensor rows = mask->unsqueeze(-1);
  if (replace_missing) return at::where(rows, x, attended);
  return (keep_masked ? x : at::where(rows, x, 0)) + attended;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> ginar_mix(
    const at::Tensor& x, const at::Tensor& weight, const at::Tensor& score,
    const at::Tensor& source, const at::Tensor& target, const at::Tensor& conv_weight,
    const at::Tensor& conv_bias, const OptionalTensor& adjacency, const OptionalTensor& mask,
    double negative_slope, bool replace_missing, bool keep_masked, std::string_view backend) {
  const Tensors results =
      call_operator(kGinarMix, {x, weight, score, source, target, conv_weight, conv_bias, adjacency,
                                mask, negative_slope, replace_missing, keep_masked, backend});
  return {results[0], results[1], results[2]};
}

}  // namespace torch_ginar
