import cases
import pytest
import torch
from cases import assert_matches_formula


@pytest.mark.parametrize("keep_masked", [False, True])
@pytest.mark.parametrize("replace_missing", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_ways_to_restore(target, replace_missing, keep_masked, masked):
    case = cases.ginar_mix(21, 19, replace_missing=replace_missing, keep_masked=keep_masked)
    assert_matches_formula(case if masked else case.replacing(mask=None), target)


@pytest.mark.parametrize("slope", [0.0, 2.5])
def test_negative_slopes(target, slope):
    assert_matches_formula(cases.ginar_mix(30, negative_slope=slope), target)


@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_adjacencies_with_an_isolated_variable(target, density):
    case = cases.ginar_mix(60, 19, density=density)
    case.tensors["adjacency"][3] = 0
    assert_matches_formula(case, target)


@pytest.mark.parametrize(("rank", "features"), [(0, 4), (4, 0), (1, 1), (16, 16), (50, 70)])
def test_graphs_have_widths_of_their_own(target, rank, features):
    case = cases.ginar_mix(53, rank=rank, features=features)
    assert_matches_formula(case, target, torch.float64)


def test_a_learned_graph_that_has_become_sparse(target):
    case = cases.ginar_mix(60)
    source, target_factor = ((6 * case.tensors[name]).round() for name in ("source", "target"))
    assert (source @ target_factor).max() > 200  # its other weights underflow in float32
    assert_matches_formula(case.replacing(source=source, target=target_factor), target)
