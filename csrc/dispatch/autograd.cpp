#include "csrc/dispatch/autograd.h"

#include <torch/csrc/autograd/custom_function.h>

namespace torch_ginar {

using torch::autograd::AutogradContext;

// It calls nothing but dispatcher operators, so torch.compile can trace both directions.
class FusedOperator : public torch::autograd::Function<FusedOperator> {
 public:
  static Tensors forward(AutogradContext* context, at::TensorList /*floating inputs*/,
                         const Registered* op, const Arguments* arguments) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Tensors results = call_operator(op->forward, arguments->values());
    if (op->signature().has_statistics) context->mark_non_differentiable({results.back()});
    context->set_materialize_grads(false);

    // The backward call is laid out now; its tensors go through save_for_backward.
    const auto& declared = op->backward.schema().arguments();
    const size_t first = op->signature().outputs.size();
    torch::jit::Stack constants(declared.size());
    Tensors tensors(declared.size());
    for (size_t i = first; i < declared.size(); ++i) {
      const std::string& name = declared[i].name();
      const auto result = std::ranges::find(op->results, name);
      if (i < first + op->saved.size()) {
        tensors[i] = results[result - op->results.begin()];
      } else if (name.starts_with("needs_")) {
        const at::Tensor input = arguments->tensor(op->signature().costly_gradient);
        constants[i] = input.defined() && input.requires_grad();
      } else if ((*arguments)[name].isTensor()) {
        tensors[i] = arguments->tensor(name);
      } else {
        constants[i] = (*arguments)[name];
      }
    }
    context->save_for_backward(tensors);
    context->saved_data["operator"] = op->backward.schema().name();
    context->saved_data["constants"] = c10::ivalue::Tuple::create(std::move(constants));
    context->saved_data["outputs"] = static_cast<int64_t>(first);
    return results;
  }

  static Tensors backward(AutogradContext* context, const Tensors& upstream) {
    const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
        context->saved_data["operator"].toStringRef().c_str(), "");
    const c10::FunctionSchema& schema = handle.schema();
    const auto outputs = static_cast<size_t>(context->saved_data["outputs"].toInt());
    const Tensors tensors = context->get_saved_variables();
    torch::jit::Stack stack = context->saved_data["constants"].toTupleRef().elements().vec();
    bool any_upstream = false;
    for (size_t i = 0; i < stack.size(); ++i) {
      const at::Tensor& tensor = i < outputs ? upstream[i] : tensors[i];
      if (tensor.defined()) stack[i] = tensor;
      any_upstream |= i < outputs && tensor.defined();
    }
    const Arguments arguments(schema, stack);
    const Tensors all =
        any_upstream ? call_operator(handle, std::move(stack)) : Tensors(schema.returns().size());
    Tensors gradients;
    for (size_t i = 0; i < all.size(); ++i) {
      const std::string input = schema.returns()[i].name().substr(std::string_view("grad_").size());
      if (!arguments.tensor(input).defined()) continue;
      gradients.push_back(context->needs_input_grad(gradients.size()) ? all[i] : at::Tensor());
    }
    gradients.resize(gradients.size() + 2);  // none for `op` and `arguments`
    return gradients;
  }
};

namespace {

bool needs_recording(const Arguments& arguments) {
  bool wanted = false;
  arguments.for_each_tensor(
      [&](const std::string&, const at::Tensor& tensor) { wanted |= tensor.requires_grad(); });
  return wanted && at::GradMode::is_enabled();
}

bool has_tangent(const Arguments& arguments) {
  bool found = false;
  arguments.for_each_tensor(
      [&](const std::string&, const at::Tensor& tensor) { found |= tensor._fw_grad(0).defined(); });
  return found;
}

}  // namespace

Tensors differentiable_results(const Registered& op, const Arguments& arguments) {
  if (has_tangent(arguments)) return aten_results(op, arguments);
  if (uses_reference(op, arguments)) return reference_results(op, arguments);
  if (!needs_recording(arguments)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_operator(op.forward, arguments.values());
  }
  Tensors inputs;
  for (const std::string& name : op.floating_inputs) {
    if (const auto input = arguments.optional(name)) inputs.push_back(*input);
  }
  return FusedOperator::apply(at::TensorList(inputs), &op, &arguments);
}

Tensors differentiable_gradients(const Registered& op, const Arguments& arguments) {
  const bool second_derivative = needs_recording(arguments) || has_tangent(arguments);
  if (second_derivative || uses_reference(op, arguments)) {
    return reference_gradients(op, arguments, second_derivative);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return call_operator(op.backward, arguments.values());
}

}  // namespace torch_ginar
