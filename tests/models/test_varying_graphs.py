"""Layers and models whose graph comes with the call."""

import functools

import formulas
import pytest
import torch
from cases import assert_near, rand, randn, random_edges
from modules import outputs_and_gradients

import torch_ginar
from torch_ginar import nn
from torch_ginar.models import GinAR


def test_all_pairs_as_edges_give_the_dense_layers():
    x, mask = randn(2, 5, 4), torch.rand(2, 5) < 0.8
    for layer, links, arguments in (
        (nn.AdaptiveGraphConv(5, 4), torch.ones(5, 5), [x]),
        (nn.AdaptiveGraphConv(None, 4), torch.ones(5, 5), [x]),
        (nn.SpatialNorm(5), 1 - torch.eye(5), [x, mask]),
    ):
        x.requires_grad_()
        edges = links.nonzero().T
        on_edges = functools.partial(layer.double(), edge_index=edges)
        found = outputs_and_gradients(layer, arguments, on_edges)
        torch.testing.assert_close(found, outputs_and_gradients(layer, arguments))


@pytest.mark.parametrize("on_edges", [False, True])
def test_a_prior_multiplies_the_learned_graph(on_edges):
    layer = nn.InterpositionAttention(5, 4, prior=True, activation=False).double()
    x, roads = randn(2, 5, 4).requires_grad_(), rand(5, 5) * (rand(5, 5) < 0.6)
    given = {"graph": roads[roads > 0], "edge_index": roads.nonzero().T.flip(0)}

    def formula(x):
        graph = roads * (torch.eye(5) + (layer.source @ layer.target).relu().softmax(-1))
        return formulas.interposition_attention(
            x, layer.weight, layer.score, graph, activation=False
        )

    found = outputs_and_gradients(
        layer, [x], lambda x: layer(x, **given if on_edges else {"graph": roads})
    )
    torch.testing.assert_close(found, outputs_and_gradients(layer, [x], formula))


def any_nodes():
    return GinAR(None, 3, hubs=0, channels=4, graph_size=3).double()


def test_a_model_for_any_variables_follows_its_formula(target):
    model, x, edges = any_nodes(), randn(2, 4, 6).requires_grad_(), random_edges(6, 3)
    mask, graph = torch.rand(2, 4, 6) < 0.7, rand(edges.shape[1])

    def formula(x):
        hidden, seen, last = (
            torch.stack([x * mask, mask.double()], -1) @ model.input_weight.T,
            mask,
            [],
        )
        adjacency = formulas.dense(graph, edges, hidden)
        scale = adjacency.sum(-1).rsqrt().diag()
        for layer in model.layers:
            attention, conv = layer.attention, layer.graph_conv
            hidden = hidden + formulas.interposition_attention(
                hidden, attention.weight, attention.score, adjacency, seen
            )
            adaptive = formulas.adaptive_graph_conv_on_edges(
                hidden, hidden @ conv.weight.T + conv.bias, edges
            )
            cell = (layer.weight, layer.bias, layer.norm_weight, layer.norm_bias)
            fixed = hidden + scale @ adjacency @ scale @ hidden
            hidden, seen = formulas.ginar_cell(hidden, fixed, adaptive, *cell)[0], None
            last.append(hidden[:, -1])
        decoder = (model.hidden_weight, model.hidden_bias, model.output_weight, model.output_bias)
        return formulas._ginar_decoder(torch.cat(last, -1), *decoder)

    expected = outputs_and_gradients(model, [x], formula)
    model, x, mask, edges, graph = (
        each.to(target.device) for each in (model, x, mask, edges, graph)
    )
    found = outputs_and_gradients(
        model, [x], lambda x: model(x, mask, edge_index=edges, graph=graph)
    )
    for result, wanted in zip(found, expected, strict=True):
        assert_near(result, wanted, 1e-6)


def test_it_takes_a_batch_of_graphs_as_one_or_as_weights_for_each_sample():
    model, x, y = any_nodes(), randn(2, 4, 5), randn(2, 4, 7)
    first, second = random_edges(5), random_edges(7)
    together = model(torch.cat([x, y], -1), edge_index=torch.cat([first, second + 5], 1))
    apart = [model(x, edge_index=first), model(y, edge_index=nn.SortedEdges(second, 7))]
    torch.testing.assert_close(together, torch.cat(apart, -1))
    graphs = rand(2, first.shape[1])
    each = [model(x[i, None], edge_index=first, graph=graphs[i]) for i in range(2)]
    torch.testing.assert_close(model(x, edge_index=first, graph=graphs), torch.cat(each))


@pytest.mark.external
def test_it_saves_and_compiles_once_for_all_sizes(tmp_path):
    model = any_nodes()
    torch_ginar.save(model, tmp_path / "model")
    torch.compiler.reset()
    loaded = torch_ginar.load(tmp_path / "model")
    compiled = torch.compile(loaded, fullgraph=True, dynamic=True, backend="aot_eager")
    for sizes, stance in (((5, 6, 7), "default"), ((9, 11, 13), "fail_on_recompile")):
        x, edges = randn(*sizes), random_edges(sizes[2])
        given = {"edge_index": edges, "graph": rand(sizes[0], edges.shape[1])}
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(x, **given), model(x, **given))


def test_what_belongs_to_fixed_variables_is_refused():
    edges, x = random_edges(4), torch.randn(1, 2, 4)
    for name, value in {"hubs": 2, "edge_index": edges, "adjacency": torch.eye(4)}.items():
        with pytest.raises(ValueError, match=name):
            GinAR(None, 1, **{name: value})
    with pytest.raises(ValueError, match="needs edge_index"):
        GinAR(None, 1)(x)
    with pytest.raises(ValueError, match="are for a model with num_nodes=None"):
        GinAR(4, 1)(x, edge_index=edges)
    with pytest.raises(ValueError, match="prior needs num_nodes"):
        nn.InterpositionAttention(None, 4, prior=True)
