import math
import sys

import cases
import formulas
import pytest
import torch
from cases import assert_matches_formula
from processes import run_python

from torch_ginar import ops


@pytest.mark.parametrize("slope", [0.0, 0.2, 1.0, 2.5])
def test_negative_slopes(target, slope):
    assert_matches_formula(cases.interposition_attention(30, negative_slope=slope), target)


@pytest.mark.parametrize(("channels", "in_channels"), [(16, 1), (3, 40), (0, 4), (4, 0)])
@pytest.mark.can_race
def test_attention_changes_the_width(target, channels, in_channels):
    case = cases.interposition_attention(30, channels, in_channels=in_channels)
    assert_matches_formula(case, target)


@pytest.mark.parametrize(("channels", "features"), [(16, 4), (3, 40), (70, 8), (0, 4), (4, 0)])
@pytest.mark.can_race
def test_embedding_has_its_own_width(target, channels, features):
    assert_matches_formula(cases.adaptive_graph_conv(30, channels, features=features), target)


@pytest.mark.parametrize("build", [cases.interposition_attention, cases.adaptive_graph_conv])
def test_no_leading_dimension(target, build):
    assert_matches_formula(build(13, batch=()), target)


@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_propagation_over_sparse_and_dense_graphs(target, density):
    case = cases.graph_propagate(60, 19, density=density)
    case.tensors["graph"][3] = 0
    assert_matches_formula(case, target)


def sparse_graph(size):
    graph = cases.rand(size, size) * (torch.rand(size, size) < 0.1)
    graph[3] = 0
    return graph


def test_sparse_graph_with_an_isolated_variable(target):
    assert_matches_formula(
        cases.interposition_attention(60).replacing(graph=sparse_graph(60)), target
    )


@pytest.mark.parametrize(
    ("build", "name"), [(cases.interposition_attention, "graph"), (cases.spatial_norm, "weights")]
)
@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_a_graph_in_any_unit(target, build, name, unit):
    case = build(30)
    assert_matches_formula(case.replacing(**{name: unit * case.tensors[name]}), target)


@pytest.mark.parametrize("slope", [0.01, 1.0])
def test_scores_of_200_with_a_sparse_graph(target, slope):
    case = cases.interposition_attention(60, 4, negative_slope=slope)
    x = case.tensors["x"]
    x[..., 0] = x[..., 0].sign() + x[..., 0] / 256
    score = torch.zeros(2, 4)
    score[:, 0] = torch.tensor([64.0, 128.0])
    case = case.replacing(weight=torch.eye(4), score=score, graph=sparse_graph(60))
    # A float32 score near 200 is itself uncertain by 1.5e-5, and so is its weight. Gradients for
    # the graph's zeros exceed float32, and must only stay finite.
    assert_matches_formula(case, target, tolerance=2e-4, ignore=["graph"])


def test_a_huge_graph_that_denies_the_top_key(target):
    """Against the top key's score both weights are near underflow, one on either side of it."""
    x = torch.tensor([[0.0], [-86.0], [-88.0]])
    graph = 1e30 * torch.tensor([0.0, 1, 1]).expand(3, 3)
    tensors = {
        "x": x,
        "weight": torch.ones(1, 1),
        "score": torch.tensor([[0.0], [1]]),
        "graph": graph,
    }
    case = cases.Case("interposition_attention", tensors, {"negative_slope": 1.0})
    (out,) = case.to(torch.float32, target.device).call()
    cases.assert_near(out, torch.full((3, 1), -86 - 2 / (1 + math.e**2)), 1e-6)


@pytest.mark.can_race
def test_large_embeddings(target):
    case = cases.adaptive_graph_conv(60, 4)
    embedding = (6 * case.tensors["embedding"]).round()  # so that the scores are exact
    assert_matches_formula(case.replacing(embedding=embedding), target, tolerance=1e-4)


@pytest.mark.parametrize("length", [8, 10.5, 10.6, 16.3, 40])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_embeddings_of_every_length_in_one_sample(target, length, unit):
    """Up to a length of 10.5 the CPU shifts by a bound, which is loosest at half the longest."""
    directions = torch.nn.functional.normalize(cases.randn(2, 60, 3), dim=-1)
    embedding = length * torch.linspace(0, 1, 60)[:, None] * directions
    case = cases.adaptive_graph_conv(60, 4).replacing(embedding=embedding)
    ours = case.replacing(x=unit * case.tensors["x"]).to(torch.float32, target.device)
    (out,), (expected,) = ours.call(), ours.to(torch.float64).call(formulas)
    # A float32 score is uncertain by about 1e-7 of its size, and so is its weight.
    cases.assert_near(out / unit, expected / unit, 2e-7 * length**2)
    assert_matches_formula(case, target, torch.float64)


def test_scores_past_all_fractions_pick_one_key(target):
    embedding = 1e6 * torch.nn.functional.normalize(torch.randn(40, 8), dim=-1)
    x = torch.randn(40, 5, device=target.device, requires_grad=True)
    out = ops.adaptive_graph_conv(x, embedding.to(target.device))
    torch.testing.assert_close(out, 2 * x)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], torch.full_like(x, 2))


@pytest.mark.parametrize(("channels", "in_channels"), [(8, 2), (3, 40), (16, 4)])
def test_node_linear_changes_the_width(target, channels, in_channels):
    case = cases.node_linear(300, channels, in_channels=in_channels)
    assert_matches_formula(case, target)
    assert_matches_formula(case.replacing(bias=None), target)


def test_one_tensor_in_two_places(target):
    x = cases.randn(2, 7, 3).to(target.device).requires_grad_()
    torch.testing.assert_close(ops.adaptive_graph_conv(x, x), formulas.adaptive_graph_conv(x, x))
    assert torch.autograd.gradcheck(lambda x: ops.adaptive_graph_conv(x, x), x)
    first, second = (
        torch.autograd.grad(
            ops.adaptive_graph_conv(x, x.sin()).square().sum(), x, create_graph=flag
        )
        for flag in (False, True)
    )
    torch.testing.assert_close(first, second)


PEAK_MEMORY = """
import resource, torch
from torch_ginar import ops
torch.set_num_threads(2)
def step(batch, nodes):
    x = torch.randn(batch, nodes, 4, requires_grad=True)
    graph = torch.rand(nodes, nodes, requires_grad=True)
    y = ops.interposition_attention(x, torch.eye(4), torch.randn(2, 4), graph)
    ops.adaptive_graph_conv(y, x).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = step(2, 1000)
print((step(128, 1000) - before) / 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_memory_does_not_hold_a_square_per_sample():
    assert float(run_python(PEAK_MEMORY)) < 100  # megabytes; one [128, 1000, 1000] tensor takes 488
