"""Every wrong argument is named, by the backward operators too."""

from dataclasses import replace

import cases
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

each_operator = pytest.mark.parametrize("build", cases.BUILDERS, ids=lambda build: build.__name__)
each_kernel = pytest.mark.parametrize(
    "build", cases.WITH_CPU_KERNELS, ids=lambda build: build.__name__
)


def without_storage(tensor):
    emptied = tensor.clone()
    emptied.untyped_storage().resize_(0)
    return emptied


FAULTS = {
    "shape": lambda tensor: tensor.new_zeros([size + 2 for size in tensor.shape]),
    "rank": lambda tensor: tensor.new_zeros([2, 2, 2, 2, 2, 2]),
    "dtype": lambda tensor: tensor.to(torch.complex64),
    "precision": lambda tensor: tensor.double(),
    "device": lambda tensor: tensor.to("meta"),
    "layout": lambda tensor: tensor.to_sparse(),
    "storage": without_storage,
}


class RecordedCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        names = [argument.name for argument in operator._schema.arguments]
        self.calls[operator.name()] = dict(zip(names, args, strict=False)) | (kwargs or {})
        return operator(*args, **(kwargs or {}))


def recorded_backward(case):
    with RecordedCalls() as record:
        cases.run_both_ways(case.to(torch.float32))
    name = f"{case.name}_backward"
    return getattr(torch.ops.torch_ginar, name).default, record.calls[f"torch_ginar::{name}"]


def assert_each_fault_is_named(operator, arguments, lead):
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    tensors = {name: tensor.detach() for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        for fault, spoil in FAULTS.items():
            # The first input sets the sizes, so the blame for a mismatch falls on the others.
            if name == lead and fault in ("shape", "rank", "precision"):
                continue
            if (name, fault) == ("mask", "precision") or (fault == "device" and len(tensors) == 1):
                continue
            with pytest.raises(RuntimeError, match=rf"\b{name}\b"):
                operator(**{**arguments, **tensors, name: spoil(tensor)})


@each_operator
def test_forward_names_the_argument(build):
    case = build(6).to(torch.float32)
    operator = getattr(torch.ops.torch_ginar, case.name).default
    assert_each_fault_is_named(operator, case.tensors | case.options, next(iter(case.tensors)))


@each_operator
def test_the_reference_names_the_argument_too(build):
    case = build(6).to(torch.float32)
    operator = getattr(torch.ops.torch_ginar, case.name).default
    arguments = case.tensors | case.options | {"backend": "reference"}
    assert_each_fault_is_named(operator, arguments, next(iter(case.tensors)))


@each_kernel
def test_backward_names_the_argument(build):
    case = build(6)
    assert_each_fault_is_named(*recorded_backward(case), next(iter(case.tensors)))


@each_kernel
@pytest.mark.external
def test_backward_operator_passes_opcheck(build):
    operator, arguments = recorded_backward(build(6))
    detached = {k: v.detach() if isinstance(v, torch.Tensor) else v for k, v in arguments.items()}
    assert set(torch.library.opcheck(operator, (), detached).values()) == {"SUCCESS"}


@each_operator
def test_none_for_a_required_tensor(build):
    case = build(6)
    name = next(iter(case.tensors))
    with pytest.raises((RuntimeError, NotImplementedError), match=rf"\b{name}\b"):
        replace(case, tensors=case.tensors | {name: None}).call()


@pytest.mark.parametrize(
    ("build", "option", "value"),
    [
        (cases.local_softmax, "dim", 3),
        (cases.local_softmax, "dim", -4),
        (cases.local_softmax, "group_size", 0),
        (cases.local_softmax, "group_size", -(2**63)),
        (cases.interposition_attention, "negative_slope", -0.1),
        (cases.interposition_attention, "negative_slope", float("nan")),
        (cases.ginar_cell, "eps", -1.0),
        (cases.period_norm, "period", 0),
        (cases.period_norm, "dilation", -1),
        (cases.period_norm, "dim", 5),
        (cases.period_norm, "eps", float("inf")),
        (cases.spatial_norm, "eps", -1e-5),
        (cases.scnn_fusion, "recent", 4),
        (cases.scnn_block, "cycle", 0),
        (cases.scnn_block, "cycle", 8),
    ],
)
def test_options_out_of_range(build, option, value):
    case = build(6)
    with pytest.raises(RuntimeError, match=option):
        replace(case, options=case.options | {option: value}).call()


@pytest.mark.parametrize(
    "build", [cases.interposition_attention, cases.gated_scan, cases.ginar_cell]
)
def test_too_few_dimensions(build):
    case = build(6)
    name = next(iter(case.tensors))
    with pytest.raises(RuntimeError, match=rf"{name} must be \["):
        case.replacing(**{name: cases.randn(6)}).call()
