// An SCNN layer composed from the smaller operators, for the backends without a kernel for it.
#pragma once

#include "csrc/ops/arguments.h"

namespace torch_ginar {

inline constexpr int64_t kWholeSeries = INT32_MAX;

// The components that a layer extends by a learned map, and those that it holds or repeats.
inline constexpr int64_t kExtrapolatedParts = 8;
inline constexpr int64_t kPeriodicParts = 4;

// Steps [first, first + count) of a [B, cycle, ...] tensor that repeats for ever.
at::Tensor by_phase(const at::Tensor& periodic, const c10::SymInt& first, const c10::SymInt& count);

struct Component {
  Component() = default;
  explicit Component(const Normalised& result) { std::tie(y, mean, std) = result; }
  at::Tensor y, mean, std;
};

// The four normalisations in a chain. With `recent`, they keep only the steps that the
// extrapolation reads.
struct Components {
  Components(const at::Tensor& x, OptionalTensor mask, const at::Tensor& graph, int64_t cycle,
             int64_t short_period, bool recent, std::string_view backend);

  // In the order of the fusion weight's columns.
  [[nodiscard]] Tensors varying() const {
    return {input,           long_term.y,    seasonal.y,   short_term.y, spatial.y,
            short_term.mean, short_term.std, spatial.mean, spatial.std};
  }

  at::Tensor input;
  Component long_term, seasonal, short_term, spatial;
};

// scnn_block's (history, future).
Tensors composed_block(const Arguments& arguments);

}  // namespace torch_ginar
