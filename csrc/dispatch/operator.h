// A fused operator: its signature, checks, ATen reference and the two kernel calls.
// Registering one derives its schemas and its Meta, autograd and autocast behaviour, and
// torch_ginar/_transforms.py adds what torch.func needs.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string>
#include <vector>

#include "csrc/backends/backend.h"
#include "csrc/dispatch/arguments.h"

namespace torch_ginar {

using Names = std::vector<std::string>;

// The dtype of an input that is not floating.
inline std::optional<at::ScalarType> discrete_type(std::string_view input) {
  if (input.ends_with("mask")) return at::kBool;
  if (input.ends_with("_order")) return at::kInt;
  return input.ends_with("index") || input == "ptr" ? std::optional(at::kLong) : std::nullopt;
}

// Gives these schemas, each with a last option `str backend="auto"`:
//   name(inputs, *, options) -> outputs
//   name_forward(inputs, *, options) -> outputs, statistics        (only with statistics)
//   name_backward(grad_outputs, saved, inputs, *, options) -> one gradient per floating input
//   name_double_backward(names, upstream, the backward's arguments) -> a gradient for each name
// The first input sets the dtype and device.
struct Signature {
  std::string name;
  // What its forward pass asks of a backend. One that has no kernel for that runs the reference.
  std::optional<kernels::CallKind> call = {};
  std::string inputs;
  std::string options = {};
  Names outputs;
  // A further result, in the accumulation type, that only the backward kernel reads.
  bool has_statistics = false;
  // The outputs that the backward kernel reads.
  Names saved_outputs = {};
  // An input whose gradient is costly: the backward option `needs_<input>_grad` can skip it.
  std::string costly_gradient = {};
  // If not 0, that input is a graph with so many dimensions, and may have those of x's first
  // samples before them. The kernels then run once for each graph.
  int64_t graph_dims = 0;
};

// The tensors that a kernel fills. A gradient goes by the name of its input.
class Targets {
 public:
  Targets(const Names& names, const Tensors& tensors) : names_(&names), tensors_(&tensors) {}

  const at::Tensor& operator[](std::string_view name) const {
    return tensors_->at(std::ranges::find(*names_, name) - names_->begin());
  }

 private:
  const Names* names_;
  const Tensors* tensors_;
};

class Operator {
 public:
  explicit Operator(Signature declared) : signature_(std::move(declared)) {}
  virtual ~Operator() = default;

  [[nodiscard]] const Signature& signature() const { return signature_; }

  // Checks shapes and options. Returns the shapes of the outputs, then of the statistics.
  [[nodiscard]] virtual std::vector<Shape> check(const Arguments& arguments) const = 0;

  // The outputs, composed of ATen and of smaller operators. It runs on the reference backend and on
  // any that has no kernel for this operator. Inputs are float32 or float64, and may be empty.
  [[nodiscard]] virtual Tensors reference(const Arguments& arguments) const = 0;

  // Before the calls for several graphs or heads, it may do once what each of them would.
  virtual void prepare_for_repeats(Arguments& /*arguments*/) const {}

  // These two never see an empty input. A gradient is undefined where there is none to compute.
  virtual void forward(Session& /*session*/, const Arguments& /*arguments*/,
                       const Targets& /*results*/) const {
    TORCH_INTERNAL_ASSERT(false, signature_.name, " has no kernel");
  }
  virtual void backward(Session& /*session*/, const Arguments& /*arguments*/,
                        const Targets& /*gradients*/) const {
    TORCH_INTERNAL_ASSERT(false, signature_.name, " has no kernel");
  }

 private:
  Signature signature_;
};

// Each operator's file calls this while the library loads.
c10::OperatorHandle register_operator(std::unique_ptr<Operator> definition);

// Calls through the dispatcher.
Tensors call_operator(const c10::OperatorHandle& handle, torch::jit::Stack stack);

}  // namespace torch_ginar
