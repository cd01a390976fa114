// The SCNN of Deng et al. (TKDE 2024), as its authors' code computes it. Features are [T, B, N, C],
// so that a run of steps lies in one piece.
#include "csrc/dispatch/arguments.h"
#include "csrc/layers/published/functional.h"
#include "kernels/calls.h"

namespace torch_ginar::functional {
namespace {

// Each variance gets the first. The second is added only where it divides.
constexpr double kVarianceEps = 1e-5, kQuotientEps = 0.01;
constexpr double kOwnPenalty = 10;  // on a variable's score for itself
constexpr double kBothEps = kVarianceEps + kQuotientEps;

struct Part {
  explicit Part(const Normalised& found) : y(std::get<0>(found)), mean(std::get<1>(found)) {
    const at::Tensor& divisor = std::get<2>(found);
    const at::Tensor variance =
        at::addcmul(at::full({}, -kQuotientEps, divisor.options()), divisor, divisor);
    const bool may_cancel = at::isReducedFloatingType(variance.scalar_type());
    std = (may_cancel ? variance.clamp_min(kVarianceEps) : variance).sqrt();
  }

  at::Tensor y, mean, std;
};

at::Tensor final_steps(const at::Tensor& steps, int64_t count) {
  return steps.sym_size(0) == count ? steps : steps.slice(0, -count);
}

class PublishedLayer {
 public:
  PublishedLayer(const at::Tensor& x, NamedParameters parameters, int64_t steps, int64_t cycle,
                 std::string_view backend)
      : own_(std::move(parameters)),
        backend_(backend),
        steps_(steps),
        cycle_(cycle),
        short_period_(own_["residual_extrapolate_1.regreesor.weight"].sym_size(3).guard_int(
            __FILE__, __LINE__)),
        taps_(own_["conv_1.weight"].sym_size(3).guard_int(__FILE__, __LINE__)),
        x_(x),
        long_term_(period_norm(x, std::nullopt, {}, 0, false, 1, kBothEps, backend)),
        seasonal_(period_norm(long_term_.y, std::nullopt, {}, 0, false, cycle, kBothEps, backend)) {
    const at::Tensor& embedding = own_["spatial_norm.node_embedding"];
    const at::Tensor scores =
        embedding.mm(embedding.t()) -
        kOwnPenalty * at::eye_symint(embedding.sym_size(0), embedding.options());
    graph_ = local_softmax(scores, {}, -1, {}, backend);
    // Both convolutions as one matrix, with rows for each tap and columns for each of 13 parts.
    const Tensors of = at::cat({own_["conv_1.weight"], own_["conv_2.weight"]})
                           .squeeze(2)
                           .permute({2, 0, 1})
                           .flatten(0, 1)
                           .chunk(13, -1);
    varying_weight_ =
        at::cat({of[0], of[1], of[4], of[7], of[10], of[8], of[9], of[11], of[12]}, -1);
    periodic_ =
        at::linear(at::cat({long_term_.mean, long_term_.std}, -1), at::cat({of[2], of[3]}, -1)) +
        at::linear(at::cat({seasonal_.mean, seasonal_.std}, -1), at::cat({of[5], of[6]}, -1));
  }

  // What the layer adds to its input.
  [[nodiscard]] at::Tensor history() const {
    return mapped("residual_conv", fused(at::cat(varying_parts(steps_), -1), 0, steps_));
  }

  // [horizon, B, N, C]
  [[nodiscard]] at::Tensor future(int64_t horizon) const {
    const int64_t kept = std::min(steps_, std::max(short_period_, taps_ - 1));
    Tensors parts = varying_parts(kept);
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool is_residual = i >= 1 && i <= 4;
      parts[i] =
          at::cat({parts[i], is_residual ? extrapolated(parts[i], i, horizon)
                                         : parts[i].slice(0, -1).expand({horizon, -1, -1, -1})});
    }
    return mapped("skip_conv",
                  fused(at::cat(parts, -1), steps_ - kept, kept + horizon).slice(0, kept));
  }

 private:
  // The last steps of the input, the four residuals, and the short-term and spatial statistics.
  [[nodiscard]] Tensors varying_parts(int64_t kept) const {
    // The first steps share the first full window. With the rest of that window put before them,
    // each of their sliding windows holds exactly its steps.
    const int64_t borrowed = std::max<int64_t>(short_period_ - 1 - (steps_ - kept), 0);
    const at::Tensor series =
        borrowed > 0
            ? at::cat({seasonal_.y.slice(0, short_period_ - borrowed, short_period_), seasonal_.y})
            : final_steps(seasonal_.y, kept + short_period_ - 1);
    const Part short_term(period_norm(series, short_period_, {}, 0, true, 1, kBothEps, backend_));
    const at::Tensor residual = final_steps(short_term.y, kept);
    const Part spatial(spatial_norm(residual, graph_, {}, kBothEps, backend_));
    Tensors parts{x_,         long_term_.y,    seasonal_.y,    residual,
                  spatial.y,  short_term.mean, short_term.std, spatial.mean,
                  spatial.std};
    for (at::Tensor& part : parts) part = final_steps(part, kept);
    return parts;
  }

  [[nodiscard]] at::Tensor extrapolated(const at::Tensor& residual, size_t number,
                                        int64_t horizon) const {
    const at::Tensor recent = final_steps(residual, short_period_).movedim(0, -1).flatten(-2);
    return mapped("residual_extrapolate_" + std::to_string(number) + ".regreesor", recent)
        .unflatten(-1, {horizon, -1})
        .movedim(-2, 0);
  }

  // The causal convolutions and their gating, for `count` steps from `first` on.
  [[nodiscard]] at::Tensor fused(const at::Tensor& varying, int64_t first, int64_t count) const {
    const int64_t phase = first % cycle_;
    const at::Tensor periodic =
        periodic_.repeat({kernels::ceil_div(phase + count, cycle_), 1, 1, 1})
            .narrow(0, phase, count);
    const Tensors by_tap = (at::linear(varying, varying_weight_) + periodic).chunk(taps_, -1);
    at::Tensor gates = at::cat({own_["conv_1.bias"], own_["conv_2.bias"]}) + by_tap.back();
    for (int64_t lag = 1; lag < std::min(taps_, count); ++lag)
      gates = gates + at::constant_pad_nd(by_tap[taps_ - 1 - lag], {0, 0, 0, 0, 0, 0, lag, -lag});
    const Tensors halves = gates.chunk(2, -1);
    return halves[0].tanh() * halves[1].sigmoid();
  }

  [[nodiscard]] at::Tensor mapped(const std::string& name, const at::Tensor& x) const {
    return at::linear(x, own_[name + ".weight"].flatten(1), own_[name + ".bias"]);
  }

  NamedParameters own_;
  std::string_view backend_;
  int64_t steps_, cycle_, short_period_, taps_;
  at::Tensor x_;
  Part long_term_, seasonal_;
  at::Tensor graph_, varying_weight_;
  at::Tensor periodic_;  // what the long-term and seasonal statistics give each tap, by phase
};

}  // namespace

at::Tensor published_scnn(const at::Tensor& x, at::TensorList parameters,
                          const std::vector<std::string>& names, int64_t input_len, int64_t cycle,
                          int64_t layers, std::string_view backend) {
  const NamedParameters model{&names, parameters};
  const c10::SymInt nodes = model["enc_layers.0.spatial_norm.node_embedding"].sym_size(0);
  TORCH_CHECK(x.dim() == 3 && x.sym_size(1) == input_len && x.sym_size(2) == nodes,
              "published.SCNN: x must be [B, input_len=", input_len, ", num_nodes=", nodes,
              "], got shape ", x.sym_sizes());
  const at::Tensor& output_weight = model["end_conv.weight"];
  check_input("published.SCNN", x, output_weight);
  const auto [y, mean, std] =
      period_norm(x.transpose(0, 1), std::nullopt, {}, 0, false, 1, kVarianceEps, backend);
  at::Tensor hidden =
      at::addcmul(model["start_conv.bias"], y.unsqueeze(-1), model["start_conv.weight"].flatten());
  at::Tensor total;
  for (int64_t index = 0; index < layers; ++index) {
    const PublishedLayer layer(hidden, model.within("enc_layers." + std::to_string(index)),
                               input_len, cycle, backend);
    const at::Tensor future = layer.future(output_weight.sym_size(0).guard_int(__FILE__, __LINE__));
    total = total.defined() ? total + future : future;
    if (index + 1 < layers) hidden = hidden + layer.history();
  }
  const at::Tensor forecast =
      (total * output_weight.mT().unsqueeze(1)).sum(-1) + model["end_conv.bias"].view({-1, 1, 1});
  return at::addcmul(mean, forecast, std).transpose(0, 1).contiguous();
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_published_scnn",
                   "(Tensor x, Tensor[] parameters, str[] names, int input_len, int cycle, int "
                   "layers, str backend) -> Tensor",
                   published_scnn);
}

}  // namespace torch_ginar::functional
