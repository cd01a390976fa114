// All that a Forecaster has fitted, by name. A checkpoint holds the same names.
#pragma once

#include <algorithm>

#include "csrc/layers/composite.h"

namespace torch_ginar::pipeline {

using Tensors = std::vector<at::Tensor>;

struct Settings {
  std::vector<std::string> features;  // of the calendar
  int64_t profile_slot = 0;           // seconds
  bool has_walks = false;             // a trace cannot ask "scaling.is_walk"
  bool drops_outliers = true;
  bool has_channels = false;  // the model takes [B, T, N, C], as GinAR does
};

// A name is a part and one of its tensors, such as "scaling.mean" or "head.steps".
struct State {
  [[nodiscard]] bool has(std::string_view name) const {
    return std::ranges::find(names, name) != names.end();
  }
  [[nodiscard]] const at::Tensor& operator[](std::string_view name) const {
    const auto found = std::ranges::find(names, name);
    TORCH_CHECK(found != names.end(), "the Forecaster is damaged: it lacks ", name);
    return tensors.at(found - names.begin());
  }

  std::vector<std::string> names;
  Tensors tensors;
  Settings settings;
};

template <auto Step>
struct Flattened;

template <class Result, class... Rest, Result (*Step)(const State&, Rest...)>
struct Flattened<Step> {
  static Result call(std::vector<std::string> names, at::TensorList tensors,
                     std::vector<std::string> features, int64_t profile_slot, bool has_walks,
                     bool drops_outliers, bool has_channels, Rest... rest) {
    return Step({std::move(names),
                 tensors.vec(),
                 {std::move(features), profile_slot, has_walks, drops_outliers, has_channels}},
                rest...);
  }
};

// Makes an operator of a function whose first argument is the state. Python's NamedState spells it.
template <auto Step>
void define_step(torch::Library& library, const std::string& name, const std::string& rest) {
  functional::define_composite(library, name,
                               "(str[] names, Tensor[] tensors, str[] calendar, int profile_slot, "
                               "bool has_walks, bool drops_outliers, bool has_channels, " +
                                   rest,
                               Flattened<Step>::call);
}

// Under a trace, size(dim) would fix the batch too.
inline int64_t length_of(const at::Tensor& tensor, int64_t dim = 1) {
  return tensor.sym_size(dim).guard_int(__FILE__, __LINE__);
}

}  // namespace torch_ginar::pipeline
