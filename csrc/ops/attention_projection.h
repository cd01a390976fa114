// The attention's scores are linear in x, so one product yields them together with h.
#pragma once

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "csrc/dispatch/arguments.h"

namespace torch_ginar {

// From the arguments "weight" and "score", in the accumulation type.
class AttentionProjection {
 public:
  explicit AttentionProjection(const Arguments& arguments)
      : weight_(wide(arguments.tensor("weight"))), score_(wide(arguments.tensor("score"))) {}

  // [C + 2, Cin]
  [[nodiscard]] at::Tensor matrix() const { return at::cat({weight_, score_.mm(weight_)}); }
  [[nodiscard]] at::Tensor empty_gradient() const {
    return weight_.new_empty({weight_.size(0) + 2, weight_.size(1)});
  }

  void send_back(const at::Tensor& gradient, const at::Tensor& grad_weight,
                 const at::Tensor& grad_score) const {
    const at::Tensor score_rows = gradient.slice(0, -2);
    grad_weight.copy_(at::addmm(gradient.slice(0, 0, -2), score_.t(), score_rows));
    grad_score.copy_(score_rows.mm(weight_.t()));
  }

 private:
  static at::Tensor wide(const at::Tensor& tensor) {
    return tensor.to(at::toOpMathType(tensor.scalar_type()));
  }

  at::Tensor weight_, score_;
};

}  // namespace torch_ginar
