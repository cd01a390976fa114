"""What is particular to edge lists. test_every_operator.py has the rest."""

import cases
import pytest
import torch
from cases import assert_matches_formula, on_edges, run_both_ways
from processes import run_python

from torch_ginar import ops
from torch_ginar.check.inputs import edge_graphs, normalised_edges
from torch_ginar.nn import SortedEdges

DENSE = [
    cases.interposition_attention,
    cases.adaptive_graph_conv,
    cases.spatial_norm,
    cases.graph_propagate,
]
each_operator = pytest.mark.parametrize("dense", DENSE, ids=lambda build: build.__name__)
each_weighted = pytest.mark.parametrize(
    ("build", "name"),
    [
        (cases.edge_attention, "graph"),
        (cases.edge_spatial_norm, "weights"),
        (cases.edge_scnn_block, "graph"),
    ],
)


@each_operator
def test_every_pair_as_an_edge_gives_the_dense_result(dense):
    case = dense(9).to(torch.float64)
    order = torch.randperm(81)
    square = {name: case.tensors[name] for name in ("graph", "weights") if name in case.tensors}
    listed = {name: tensor.flatten()[order] for name, tensor in square.items()}
    listed["edge_index"] = torch.stack([order % 9, order // 9])
    torch.testing.assert_close(case.replacing(**listed).call(), case.call())


@each_operator
@pytest.mark.can_race
def test_every_degree_from_none_to_all(target, dense):
    targets, sources = torch.ones(51, 50).tril(-1)[torch.randperm(51)[:50]].nonzero().T
    assert_matches_formula(on_edges(dense(50), torch.stack([sources, targets])), target)


@each_operator
@pytest.mark.parametrize("edges", [[[], []], [[2], [0]]], ids=["none", "one"])
def test_hardly_any_edges(target, dense, edges):
    assert_matches_formula(on_edges(dense(4), torch.tensor(edges, dtype=torch.int64)), target)


@each_operator
def test_threads_split_one_sample(dense, threads):
    case = on_edges(dense(900, 9, (1,))).to(torch.float64)
    threads(1)
    expected = run_both_ways(case)
    threads(3)
    torch.testing.assert_close(run_both_ways(case), expected)


@each_operator
@pytest.mark.parametrize("index", [-1, 6, 2**32, -(2**63)])
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.targets("portable", "reference", "opencl", "cuda")
def test_an_index_out_of_range_is_named(target, dense, row, index):
    case = on_edges(dense(6)).to(torch.float32, target.device)
    case.call()
    case.tensors["edge_index"][row, 3] = index
    with pytest.raises(RuntimeError, match=rf"edge_index\[{row}, 3\] is {index}, but x has 6"):
        case.call()


def test_edges_that_were_checked_for_more_variables_are_checked_again():
    edges, weights = torch.tensor([[5], [0]]), torch.ones(1)
    ops.graph_propagate(torch.ones(6, 2), weights, edge_index=edges)
    with pytest.raises(RuntimeError, match="edge_index"):
        ops.graph_propagate(torch.ones(5, 2), weights, edge_index=edges)


def last_row(edges):
    return ops.graph_propagate(torch.eye(3), torch.ones(2), edge_index=edges)[2].tolist()


def test_nothing_is_remembered_of_a_plain_edge_index():
    edges = torch.tensor([[0, 1], [2, 2]])
    assert last_row(edges) == [1, 1, 0]
    edges.numpy()[0, 0] = 1  # which torch's version counter does not see
    assert last_row(edges) == [0, 2, 0]


def test_sorted_edges_are_sorted_again_only_after_a_change():
    edges = SortedEdges(torch.tensor([[0, 1], [2, 2]]), 3)
    edges.index.numpy()[0, 1] = 0  # unseen, so the kernels go on with the order that they have
    assert last_row(edges) == [1, 1, 0]
    edges.index[0, 0] = 0
    assert last_row(edges) == [2, 0, 0]


@each_weighted
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_weights_in_any_unit(target, build, name, unit):
    case = build(30)
    assert_matches_formula(case.replacing(**{name: unit * case.tensors[name]}), target)


@each_weighted
def test_weights_of_zero_and_near_it(target, build, name):
    case = build(30)
    weights, targets = case.tensors[name], case.tensors["edge_index"][1]
    weights[torch.rand(len(weights)) < 0.3] = 0
    weights[targets == 4] = 0
    assert_matches_formula(case, target)
    weights[targets == 5] = 1e-37  # their true gradient may exceed float32
    assert_matches_formula(case, target, ignore=[name])


@pytest.mark.parametrize("slope", [0.0, 2.5])
def test_attention_with_other_slopes_and_widths(target, slope):
    assert_matches_formula(
        cases.edge_attention(30, 3, in_channels=40, negative_slope=slope), target
    )


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({"keep_masked": True}, []),
        ({"hubs": 19, "negative_slope": 0.3}, ["mask"]),
        ({"hubs": 0}, []),
        ({}, ["adjacency", "adjacency_index"]),
    ],
    ids=str,
)
def test_the_options_of_ginars_mix(target, options, absent):
    case = cases.edge_mix(21, **options).replacing(**dict.fromkeys(absent))
    assert_matches_formula(case, target)


@pytest.mark.parametrize("build", [cases.edge_attention, cases.edge_mix, cases.edge_propagate])
@pytest.mark.parametrize(("samples", "channels"), [(11, 16), (37, 2), (2, 133)])
@pytest.mark.can_race
@pytest.mark.pairwise
def test_samples_that_walk_the_edges_together(target, build, samples, channels):
    assert_matches_formula(build(9, channels, (samples,)), target)


@pytest.mark.parametrize("build", [edge_graphs, normalised_edges])
@pytest.mark.can_race
def test_a_layers_graphs_from_its_parameters(target, build):
    for dtype in (torch.float32, torch.float64):
        assert_matches_formula(build(150), target, dtype)
    function, inputs = build(3).to(torch.float64, target.device).as_function()
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_scnns_last_layer(target):
    assert_matches_formula(cases.edge_scnn_block(21).replacing(mix=None, mix_bias=None), target)


@pytest.mark.targets("portable", "reference", "opencl", "cuda")
def test_an_adjacency_index_out_of_range_is_named(target):
    case = cases.edge_mix(6).to(torch.float32, target.device)
    case.tensors["adjacency_index"][1, 2] = 6
    with pytest.raises(RuntimeError, match=r"adjacency_index\[1, 2\] is 6"):
        case.call()


def test_scores_of_200(target):
    case = cases.edge_attention(60, 4, negative_slope=1.0)
    x = case.tensors["x"]
    x[..., 0] = x[..., 0].sign() + x[..., 0] / 256
    score = torch.zeros(2, 4)
    score[:, 0] = torch.tensor([64.0, 128.0])
    # A float32 score near 200 is itself uncertain by 1.5e-5, and so is its weight.
    assert_matches_formula(case.replacing(weight=torch.eye(4), score=score), target, tolerance=2e-4)


def test_a_long_embedding_of_its_own_width(target):
    case = cases.edge_graph_conv(60, 4, features=21)
    embedding = (6 * case.tensors["embedding"]).round()  # so that the scores are exact
    assert_matches_formula(case.replacing(embedding=embedding), target, tolerance=1e-4)


def test_prices_keep_their_digits(target):
    case = cases.edge_spatial_norm(30)
    assert_matches_formula(case.replacing(x=60_000 + case.tensors["x"], mask=None), target)


PEAK_MEMORY = """
import resource, torch
from torch_ginar import nn, ops
def step(nodes):
    x = torch.randn(1, nodes, 4, requires_grad=True)
    edges = {"edge_index": torch.randint(nodes, (2, 4 * nodes))}
    weights = torch.rand(4 * nodes, requires_grad=True)
    y = nn.InterpositionAttention(None, 4)(x, graph=weights, **edges)
    y = ops.graph_propagate(ops.adaptive_graph_conv(y, x, **edges), weights, **edges)
    ops.spatial_norm(y, weights, **edges)[0].sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = step(100)
print((step(100_000) - before) / 1024)
"""


def test_memory_is_linear_in_the_variables():
    assert float(run_python(PEAK_MEMORY)) < 200  # megabytes; an [N, N] tensor takes 38,000
