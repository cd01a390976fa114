#include "csrc/ops/formulas.h"
#include "csrc/ops/operator.h"
#include "csrc/ops/scnn_components.h"

namespace torch_ginar {
namespace {

class ScnnBlock final : public Operator {
 public:
  ScnnBlock()
      : Operator({.name = "scnn_block",
                  .inputs =
                      "Tensor x, Tensor graph, Tensor extrapolation, Tensor extrapolation_bias, "
                      "Tensor weight, Tensor bias, Tensor? mix=None, Tensor? mix_bias=None, "
                      "Tensor? mask=None",
                  .options = "int cycle=1, bool keep_masked=False",
                  .outputs = {"history", "future"},
                  .has_statistics = true,
                  .costly_gradient = "graph",
                  .cpu_only = true}) {}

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
    const c10::SymInt recent = maps.sym_size(3) / channels;
    arguments.require_shape("graph", {nodes, nodes});
    arguments.require_shape("extrapolation",
                            {kExtrapolatedParts, horizon, channels, recent * channels});
    arguments.require_shape("extrapolation_bias", {kExtrapolatedParts, horizon, channels});
    arguments.require_shape("weight",
                            {2, channels * 2, channels * (kernels::kFusionParts + kPeriodicParts)});
    arguments.require_shape("bias", {channels * 2});
    arguments.require_shape("mix", {channels, channels});
    arguments.require_shape("mix_bias", {channels});
    const bool mixes = arguments.tensor("mix").defined();
    arguments.require(mixes == arguments.tensor("mix_bias").defined(),
                      "mix and mix_bias must be given together");
    arguments.require_mask(shape_of(x, 1));
    const int64_t cycle = arguments["cycle"].toInt();
    arguments.require(cycle >= 1 && steps >= cycle, "cycle must be between 1 and T=", steps,
                      ", got ", cycle);
    return {{x.sym_size(0), mixes ? steps : 0, nodes, channels},
            {x.sym_size(0), horizon, nodes, channels},
            {x.sym_size(0), (nodes + kernels::kSeriesGroup - 1) / kernels::kSeriesGroup,
             kernels::block_statistics_rows(mixes ? steps : recent, recent, horizon, channels),
             kernels::kSeriesGroup}};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    return composed_block(arguments);
  }

  void forward(Session& session, const Arguments& arguments,
               const Tensors& results) const override {
    session.run(kernels::BlockForward{.in = inputs(session, arguments),
                                      .history = session.write(results[0]),
                                      .future = session.write(results[1]),
                                      .statistics = session.write(results[2])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Tensors& gradients) const override {
    const bool mixes = arguments.tensor("mix").defined();
    session.run(kernels::BlockBackward{
        .in = inputs(session, arguments),
        .statistics = session.read(aligned(arguments.tensor("statistics"))),
        .grad_history = mixes ? session.read(arguments.tensor("grad_history")) : nullptr,
        .grad_future = session.read(arguments.tensor("grad_future")),
        .grad_x = session.write(gradients[0]),
        .grad_graph = session.write(gradients[1]),
        .grad_extrapolation = session.write(gradients[2]),
        .grad_extrapolation_bias = session.write(gradients[3]),
        .grad_weight = session.write(gradients[4]),
        .grad_bias = session.write(gradients[5]),
        .grad_mix = session.write(gradients[6]),
        .grad_mix_bias = session.write(gradients[7])});
  }

 private:
  // Hooks on saved tensors may hand them back at any address.
  static at::Tensor aligned(const at::Tensor& tensor) {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    return address % 64 == 0 ? tensor : tensor.clone();
  }

  static kernels::BlockInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor extrapolation = arguments.tensor("extrapolation");
    return {.batch = x.size(0),
            .steps = x.size(1),
            .nodes = x.size(2),
            .channels = x.size(3),
            .cycle = arguments["cycle"].toInt(),
            .recent = extrapolation.size(3) / x.size(3),
            .horizon = extrapolation.size(1),
            .keep_masked = arguments["keep_masked"].toBool(),
            .x = session.read(x),
            .graph = session.read(arguments.tensor("graph")),
            .extrapolation = session.read(extrapolation),
            .extrapolation_bias = session.read(arguments.tensor("extrapolation_bias")),
            .weight = session.read(arguments.tensor("weight")),
            .bias = session.read(arguments.tensor("bias")),
            .mix = session.read(arguments.tensor("mix")),
            .mix_bias = session.read(arguments.tensor("mix_bias")),
            .mask = session.read(arguments.mask(shape_of(x, 1)))};
  }
};

const c10::OperatorHandle kScnnBlock = register_operator(std::make_unique<ScnnBlock>());

}  // namespace

std::tuple<at::Tensor, at::Tensor> scnn_block(
    const at::Tensor& x, const at::Tensor& graph, const at::Tensor& extrapolation,
    const at::Tensor& extrapolation_bias, const at::Tensor& weight, const at::Tensor& bias,
    const OptionalTensor& mix, const OptionalTensor& mix_bias, const OptionalTensor& mask,
    int64_t cycle, bool keep_masked, std::string_view backend) {
  const Tensors results =
      call_operator(kScnnBlock, {x, graph, extrapolation, extrapolation_bias, weight, bias, mix,
                                 mix_bias, mask, cycle, keep_masked, backend});
  return {results[0], results[1]};
}

}  // namespace torch_ginar
