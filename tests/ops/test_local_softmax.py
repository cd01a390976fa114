import cases
import pytest
import torch
from cases import Case, assert_matches_formula, randn

from torch_ginar import ops


@pytest.mark.parametrize("group_size", [1, 2, 5, 6, 12, 24, 60, 100, 2**62])
@pytest.mark.parametrize("shape", [(3, 257, 1), (2, 61, 3), (2, 61, 40)], ids=str)
@pytest.mark.can_race
@pytest.mark.pairwise
def test_groups_along_any_dimension(target, shape, group_size):
    tensors = {"x": randn(*shape), "mask": torch.rand(shape) < 0.8}
    case = Case("local_softmax", tensors, {"dim": 1, "group_size": group_size})
    assert_matches_formula(case, target)
    assert_matches_formula(case.replacing(mask=None), target)


@pytest.mark.parametrize(
    "shape", [(3, 2101, 1), (1, 300, 4), (1, 530, 132), (1, 300, 7), (2, 5, 8)], ids=str
)
@pytest.mark.parametrize("name", ["local_softmax", "period_norm"])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_windows_that_a_gpu_holds_in_registers_or_reads_again(target, name, shape):
    tensors = {"x": randn(*shape), "mask": torch.rand(shape) < 0.8}
    assert_matches_formula(Case(name, tensors, {"dim": 1}), target)


def test_second_derivative_with_a_short_last_group(target):
    case = cases.local_softmax(7, group_size=3).to(torch.float64, target.device)
    assert torch.autograd.gradgradcheck(*case.as_function())


@pytest.mark.parametrize("size", [4, 20, 100, 5000])
def test_large_scores_and_minus_infinity(target, size):
    x = 1e4 * torch.randn(3, size, device=target.device)
    x[0, ::2] = -torch.inf
    x[1] = -torch.inf
    y = ops.local_softmax(x.requires_grad_())
    torch.testing.assert_close(y, x.softmax(-1).nan_to_num(0))
    (grad,) = torch.autograd.grad(y, x, torch.randn_like(y))
    assert grad.isfinite().all()
    assert not grad[1].any()


@pytest.mark.parametrize("size", [4, 20, 100])
def test_nan_stays_in_its_group(target, size):
    x = torch.zeros(2 * size, device=target.device)
    x[0] = torch.nan
    y = ops.local_softmax(x, torch.arange(2 * size, device=target.device) != 1, group_size=size)
    assert y[1] == 0
    assert y[:size].isnan().sum() == size - 1
    torch.testing.assert_close(y[size:], torch.full_like(y[size:], 1 / size))


def test_a_scalar(target):
    assert ops.local_softmax(torch.tensor(3.0, device=target.device)) == 1


@pytest.mark.parametrize("by", ["index", "ptr"])
@pytest.mark.parametrize("channels", [1, 4, 8, 21])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_listed_groups(target, by, channels):
    assert_matches_formula(cases.indexed_softmax(300, channels, (), by), target)


def test_both_derivatives_with_ptr(target):
    function, inputs = (
        cases.indexed_softmax(9, 2, by="ptr").to(torch.float64, target.device).as_function()
    )
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("channels", [1, 4, 5])
def test_threads_share_the_entries_of_listed_groups(threads, channels):
    threads(3)
    x, index = randn(60_000, channels).requires_grad_(), torch.randint(3, (60_000,))
    y, upstream = ops.local_softmax(x, dim=0, index=index), randn(*x.shape)
    expected = torch.zeros_like(x)
    for group in range(3):
        expected[index == group] = x[index == group].softmax(0)
    found, wanted = ([each, *torch.autograd.grad(each, x, upstream)] for each in (y, expected))
    torch.testing.assert_close(found, wanted, rtol=1e-9, atol=1e-15)


def test_listed_groups_with_far_numbers_and_scores(target):
    x = torch.tensor([1e4, torch.nan, -torch.inf, 1e4, 0, -torch.inf, -1e4], device=target.device)
    index = torch.tensor([2**62, 5, 0, 2**62, 5, 2**62, 7], device=target.device)
    expected = torch.tensor([0.5, torch.nan, 0, 0.5, torch.nan, 0, 1])
    torch.testing.assert_close(ops.local_softmax(x, index=index).cpu(), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"index": [0, -1, 1]}, "index must hold no negative"),
        ({"index": [0, 1]}, "each of the 3 entries along dim=-1"),
        ({"ptr": [0, 2]}, "ptr must rise from 0 to the 3"),
        ({"ptr": [0, 4, 3]}, "ptr must rise"),
        ({"ptr": [1, 3]}, "ptr must rise"),
        ({"ptr": [0, 1, 3], "index": [0, 0, 1]}, "the same groups"),
    ],
)
@pytest.mark.targets("portable", "reference", "opencl", "cuda")
def test_wrong_groups_are_named(target, groups, message):
    given = {name: torch.tensor(each, device=target.device) for name, each in groups.items()}
    with pytest.raises(RuntimeError, match=message):
        ops.local_softmax(torch.zeros(3, device=target.device), **given)
