#include "csrc/dispatch/execution.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>

#include "csrc/backends/cpu_allocator.h"
#include "csrc/dispatch/python_lock.h"
#include "csrc/dispatch/repeated_kernels.h"

namespace torch_ginar {
namespace {

thread_local bool next_statistics_are_private = false;

void check_tensor_kinds(const Registered& op, const Arguments& arguments) {
  for (const c10::Argument& declared : arguments.schema().arguments()) {
    if (declared.type()->kind() == c10::TypeKind::TensorType) {
      arguments.require(arguments.tensor(declared.name()).defined(), declared.name(),
                        " must be a tensor, got None");
    }
  }
  const std::string& lead_name = op.floating_inputs.front();
  const at::Tensor lead = op.lead(arguments);
  const at::ScalarType type = lead.scalar_type();
  arguments.require(
      type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16,
      lead_name, " must have dtype float32, float64, float16 or bfloat16, got ", lead.dtype());
  arguments.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
    arguments.require(tensor.layout() == at::kStrided && !tensor.is_nested(), name,
                      " must be a dense tensor; call to_dense() on a sparse one");
    arguments.require(tensor.device() == lead.device(), name, " must be on the device of ",
                      lead_name, ", ", lead.device(), ", got ", tensor.device());
    if (const auto discrete = discrete_type(name)) {
      arguments.require(tensor.scalar_type() == discrete, name, " must have dtype ",
                        c10::getDtypeNames(*discrete).first, ", got ", tensor.dtype());
    } else {
      const at::ScalarType wanted = name == "statistics" ? at::toOpMathType(type) : type;
      arguments.require(tensor.scalar_type() == wanted, name, " must have dtype ",
                        c10::scalarTypeToTypeMeta(wanted), " to match ", lead_name, ", got ",
                        tensor.dtype());
    }
  });
}

std::vector<Shape> check_forward(const Registered& op, const Arguments& arguments) {
  check_tensor_kinds(op, arguments);
  check_backend(arguments.backend(), op.lead(arguments).device());
  return op.definition->check(arguments);
}

void check_backward(const Registered& op, const Arguments& arguments) {
  const std::vector<Shape> shapes = check_forward(op, arguments);
  for (size_t i = 0; i < op.results.size(); ++i) {
    const std::string& name = op.results[i];
    if (i < op.signature().outputs.size()) arguments.require_shape("grad_" + name, shapes[i]);
    if (std::ranges::count(op.saved, name) != 0) arguments.require_shape(name, shapes[i]);
  }
}

// Sharded training frees parameters by shrinking their storage, and leaves their sizes.
void check_storage(const Arguments& arguments) {
  arguments.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
    // Traced and transformed tensors have no memory of their own.
    if (!tensor.has_storage() || !(tensor.key_set() & at::kTensorSubclassLike).empty()) return;
    const size_t needed = at::detail::computeStorageNbytes(
        tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
    arguments.require(tensor.numel() == 0 || tensor.storage().nbytes() >= needed, name,
                      " has less storage than its shape needs");
  });
}

bool has_empty_input(const Arguments& arguments) {
  bool empty = false;
  arguments.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
    empty |= tensor.numel() == 0 && !name.starts_with("grad_");  // an output alone may be empty
  });
  return empty;
}

// None for empty inputs, which the reference serves. A backend that cannot run still says so, but
// is released first: the reference may call operators that need the same device.
std::unique_ptr<Session> session_for(const Registered& op, const Arguments& arguments) {
  std::unique_ptr<Session> session = open_session(arguments.backend(), op.lead(arguments));
  if (const auto type = arguments.autocast_type()) session->allow_rounding_to(*type);
  return has_empty_input(arguments) ? nullptr : std::move(session);
}

bool wants_gradient(const Registered& op, const Arguments& arguments, const std::string& name) {
  return arguments.tensor(name).defined() &&
         (name != op.signature().costly_gradient || arguments["needs_" + name + "_grad"].toBool());
}

// Each level of torch.func turns autocast on again for the levels below it, so its type is widened
// as well.
class WithoutAutocast {
 public:
  explicit WithoutAutocast(at::DeviceType device) : device_(device) {
    if (!at::autocast::is_autocast_available(device)) return;
    before_ = at::autocast::get_autocast_dtype(device);
    at::autocast::set_autocast_dtype(device, at::kFloat);
  }
  ~WithoutAutocast() {
    if (before_) at::autocast::set_autocast_dtype(device_, *before_);
  }
  WithoutAutocast(const WithoutAutocast&) = delete;
  WithoutAutocast& operator=(const WithoutAutocast&) = delete;

 private:
  c10::impl::ExcludeDispatchKeyGuard excluded_{c10::autocast_dispatch_keyset};
  at::DeviceType device_;
  std::optional<at::ScalarType> before_;
};

Tensors reference_outputs(const Registered& op, const Arguments& arguments) {
  const WithoutAutocast no_autocast(op.lead(arguments).device().type());
  const at::ScalarType type = op.lead(arguments).scalar_type();
  Tensors outputs = op.definition->reference(arguments.with_floating(
      [&](const at::Tensor& tensor) { return tensor.to(at::toOpMathType(type)); }));
  for (at::Tensor& output : outputs) output = output.to(type).contiguous();
  return outputs;
}

using Allocate = at::Tensor (*)(c10::SymIntArrayRef, const at::TensorOptions&);

at::Tensor empty_of_shape(c10::SymIntArrayRef shape, const at::TensorOptions& options) {
  return at::empty_symint(shape, options);
}

Tensors results_from(Allocate allocate, const Registered& op, const Arguments& arguments) {
  const at::Tensor lead = op.lead(arguments);
  Tensors results;
  for (const Shape& shape : check_forward(op, arguments)) {
    const bool is_output = results.size() < op.signature().outputs.size();
    const at::ScalarType type =
        is_output ? lead.scalar_type() : at::toOpMathType(lead.scalar_type());
    results.push_back(allocate(shape, lead.options().dtype(type)));
  }
  return results;
}

Tensors gradients_from(Allocate allocate, const Registered& op, const Arguments& arguments) {
  check_backward(op, arguments);
  Tensors gradients;
  for (const std::string& name : op.floating_inputs) {
    const Shape shape =
        wants_gradient(op, arguments, name) ? shape_of(arguments.tensor(name)) : Shape{0};
    gradients.push_back(allocate(shape, op.lead(arguments).options()));
  }
  return gradients;
}

}  // namespace

bool uses_reference(const Registered& op, const Arguments& arguments) {
  const at::Tensor lead = op.lead(arguments);
  // Without its first input, the reference path is the one that names the fault.
  return !lead.defined() || !has_kernel(arguments.backend(), lead.device(), {op.signature().call});
}

bool drops_statistics(const Registered& op, const Arguments& arguments) {
  return arguments.schema().returns().size() < op.results.size();
}

Tensors allocate_results(const Registered& op, const Arguments& arguments) {
  return results_from(empty_of_shape, op, arguments);
}

Tensors reference_results(const Registered& op, const Arguments& arguments) {
  const std::vector<Shape> shapes = check_forward(op, arguments);
  check_storage(arguments);
  Tensors results = reference_outputs(op, arguments);
  if (results.size() < arguments.schema().returns().size()) {  // statistics, which nothing reads
    const at::Tensor lead = op.lead(arguments);
    results.push_back(at::zeros_symint(shapes.back(),
                                       lead.options().dtype(at::toOpMathType(lead.scalar_type()))));
  }
  return results;
}

Tensors aten_results(const Registered& op, const Arguments& arguments) {
  check_forward(op, arguments);  // while it still names the caller's backend
  Arguments plain = arguments;
  plain.set("backend", std::string(kReference));
  return reference_results(op, plain);
}

PrivateStatistics::PrivateStatistics(bool are_private) {
  next_statistics_are_private = are_private;
}
PrivateStatistics::~PrivateStatistics() { next_statistics_are_private = false; }

Tensors compute_results(const Registered& op, const Arguments& arguments) {
  const bool are_private =
      std::exchange(next_statistics_are_private, false) || drops_statistics(op, arguments);
  if (uses_reference(op, arguments)) return reference_results(op, arguments);
  Tensors results = results_from(empty_output, op, arguments);
  check_storage(arguments);
  if (!has_empty_input(arguments) && fill_results_in_turn(op, arguments, results)) return results;
  const auto session = session_for(op, arguments);
  if (!session) return reference_results(op, arguments);
  if (are_private) session->keep_on_device(results.back());
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  op.definition->forward(*session, arguments, {op.results, results});
  return results;
}

at::Tensor fresh_input(const at::Tensor& tensor, bool stays_connected) {
  // Unlike detach(), an alias keeps the tangent and the history at other levels of torch.func.
  const at::Tensor fresh = stays_connected ? tensor.alias() : tensor.detach();
  return fresh.requires_grad() ? fresh : fresh.set_requires_grad(true);
}

Tensors differentiate(const Tensors& outputs, const Tensors& inputs, const Tensors& upstream,
                      bool is_recorded) {
  Tensors roots;
  Tensors grads;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!upstream[i].defined() || !outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    grads.push_back(upstream[i]);
  }
  Tensors found(inputs.size());
  if (roots.empty()) return found;
  run_without_python_lock([&] {
    found = torch::autograd::grad(roots, inputs, grads, is_recorded, is_recorded,
                                  /*allow_unused=*/true);
  });
  return found;
}

Tensors allocate_gradients(const Registered& op, const Arguments& arguments) {
  return gradients_from(empty_of_shape, op, arguments);
}

Tensors reference_gradients(const Registered& op, const Arguments& arguments, bool differentiable) {
  Tensors gradients = allocate_gradients(op, arguments);
  check_storage(arguments);
  const c10::InferenceMode with_autograd(false);
  const at::AutoGradMode recording(true);
  const WithoutAutocast no_autocast(op.lead(arguments).device().type());

  Arguments local = arguments;
  arguments.for_each_tensor([&](const std::string& name, const at::Tensor& tensor) {
    if (tensor.is_inference()) local.set(name, tensor.clone());
  });
  if (differentiable) local.set("backend", std::string(kReference));
  Tensors inputs;
  for (const std::string& name : op.floating_inputs) {
    if (!wants_gradient(op, arguments, name)) continue;
    inputs.push_back(fresh_input(local.tensor(name), differentiable));
    local.set(name, inputs.back());
  }

  Tensors upstream;
  for (const std::string& name : op.signature().outputs)
    upstream.push_back(local.tensor("grad_" + name));
  const Tensors found =
      differentiate(reference_outputs(op, local), inputs, upstream, differentiable);
  auto next = found.begin();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!wants_gradient(op, arguments, op.floating_inputs[i])) continue;
    // A copy, since autograd may hand back the upstream gradient itself.
    gradients[i] =
        next->defined() ? next->clone(at::MemoryFormat::Contiguous) : at::zeros_like(gradients[i]);
    ++next;
  }
  return gradients;
}

Tensors compute_gradients(const Registered& op, const Arguments& arguments) {
  if (uses_reference(op, arguments)) return reference_gradients(op, arguments, false);
  Tensors gradients = gradients_from(empty_output, op, arguments);
  check_storage(arguments);
  if (!has_empty_input(arguments) && fill_gradients_in_turn(op, arguments, gradients))
    return gradients;
  const auto session = session_for(op, arguments);
  if (!session) return reference_gradients(op, arguments, false);
  Tensors wanted;
  for (const at::Tensor& gradient : gradients) {
    wanted.push_back(gradient.numel() > 0 ? gradient : at::Tensor());
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  op.definition->backward(*session, arguments, {op.floating_inputs, wanted});
  return gradients;
}

}  // namespace torch_ginar
