// A softmax's backward pass subtracts each row's output from the values that it averaged. Where
// those share a level, a 16-bit output has lost the digits that the difference needs. So for 16-bit
// types the statistics start with a copy of the output in the accumulation type.
#pragma once

#include <ATen/ATen.h>

namespace torch_ginar {

// The rows that the copy adds to statistics of shape [..., rows, N].
inline c10::SymInt unrounded_rows(const at::Tensor& x, const c10::SymInt& channels) {
  return at::isReducedFloatingType(x.scalar_type()) ? channels : 0;
}

struct SavedResults {
  SavedResults(const at::Tensor& all_statistics, const at::Tensor& out)
      : statistics(all_statistics), wide_out(out) {
    if (!at::isReducedFloatingType(out.scalar_type())) return;
    const at::Tensor flat = all_statistics.flatten();
    statistics = flat.slice(0, out.numel());
    wide_out = unrounded_copy = flat.slice(0, 0, out.numel());
  }

  at::Tensor statistics;      // without the copy
  at::Tensor wide_out;        // the copy, or else the output itself
  at::Tensor unrounded_copy;  // undefined if there is none
};

}  // namespace torch_ginar
