import cases
import pytest
import torch
from cases import assert_matches_formula

each_layer_operator = pytest.mark.parametrize(
    "build", [cases.ginar_mix, cases.ginar_block], ids=lambda build: build.__name__
)


@pytest.mark.parametrize("keep_masked", [False, True])
@pytest.mark.parametrize("replace_missing", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@each_layer_operator
def test_ways_to_restore(build, target, replace_missing, keep_masked, masked):
    case = build(21, 19, replace_missing=replace_missing, keep_masked=keep_masked)
    assert_matches_formula(case if masked else case.replacing(mask=None), target)


@pytest.mark.parametrize("slope", [0.0, 2.5])
@each_layer_operator
def test_negative_slopes(build, target, slope):
    assert_matches_formula(build(30, negative_slope=slope), target)


@pytest.mark.parametrize("density", [0, 0.05, 1])
@each_layer_operator
def test_adjacencies_with_an_isolated_variable(build, target, density):
    case = build(60, 19, density=density)
    case.tensors["adjacency"][3] = 0
    assert_matches_formula(case, target)


@pytest.mark.parametrize(("rank", "features"), [(0, 4), (4, 0), (1, 1), (16, 16), (50, 70)])
@each_layer_operator
def test_graphs_have_widths_of_their_own(build, target, rank, features):
    case = build(53, rank=rank, features=features)
    assert_matches_formula(case, target, torch.float64)


@each_layer_operator
def test_a_learned_graph_that_has_become_sparse(build, target):
    case = build(60)
    source, target_factor = ((6 * case.tensors[name]).round() for name in ("source", "target"))
    assert (source @ target_factor).max() > 200  # its other weights underflow in float32
    assert_matches_formula(case.replacing(source=source, target=target_factor), target)


@pytest.mark.parametrize("replace_missing", [False, True])
@pytest.mark.parametrize("gate", ["sigmoid", "gelu"])
@pytest.mark.can_race
def test_a_block_with_dropout_and_either_gate(target, gate, replace_missing):
    case = cases.ginar_block(21, 19, gate=gate, replace_missing=replace_missing, dropout_scale=1.25)
    assert_matches_formula(case.replacing(dropout_mask=torch.rand(2, 2, 21, 19) < 0.8), target)


def test_a_block_with_a_fixed_adjacency_and_a_wide_embedding(target):
    case = cases.ginar_block(70, 4, embedding_size=70).to(torch.float64, target.device)
    learned = cases.run_both_ways(case)
    del learned[2 + list(case.floating).index("adjacency")]
    outputs = case.replacing(adjacency=case.tensors["adjacency"].detach()).call()
    fixed = cases.run_both_ways(case.replacing(adjacency=None), outputs)
    assert all(map(torch.equal, fixed, learned))
    assert_matches_formula(case, target, torch.float64)


def test_a_nan_gradient_stays_in_its_sample(target):
    case = cases.ginar_block(9, density=0).to(torch.float32, target.device)
    outputs = case.call()
    upstream = [torch.ones_like(output) for output in outputs]
    upstream[0][0] = torch.nan
    assert case.gradients(outputs, upstream)[0][1].isfinite().all()


@pytest.mark.parametrize(("hidden_size", "horizon"), [(1, 1), (64, 12), (70, 40)])
@pytest.mark.can_race
def test_decoders_of_any_width(target, hidden_size, horizon):
    assert_matches_formula(
        cases.ginar_decoder(40, hidden_size=hidden_size, horizon=horizon), target
    )


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("crowded", [slice(None), slice(70, 71)], ids=["all", "one"])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_variables_with_many_neighbours_in_the_given_graph(target, channels, crowded):
    case = cases.ginar_block(140, channels, steps=3, density=0.03)
    case.tensors["adjacency"][crowded] += cases.rand(140, 140)[crowded]
    assert_matches_formula(case, target)
