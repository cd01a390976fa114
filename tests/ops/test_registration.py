"""The operators as the dispatcher, torch.compile and torch.func see them."""

import threading

import cases
import pytest
import torch
from torch.autograd import forward_ad

import torch_ginar

each_operator = pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)


@each_operator
@pytest.mark.targets(torch_ginar.instruction_sets()[0], "reference", "opencl", "cuda")
@pytest.mark.external
def test_opcheck(build, target):
    case = build(6).to(torch.float32, target.device)
    operator = getattr(torch.ops.torch_ginar, case.name).default
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    # A composition is traced on the GPU path, and the references of its parts in their own cases.
    if target.name != "reference" or cases.has_gpu_kernel(build):
        checks += ["test_aot_dispatch_dynamic"]
    arguments = case.tensors | case.options | {"backend": target.backend}
    results = torch.library.opcheck(operator, (), arguments, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@each_operator
def test_meta_tensors(build):
    case = build(6)
    real, meta = (cases.run_both_ways(case.to(torch.float32, on)) for on in ("cpu", "meta"))
    assert [(t.shape, t.stride()) for t in meta] == [(t.shape, t.stride()) for t in real]


@pytest.mark.parametrize("build", cases.WITH_CPU_KERNELS, ids=lambda build: build.__name__)
def test_a_backward_node_has_its_operators_name(build):
    case = build(6).to(torch.float32)
    assert case.call()[0].grad_fn.name() == case.name.title().replace("_", "") + "Backward"


@each_operator
def test_torch_func_and_forward_mode(build):
    function, inputs = build(5).to(torch.float64).as_function()

    def loss(*tensors):
        return function(*tensors)[0].square().sum()

    expected = torch.autograd.grad(loss(*inputs), inputs, materialize_grads=True)
    gradients = torch.func.grad(loss, tuple(range(len(inputs))))
    batched = torch.func.vmap(gradients)(*(torch.stack([each, 2 * each]) for each in inputs))
    torch.testing.assert_close([each[0] for each in batched], list(expected))
    with forward_ad.dual_level():
        dual = loss(*map(forward_ad.make_dual, inputs, expected))
        slopes = [forward_ad.unpack_dual(dual).tangent]
    slopes += [torch.func.jvp(loss, inputs, expected)[1]]
    torch.testing.assert_close(slopes, 2 * [sum(each.square().sum() for each in expected)])


def test_a_tangent_on_an_upstream_gradient():
    case = cases.interposition_attention(5).to(torch.float64)
    (out,), (upstream, tangent) = case.call(), cases.randn(2, 2, 5, 5)
    x = case.tensors["x"]
    with forward_ad.dual_level():
        (dual,) = torch.autograd.grad(out, x, forward_ad.make_dual(upstream, tangent), True)
        found = forward_ad.unpack_dual(dual).tangent
    torch.testing.assert_close(found, torch.autograd.grad(out, x, tangent)[0])


@each_operator
def test_autocast_promotes_mixed_types(build):
    case = build(6).to(torch.float32)
    name, first = next(iter(case.tensors.items()))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = case.replacing(**{name: first.bfloat16()}).call()
    expected = case.replacing(**{name: first.bfloat16().float()}).call()
    torch.testing.assert_close(outputs, tuple(tensor.to(outputs[0].dtype) for tensor in expected))


def test_the_backend_is_per_thread_and_restored():
    seen = []
    with torch_ginar.use_backend("reference"):
        thread = threading.Thread(target=lambda: seen.append(torch_ginar.current_backend()))
        thread.start()
        thread.join()
        seen.append(torch_ginar.current_backend())
    assert [*seen, torch_ginar.current_backend()] == ["auto", "reference", "auto"]


@each_operator
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_every_operator_checks_its_backend(build, device):
    case = build(6).to(torch.float32, device)
    operator = getattr(torch.ops.torch_ginar, case.name)
    with pytest.raises(RuntimeError, match=r"backend must be .* got 'metal'"):
        operator(**case.tensors, **case.options, backend="metal")
    if device == "cpu":
        with pytest.raises(RuntimeError, match=r"'cuda' (is unavailable|cannot take tensors)"):
            operator(**case.tensors, **case.options, backend="cuda")


def test_unknown_names_are_refused():
    with pytest.raises(RuntimeError, match=r"backend must be .* got 'metal'"):
        torch_ginar.use_backend("metal")
    with (
        pytest.raises(ValueError, match="'mmx' is not built or cannot run"),
        torch_ginar.use_instruction_set("mmx"),
    ):
        pass


@each_operator
def test_the_instruction_set_may_change_before_the_backward_pass(build):
    case = build(29).to(torch.float64)
    outputs = case.call()
    upstream = [torch.randn_like(output) for output in outputs]
    with torch_ginar.use_instruction_set("portable"):
        crossed = case.gradients(outputs, upstream)
    torch.testing.assert_close(crossed, case.gradients(case.call(), upstream))
