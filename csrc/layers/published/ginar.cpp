// The GinAR of Yu et al. (KDD 2024), as its authors' code computes it. Its gates read no state, so
// all steps run at once. Features are [B, T, N, C] throughout.
#include "csrc/dispatch/arguments.h"
#include "csrc/layers/published/functional.h"
#include "csrc/ops/adaptive_graph_conv.h"

namespace torch_ginar::functional {
namespace {

constexpr double kPublishedSlope = 0.01;

// D^-1/2 (A + I) D^-1/2 for both graphs, with the row sums of A + I in D.
Tensors normalised_pair(const at::Tensor& adjacency) {
  const at::Tensor looped = adjacency + at::eye_symint(adjacency.sym_size(-1), adjacency.options());
  const at::Tensor scales = looped.sum(-1, /*keepdim=*/true).rsqrt();
  return (scales * looped * scales.mT()).unbind();
}

at::Tensor with_shared_bias(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                            std::string_view backend) {
  return node_linear(x, weight, bias.expand_symint({x.sym_size(-2), -1}), backend);
}

at::Tensor attend_to_all(const at::Tensor& x, const NamedParameters& attention, double dropout,
                         std::string_view backend) {
  const at::Tensor weight = attention["W"].t();
  const at::Tensor score = attention["a"].view({2, -1});
  if (dropout == 0)
    return interposition_attention(x, weight, score, {}, {}, kPublishedSlope, backend).relu();
  // Dropout acts on each pair's share, so the shares must exist.
  const at::Tensor values = node_linear(x, weight, {}, backend);
  const Tensors sides = at::linear(values, score).chunk(2, -1);
  const at::Tensor pairs = at::leaky_relu(sides[0] + sides[1].mT(), kPublishedSlope);
  const at::Tensor shares = local_softmax(pairs, {}, -1, {}, backend);
  return at::dropout(shares, dropout, true).matmul(at::dropout(values, dropout, true)).relu();
}

// Twice a linear map and a graph. Without dropout between them the maps commute with the graphs, so
// one product of x with the graphs serves every gate.
Tensors over_given_graphs(const at::Tensor& x, const Tensors& weights, const Tensors& biases,
                          const Tensors& graphs, double dropout, std::string_view backend) {
  const auto along = [&](size_t graph, const at::Tensor& values) {
    return graph_propagate(values, graphs[graph], backend);
  };
  const at::Tensor twice = dropout > 0 ? at::Tensor() : along(1, along(0, x));
  const at::Tensor ones_once = graphs[1].sum(1, /*keepdim=*/true);
  const at::Tensor ones_twice = graphs[1].mm(graphs[0].sum(1, /*keepdim=*/true));
  Tensors results;
  for (size_t gate = 0; gate < weights.size(); ++gate) {
    const at::Tensor &weight = weights[gate], &bias = biases[gate];
    if (dropout > 0) {
      const at::Tensor values =
          at::dropout(with_shared_bias(x, weight, bias, backend), dropout, true);
      results.push_back(along(1, with_shared_bias(along(0, values), weight, bias, backend)));
    } else {
      results.push_back(node_linear(twice, weight.mm(weight),
                                    ones_twice * weight.mv(bias) + ones_once * bias, backend));
    }
  }
  return results;
}

// The candidate and the gates, before their layer norm. The forget and the reset gate differ only
// by their dropout, so without it there is one for both.
Tensors mixed_over_graphs(const at::Tensor& x, const NamedParameters& cell, const Tensors& graphs,
                          double dropout, std::string_view backend) {
  const size_t count = dropout > 0 ? 3 : 2;
  Tensors weights(count, cell["linear2.weight"].squeeze(-1));
  Tensors biases(count, cell["linear2.bias"]);
  weights[0] = cell["linear1.weight"].squeeze(-1);
  biases[0] = at::zeros_like(biases[0]);
  const at::Tensor values = with_shared_bias(x, at::cat(weights), at::cat(biases), backend);

  const Tensors joint = cell["GL_linear2.weight"].chunk(2, -1);
  const at::Tensor own = at::linear(at::linear(cell["GL"], cell["GL_linear.weight"]), joint[1]);
  const Tensors adaptive = transposed_graph_conv(at::dropout(values, dropout, true),
                                                 node_linear(x, joint[0], own, backend), backend)
                               .split_symint(x.sym_size(-1), -1);
  Tensors gates = over_given_graphs(x, weights, biases, graphs, dropout, backend);
  for (size_t gate = 0; gate < count; ++gate) gates[gate] = gates[gate] + adaptive[gate];
  return gates;
}

at::Tensor published_cell(const at::Tensor& input, const NamedParameters& cell,
                          const Tensors& graphs, double dropout, std::string_view backend) {
  const at::Tensor lifted = at::leaky_relu(
      with_shared_bias(input, cell["emb.weight"].squeeze(-1), cell["emb.bias"], backend),
      kPublishedSlope);
  const at::Tensor across =
      graph_propagate(lifted, cell["emb2.weight"], backend) + cell["emb2.bias"].unsqueeze(-1);
  const at::Tensor x = attend_to_all(across, cell.within("att"), dropout, backend);

  const at::Tensor scale = cell["layernorm.weight"].t();
  Tensors gates = mixed_over_graphs(x, cell, graphs, dropout, backend);
  for (at::Tensor& gate : gates) {
    gate = at::layer_norm_symint(gate, scale.sym_sizes(), scale, cell["layernorm.bias"].t());
    if (&gate != gates.data()) gate = at::gelu(gate);
  }
  return std::get<0>(gated_scan(gates[0], gates[1], gates.back(), x, {}, backend));
}

}  // namespace

at::Tensor published_ginar(const at::Tensor& x, const at::Tensor& adjacency,
                           at::TensorList parameters, const std::vector<std::string>& names,
                           double dropout, std::string_view backend) {
  const NamedParameters model{&names, parameters};
  const c10::SymIntArrayRef window = model["lay_norm.weight"].sym_sizes();
  const c10::SymInt in_channels = model["ginar_first.emb.weight"].sym_size(1);
  TORCH_CHECK(x.dim() == 4 && x.sym_sizes().slice(1, 2) == window && x.sym_size(3) == in_channels,
              "published.GinAR: x must be [B, input_len=", window[0], ", num_nodes=", window[1],
              ", in_channels=", in_channels, "], got shape ", x.sym_sizes());
  const at::Tensor& decoder = model["decoder.weight"];
  check_input("published.GinAR", x, decoder);
  const Tensors graphs = normalised_pair(adjacency);
  Tensors last;
  at::Tensor hidden = x;
  while (std::ssize(last) < decoder.sym_size(1)) {
    hidden = published_cell(hidden, model.within(last.empty() ? "ginar_first" : "ginar_other"),
                            graphs, dropout, backend);
    last.push_back(hidden.select(1, -1));
  }
  const at::Tensor decoded =
      at::linear(at::cat(last, -1), decoder.flatten(1), model["decoder.bias"]);
  return at::linear(at::dropout(decoded, dropout, true), model["output.weight"].flatten(1),
                    model["output.bias"])
      .mT()
      .contiguous();
}

TORCH_LIBRARY_FRAGMENT(torch_ginar, library) {
  define_composite(library, "_published_ginar",
                   "(Tensor x, Tensor adjacency, Tensor[] parameters, str[] names, float dropout, "
                   "str backend) -> Tensor",
                   published_ginar);
}

}  // namespace torch_ginar::functional
