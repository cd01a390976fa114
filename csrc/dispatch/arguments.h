// A call's arguments by name, so that one check serves an operator and its backward operator.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <string_view>
#include <vector>

#include "torch_ginar/ops.h"

namespace torch_ginar {

using Shape = c10::SymDimVector;
using Tensors = std::vector<at::Tensor>;

class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, torch::jit::Stack values)
      : schema_(&schema), values_(std::move(values)) {}

  // Undefined for None.
  [[nodiscard]] at::Tensor tensor(std::string_view name) const;
  [[nodiscard]] OptionalTensor optional(std::string_view name) const;
  [[nodiscard]] const c10::IValue& operator[](std::string_view name) const;
  [[nodiscard]] std::string_view backend() const;
  // Autocast leaves its type on the backend's name, which both the backward pass and a traced
  // program keep.
  void mark_as_autocast(at::ScalarType type);
  [[nodiscard]] std::optional<at::ScalarType> autocast_type() const;
  void set(std::string_view name, c10::IValue value);
  // Gives masks of 0 and 1, and graphs of booleans or integers, the dtypes that kernels read.
  void convert_masks_and_graphs();

  // Calls `visit(name, tensor)` for each tensor that was given.
  void for_each_tensor(const auto& visit) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].isTensor() && values_[i].toTensor().defined()) {
        visit(schema_->arguments()[i].name(), values_[i].toTensor());
      }
    }
  }

  // A copy with `change` applied to each floating tensor.
  [[nodiscard]] Arguments with_floating(const auto& change) const {
    Arguments changed = *this;
    for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
      if (tensor.is_floating_point()) changed.set(name, change(tensor));
    });
    return changed;
  }

  [[nodiscard]] const c10::FunctionSchema& schema() const { return *schema_; }
  [[nodiscard]] const torch::jit::Stack& values() const { return values_; }

  // Each check throws an error that names the operator and the argument.
  void require(bool condition, const auto&... message) const {
    TORCH_CHECK(condition, schema_->name(), ": ", message...);
  }
  void require_dims(std::string_view name, int64_t least, std::string_view layout) const;
  // Passes for None.
  void require_shape(std::string_view name, c10::SymIntArrayRef shape) const;
  // Its shape is `graph`, perhaps after the first of the dimensions of x's samples. Passes for
  // None.
  void require_graph(std::string_view name, c10::SymIntArrayRef graph) const;
  void require_mask(c10::SymIntArrayRef shape) const;
  // The argument "dim" as an index into x's dimensions; a scalar counts as having one.
  [[nodiscard]] int64_t dim() const;
  [[nodiscard]] double non_negative(std::string_view name) const;

  // The mask broadcast to `shape`, or undefined.
  [[nodiscard]] at::Tensor mask(c10::SymIntArrayRef shape) const;

 private:
  [[nodiscard]] size_t position(std::string_view name) const;

  const c10::FunctionSchema* schema_;
  torch::jit::Stack values_;
};

// PyTorch Geometric's layers take their edges where ours take a mask.
const char* edge_index_hint(const at::Tensor& mask);

// From booleans, or from numbers that are all 0 or 1.
at::Tensor as_mask(std::string_view caller, const at::Tensor& mask);

// Booleans and integers get the dtype of `like`.
at::Tensor as_weights(const at::Tensor& graph, const at::Tensor& like);

// Throws unless its shape is `graph`, perhaps after the first of the dimensions of x [..., N, C].
void check_graph_shape(std::string_view caller, std::string_view name, const at::Tensor& given,
                       c10::SymIntArrayRef graph, const at::Tensor& x);

// The shape of `tensor` with its last `dropped` sizes replaced by `tail`.
Shape shape_of(const at::Tensor& tensor, int64_t dropped = 0, c10::SymIntArrayRef tail = {});

}  // namespace torch_ginar
