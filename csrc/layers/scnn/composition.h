// An SCNN layer composed from the smaller operators, for the backends without a kernel for it.
#pragma once

#include "csrc/dispatch/arguments.h"
#include "csrc/layers/weighted_graph.h"
#include "kernels/scnn_parts.h"

namespace torch_ginar {

// Steps [first, first + count) of a [B, cycle, ...] tensor that repeats for ever.
at::Tensor by_phase(const at::Tensor& periodic, const c10::SymInt& first, const c10::SymInt& count);

struct Component {
  Component() = default;
  explicit Component(const Normalised& result) { std::tie(y, mean, std) = result; }
  at::Tensor y, mean, std;
};

// The four normalisations in a chain. With `tail_only`, they keep only the steps that the
// extrapolation reads.
struct Components {
  Components(const at::Tensor& x, OptionalTensor mask, const WeightedGraph& graph, int64_t cycle,
             int64_t short_period, bool tail_only, std::string_view backend);

  // In the order of ScnnPart.
  [[nodiscard]] Tensors varying() const {
    return {input,           long_term.y,    seasonal.y,   short_term.y, spatial.y,
            short_term.mean, short_term.std, spatial.mean, spatial.std};
  }

  at::Tensor input;
  Component long_term, seasonal, short_term, spatial;
};

// scnn_block or scnn_block_on_edges, whichever the graph needs.
std::tuple<at::Tensor, at::Tensor> scnn_block_on_graph(
    const at::Tensor& x, const WeightedGraph& graph, const at::Tensor& extrapolation,
    const at::Tensor& extrapolation_bias, const at::Tensor& weight, const at::Tensor& bias,
    const OptionalTensor& mix, const OptionalTensor& mix_bias, const OptionalTensor& mask,
    int64_t cycle, bool keep_masked, std::string_view backend);

// Their (history, future).
Tensors composed_block(const Arguments& arguments, const OptionalEdges& edges);

}  // namespace torch_ginar
