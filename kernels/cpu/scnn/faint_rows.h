// Redoes the neighbours' sums of a variable whose observed weights are faint, with lifted weights.
#pragma once

#include "kernels/cpu/scnn/layer.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn {

// All rows here have the variables along them: one step's [y | y^2 | observed], or their sums.
template <class T>
class FaintRows {
 public:
  explicit FaintRows(const Layer& layer) : layer_(layer), weights_(padded<T>(layer.nodes)) {}

  [[gnu::noinline]] void sum(Index node, Rows<T> features, Rows<T> sums) const {
    lift_weights(node);
    for (Index row = 2 * layer_.channels; row >= 0; --row) {
      Vec<T> total{};
      for_each_vector<T>(layer_.nodes, [&](Index j, Index count) {
        total += load(weights_ + j) * load(features.from(row).data + j, count);
      });
      sums.from(row).data[node] = sum_lanes(total);
      if (sums.from(2 * layer_.channels).data[node] == 0) return;  // no neighbour is observed
    }
  }

  // sent[row] += the variable's coefficient for that row times its weights.
  [[gnu::noinline]] void send(Index node, const T* coefficients, Index stride, Rows<T> sent) const {
    lift_weights(node);
    for (Index row = 0; row < 2 * layer_.channels; ++row) {
      T* target = sent.from(row).data;
      for_each_vector<T>(layer_.nodes, [&](Index j, Index count) {
        const Vec<T> term = load(weights_ + j) * coefficients[row * stride];
        store(target + j, load(target + j, count) + term, count);
      });
    }
  }

  [[gnu::noinline]] void add_grad_weights(const T* coefficients, Index stride, Rows<T> features,
                                          T* grad_weights) const {
    const T limit = largest_gradient_term<T>(layer_.batch * layer_.kept);
    for_each_vector<T>(layer_.nodes, [&](Index j, Index count) {
      Vec<T> grad{};
      for (Index row = 0; row <= 2 * layer_.channels; ++row)
        grad += coefficients[row * stride] * load(features.from(row).data + j, count);
      store(grad_weights + j,
            load(grad_weights + j, count) + saturated(grad * kFaintLift<T>, limit), count);
    });
  }

 private:
  // A larger weight leads to a variable that is not observed, and must only stay finite.
  void lift_weights(Index node) const {
    const T* row = as<T>(layer_.graph) + node * layer_.nodes;
    for_each_vector<T>(layer_.nodes, [&](Index j, Index count) {
      const Vec<T> weight = load(row + j, count);
      store(weights_ + j, weight > Limits<T>::kFaint ? Vec<T>{} : weight * kFaintLift<T>);
    });
  }

  const Layer& layer_;
  Scratch<T> weights_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::scnn
