"""The Forecaster's head and loss. Both stop a gradient on purpose, so gradcheck does not apply."""

import pytest
import torch
from cases import assert_matches_formula, without_corners

from torch_ginar._native import operators
from torch_ginar.check.inputs import forecast_head, forecast_loss


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("nodes", "width", "batch", "features", "horizon"),
    [(1, 1, 1, 1, 1), (100, 32, 3, 2, 5), (7, 19, 2, 11, 3), (5, 32, 0, 2, 3)],
)
@pytest.mark.can_race
@pytest.mark.pairwise
def test_the_head(target, threads, dtype, nodes, width, batch, features, horizon):
    threads(3)
    assert_matches_formula(forecast_head(nodes, width, (batch,), features, horizon), target, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.can_race
def test_the_loss(target, dtype):
    assert_matches_formula(forecast_loss(70), target, dtype)


@pytest.mark.parametrize("build", [forecast_head, forecast_loss])
def test_a_narrow_type(target, build):
    assert_matches_formula(without_corners(build(9)), target, torch.float16)


@pytest.mark.parametrize("build", [forecast_head, forecast_loss])
def test_each_output_alone(target, build):
    ours = build(9).to(torch.float64, target.device)
    exact, inputs = build(1).replacing(**ours.tensors), [*ours.floating.values()]
    expected = getattr(operators, exact.name)(**exact.tensors, backend="reference")
    for pair in zip(ours.call(), expected, strict=True):
        found, wanted = (
            torch.autograd.grad(output.sum(), inputs, retain_graph=True, materialize_grads=True)
            for output in pair
        )
        torch.testing.assert_close(found, wanted)


def test_an_absent_target_counts_for_nothing_whatever_its_error(target):
    case = forecast_loss(9)
    spoiled = case.tensors["x"].where(case.tensors["weights"] > 0, torch.nan)
    case = case.replacing(x=spoiled).to(torch.float32, target.device)
    outputs = case.call()
    results = [*outputs, *case.gradients(outputs, [*map(torch.ones_like, outputs)])]
    assert not any(each[spoiled.isnan()].any() for each in results)


@pytest.mark.parametrize("build", [forecast_head, forecast_loss])
@pytest.mark.external
def test_opcheck(build):
    case = build(5).to(torch.float32)
    torch.library.opcheck(getattr(operators, case.name).default, tuple(case.tensors.values()))
