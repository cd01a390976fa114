// What the autograd nodes of an operator and of its backward operator share.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <cctype>

#include "csrc/dispatch/execution.h"

namespace torch_ginar {

class OperatorNode : public torch::autograd::Node {
 public:
  // It has an edge for each of the `differentiated` arguments.
  OperatorNode(const Registered& op, const Arguments& arguments, const Names& differentiated)
      : op_(&op),
        schema_(&arguments.schema()),
        options_(arguments.values()),
        tensors_(options_.size()) {
    for (size_t i = 0; i < options_.size(); ++i) {
      if (options_[i].isTensor())
        tensors_[i] = {std::exchange(options_[i], {}).toTensor(), /*is_output=*/false};
    }
    Tensors inputs;
    for (const std::string& name : differentiated) inputs.push_back(arguments.tensor(name));
    set_next_edges(torch::autograd::collect_next_edges(inputs));
  }

  // As ATen names its own: LocalSoftmaxBackward.
  [[nodiscard]] std::string name() const override {
    std::string text;
    char before = '_';
    for (const char letter : op_->signature().name) {
      if (letter != '_') text += before == '_' ? static_cast<char>(std::toupper(letter)) : letter;
      before = letter;
    }
    return text + "Backward";
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (torch::autograd::SavedVariable& tensor : tensors_) tensor.reset_data();
  }

 protected:
  [[nodiscard]] const Registered& op() const { return *op_; }

  [[nodiscard]] Arguments saved_arguments() const {
    torch::jit::Stack values = options_;
    for (size_t i = 0; i < values.size(); ++i) {
      if (at::Tensor tensor = tensors_[i].unpack(); tensor.defined()) values[i] = std::move(tensor);
    }
    return {*schema_, std::move(values)};
  }

 private:
  const Registered* op_;
  const c10::FunctionSchema* schema_;
  torch::jit::Stack options_;  // None in the places of the tensors
  std::vector<torch::autograd::SavedVariable> tensors_;
};

// Older releases of torch share their nodes, and newer ones count references in them.
template <class Node, class Pointer = decltype(torch::autograd::Edge::function)>
auto new_node(const auto&... arguments) {
  if constexpr (requires(Pointer pointer) { pointer.owner_before(pointer); }) {
    return std::shared_ptr<Node>(new Node(arguments...), [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(arguments...);
  }
}

}  // namespace torch_ginar
