import cases
import pytest
import torch
from cases import Case, assert_matches_formula, rand, randn
from properties import given, st

import torch_ginar
from torch_ginar import ops

both_kinds = pytest.mark.parametrize("sliding", [False, True], ids=["disjoint", "sliding"])


@both_kinds
@pytest.mark.parametrize(
    ("period", "dilation"),
    [
        (1, 1),
        (5, 1),
        (24, 1),
        (40, 1),
        (61, 1),
        (500, 1),
        (3, 7),
        (61, 24),
        (4, 100),
        (2**62, 2**62),
    ],
)
@pytest.mark.parametrize("shape", [(11, 61, 1), (2, 61, 3), (2, 61, 70)], ids=str)
@pytest.mark.can_race
@pytest.mark.pairwise
def test_windows_along_any_dimension(target, shape, period, dilation, sliding):
    tensors = {"x": randn(*shape), "mask": torch.rand(shape) < 0.8}
    options = {"period": period, "dilation": dilation, "dim": 1, "sliding": sliding, "eps": 1e-2}
    case = Case("period_norm", tensors, options)
    assert_matches_formula(case, target)
    assert_matches_formula(case.replacing(mask=None), target)


@pytest.mark.parametrize(("period", "dilation"), [(1, 1), (7, 1), (24, 5), (300, 1), (9, 40)])
@pytest.mark.parametrize("shape", [(1, 4001, 1), (2, 2503, 3), (1, 2100, 17)], ids=str)
@pytest.mark.targets(*torch_ginar.instruction_sets())
@pytest.mark.pairwise
def test_a_long_series_slides_in_pieces(target, shape, period, dilation):
    tensors = {"x": randn(*shape), "mask": torch.rand(shape) < 0.8}
    options = {"period": period, "dilation": dilation, "dim": 1, "sliding": True, "eps": 1e-2}
    case = Case("period_norm", tensors, options)
    assert_matches_formula(case, target)
    assert_matches_formula(case.replacing(mask=None), target, torch.float64)


@given(
    length=st.integers(1, 90),
    period=st.integers(1, 50),
    dilation=st.integers(1, 9),
    observed=st.floats(0, 1),
    sliding=st.booleans(),
)
def test_any_window(target, length, period, dilation, observed, sliding):
    torch.manual_seed(length)
    case = cases.period_norm(length, period=period, dilation=dilation, sliding=sliding)
    case = case.replacing(mask=torch.rand(2, 3, length) < observed)
    assert_matches_formula(case, target, torch.float64)


@both_kinds
def test_second_derivative_with_dilation(target, sliding):
    case = cases.period_norm(11, 1, period=3, dilation=2, sliding=sliding)
    assert torch.autograd.gradgradcheck(*case.to(torch.float64, target.device).as_function())


def test_a_short_last_window_counts_what_it_has(target):
    x = torch.tensor([1.0, 2, 3, 4, 10, 12], device=target.device)
    y, mean, std = ops.period_norm(x, 4, eps=0)
    assert mean.tolist() == [2.5, 11]
    assert std[1] == 1
    assert y[4:].tolist() == [-1, 1]


@both_kinds
@pytest.mark.parametrize("value", [0.1, 60_000.7])
def test_a_constant_window(target, sliding, value):
    x = torch.full((3, 50), value, device=target.device)
    y, mean, std = ops.period_norm(x, 7, sliding=sliding)
    torch.testing.assert_close(y, torch.zeros_like(y), rtol=0, atol=1e-6)
    assert (mean == x[0, 0]).all()
    torch.testing.assert_close(std, torch.full_like(std, 1e-5**0.5))


@both_kinds
def test_a_window_with_nothing_observed(target, sliding):
    x = torch.full((8,), 5.0, device=target.device)
    mask = torch.arange(8, device=target.device) < 4
    y, mean, std = ops.period_norm(x, 4, mask, sliding=sliding, eps=0.25)
    assert (y[-1], mean[-1], std[-1]) == (0, 0, 0.5)


def assert_y_and_gradient_match(case, target):
    """With y alone, whose scale is 1 whatever the level of x."""
    results = []
    ours = case.to(torch.float32, target.device)
    for each, module in ((ours, ops), (ours.to(torch.float64), cases.formulas)):
        y, mean, std = each.call(module)
        grad = each.gradients([y], [torch.arange(y.numel()).cos().view(y.shape)])[0]
        results.append([tensor.detach().cpu().double() for tensor in (y, mean, std, grad)])
    (y, mean, std, grad), expected = results
    torch.testing.assert_close(y, expected[0], rtol=2e-5, atol=2e-5)
    assert ((mean - expected[1]).abs() <= 2e-7 * expected[1].abs() + 2e-5 * expected[2]).all()
    torch.testing.assert_close(std, expected[2], rtol=2e-5, atol=0)
    cases.assert_near(grad, expected[3], 5e-5)


@both_kinds
@pytest.mark.parametrize("period", [8, 50])
def test_prices_near_60000(target, sliding, period):
    case = cases.period_norm(200, period=period, sliding=sliding)
    assert_y_and_gradient_match(case.replacing(x=60_000 + case.tensors["x"].cumsum(-1)), target)


@both_kinds
@pytest.mark.parametrize("period", [8, 50])
@pytest.mark.parametrize("position", [0, 49, 50, 61])
def test_a_spike_spoils_no_other_window(target, sliding, period, position):
    case = cases.period_norm(200, period=period, sliding=sliding).replacing(mask=None)
    case.tensors["x"][..., position] = 1e7
    assert_y_and_gradient_match(case, target)


@pytest.mark.parametrize("shape", [(3, 200, 1), (1, 200, 75), (1, 40, 2100)], ids=str)
def test_each_layout_keeps_its_digits(target, shape):
    """Contiguous windows, one strip of adjacent windows, and several strips."""
    prices, spiked, flat = 60_000 + randn(*shape).cumsum(1), randn(*shape), randn(*shape[::2])
    spiked[:, 0] = 1e7
    options = {"period": 70, "dim": 1, "eps": 1e-2}
    for x in (prices, spiked):
        assert_y_and_gradient_match(Case("period_norm", {"x": x}, options), target)
    flat = (60_000 * flat).float()[:, None].expand(shape).to(target.device)
    y, mean, _ = ops.period_norm(flat, **options)
    assert not y.any()
    assert (mean == flat[:, :1]).all()


@pytest.mark.parametrize("period", [4, 40])
def test_a_nan_leaves_with_its_windows(target, period):
    x = torch.randn(100, device=target.device)
    x[9] = torch.nan
    y, _, _ = ops.period_norm(x, period, sliding=True)
    assert y.isnan().nonzero().flatten().tolist() == list(range(9, 9 + period))


@pytest.mark.can_race
def test_a_very_long_window_keeps_its_digits(target):
    x = (60_000 + torch.randn(300_000)).to(target.device)
    _, mean, std = ops.period_norm(x, len(x), eps=0)
    torch.testing.assert_close(mean[0].double(), x.double().mean(), rtol=1e-7, atol=0)
    torch.testing.assert_close(std[0].double(), x.double().std(correction=0), rtol=1e-5, atol=0)


def two_groups(size):
    group = torch.arange(size) % 2
    return rand(size, size) * (group[:, None] == group), group[:, None]


def test_spatial_prices_near_60000(target):
    case = cases.spatial_norm(30, 8)
    assert_y_and_gradient_match(case.replacing(x=60_000 + case.tensors["x"]), target)


@pytest.mark.parametrize("level", [30, 60_000])
def test_spatial_groups_at_distant_levels(target, level):
    case = cases.spatial_norm(30, 11, eps=1e-5)
    weights, group = two_groups(30)
    case = case.replacing(x=case.tensors["x"] + level * group, weights=weights)
    assert_y_and_gradient_match(case, target)
    assert_matches_formula(case, target)


def test_spatial_spike_without_weight(target):
    case = cases.spatial_norm(30, 8).replacing(weights=two_groups(30)[0], mask=None)
    case.tensors["x"][:, 0] = 1e7
    assert_y_and_gradient_match(case, target)


def test_spatial_variable_without_neighbours(target):
    case = cases.spatial_norm(9, batch=(70,))
    case.tensors["weights"][2] = 0
    assert_matches_formula(case, target)
