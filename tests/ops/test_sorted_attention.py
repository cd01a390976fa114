"""Without a graph and with many variables, the attention sorts and visits no pairs."""

import cases
import pytest
import torch

import torch_ginar
from torch_ginar import ops

NODES = 390  # enough for every backend to sort
KERNELS = (*torch_ginar.instruction_sets(), "emulated-forward", "opencl", "cuda")


def both_ways(target, tensors, upstream, mask=None, **options):
    inputs = [each.detach().to(target.device).requires_grad_() for each in tensors]
    mask = None if mask is None else mask.to(target.device)
    out = ops.interposition_attention(*inputs, mask=mask, **options)
    return [each.cpu() for each in (out, *torch.autograd.grad(out, inputs, upstream.to(out)))]


def with_maps_joined(results):
    """Where one key takes each row, the scores' gradient alone is nothing but rounding."""
    return [*results[:2], torch.cat([each.flatten() for each in results[2:]])]


def assert_matches_pairs(target, tensors, tolerance, **options):
    upstream = torch.randn(*tensors[0].shape[:-1], len(tensors[1]))
    with torch_ginar.use_backend("reference"):
        expected = both_ways(target, [each.double() for each in tensors], upstream, **options)
    found = both_ways(target, tensors, upstream, **options)
    for each, wanted in zip(with_maps_joined(found), with_maps_joined(expected), strict=True):
        cases.assert_near(each.double(), wanted, tolerance)


def random_inputs(nodes, channels, dtype=torch.float64):
    shapes = (3, nodes, 5), (channels, 5), (2, channels)
    return [torch.randn(shape, dtype=dtype) / shape[-1] ** 0.5 for shape in shapes]


@pytest.mark.parametrize("slope", [0, 0.01, 1, 7])
@pytest.mark.parametrize("spread", [0, 1, 300, 1e5])
@pytest.mark.parametrize(("channels", "heads"), [(1, 1), (16, 1), (18, 3), (53, 1)])
@pytest.mark.pairwise
@pytest.mark.targets(*KERNELS)
def test_any_slope_and_spread(target, slope, spread, channels, heads):
    x, weight, score = random_inputs(NODES, channels)
    mask = torch.rand(3, NODES) < torch.tensor([[0], [0.005], [0.95]])
    for seen in (mask, None):
        options = {"negative_slope": slope, "heads": heads, "mask": seen}
        assert_matches_pairs(target, [x, weight, spread * score], 1e-9, **options)


@pytest.mark.parametrize("slope", [0.01, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_ties_and_scores_of_exactly_zero(target, slope, dtype):
    x, weight, score = (each.mul(3).round() for each in random_inputs(NODES, 2, dtype))
    options = {"negative_slope": slope, "activation": False, "mask": torch.rand(3, NODES) < 0.8}
    assert_matches_pairs(target, [x, weight, score], 2e-5, **options)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
def test_narrower_types(target, dtype, tolerance):
    assert_matches_pairs(target, random_inputs(NODES, 8, dtype), tolerance, activation=False)


@pytest.mark.targets("emulated-forward", "opencl", "cuda")
def test_a_sort_of_several_merges(target):
    x, weight, score = random_inputs(2100, 2)
    assert_matches_pairs(target, [x[0], weight, score], 1e-9, mask=torch.rand(2100) < 0.9)


@pytest.mark.targets(*torch_ginar.instruction_sets(), "opencl", "cuda")
def test_long_sums_keep_their_digits(target):
    tensors = [1 + torch.rand(200_000, 1) / 100, torch.ones(1, 1), torch.tensor([[1.0], [-1.0]])]
    upstream = torch.ones(200_000, 1)
    wide = both_ways(target, [each.double() for each in tensors], upstream)
    for found, wanted in zip(both_ways(target, tensors, upstream)[:2], wide, strict=False):
        torch.testing.assert_close(found.double(), wanted, rtol=2e-5, atol=0)


def test_nan_spoils_its_own_sample_unless_it_is_masked(target):
    x, weight, score = random_inputs(NODES, 4, torch.float32)
    x[:2, 7] = torch.nan
    mask = torch.ones(3, NODES, dtype=torch.bool)
    mask[1, 7] = False
    out, grad_x, *_ = both_ways(target, [x, weight, score], torch.ones(3, NODES, 4), mask=mask)
    assert out[0].isnan().all()
    assert torch.cat([out[1:], grad_x[1:]], -1).isfinite().all()
