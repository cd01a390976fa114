#include "csrc/layers/scnn/composition.h"

#include "csrc/ops/formulas.h"

namespace torch_ginar {
namespace {

at::Tensor last_steps(const at::Tensor& tensor, const c10::SymInt& count) {
  const c10::SymInt steps = tensor.sym_size(1);
  return count >= steps ? tensor : tensor.narrow_symint(1, steps - count, count);
}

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
  const c10::SymInt short_period = tails.sym_size(2);
  const at::Tensor taps = weight.narrow_symint(-1, channels, channels * kernels::kExtrapolatedParts)
                              .unflatten_symint(-1, {kernels::kExtrapolatedParts, channels});
  const auto fold = [&](const at::Tensor& maps) {
    const Tensors both = at::einsum("tgkc,khcpi->thgpki", {taps, maps}).flatten(-2).unbind();
    return at::constant_pad_nd(both[0], {0, 0, 0, 0, 0, 0, 1, -1}) + both[1];
  };
  // The layer's input is not extended, but the first future step sees the history's last.
  const at::Tensor matrix =
      at::constant_pad_nd_symint(fold(extrapolation.unflatten_symint(-1, {short_period, channels})),
                                 {channels, 0}) +
      at::constant_pad_nd_symint(weight[0].unsqueeze(1).unsqueeze(0),
                                 {0, 0, short_period - 1, 0, 0, 0, 0, horizon - 1});
  const at::Tensor bias = fold(extrapolation_bias.unsqueeze(-1).unsqueeze(-1)).sum(-1).flatten();
  return at::linear(tails.flatten(2), matrix.flatten(2).flatten(0, 1), bias)
      .unflatten_symint(-1, {horizon, channels * 2});
}

}  // namespace

at::Tensor by_phase(const at::Tensor& periodic, const c10::SymInt& first,
                    const c10::SymInt& count) {
  // Not index_select: on CUDA its backward pass adds with atomics, in no fixed order.
  const c10::SymInt cycle = periodic.sym_size(1);
  const c10::SymInt phase = first % cycle;
  const c10::SymInt cycles = (phase + count + cycle - 1) / cycle;
  return (cycles > 1 ? periodic.repeat_symint({1, cycles, 1, 1}) : periodic)
      .narrow_symint(1, phase, count);
}

Components::Components(const at::Tensor& x, OptionalTensor mask, const WeightedGraph& graph,
                       int64_t cycle, int64_t short_period, bool tail_only,
                       std::string_view backend)
    : input(x) {
  OptionalTensor entries;
  if (mask) entries = mask->unsqueeze(-1).expand_as(x).contiguous();
  long_term = Component(
      period_norm(x, std::nullopt, entries, 1, false, 1, kernels::kComponentEps, backend));
  seasonal = Component(period_norm(long_term.y, std::nullopt, entries, 1, false, cycle,
                                   kernels::kComponentEps, backend));
  const auto keep = [&](const at::Tensor& tensor, int64_t steps) {
    return tail_only ? last_steps(tensor, steps) : tensor;
  };
  if (tail_only) {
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
      period_norm(seasonal.y, short_period, entries, 1, true, 1, kernels::kComponentEps, backend));
  if (mask) mask = keep(*mask, short_period);
  const at::Tensor residual = keep(short_term.y, short_period);
  spatial = Component(
      graph.edges ? spatial_norm_on_edges(residual, graph.weights, *graph.edges, mask,
                                          kernels::kComponentEps, backend)
                  : spatial_norm(residual, graph.weights, mask, kernels::kComponentEps, backend));
}

Tensors composed_block(const Arguments& arguments, const OptionalEdges& edges) {
  at::Tensor x = arguments.tensor("x");
  const at::Tensor extrapolation = arguments.tensor("extrapolation");
  const at::Tensor weight = arguments.tensor("weight");
  const OptionalTensor mix = arguments.optional("mix");
  const int64_t channels = x.sym_size(3).guard_int(__FILE__, __LINE__);
  const int64_t short_period = extrapolation.sym_size(3).guard_int(__FILE__, __LINE__) / channels;
  OptionalTensor seen;
  if (arguments.optional("mask")) seen = arguments.mask(shape_of(x, 1));
  if (seen && !arguments["keep_masked"].toBool()) x = at::where(seen->unsqueeze(-1), x, 0);

  const Components parts(x, seen, {arguments.tensor("graph"), edges}, arguments["cycle"].toInt(),
                         short_period, !mix, arguments.backend());
  Tensors varying = parts.varying();
  const int64_t varying_columns = kernels::kVaryingParts * channels;
  const at::Tensor varying_weight = weight.slice(-1, 0, varying_columns);
  const at::Tensor periodic =
      periodic_gates(parts, weight.slice(-1, varying_columns), arguments.tensor("bias"));

  at::Tensor history;
  at::Tensor tails;
  if (mix) {
    std::tie(history, tails) =
        scnn_fusion(varying, periodic, varying_weight, *mix, arguments.tensor("mix_bias"),
                    short_period, arguments.backend());
  } else {
    history = x.narrow(1, 0, 0).clone();
    for (at::Tensor& part : varying) part = last_steps(part, short_period).transpose(1, 2);
    tails = at::cat(varying, -1);
  }
  const Tensors gates =
      (by_phase(periodic, x.sym_size(1), extrapolation.sym_size(1)) +
       future_gates(tails, extrapolation, arguments.tensor("extrapolation_bias"), varying_weight)
           .transpose(1, 2))
          .chunk(2, -1);
  return {history, gates[0] * gates[1]};
}

}  // namespace torch_ginar
