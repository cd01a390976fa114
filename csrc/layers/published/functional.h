// The arithmetic of the published models. docs/models.md gives the formulas.
#pragma once

#include <algorithm>

#include "csrc/layers/composite.h"

namespace torch_ginar::functional {

// The tensors of layout.h, as one submodule sees them.
struct NamedParameters {
  [[nodiscard]] const at::Tensor& operator[](const std::string& name) const {
    const auto found = std::ranges::find(*names, prefix + name);
    TORCH_CHECK(found != names->end(), "the model has no parameter ", prefix, name);
    return tensors.at(found - names->begin());
  }
  [[nodiscard]] NamedParameters within(const std::string& module) const {
    return {names, tensors, prefix + module + "."};
  }

  const std::vector<std::string>* names;
  at::TensorList tensors;
  std::string prefix = {};
};

// x [B, T, N, in_channels], adjacency [2, N, N] -> [B, horizon, N]
at::Tensor published_ginar(const at::Tensor& x, const at::Tensor& adjacency,
                           at::TensorList parameters, const std::vector<std::string>& names,
                           double dropout, std::string_view backend);

// x [B, T, N] -> [B, horizon, N]
at::Tensor published_scnn(const at::Tensor& x, at::TensorList parameters,
                          const std::vector<std::string>& names, int64_t input_len, int64_t cycle,
                          int64_t layers, std::string_view backend);

}  // namespace torch_ginar::functional
