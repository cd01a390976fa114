#include "csrc/layers/scnn/functional.h"

#include <cfloat>
#include <numbers>

#include "csrc/dispatch/arguments.h"
#include "csrc/layers/scnn/graph.h"
#include "csrc/ops/formulas.h"

namespace torch_ginar::functional {
namespace {

constexpr double kSmallestScale = 1e-3;  // in window deviations; it keeps the likelihood bounded

struct Standardised {
  at::Tensor y, seen, mean, std;
};

// A window that is constant, to within rounding, has only sqrt(eps) to be divided by. Its y is 0
// or noise, and the gradient through that quotient would swamp all others.
at::Tensor without_stuck_gradients(const at::Tensor& y, const at::Tensor& mean,
                                   const at::Tensor& std, double eps) {
  const double rounding = y.scalar_type() == at::kDouble ? DBL_EPSILON : FLT_EPSILON;
  const at::Tensor least = at::full({}, std::sqrt(eps), std.options()) * (1 + 8 * rounding);
  return at::where(std <= least + mean.abs() * (2 * rounding), y.detach(), y);
}

Standardised standardise(const at::Tensor& x, const OptionalTensor& mask, int64_t nodes,
                         int64_t input_len, double eps, std::string_view backend) {
  TORCH_CHECK(x.dim() == 3 && x.sym_size(1) == input_len && x.sym_size(2) == nodes,
              "SCNN: x must be [B, input_len=", input_len, ", num_nodes=", nodes, "], got shape ",
              x.sym_sizes());
  const at::Tensor seen = observed("SCNN", x, mask);
  const auto [y, mean, std] = period_norm(x, std::nullopt, seen, 1, false, 1, eps, backend);
  return {x.requires_grad() ? without_stuck_gradients(y, mean, std, eps) : y, seen, mean, std};
}

at::Tensor target_errors(const at::Tensor& target, const at::Tensor& mean,
                         const OptionalTensor& scale, bool absolute) {
  TORCH_CHECK(target.sym_sizes() == mean.sym_sizes(), "SCNN: target must have shape ",
              mean.sym_sizes(), ", got ", target.sym_sizes());
  const at::Tensor exists = target.isnan().logical_not();
  const at::Tensor error = at::where(exists, target - mean, 0);
  if (!scale) return absolute ? error.abs() : error.square();
  const double constant = 0.5 * std::log(2 * std::numbers::pi);
  return at::where(exists, 0.5 * (error / *scale).square() + scale->log() + constant, 0);
}

WeightedGraph graph_of(const GraphParameters& given, const at::Tensor& x, int64_t nodes,
                       std::string_view backend) {
  if (given.edge_scores) return {given.edge_scores->exp(), given.edges};
  return {coevolving_graph(given.embedding, x, nodes, backend)};
}

// The dispatcher's forms of a function that takes GraphParameters after x and the mask.
template <auto Function>
struct Forms;

template <class Result, class... Rest,
          Result (*Function)(const at::Tensor&, const OptionalTensor&, const GraphParameters&,
                             Rest...)>
struct Forms<Function> {
  static Result dense(const at::Tensor& x, const OptionalTensor& mask,
                      const OptionalTensor& embedding, Rest... rest) {
    return Function(x, mask, {.embedding = embedding}, rest...);
  }
  static Result on_edges(const at::Tensor& x, const OptionalTensor& mask,
                         const at::Tensor& edge_scores, const at::Tensor& edge_index,
                         const at::Tensor& edge_order, Rest... rest) {
    return Function(
        x, mask,
        {.embedding = {}, .edge_scores = edge_scores, .edges = Edges(edge_index, edge_order)},
        rest...);
  }
};

template <auto Function>
void define_both_forms(torch::Library& library, const std::string& name, const std::string& rest) {
  define_composite(library, name, "(Tensor x, Tensor? mask, Tensor? embedding, " + rest,
                   Forms<Function>::dense);
  define_composite(
      library, name + "_on_edges",
      "(Tensor x, Tensor? mask, Tensor edge_scores, Tensor edge_index, Tensor edge_order, " + rest,
      Forms<Function>::on_edges);
}

}  // namespace

TensorPair scnn_layer(const at::Tensor& x, const OptionalTensor& mask, const GraphParameters& graph,
                      const at::Tensor& extrapolation, const at::Tensor& extrapolation_bias,
                      const at::Tensor& weight, const at::Tensor& bias, const OptionalTensor& mix,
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
  const int64_t raw = kernels::kUnstructuredParts * channels;
  const auto [history, future] = scnn_block_on_graph(
      x, graph_of(graph, x, nodes, backend), extrapolation, extrapolation_bias,
      structured_only ? at::constant_pad_nd(weight.slice(-1, raw), {raw, 0}) : weight, bias, mix,
      mix_bias, seen, cycle, keep_masked, backend);
  if (mix) return {history, future};
  return {seen && !keep_masked ? at::where(seen->unsqueeze(-1), x, 0) : x, future};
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
  return {node_linear(features, at::stack({weight, bias}, -1), {}, backend), window.seen,
          window.mean, std};
}

std::vector<at::Tensor> scnn_decode(at::TensorList futures, const at::Tensor& mean,
                                    const at::Tensor& std, const at::Tensor& weight,
                                    const at::Tensor& bias) {
  at::Tensor total = futures[0];
  for (const at::Tensor& future : futures.slice(1)) total = total + future;
  // [B, H, N, C] by [H, C, outputs]
  const Tensors raw = (total.matmul(weight.permute({1, 2, 0})) + bias.t().unsqueeze(1)).unbind(-1);
  Tensors outputs{at::addcmul(mean, std, raw[0]).contiguous()};
  if (raw.size() > 1) outputs.push_back(std * (at::softplus(raw[1]) + kSmallestScale));
  return outputs;
}

at::Tensor scnn_target_losses(const at::Tensor& target, at::TensorList forecast,
                              at::TensorList structured, double regulariser, bool absolute) {
  const auto of_pass = [&](at::TensorList pass) {
    return target_errors(target, pass[0], pass.size() > 1 ? OptionalTensor(pass[1]) : std::nullopt,
                         absolute);
  };
  TORCH_CHECK(!forecast.empty(), "SCNN: forecast must hold a mean");
  return structured.empty() ? of_pass(forecast)
                            : of_pass(forecast) + regulariser * of_pass(structured);
}

at::Tensor scnn_loss(const at::Tensor& target, at::TensorList forecast, at::TensorList structured,
                     double regulariser) {
  const at::Tensor losses =
      scnn_target_losses(target, forecast, structured, regulariser, /*absolute=*/false);
  return losses.sum() / target.isnan().logical_not().sum().clamp_min(1);
}

std::vector<at::Tensor> scnn_decompose(const at::Tensor& x, const OptionalTensor& mask,
                                       const GraphParameters& graph, int64_t nodes,
                                       int64_t input_len, int64_t cycle, int64_t short_period,
                                       double eps, std::string_view backend) {
  const Standardised window = standardise(x, mask, nodes, input_len, eps, backend);
  const Components parts(window.y.unsqueeze(-1), window.seen, graph_of(graph, x, nodes, backend),
                         cycle, short_period, false, backend);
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
  define_both_forms<scnn_layer>(
      library, "_scnn_layer",
      "Tensor extrapolation, "
      "Tensor extrapolation_bias, Tensor weight, Tensor bias, Tensor? mix, "
      "Tensor? mix_bias, int nodes, int cycle, bool structured_only, "
      "bool keep_masked, str backend) -> (Tensor, Tensor)");
  define_composite(library, "_scnn_encode",
                   "(Tensor x, Tensor? mask, Tensor weight, Tensor bias, int nodes, int input_len, "
                   "float eps, str backend) -> (Tensor, Tensor, Tensor, Tensor)",
                   scnn_encode);
  define_composite(library, "_scnn_decode",
                   "(Tensor[] futures, Tensor mean, Tensor std, Tensor weight, Tensor bias) "
                   "-> Tensor[]",
                   scnn_decode);
  define_composite(library, "_scnn_target_losses",
                   "(Tensor target, Tensor[] forecast, Tensor[] structured, float regulariser, "
                   "bool absolute) -> Tensor",
                   scnn_target_losses);
  define_composite(library, "_scnn_loss",
                   "(Tensor target, Tensor[] forecast, Tensor[] structured, float regulariser) "
                   "-> Tensor",
                   scnn_loss);
  define_both_forms<scnn_decompose>(
      library, "_scnn_decompose",
      "int nodes, int input_len, "
      "int cycle, int short_period, float eps, str backend) -> Tensor[]");
}

}  // namespace torch_ginar::functional
