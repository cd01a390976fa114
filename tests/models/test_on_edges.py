"""Both models on edges, GinAR's patches, and the graphs that are built in blocks."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest
import torch
from cases import random_edges
from modules import EDGES, outputs_and_gradients
from processes import run_python

from torch_ginar import _edges, graphs, nn
from torch_ginar.bench import plain_edges, plain_ops
from torch_ginar.models import SCNN, GinAR


def scrambled(model):
    for name, parameter in model.named_parameters():
        if name.endswith("edge_scores"):
            parameter.detach().normal_()
    return model.double()


def with_gaps(*shape):
    return torch.randn(shape).double().masked_fill(torch.rand(shape) < 0.4, torch.nan)


def assert_same_both_ways(model, ours, expected):
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (ours, expected))
    )


def test_ginar_matches_the_plain_model(target):
    adjacency = torch.rand(13, 13).double() * (torch.rand(13, 13) < 0.3) + torch.eye(13).roll(1, 0)
    model = GinAR(13, 4, adjacency=adjacency, edge_index=random_edges(13), dtype=torch.float64)
    model, x = scrambled(model).to(target.device), with_gaps(3, 5, 13, 1).to(target.device)
    fixed = plain_ops.propagation_matrix(adjacency).to(target.device).matmul
    plain = plain_edges.ginar(model, fixed, x)
    assert_same_both_ways(model, model(x), plain)


def test_scnn_on_every_pair_is_the_dense_model(target):
    dense = SCNN(7, 12, 3, cycle=4, dtype=torch.float64)
    edges = graphs.edge_index_of(1 - torch.eye(7))[:, torch.randperm(42)]
    model = SCNN(7, 12, 3, cycle=4, edge_index=edges, dtype=torch.float64)
    model.load_state_dict(dense.state_dict(), strict=False)
    for layer, twin in zip(model.layers, dense.layers, strict=True):
        layer.edge_scores.data = (twin.embedding @ twin.embedding.T)[edges[1], edges[0]].detach()
    x = with_gaps(2, 12, 7).to(target.device)
    found, expected = ((each.to(x)(x), each.decompose(x)) for each in (model, dense))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "options", [{}, {"gate": "gelu"}, {"replace_missing": True}, {"dropout": 0.3}], ids=str
)
def test_hooks_see_the_same_layer(options):
    layer = scrambled(nn.GinARLayer(6, 4, edge_index=EDGES, **options))
    x, mask = torch.randn(2, 3, 6, 4).double().requires_grad_(), torch.rand(2, 3, 6) < 0.7
    arguments, calls = (x, mask, None, torch.rand(6, 6)), []
    torch.manual_seed(1)
    expected = outputs_and_gradients(layer, arguments)
    layer.hub_conv.register_forward_hook(lambda *_: calls.append(1))
    torch.manual_seed(1)
    torch.testing.assert_close(outputs_and_gradients(layer, arguments), expected)
    assert calls == [1]


def test_without_hubs_a_variable_sees_only_along_edges():
    chain = [[0, 1, 2, 3], [1, 2, 3, 4]]
    for hubs, reached in ((0, [False, True, True, True, False]), (2, [True] * 5)):
        x = torch.randn(1, 3, 5, requires_grad=True)
        (grad,) = torch.autograd.grad(GinAR(5, 2, edge_index=chain, hubs=hubs)(x)[..., 3].sum(), x)
        assert grad[0].any(0).tolist() == reached


def as_in_scipy(matrix):
    row, col = matrix.nonzero().T.int().numpy()
    entries = SimpleNamespace(row=row, col=col, data=matrix.numpy()[row, col], shape=matrix.shape)
    return SimpleNamespace(tocoo=lambda: entries)


@pytest.mark.parametrize(
    "spelled",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.numpy,
        torch.Tensor.tolist,
        as_in_scipy,
    ],
)
def test_an_adjacency_in_any_form_is_kept_by_edges(spelled):
    adjacency = torch.tensor([[0, 2.0, 0], [0, 0, 0], [3, 0, 4]])
    model = GinAR(3, 1, adjacency=spelled(adjacency), edge_index=[[0], [1]])
    assert model.adjacency_index.tolist() == [[1, 0, 2], [0, 2, 2]]
    assert model.adjacency.tolist() == [2, 3, 4]


@pytest.mark.parametrize("kind", [partial(GinAR, 6, 3), partial(SCNN, 6, 8, 3, cycle=2)])
def test_bad_edges_are_named_and_none_are_allowed(kind):
    for edges, message in [
        ([[0, 6], [1, 1]], r"edge_index\[0, 1\] is 6"),
        ([[0], [-1]], r"edge_index\[1, 0\] is -1"),
        ([[0, 1, 2]], r"edge_index must be \[2, E\]"),
        ([[0.5], [1]], "edge_index must hold integers"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            kind(edge_index=edges)
    with pytest.raises(ValueError, match="graph_size is for"):
        kind(edge_index=EDGES, graph_size=4)
    y = kind(edge_index=EDGES[:, :0])(torch.randn(2, 8, 6))
    y.sum().backward()
    assert y.isfinite().all()


def test_hubs_without_edges_are_not_passed_over_in_silence():
    with pytest.raises(ValueError, match="hubs is for"):
        GinAR(6, 3, hubs=2)


def test_a_patch_holds_its_values_their_mask_and_the_covariates_mean():
    model, x = GinAR(3, 1, in_channels=2, patch=3).double(), with_gaps(2, 5, 3, 2)
    x[..., 1].normal_()
    seen = []
    model.layers[0].register_forward_pre_hook(lambda _, arguments: seen.extend(arguments[:2]))
    model(x)
    for index, steps in enumerate(x.split([2, 3], 1)):
        values = torch.nn.functional.pad(steps[..., 0].mT, (1 - index, 0), value=torch.nan)
        known = ~values.isnan()
        features = torch.cat([values.nan_to_num(0), known, steps[..., 1:].mean(1)], -1)
        expected = features @ model.input_weight.T + model.embedding
        torch.testing.assert_close([each[:, index] for each in seen], [expected, known.any(-1)])


def test_patches_step_by_step_equal_one_call():
    model, x, state = GinAR(5, 2, patch=3).double(), with_gaps(2, 11, 5), None
    for piece in x.split([2, 6, 3], 1):
        forecast, state = model.step(piece, state=state)
    torch.testing.assert_close((forecast, state), model.step(x))
    with pytest.raises(ValueError, match="whole patches of 3 steps, got 4"):
        model.step(x[:, :4], state=state)


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("most_in_float64", [10, 1000])
def test_correlation_in_blocks_is_that_of_pandas(gaps, most_in_float64):
    series = (100 + torch.randn(40, 150).double()).masked_fill(
        torch.rand(40, 150) < gaps, torch.nan
    )
    all_pairs = torch.tensor(pd.DataFrame(series).corr().to_numpy()).fill_diagonal_(0).float()
    strongest = all_pairs * (all_pairs >= all_pairs.topk(4).values[:, -1:])
    with (
        mock.patch.object(_edges, "_PAIRS_AT_ONCE", 1),
        mock.patch.object(graphs, "_MOST_IN_FLOAT64", most_in_float64),
    ):
        found = graphs.correlation_graph(series, 4, sparse=True)
    assert found.is_sparse
    torch.testing.assert_close(found.to_dense(), strongest.maximum(strongest.T))


def test_a_lone_variable_has_no_link():
    for graph in (graphs.coordinate_graph([[1.0]]), graphs.correlation_graph(torch.rand(9, 1))):
        assert graph.tolist() == [[0]]


PEAK_MEMORY = """
import os, resource, tempfile, torch, torch_ginar
from torch_ginar import graphs, models
def run(nodes):
    adjacency = graphs.correlation_graph(torch.randn(8, nodes), 2, sparse=True)
    small = {"edge_index": graphs.edge_index_of(adjacency), "channels": 2}
    ginar = models.GinAR(nodes, 1, adjacency=adjacency, **small)
    for model in ginar, models.SCNN(nodes, 2, 1, cycle=1, **small):
        with tempfile.TemporaryDirectory() as folder:
            torch_ginar.save(model, f"{folder}/model")
            torch_ginar.load(f"{folder}/model")(torch.randn(1, 2, nodes)).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = run(100)
print((run(16_000) - before) / 1024)
"""


def test_nothing_is_as_large_as_the_square():
    assert float(run_python(PEAK_MEMORY)) < 200  # megabytes; an [N, N] of bytes takes 244
