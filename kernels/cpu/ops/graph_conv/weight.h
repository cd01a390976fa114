// out = x + softmax(ReLU(e e^T)) x, one [keys][kBlock] tile of scores at a time. The scores are
// symmetric, so a block of queries meets only the keys from its own on, and each tile serves both
// directions. Shifts are whole powers of two: the two weights of a pair share their mantissa.
// docs/kernels.md has the derivation.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/matmul.h"
#include "kernels/limits.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv {

inline constexpr Index kKeys = 48;  // three tiles of this height share the first cache

template <class V>
TORCH_GINAR_INLINE V in_bits(V score) {
  return max(V{}, score * std::numbers::log2e_v<Element<V>>);
}

// exp(ReLU(score)), as a mantissa and an exponent of any size.
template <class V>
struct Weight {
  TORCH_GINAR_INLINE explicit Weight(V score)
      : bits(in_bits(score)),
        exponent(nearest_integer(bits)),
        mantissa(exp2_of_fraction(bits - exponent)) {}

  [[nodiscard]] TORCH_GINAR_INLINE V shifted(auto shift) const {
    return times_power_of_two(mantissa, exponent - shift);
  }

  V bits, exponent, mantissa;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::graph_conv
