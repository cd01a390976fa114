"""The kernels on tensor cores, which need channels in fours and so miss most shared cases."""

import cases
import pytest
import torch
from cases import assert_matches_formula

pytestmark = pytest.mark.targets("cuda", "emulated-forward")
PAIRS = [cases.interposition_attention, cases.adaptive_graph_conv]
BUILDERS = [*PAIRS, cases.ginar_cell, cases.ginar_block]
each_operator = pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)


def built(build, size, channels, *batch, **options):
    if build is cases.adaptive_graph_conv:
        options.setdefault("features", min(channels, 16))
    return build(size, channels, *batch, **options)


@each_operator
@pytest.mark.parametrize(
    ("size", "channels"), [(1, 4), (17, 12), (130, 16), (33, 20), (70, 32), (18, 48), (65, 64)]
)
@pytest.mark.can_race
@pytest.mark.pairwise
def test_sizes(target, build, size, channels):
    assert_matches_formula(built(build, size, channels), target)


@each_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [16, 32, 64])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_narrow_types(target, build, dtype, channels):
    assert_matches_formula(cases.without_corners(built(build, 41, channels, (1,))), target, dtype)


@pytest.mark.parametrize("build", BUILDERS[2:], ids=lambda build: build.__name__)
@pytest.mark.parametrize(("steps", "channels"), [(1, 8), (16, 8), (17, 8), (50, 8), (35, 36)])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_steps_across_tiles(target, build, steps, channels):
    assert_matches_formula(build(3, channels, steps=steps), target)


@pytest.mark.parametrize("samples", [1, 5, 13])
@pytest.mark.can_race
def test_samples_that_share_the_graphs_tiles(target, samples):
    assert_matches_formula(cases.interposition_attention(20, 8, (samples,), in_channels=20), target)


@pytest.mark.parametrize(
    ("observed", "channels", "slope"),
    [(1, 8, 0.2), (16, 24, 0.2), (64, 8, 2.5), (65, 40, 0.2), (128, 8, 0.2), (129, 4, 0.2)],
)
@pytest.mark.can_race
def test_keys_that_neighbouring_samples_all_mask_are_skipped(target, observed, channels, slope):
    """Six samples share one set of keys, one has its own, and one has none."""
    case = cases.interposition_attention(140, channels, (8,), negative_slope=slope)
    mask = (torch.rand(3, 140).argsort() < observed)[[0] * 6 + [1, 2]]
    mask[-1] = False
    assert_matches_formula(case.replacing(mask=mask), target)


@pytest.mark.parametrize("slope", [0.0, 1.0, 2.5])
@pytest.mark.parametrize("absent", [None, "graph", "mask"])
def test_attentions_slopes_and_optional_inputs(target, slope, absent):
    case = cases.interposition_attention(30, 8, negative_slope=slope)
    assert_matches_formula(case.replacing(**{absent: None}) if absent else case, target)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
@pytest.mark.can_race
def test_a_graph_in_any_unit(target, unit):
    case = cases.interposition_attention(30, 8)
    assert_matches_formula(case.replacing(graph=unit * case.tensors["graph"]), target)


@pytest.mark.parametrize("gate", ["sigmoid", "gelu"])
@pytest.mark.parametrize("replace_missing", [False, True])
@pytest.mark.parametrize("keep_masked", [False, True])
def test_a_blocks_options(target, gate, replace_missing, keep_masked):
    options = {"gate": gate, "replace_missing": replace_missing, "keep_masked": keep_masked}
    case = cases.ginar_block(21, 20, dropout_scale=1.25, **options)
    assert_matches_formula(case.replacing(dropout_mask=torch.rand(2, 2, 21, 20) < 0.8), target)


@pytest.mark.parametrize("density", [0, 1])
def test_adjacencies_from_empty_to_full(target, density):
    case = cases.ginar_block(40, 4, density=density)
    case.tensors["adjacency"][3] = 0
    assert_matches_formula(case, target)
    assert_matches_formula(case.replacing(adjacency=None, state=None, mask=None), target)


@each_operator
def test_an_unmasked_nan_reaches_the_output(target, build):
    case = built(build, 20, 8).replacing(mask=None)
    for name, tensor in case.floating.items():
        spoiled = tensor.clone()
        spoiled.view(-1)[-1] = torch.nan
        outputs = case.replacing(**{name: spoiled}).to(torch.float32, target.device).call()
        assert any(output.isnan().any() for output in outputs), name


@pytest.mark.parametrize("build", [cases.interposition_attention, cases.ginar_block])
def test_nothing_under_the_mask_matters(target, build):
    case = build(20, 8)
    case.tensors["mask"][0] = False
    assert_matches_formula(case, target)
    x = torch.where(case.tensors["mask"][..., None], case.tensors["x"], torch.nan)
    both = (each.to(torch.float32, target.device) for each in (case, case.replacing(x=x)))
    assert all(map(torch.equal, *map(cases.run_both_ways, both)))
