"""What all operators promise, on every backend."""

import cases
import pytest
import torch
from cases import TOLERANCE, assert_matches_formula, assert_near, run_both_ways
from properties import few_examples, given, st

import torch_ginar

pytestmark = pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", [0, 1, 5, 6, 24, 60, 257])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_sizes(build, target, size, dtype):
    assert_matches_formula(build(size), target, dtype)


@pytest.mark.parametrize("channels", [1, 3, 8, 16, 17, 32, 64, 70])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_channel_counts(build, target, channels):
    assert_matches_formula(build(29, channels), target)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.can_race
@pytest.mark.pairwise
def test_narrow_types(build, target, dtype):
    case = build(60, 8)
    # With the corners, test_tensor_cores.py holds rounded products against plain PyTorch's.
    rounds_products = dtype == torch.bfloat16 and target.backend.startswith(("cuda", "emulated"))
    assert_matches_formula(cases.without_corners(case) if rounds_products else case, target, dtype)


@pytest.mark.parametrize("batch", [(0,), (1,), (3, 2)], ids=str)
@pytest.mark.pairwise
def test_leading_dimensions(build, target, batch):
    assert_matches_formula(build(7, batch=batch), target)


@few_examples
@given(size=st.integers(1, 70), channels=st.integers(1, 9), batch=st.integers(1, 3))
def test_any_shape(build, target, size, channels, batch):
    torch.manual_seed(size)
    assert_matches_formula(build(size, channels, (batch,)), target, torch.float64)


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.targets(*torch_ginar.instruction_sets())
@pytest.mark.pairwise
def test_more_threads_than_samples(build, target, threads, batch):
    threads(5)
    assert_matches_formula(build(150, 16, (batch,)), target)


@pytest.mark.can_race
def test_optional_inputs_may_be_left_out(build, target):
    case = build(11)
    schema = getattr(torch.ops.torch_ginar, case.name).default._schema
    optional = [argument.name for argument in schema.arguments if argument.has_default_value()]
    assert_matches_formula(case.replacing(**dict.fromkeys(optional)), target)


def test_gradcheck(build, target):
    function, inputs = build(5, 3).to(torch.float64, target.device).as_function()
    few = sum(tensor.numel() for tensor in inputs) < 200
    assert torch.autograd.gradcheck(function, inputs, fast_mode=not few)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def strided(tensor):
    """The same values with reversed, doubled strides and an odd storage offset."""
    reverse = list(range(tensor.dim()))[::-1]
    flipped = tensor.detach().permute(reverse)
    storage = tensor.new_zeros(2 * tensor.numel() + 1)
    return storage[1::2].view(flipped.shape).copy_(flipped).permute(reverse)


def offset(tensor):
    """The same values, contiguous but misaligned."""
    return tensor.new_zeros(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor.detach())


@pytest.mark.parametrize("layout", [strided, offset])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_strides_change_nothing(build, target, layout):
    dense = build(24, 8).to(torch.float32, target.device)
    other = dense.replacing(**{name: layout(tensor) for name, tensor in dense.tensors.items()})
    other = other.to(torch.float32, target.device)
    expected, outputs = dense.call(), other.call()
    upstream = [torch.randn_like(output) for output in expected]
    expected += dense.gradients(expected, upstream)
    outputs += other.gradients(outputs, [layout(grad) for grad in upstream])
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_near(actual, wanted, TOLERANCE[torch.float32])


@pytest.mark.can_race
def test_each_output_alone_with_a_broadcast_gradient(build, target):
    case = build(9).to(torch.float64, target.device)
    inputs = list(case.floating.values())
    with torch_ginar.use_backend("reference"):
        expected = case.call()
    for pair in zip(case.call(), expected, strict=True):
        ours, wanted = (
            torch.autograd.grad(output.sum(), inputs, retain_graph=True, materialize_grads=True)
            for output in pair
        )
        torch.testing.assert_close(ours, wanted)


def test_repeated_runs_give_the_same_bits(build, target, threads):
    threads(4)
    case = build(70, 16, (6,)).to(torch.float32, target.device)
    first = run_both_ways(case)
    # A driver for the CPU runs a block's threads in one fixed order, so it has few races to show.
    is_in_order = target.backend == "opencl" and not torch_ginar.opencl.current_device().is_gpu
    for _ in range(4 if is_in_order else target.repeats):
        assert all(map(torch.equal, run_both_ways(case), first))


def test_an_unmasked_nan_reaches_the_output(build, target):
    case = build(40).replacing(mask=None)
    for name, tensor in case.floating.items():
        spoiled = tensor.clone()
        spoiled.view(-1)[-1] = torch.nan
        outputs = case.replacing(**{name: spoiled}).to(torch.float32, target.device).call()
        assert any(output.isnan().any() for output in outputs), name


def test_inference_mode(build, target):
    case = build(9).to(torch.float32, target.device)
    with torch.inference_mode():
        outputs = case.call()
    assert all(map(torch.equal, outputs, case.call()))
