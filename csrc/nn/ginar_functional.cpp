#include "csrc/nn/ginar_functional.h"

#include <ATen/Parallel.h>

#include "csrc/backends/backend.h"
#include "csrc/ops/formulas.h"
#include "csrc/ops/ginar_cell.h"

namespace torch_ginar::functional {
namespace {

constexpr double kLayerNormEps = 1e-5;

void check_sequences(const at::Tensor& x) {
  TORCH_CHECK(x.dim() == 4, "GinARLayer: x must be [B, T, N, C], got shape ", x.sym_sizes());
}

at::Tensor dense_adjacency(const at::Tensor& adjacency, const at::Tensor& x, at::ScalarType type) {
  const Shape square{x.sym_size(2), x.sym_size(2)};
  TORCH_CHECK(adjacency.sym_sizes() == c10::SymIntArrayRef(square),
              "GinARLayer: adjacency must have shape ", c10::SymIntArrayRef(square), ", got ",
              adjacency.sym_sizes());
  TORCH_CHECK(adjacency.device() == x.device(),
              "GinARLayer: adjacency must be on the device of x, ", x.device(), ", got ",
              adjacency.device());
  return (adjacency.layout() == at::kStrided ? adjacency : adjacency.to_dense()).to(type);
}

// `cell` is the weight, the bias, and the norms' weight and bias.
TensorPair gate_and_scan(const at::Tensor& x, const at::Tensor& fixed, const at::Tensor& adaptive,
                         const OptionalTensor& state, at::TensorList cell, std::string_view gate,
                         std::string_view backend) {
  if (gate == "sigmoid") {
    return ginar_cell(x, fixed, adaptive, cell[0], cell[1], cell[2], cell[3], state, kLayerNormEps,
                      backend);
  }
  TORCH_CHECK(gate == "gelu", "GinARLayer: gate must be 'sigmoid' or 'gelu', got '", gate, "'");
  const Tensors gates =
      normalised_gates(fixed, adaptive, cell[0], cell[1], cell[2], cell[3], kLayerNormEps);
  return gated_scan(gates[0], at::gelu(gates[1]), at::gelu(gates[2]), x, state, backend);
}

// ginar_mix has a kernel for the CPU only, and gives each thread whole samples. The separate
// operators can also share a sample among threads. A GPU backend takes the same path wherever its
// tensors lie, so that what runs on PoCL and the emulator is what a GPU gets.
bool suits_ginar_mix(const at::Tensor& x, std::string_view backend) {
  if (backend != kAuto && backend != "cpu" && backend != kReference) return false;
  const auto samples = (x.sym_size(0) * x.sym_size(1)).maybe_as_int();  // unknown in some traces
  return x.is_cpu() && (!samples || *samples >= at::get_num_threads());
}

}  // namespace

at::Tensor interposition_attention_layer(const at::Tensor& x, const OptionalTensor& mask,
                                         const at::Tensor& weight, const at::Tensor& score,
                                         const at::Tensor& source, const at::Tensor& target,
                                         double negative_slope, std::string_view backend) {
  check_features("InterpositionAttention", x, source.sym_size(0), weight.sym_size(1));
  check_input("InterpositionAttention", x, weight);
  return interposition_attention(x, weight, score, learned_graph(source, target, backend), mask,
                                 negative_slope, backend);
}

at::Tensor adaptive_graph_conv_layer(const at::Tensor& x, const at::Tensor& weight,
                                     const at::Tensor& embedding,
                                     const at::Tensor& embedding_weight, const at::Tensor& bias,
                                     std::string_view backend) {
  check_features("AdaptiveGraphConv", x, embedding.sym_size(0), weight.sym_size(1));
  check_input("AdaptiveGraphConv", x, weight);
  return adaptive_graph_conv(
      x, node_linear(x, weight, at::linear(embedding, embedding_weight, bias), backend), backend);
}

TensorPair ginar_recur(const at::Tensor& x, const at::Tensor& adaptive,
                       const OptionalTensor& adjacency, const OptionalTensor& state,
                       const at::Tensor& weight, const at::Tensor& bias,
                       const at::Tensor& norm_weight, const at::Tensor& norm_bias,
                       std::string_view gate, std::string_view backend) {
  check_sequences(x);
  at::Tensor fixed = x;
  if (adjacency) {
    const at::Tensor dense = dense_adjacency(*adjacency, x, weight.scalar_type());
    fixed = graph_propagate(x, propagation_matrix(dense), backend);
  }
  return gate_and_scan(x, fixed, adaptive, state, {weight, bias, norm_weight, norm_bias}, gate,
                       backend);
}

TensorPair ginar_layer(const at::Tensor& x, const OptionalTensor& mask, const OptionalTensor& state,
                       const OptionalTensor& adjacency, at::TensorList attention,
                       at::TensorList conv, at::TensorList cell, double negative_slope,
                       bool replace_missing, bool keep_masked, std::string_view gate,
                       std::string_view backend) {
  TORCH_CHECK(attention.size() == 4 && conv.size() == 4 && cell.size() == 4,
              "GinARLayer: attention, conv and cell must hold four tensors each");
  check_sequences(x);
  check_features("GinARLayer", x, attention[2].sym_size(0), attention[0].sym_size(1));
  check_input("GinARLayer", x, attention[0]);
  if (!suits_ginar_mix(x, backend)) {
    const at::Tensor attended = interposition_attention_layer(
        x, mask, attention[0], attention[1], attention[2], attention[3], negative_slope, backend);
    const at::Tensor restored = ginar_restore(x, attended, mask, replace_missing, keep_masked);
    const at::Tensor adaptive =
        adaptive_graph_conv_layer(restored, conv[0], conv[1], conv[2], conv[3], backend);
    return ginar_recur(restored, adaptive, adjacency, state, cell[0], cell[1], cell[2], cell[3],
                       gate, backend);
  }
  OptionalTensor dense;
  if (adjacency) dense = dense_adjacency(*adjacency, x, cell[0].scalar_type());
  const auto [restored, fixed, adaptive] =
      ginar_mix(x, attention[0], attention[1], attention[2], attention[3], conv[0],
                at::linear(conv[1], conv[2], conv[3]), dense, mask, negative_slope, replace_missing,
                keep_masked, backend);
  return gate_and_scan(restored, fixed, adaptive, state, cell, gate, backend);
}

TensorPair ginar_encode(const at::Tensor& x, const OptionalTensor& mask, const at::Tensor& weight,
                        const at::Tensor& embedding, std::string_view backend) {
  const c10::SymInt in_channels = weight.sym_size(1) - 1;
  const at::Tensor series = x.dim() == 3 ? x.unsqueeze(-1) : x;
  TORCH_CHECK(series.dim() == 4 && series.sym_size(1) > 0 &&
                  series.sym_size(2) == embedding.sym_size(0) && series.sym_size(3) == in_channels,
              "GinAR: x must be [B, T, num_nodes=", embedding.sym_size(0),
              ", in_channels=", in_channels,
              "] with T >= 1 (one channel may be left out), got shape ", x.sym_sizes());
  check_input("GinAR", x, weight);
  const at::Tensor values = series.select(-1, 0);
  const at::Tensor seen = observed("GinAR", values, mask);
  const at::Tensor features = at::cat({zero_where_masked(values, seen).unsqueeze(-1),
                                       seen.to(x.scalar_type()).unsqueeze(-1), series.slice(-1, 1)},
                                      -1);
  return {node_linear(features, weight, embedding, backend), seen};
}

at::Tensor ginar_decode(at::TensorList hidden, const at::Tensor& hidden_weight,
                        const at::Tensor& hidden_bias, const at::Tensor& output_weight,
                        const at::Tensor& output_bias, double dropout, bool training) {
  Tensors last;
  for (const at::Tensor& sequence : hidden) last.push_back(sequence.select(1, -1));
  const at::Tensor features = at::linear(at::cat(last, -1), hidden_weight, hidden_bias).relu();
  return at::linear(at::dropout(features, dropout, training), output_weight, output_bias)
      .transpose(1, 2)
      .contiguous();
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_interposition_attention_layer",
                   "(Tensor x, Tensor? mask, Tensor weight, Tensor score, Tensor source, "
                   "Tensor target, float negative_slope, str backend) -> Tensor",
                   interposition_attention_layer);
  define_composite(library, "_adaptive_graph_conv_layer",
                   "(Tensor x, Tensor weight, Tensor embedding, Tensor embedding_weight, "
                   "Tensor bias, str backend) -> Tensor",
                   adaptive_graph_conv_layer);
  define_composite(library, "_ginar_restore",
                   "(Tensor x, Tensor attended, Tensor? mask, bool replace_missing, "
                   "bool keep_masked) -> Tensor",
                   ginar_restore);
  define_composite(library, "_ginar_recur",
                   "(Tensor x, Tensor adaptive, Tensor? adjacency, Tensor? state, Tensor weight, "
                   "Tensor bias, Tensor norm_weight, Tensor norm_bias, str gate, str backend) "
                   "-> (Tensor, Tensor)",
                   ginar_recur);
  define_composite(library, "_ginar_layer",
                   "(Tensor x, Tensor? mask, Tensor? state, Tensor? adjacency, Tensor[] attention, "
                   "Tensor[] conv, Tensor[] cell, float negative_slope, bool replace_missing, "
                   "bool keep_masked, str gate, str backend) -> (Tensor, Tensor)",
                   ginar_layer);
  define_composite(library, "_ginar_encode",
                   "(Tensor x, Tensor? mask, Tensor weight, Tensor embedding, "
                   "str backend=\"auto\") -> (Tensor, Tensor)",
                   ginar_encode);
  define_composite(library, "_ginar_decode",
                   "(Tensor[] hidden, Tensor hidden_weight, Tensor hidden_bias, "
                   "Tensor output_weight, Tensor output_bias, float dropout, bool training) "
                   "-> Tensor",
                   ginar_decode);
}

}  // namespace torch_ginar::functional
