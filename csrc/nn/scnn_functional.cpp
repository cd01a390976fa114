#include "csrc/nn/scnn_functional.h"

#include <numbers>

#include "csrc/ops/arguments.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar::functional {
namespace {

constexpr double kComponentEps = 1e-2;
constexpr double kSmallestScale = 1e-3;  // in window deviations; it keeps the likelihood bounded
constexpr int64_t kWholeSeries = INT32_MAX;
constexpr int64_t kRawParts = 5;  // the layer's input and its four residuals

at::Tensor last_steps(const at::Tensor& tensor, const c10::SymInt& count) {
  const c10::SymInt steps = tensor.sym_size(1);
  return count >= steps ? tensor : tensor.narrow_symint(1, steps - count, count);
}

// Steps [first, first + count) of a [B, cycle, ...] tensor that repeats for ever.
at::Tensor by_phase(const at::Tensor& periodic, const c10::SymInt& first,
                    const c10::SymInt& count) {
  const at::Tensor steps = at::arange(count, periodic.options().dtype(at::kLong)) + first;
  return periodic.index_select(1, steps.remainder(periodic.sym_size(1)));
}

struct Component {
  Component() = default;
  explicit Component(const Normalised& result) { std::tie(y, mean, std) = result; }
  at::Tensor y, mean, std;
};

// The four normalisations in a chain. With `recent`, they keep only the steps that the
// extrapolation reads.
struct Components {
  Components(const at::Tensor& x, OptionalTensor mask, const at::Tensor& graph, int64_t cycle,
             int64_t short_period, bool recent, std::string_view backend)
      : input(x) {
    OptionalTensor entries;
    if (mask) entries = mask->unsqueeze(-1).expand_as(x).contiguous();
    long_term =
        Component(period_norm(x, kWholeSeries, entries, 1, false, 1, kComponentEps, backend));
    seasonal = Component(
        period_norm(long_term.y, kWholeSeries, entries, 1, false, cycle, kComponentEps, backend));
    const auto keep = [&](const at::Tensor& tensor, int64_t steps) {
      return recent ? last_steps(tensor, steps) : tensor;
    };
    if (recent) {
      // Redone from a slice of x: slices of both residuals would each cost a full-size gradient.
      const at::Tensor tail = last_steps(x, 2 * short_period - 1);
      const c10::SymInt steps = tail.sym_size(1);
      const auto at_tail = [&](const at::Tensor& phases) {
        return by_phase(phases, x.sym_size(1) - steps, steps);
      };
      if (entries) entries = last_steps(*entries, steps);
      const at::Tensor seen = entries.value_or(at::Tensor());
      input = tail;
      long_term.y = zero_where_masked((tail - long_term.mean) / long_term.std, seen);
      seasonal.y =
          zero_where_masked((long_term.y - at_tail(seasonal.mean)) / at_tail(seasonal.std), seen);
    }
    short_term = Component(
        period_norm(seasonal.y, short_period, entries, 1, true, 1, kComponentEps, backend));
    if (mask) mask = keep(*mask, short_period);
    spatial = Component(
        spatial_norm(keep(short_term.y, short_period), graph, mask, kComponentEps, backend));
  }

  // In the order of the fusion weight's columns.
  [[nodiscard]] Tensors varying() const {
    return {input,           long_term.y,    seasonal.y,   short_term.y, spatial.y,
            short_term.mean, short_term.std, spatial.mean, spatial.std};
  }

  at::Tensor input;
  Component long_term, seasonal, short_term, spatial;
};

// What the held and the seasonal statistics add to the gates at each phase: [B, cycle, N, 2C].
at::Tensor periodic_gates(const Components& parts, const at::Tensor& weight,
                          const at::Tensor& bias) {
  const Tensors halves = weight.chunk(2, -1);
  const at::Tensor held =
      at::linear(at::cat({parts.long_term.mean, parts.long_term.std}, -1), halves[0].sum(0), bias);
  const at::Tensor seasonal = at::cat({parts.seasonal.mean, parts.seasonal.std}, -1);
  return at::linear(at::cat({seasonal.roll(1, 1), seasonal}, -1), at::cat(halves[1].unbind(), -1)) +
         held;
}

// The extrapolation and the convolution after it are both linear, so they fold into one matrix
// and the extended components are never formed. Returns the gates [B, N, horizon, 2C].
at::Tensor future_gates(const at::Tensor& tails, const at::Tensor& extrapolation,
                        const at::Tensor& extrapolation_bias, const at::Tensor& weight) {
  const c10::SymInt horizon = extrapolation.sym_size(1);
  const c10::SymInt channels = extrapolation.sym_size(2);
  const c10::SymInt recent = tails.sym_size(2);
  const at::Tensor taps = weight.narrow_symint(-1, channels, channels * kExtrapolatedParts)
                              .unflatten_symint(-1, {kExtrapolatedParts, channels});
  const auto fold = [&](const at::Tensor& maps) {
    const Tensors both = at::einsum("tgkc,khcpi->thgpki", {taps, maps}).flatten(-2).unbind();
    return at::constant_pad_nd(both[0], {0, 0, 0, 0, 0, 0, 1, -1}) + both[1];
  };
  // The layer's input is not extended, but the first future step sees the history's last.
  const at::Tensor matrix =
      at::constant_pad_nd_symint(fold(extrapolation.unflatten_symint(-1, {recent, channels})),
                                 {channels, 0}) +
      at::constant_pad_nd_symint(weight[0].unsqueeze(1).unsqueeze(0),
                                 {0, 0, recent - 1, 0, 0, 0, 0, horizon - 1});
  const at::Tensor bias = fold(extrapolation_bias.unsqueeze(-1).unsqueeze(-1)).sum(-1).flatten();
  return at::linear(tails.flatten(2), matrix.flatten(2).flatten(0, 1), bias)
      .unflatten_symint(-1, {horizon, channels * 2});
}

struct Standardised {
  at::Tensor y, seen, mean, std;
};

Standardised standardise(const at::Tensor& x, const OptionalTensor& mask, int64_t nodes,
                         int64_t input_len, double eps, std::string_view backend) {
  TORCH_CHECK(x.dim() == 3 && x.sym_size(1) == input_len && x.sym_size(2) == nodes,
              "SCNN: x must be [B, input_len=", input_len, ", num_nodes=", nodes, "], got shape ",
              x.sym_sizes());
  const at::Tensor seen = observed("SCNN", x, mask);
  const auto [y, mean, std] = period_norm(x, kWholeSeries, seen, 1, false, 1, eps, backend);
  return {y, seen, mean, std};
}

}  // namespace

at::Tensor coevolving_graph(const OptionalTensor& embedding, const at::Tensor& x, int64_t nodes,
                            std::string_view backend) {
  const at::Tensor others = at::eye(nodes, x.options().dtype(at::kBool)).logical_not();
  if (!embedding) return others.to(x.scalar_type());
  return local_softmax(embedding->mm(embedding->t()), others, -1, {}, backend);
}

Normalised spatial_norm_layer(const at::Tensor& x, const OptionalTensor& mask,
                              const OptionalTensor& embedding, int64_t nodes, double eps,
                              std::string_view backend) {
  TORCH_CHECK(x.dim() >= 2 && x.sym_size(-2) == nodes,
              "SpatialNorm: x must be [..., num_nodes=", nodes, ", C], got shape ", x.sym_sizes());
  if (embedding) check_input("SpatialNorm", x, *embedding);
  return spatial_norm(x, coevolving_graph(embedding, x, nodes, backend), mask, eps, backend);
}

TensorPair scnn_layer(const at::Tensor& x, const OptionalTensor& mask,
                      const OptionalTensor& embedding, const at::Tensor& extrapolation,
                      const at::Tensor& extrapolation_bias, const at::Tensor& weight,
                      const at::Tensor& bias, const OptionalTensor& mix,
                      const OptionalTensor& mix_bias, int64_t nodes, int64_t cycle,
                      bool structured_only, bool keep_masked, std::string_view backend) {
  const int64_t channels = extrapolation.sym_size(2).guard_int(__FILE__, __LINE__);
  const int64_t short_period = extrapolation.sym_size(3).guard_int(__FILE__, __LINE__) / channels;
  check_features("SCNNLayer", x, nodes, channels);
  check_input("SCNNLayer", x, weight);
  TORCH_CHECK(x.dim() == 4 && x.sym_size(1) >= std::max(cycle, short_period),
              "SCNNLayer: x must be [B, T, N, C] with T at least cycle=", cycle,
              " and short_period=", short_period, ", got shape ", x.sym_sizes());
  OptionalTensor seen;
  if (mask) seen = checked_mask("SCNNLayer", *mask, shape_of(x, 1), x.device());
  const at::Tensor input = seen && !keep_masked ? at::where(seen->unsqueeze(-1), x, 0) : x;

  const Components parts(input, seen, coevolving_graph(embedding, x, nodes, backend), cycle,
                         short_period, !mix, backend);
  Tensors varying = parts.varying();
  const int64_t varying_columns = kernels::kFusionParts * channels;
  at::Tensor varying_weight = weight.slice(-1, 0, varying_columns);
  if (structured_only) {
    varying_weight = at::constant_pad_nd(varying_weight.slice(-1, kRawParts * channels),
                                         {kRawParts * channels, 0});
  }
  const at::Tensor periodic = periodic_gates(parts, weight.slice(-1, varying_columns), bias);

  at::Tensor history = input;
  at::Tensor tails;
  if (mix && mix_bias) {
    std::tie(history, tails) =
        scnn_fusion(varying, periodic, varying_weight, *mix, *mix_bias, short_period, backend);
  } else {
    for (at::Tensor& part : varying) part = last_steps(part, short_period).transpose(1, 2);
    tails = at::cat(varying, -1);
  }
  const Tensors gates =
      (by_phase(periodic, x.sym_size(1), extrapolation.sym_size(1)) +
       future_gates(tails, extrapolation, extrapolation_bias, varying_weight).transpose(1, 2))
          .chunk(2, -1);
  return {history, gates[0] * gates[1]};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> scnn_encode(
    const at::Tensor& x, const OptionalTensor& mask, const at::Tensor& weight,
    const at::Tensor& bias, int64_t nodes, int64_t input_len, double eps,
    std::string_view backend) {
  check_input("SCNN", x, weight);
  const Standardised window = standardise(x, mask, nodes, input_len, eps, backend);
  // A wholly missing series has no scale of its own; 1 lets the others inform its forecast.
  const at::Tensor std = at::where(window.seen.any(1, /*keepdim=*/true), window.std, 1);
  const at::Tensor features = at::stack({window.y, window.seen.to(window.y.scalar_type())}, -1);
  return {features.matmul(at::stack({weight, bias})), window.seen, window.mean, std};
}

std::vector<at::Tensor> scnn_decode(at::TensorList futures, const at::Tensor& mean,
                                    const at::Tensor& std, const at::Tensor& weight,
                                    const at::Tensor& bias) {
  at::Tensor total = futures[0];
  for (const at::Tensor& future : futures.slice(1)) total = total + future;
  // [B, H, N, C] by [H, C, outputs]
  const Tensors heads =
      (total.matmul(weight.permute({1, 2, 0})) + bias.t().unsqueeze(1)).unbind(-1);
  Tensors outputs{at::addcmul(mean, std, heads[0]).contiguous()};
  if (heads.size() > 1) outputs.push_back(std * (at::softplus(heads[1]) + kSmallestScale));
  return outputs;
}

at::Tensor scnn_errors(const at::Tensor& target, const at::Tensor& mean,
                       const OptionalTensor& scale) {
  TORCH_CHECK(target.sym_sizes() == mean.sym_sizes(), "SCNN: target must have shape ",
              mean.sym_sizes(), ", got ", target.sym_sizes());
  const at::Tensor exists = target.isnan().logical_not();
  const at::Tensor error = at::where(exists, target - mean, 0);
  if (!scale) return error.square();
  const double constant = 0.5 * std::log(2 * std::numbers::pi);
  return at::where(exists, 0.5 * (error / *scale).square() + scale->log() + constant, 0);
}

std::vector<at::Tensor> scnn_decompose(const at::Tensor& x, const OptionalTensor& mask,
                                       const OptionalTensor& embedding, int64_t nodes,
                                       int64_t input_len, int64_t cycle, int64_t short_period,
                                       double eps, std::string_view backend) {
  const Standardised window = standardise(x, mask, nodes, input_len, eps, backend);
  const Components parts(window.y.unsqueeze(-1), window.seen,
                         coevolving_graph(embedding, x, nodes, backend), cycle, short_period, false,
                         backend);
  // Undoing the chain turns each mean into an additive part, scaled by the deviations before it.
  at::Tensor unit = window.std.unsqueeze(-1);
  Tensors added;
  const auto undo = [&](const at::Tensor& mean, const at::Tensor& std) {
    added.push_back((unit * mean).squeeze(-1).expand_as(x));
    unit = unit * std;
  };
  undo(parts.long_term.mean, parts.long_term.std);
  undo(by_phase(parts.seasonal.mean, 0, input_len), by_phase(parts.seasonal.std, 0, input_len));
  undo(parts.short_term.mean, parts.short_term.std);
  undo(parts.spatial.mean, parts.spatial.std);
  added.push_back((unit * parts.spatial.y).squeeze(-1));
  added[0] = added[0] + window.mean;
  return added;
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_spatial_norm_layer",
                   "(Tensor x, Tensor? mask, Tensor? embedding, int nodes, float eps, str backend) "
                   "-> (Tensor, Tensor, Tensor)",
                   spatial_norm_layer);
  define_composite(library, "_scnn_layer",
                   "(Tensor x, Tensor? mask, Tensor? embedding, Tensor extrapolation, "
                   "Tensor extrapolation_bias, Tensor weight, Tensor bias, Tensor? mix, "
                   "Tensor? mix_bias, int nodes, int cycle, bool structured_only, "
                   "bool keep_masked, str backend) -> (Tensor, Tensor)",
                   scnn_layer);
  define_composite(library, "_scnn_encode",
                   "(Tensor x, Tensor? mask, Tensor weight, Tensor bias, int nodes, int input_len, "
                   "float eps, str backend) -> (Tensor, Tensor, Tensor, Tensor)",
                   scnn_encode);
  define_composite(library, "_scnn_decode",
                   "(Tensor[] futures, Tensor mean, Tensor std, Tensor weight, Tensor bias) "
                   "-> Tensor[]",
                   scnn_decode);
  define_composite(library, "_scnn_errors", "(Tensor target, Tensor mean, Tensor? scale) -> Tensor",
                   scnn_errors);
  define_composite(library, "_scnn_decompose",
                   "(Tensor x, Tensor? mask, Tensor? embedding, int nodes, int input_len, "
                   "int cycle, int short_period, float eps, str backend) -> Tensor[]",
                   scnn_decompose);
}

}  // namespace torch_ginar::functional
