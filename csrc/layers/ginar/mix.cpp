#include "csrc/dispatch/operator.h"
#include "csrc/layers/ginar/composition.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/unrounded.h"

namespace torch_ginar {
namespace {

class GinarMix final : public Operator {
 public:
  GinarMix()
      : Operator({.name = "ginar_mix",
                  .call = kernels::kKindOf<kernels::MixForward>,
                  .inputs = "Tensor x, Tensor weight, Tensor score, Tensor source, Tensor target, "
                            "Tensor conv_weight, Tensor conv_bias, Tensor? adjacency=None, "
                            "Tensor? mask=None",
                  .options = "float negative_slope=0.01, bool replace_missing=False, "
                             "bool keep_masked=False",
                  .outputs = {"restored", "fixed", "adaptive"},
                  .has_statistics = true,
                  .saved_outputs = {"restored", "adaptive"},
                  .costly_gradient = "adjacency"}) {}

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
    const OptionalTensor adjacency = arguments.optional("adjacency");
    const auto [restored, fixed, adaptive] = ginar::composed_mix(
        arguments.tensor("x"), arguments.optional("mask"), adjacency,
        {.weight = arguments.tensor("weight"),
         .score = arguments.tensor("score"),
         .source = arguments.tensor("source"),
         .target = arguments.tensor("target")},
        {.weight = arguments.tensor("conv_weight"), .bias = arguments.tensor("conv_bias")},
        {.negative_slope = arguments["negative_slope"].toDouble(),
         .replace_missing = arguments["replace_missing"].toBool(),
         .keep_masked = arguments["keep_masked"].toBool()},
        arguments.backend());
    return {restored, adjacency ? fixed : fixed.clone(), adaptive};  // outputs may not alias
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    const SavedResults saved(results["statistics"], results["adaptive"]);
    session.run(kernels::MixForward{.in = inputs(session, arguments),
                                    .restored = session.write(results["restored"]),
                                    .fixed = session.write(results["fixed"]),
                                    .adaptive = session.write(results["adaptive"]),
                                    .unrounded_adaptive = session.write(saved.unrounded_copy),
                                    .statistics = session.write(saved.statistics)});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    const SavedResults saved(arguments.tensor("statistics"), arguments.tensor("adaptive"));
    session.run(
        kernels::MixBackward{.in = inputs(session, arguments),
                             .adaptive = session.read(saved.wide_out),
                             .statistics = session.read(saved.statistics),
                             .grad_restored = session.read(arguments.tensor("grad_restored")),
                             .grad_fixed = session.read(arguments.tensor("grad_fixed")),
                             .grad_adaptive = session.read(arguments.tensor("grad_adaptive")),
                             .grad_x = session.write(gradients["x"]),
                             .grad_weight = session.write(gradients["weight"]),
                             .grad_score = session.write(gradients["score"]),
                             .grad_source = session.write(gradients["source"]),
                             .grad_target = session.write(gradients["target"]),
                             .grad_conv_weight = session.write(gradients["conv_weight"]),
                             .grad_conv_bias = session.write(gradients["conv_bias"])});
    const at::Tensor& grad_adjacency = gradients["adjacency"];
    if (!grad_adjacency.defined()) return;
    const OptionalTensor grad_fixed = arguments.optional("grad_fixed");
    grad_fixed ? grad_adjacency.copy_(ginar::adjacency_gradient(
                     arguments.tensor("adjacency"), arguments.tensor("restored"), *grad_fixed))
               : grad_adjacency.zero_();
  }

 private:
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
            .weight = session.read(arguments.tensor("weight")),
            .score = session.read(arguments.tensor("score")),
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
