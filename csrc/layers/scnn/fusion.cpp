// The history's convolution in the composed SCNN layer. No backend has a kernel for it alone.
#include <array>

#include "csrc/dispatch/operator.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

constexpr std::array<const char*, kernels::kVaryingParts> kPartNames = {
    "x",          "long_y",    "seasonal_y",   "short_y",    "spatial_y",
    "short_mean", "short_std", "spatial_mean", "spatial_std"};

class ScnnFusion final : public Operator {
 public:
  ScnnFusion()
      : Operator({.name = "scnn_fusion",
                  .inputs = declared_parts() +
                            "Tensor periodic, Tensor weight, Tensor mix, Tensor mix_bias",
                  .options = "int recent=1",
                  .outputs = {"out", "tails"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor x = arguments.tensor("x");
    const at::Tensor periodic = arguments.tensor("periodic");
    arguments.require(x.dim() == 4, "x must be [B, T, N, C], got shape ", x.sym_sizes());
    arguments.require(periodic.dim() == 4 && periodic.sym_size(1) > 0,
                      "periodic must be [B, cycle >= 1, N, 2C], got shape ", periodic.sym_sizes());
    const c10::SymInt channels = x.sym_size(3);
    for (const char* name : kPartNames) arguments.require_shape(name, x.sym_sizes());
    arguments.require_shape("periodic",
                            {x.sym_size(0), periodic.sym_size(1), x.sym_size(2), channels * 2});
    arguments.require_shape("weight", {2, channels * 2, channels * kernels::kVaryingParts});
    arguments.require_shape("mix", {channels, channels});
    arguments.require_shape("mix_bias", {channels});
    const int64_t recent = arguments["recent"].toInt();
    arguments.require(recent >= 0 && x.sym_size(1) >= recent && (recent > 0 || x.sym_size(1) == 0),
                      "recent must be between 1 and T, got ", recent);
    return {shape_of(x), {x.sym_size(0), x.sym_size(2), recent, channels * kernels::kVaryingParts}};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    Tensors parts;
    for (const char* name : kPartNames) parts.push_back(arguments.tensor(name));
    const at::Tensor periodic = arguments.tensor("periodic");
    const c10::SymInt steps = parts[0].sym_size(1);
    const c10::SymInt channels = parts[0].sym_size(3);
    const at::Tensor joined = at::cat(parts, -1);
    const int64_t recent = arguments["recent"].toInt();
    const Tensors taps = at::linear(joined, arguments.tensor("weight").flatten(0, 1))
                             .unflatten_symint(-1, {2, channels * 2})
                             .unbind(-2);
    const c10::SymInt cycles = steps / periodic.sym_size(1) + 1;
    const Tensors gates =
        (at::constant_pad_nd(taps[0], {0, 0, 0, 0, 1, 0}).narrow_symint(1, 0, steps) + taps[1] +
         periodic.repeat_symint({1, cycles, 1, 1}).narrow_symint(1, 0, steps))
            .unflatten_symint(-1, {2, channels})
            .unbind(-2);
    return {parts[0] + at::linear(gates[0] * gates[1], arguments.tensor("mix"),
                                  arguments.tensor("mix_bias")),
            joined.narrow_symint(1, steps - recent, recent).transpose(1, 2)};
  }

 private:
  static std::string declared_parts() {
    std::string text;
    for (const char* name : kPartNames) text += "Tensor " + std::string(name) + ", ";
    return text;
  }
};

const c10::OperatorHandle kScnnFusion = register_operator(std::make_unique<ScnnFusion>());

}  // namespace

std::tuple<at::Tensor, at::Tensor> scnn_fusion(at::TensorList parts, const at::Tensor& periodic,
                                               const at::Tensor& weight, const at::Tensor& mix,
                                               const at::Tensor& mix_bias, int64_t recent,
                                               std::string_view backend) {
  TORCH_CHECK(parts.size() == kPartNames.size(), "scnn_fusion: parts must hold ", kPartNames.size(),
              " tensors, got ", parts.size());
  torch::jit::Stack stack(parts.begin(), parts.end());
  torch::jit::push(stack, periodic, weight, mix, mix_bias, recent, backend);
  const Tensors results = call_operator(kScnnFusion, std::move(stack));
  return {results[0], results[1]};
}

}  // namespace torch_ginar
