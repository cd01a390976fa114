// From a Signature to dispatcher schemas and kernels.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <deque>
#include <functional>

#include "csrc/dispatch/autograd.h"
#include "csrc/dispatch/operator_list.h"

namespace torch_ginar {
namespace {

using Implementation = std::function<Tensors(const Registered&, const Arguments&)>;

class BoxedKernel final : public c10::OperatorKernel {
 public:
  BoxedKernel(const Registered& op, Implementation implementation)
      : op_(&op), implementation_(std::move(implementation)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const c10::FunctionSchema& schema = handle.schema();
    Arguments arguments(schema, torch::jit::pop(*stack, schema.arguments().size()));
    arguments.convert_masks_and_graphs();
    Tensors results = implementation_(*op_, arguments);
    results.resize(schema.returns().size());  // the public operator drops the statistics
    for (at::Tensor& result : results) stack->emplace_back(std::move(result));
  }

 private:
  const Registered* op_;
  Implementation implementation_;
};

// Never destroyed: Python may call an operator while the process exits.
torch::Library& library() {
  static auto* const fragment =
      new torch::Library(torch::Library::FRAGMENT, "torch_ginar", std::nullopt, __FILE__, __LINE__);
  return *fragment;
}

std::deque<Registered>& registered() {
  static auto* const all = new std::deque<Registered>;
  return *all;
}

// The reference backend opens an operator at the autograd key. An export traces a composite below
// that key, and would keep the operators in it closed.
const Registered* to_open_for_tracing(const c10::OperatorHandle& handle,
                                      const torch::jit::Stack& stack) {
  const bool is_traced =
      stack.front().isTensor() && stack.front().toTensor().key_set().has(c10::DispatchKey::Python);
  if (!is_traced || stack.back().toStringRef() != kReference ||
      at::autocast::is_autocast_enabled(at::kCPU) || at::autocast::is_autocast_enabled(at::kCUDA)) {
    return nullptr;
  }
  const auto found =
      std::ranges::find(registered(), handle.schema().name(),
                        [](const Registered& op) { return "torch_ginar::" + op.signature().name; });
  return found == registered().end() ? nullptr : &*found;
}

std::string declare(const Names& names, const std::string& prefix) {
  std::string text;
  for (const std::string& name : names)
    text.append(text.empty() ? "" : ", ").append(prefix).append(name);
  return text;
}

c10::OperatorHandle define(const std::string& name, const std::string& inputs,
                           const std::string& options, const std::string& returns) {
  const std::string schema = name + "(" + inputs + ", *, " + options +
                             (options.empty() ? "" : ", ") + "str backend=\"auto\") -> (" +
                             returns + ")";
  library().def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  return c10::Dispatcher::singleton().findSchemaOrThrow(("torch_ginar::" + name).c_str(), "");
}

// Under autocast, activations are narrow and parameters are not: the widest type wins. A backend
// may still round the factors of its products.
Implementation promoting(const c10::OperatorHandle& handle) {
  return [handle](const Registered&, const Arguments& arguments) {
    std::optional<at::ScalarType> widest;
    std::optional<at::ScalarType> narrow;
    arguments.for_each_tensor([&](const std::string&, const at::Tensor& tensor) {
      if (at::autocast::is_autocast_available(tensor.device().type()))
        narrow = at::autocast::get_autocast_dtype(tensor.device().type());
      if (!tensor.is_floating_point()) return;
      widest = at::promote_types(widest.value_or(tensor.scalar_type()), tensor.scalar_type());
    });
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const auto promote = [&](const at::Tensor& tensor) {
      return tensor.to(widest.value_or(tensor.scalar_type()));
    };
    Arguments promoted = arguments.with_floating(promote);
    if (narrow && at::isReducedFloatingType(*narrow)) promoted.mark_as_autocast(*narrow);
    return call_operator(handle, promoted.values());
  };
}

void implement(const Registered& op, const c10::OperatorHandle& handle,
               std::initializer_list<c10::DispatchKey> keys, const Implementation& implementation) {
  for (const c10::DispatchKey key : keys) {
    library().impl(handle.schema().name().c_str(),
                   torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                            std::make_unique<BoxedKernel>(op, implementation))));
  }
}

using enum c10::DispatchKey;

void implement_forward(const Registered& op, const c10::OperatorHandle& handle) {
  implement(op, handle, {CPU, CUDA, CompositeExplicitAutograd}, compute_results);
  implement(op, handle, {Meta}, allocate_results);
  implement(op, handle, {Autograd}, differentiable_results);
  implement(op, handle, {AutocastCPU, AutocastCUDA, AutocastXPU, AutocastMPS, AutocastPrivateUse1},
            promoting(handle));
}

void implement_backward(const Registered& op) {
  implement(op, op.backward, {CPU, CUDA, CompositeExplicitAutograd}, compute_gradients);
  implement(op, op.backward, {Meta}, allocate_gradients);
  implement(op, op.backward, {Autograd}, differentiable_gradients);
}

c10::OperatorHandle define_backward(const Signature& signature, const Names& saved,
                                    const Names& floating_inputs) {
  std::string inputs =
      declare(signature.outputs, signature.outputs.size() > 1 ? "Tensor? grad_" : "Tensor grad_");
  if (!saved.empty()) inputs += ", " + declare(saved, "Tensor ");
  std::string options = signature.options;
  if (!signature.costly_gradient.empty()) {
    options += (options.empty() ? "bool needs_" : ", bool needs_") + signature.costly_gradient +
               "_grad=True";
  }
  inputs += ", " + signature.inputs;
  define(signature.name + "_double_backward", "str[] names, Tensor?[] upstream, " + inputs, options,
         "Tensor[]");
  return define(signature.name + "_backward", inputs, options,
                declare(floating_inputs, "Tensor grad_"));
}

}  // namespace

c10::OperatorHandle register_operator(std::unique_ptr<Operator> definition) {
  const Signature& signature = definition->signature();
  const auto define_forward = [&](const std::string& suffix, const Names& results) {
    return define(signature.name + suffix, signature.inputs, signature.options,
                  declare(results, "Tensor "));
  };
  const c10::OperatorHandle handle = define_forward("", signature.outputs);

  Names floating_inputs;
  for (const c10::Argument& argument : handle.schema().arguments()) {
    if (argument.type()->isSubtypeOf(*c10::OptionalType::ofTensor()) &&
        !discrete_type(argument.name())) {
      floating_inputs.push_back(argument.name());
    }
  }
  Names results = signature.outputs;
  Names saved = signature.saved_outputs;
  if (signature.has_statistics) {
    results.emplace_back("statistics");
    saved.emplace_back("statistics");
  }

  const Registered& op = registered().emplace_back(
      Registered{.definition = std::move(definition),
                 .floating_inputs = floating_inputs,
                 .saved = saved,
                 .results = results,
                 .forward = signature.has_statistics ? define_forward("_forward", results) : handle,
                 .backward = define_backward(signature, saved, floating_inputs)});
  implement_forward(op, handle);
  if (signature.has_statistics) implement_forward(op, op.forward);
  implement_backward(op);
  return handle;
}

Names operator_names() {
  Names names;
  for (const Registered& op : registered()) names.push_back(op.signature().name);
  return names;
}

bool operator_has_kernel(const std::string& name, const std::string& backend) {
  const auto found = std::ranges::find_if(
      registered(), [&](const Registered& op) { return op.signature().name == name; });
  TORCH_CHECK(found != registered().end(), "there is no operator ", name);
  return has_kernel(backend, at::kCPU, {found->signature().call});
}

Tensors call_operator(const c10::OperatorHandle& handle, torch::jit::Stack stack) {
  if (const Registered* op = to_open_for_tracing(handle, stack)) {
    Arguments arguments(handle.schema(), std::move(stack));
    arguments.convert_masks_and_graphs();
    return reference_results(*op, arguments);
  }
  handle.callBoxed(stack);
  Tensors results;
  for (c10::IValue& value : stack) results.push_back(std::move(value).toTensor());
  return results;
}

}  // namespace torch_ginar
