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
