// Running a registered operator below autograd: checks, allocation, kernels or the reference.
#pragma once

#include "csrc/dispatch/operator.h"

namespace torch_ginar {

// An operator with what registration learned about it. It lives as long as the process.
struct Registered {
  std::unique_ptr<Operator> definition;
  Names floating_inputs;
  Names saved;  // outputs and statistics that the backward operator takes
  Names results;
  c10::OperatorHandle forward;  // returns the statistics too
  c10::OperatorHandle backward;

  [[nodiscard]] const Signature& signature() const { return definition->signature(); }
  [[nodiscard]] at::Tensor lead(const Arguments& arguments) const {
    return arguments.tensor(floating_inputs.front());
  }
};

// Whether this call is served by reference() and not by a kernel of its own.
bool uses_reference(const Registered& op, const Arguments& arguments);
// Whether the operator has statistics, and this is a call of its public form.
bool drops_statistics(const Registered& op, const Arguments& arguments);

Tensors allocate_results(const Registered& op, const Arguments& arguments);
Tensors reference_results(const Registered& op, const Arguments& arguments);
// The reference down to its last part, for forward mode, which no kernel serves.
Tensors aten_results(const Registered& op, const Arguments& arguments);
Tensors compute_results(const Registered& op, const Arguments& arguments);

// Tells this thread's next compute_results that its statistics go to a backward node alone, so that
// a backend may keep them on its device.
class PrivateStatistics {
 public:
  explicit PrivateStatistics(bool are_private);
  ~PrivateStatistics();
  PrivateStatistics(const PrivateStatistics&) = delete;
  PrivateStatistics& operator=(const PrivateStatistics&) = delete;
};

// For a partial derivative, even where one input was computed from another.
at::Tensor fresh_input(const at::Tensor& tensor, bool stays_connected);
// An upstream gradient may be undefined, and so may a result.
Tensors differentiate(const Tensors& outputs, const Tensors& inputs, const Tensors& upstream,
                      bool is_recorded);

// One per floating input; of size 0 where the input is None or its gradient was not asked for.
Tensors allocate_gradients(const Registered& op, const Arguments& arguments);
// With `differentiable`, the gradients stay connected to the arguments for a second derivative.
Tensors reference_gradients(const Registered& op, const Arguments& arguments, bool differentiable);
Tensors compute_gradients(const Registered& op, const Arguments& arguments);

}  // namespace torch_ginar
