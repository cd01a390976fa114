"""InterpositionAttention in other people's models."""

import formulas
import pytest
import torch
import torch.nn.functional as F
from cases import rand, randn
from modules import outputs_and_gradients

from torch_ginar import nn

EDGES = torch.tensor([[0, 1, 2, 4, 4, 3, 0], [1, 0, 1, 1, 3, 3, 2]])


def layer_of(num_nodes=None, **options):
    return nn.InterpositionAttention(num_nodes, 6, in_channels=4, dtype=torch.float64, **options)


def by_formula(layer, x, mask, graph):
    heads = zip(layer.weight.chunk(layer.heads), layer.score.chunk(layer.heads, 1), strict=True)
    return torch.cat(
        [formulas.interposition_attention(x, *head, graph, mask) for head in heads], -1
    )


def keywords_and_dense_graph(layer, kind):
    """For x [2, 2, 5, 4]: both leading sizes are equal, so that a wrong alignment would show."""
    x = randn(5, 4)
    if kind == "learned":
        return {}, torch.eye(5) + (layer.source @ layer.target).relu().softmax(-1)
    if kind.endswith("edges"):
        weights = rand(7) if kind == "weighted edges" else None
        return {"graph": weights, "edge_index": EDGES}, formulas.dense(weights, EDGES, x)
    leading = {"shared": (), "batch": (2,), "step": (1, 2), "sample": (2, 2)}[kind]
    graph = rand(*leading, 5, 5)
    return {"graph": graph}, graph[:, None] if kind == "batch" else graph


each_graph = pytest.mark.parametrize(
    "kind", ["learned", "shared", "batch", "step", "sample", "edges", "weighted edges"]
)


@each_graph
@pytest.mark.parametrize("heads", [1, 3])
def test_heads_on_each_kind_of_graph(kind, heads):
    layer, x, mask = layer_of(5, heads=heads), randn(2, 2, 5, 4), torch.rand(2, 2, 5) < 0.7
    keywords, graph = keywords_and_dense_graph(layer, kind)
    torch.testing.assert_close(layer(x, mask, **keywords), by_formula(layer, x, mask, graph))


@each_graph
def test_the_weights_are_those_that_make_the_output(kind):
    layer, x, mask = layer_of(5, heads=3), randn(2, 2, 5, 4), torch.rand(2, 2, 5) < 0.7
    keywords, _ = keywords_and_dense_graph(layer, kind)
    weights = layer.attention_weights(x.where(mask[..., None], torch.nan), mask, **keywords)
    if "edge_index" in keywords:
        assert weights.shape == (2, 2, 3, 7)
        weights = (weights @ F.one_hot(5 * EDGES[1] + EDGES[0], 25).double()).unflatten(-1, (5, 5))
    assert weights.shape == (2, 2, 3, 5, 5)
    assert not (weights * ~mask[..., None, None, :]).any()
    values = (x @ layer.weight.T).unflatten(-1, (3, 2)).transpose(-3, -2)
    out = F.leaky_relu(weights @ values).transpose(-3, -2).flatten(-2)
    torch.testing.assert_close(out, layer(x, mask, **keywords))


@pytest.mark.parametrize(
    ("shape", "edges"), [((2, 5, 5), None), ((7,), EDGES)], ids=["dense", "edges"]
)
def test_the_callers_graph_gets_its_gradient(shape, edges):
    layer, x = layer_of(heads=2), randn(2, 3, 5, 4)
    graph = (rand(*shape) + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(lambda graph: layer(x, graph=graph, edge_index=edges), graph)


@pytest.mark.parametrize("nodes", [0, 1, 9])
def test_without_a_learned_graph_any_number_of_variables(nodes):
    layer, x = layer_of(), randn(2, nodes, 4)
    assert list(layer.state_dict()) == ["weight", "score"]
    torch.testing.assert_close(layer(x), by_formula(layer, x, None, None))


@pytest.mark.parametrize(("node_dim", "channel_dim"), [(2, 1), (-2, -3), (1, 3), (0, 2), (3, 0)])
def test_axes_anywhere(node_dim, channel_dim):
    plain, moved = layer_of(5), layer_of(5, node_dim=node_dim, channel_dim=channel_dim)
    moved.load_state_dict(plain.state_dict())
    x, mask, graph = randn(2, 3, 5, 4), torch.rand(2, 3, 5) < 0.7, rand(2, 5, 5)

    def arranged(tensor):
        return tensor.movedim((-2, -1), (node_dim, channel_dim))

    wide_mask = arranged(mask[..., None])
    for given in (wide_mask, wide_mask.squeeze(channel_dim)):
        out = moved(arranged(x), given, graph=graph)
        assert out.is_contiguous()
        torch.testing.assert_close(out, arranged(plain(x, mask, graph=graph)))
        torch.testing.assert_close(
            moved.attention_weights(arranged(x), given), plain.attention_weights(x, mask)
        )


@pytest.mark.parametrize(
    "keywords", [{"edge_index": EDGES}, {"graph": rand(2, 5, 5)}], ids=["edges", "batch"]
)
def test_compiles_whole_and_gives_per_sample_gradients(keywords):
    torch.compiler.reset()
    layer, x = layer_of(heads=2), randn(2, 3, 5, 4).requires_grad_()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    found, expected = (
        outputs_and_gradients(layer, [x], lambda x, f=f: f(x, **keywords))
        for f in (compiled, layer)
    )
    torch.testing.assert_close(found, expected)
    gradient = torch.func.grad(lambda x: layer(x, **keywords).square().sum())
    torch.testing.assert_close(torch.func.vmap(gradient)(x[None])[0], expected[1])


def test_a_ginar_layer_uses_an_attention_with_heads_as_it_is():
    layer, x = nn.GinARLayer(5, 6), torch.randn(2, 3, 5, 6)
    layer.attention = nn.InterpositionAttention(5, 6, heads=2)
    found = layer(x)
    layer.attention.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(found, layer(x))


@pytest.mark.parametrize(
    ("name", "value"),
    [("heads", 4), ("heads", 0), ("node_dim", -1), ("channel_dim", 1.0), ("num_nodes", 0)],
)
def test_bad_options_are_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        layer_of(**{name: value})


@pytest.mark.parametrize("method", ["forward", "attention_weights"])
@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ({"node_dim": 4}, {}, "node_dim=4 is no dimension"),
        ({"node_dim": 3}, {}, "same dimension"),
        ({"num_nodes": 6}, {}, "num_nodes=6"),
        ({"channel_dim": 1}, {}, "in_channels=4 at channel_dim=1"),
        ({}, {"mask": torch.ones(2, 3, 5, 4, dtype=torch.bool)}, "mask must broadcast"),
        ({}, {"graph": rand(3, 5, 5)}, r"graph must have shape \[5, 5\]"),
        ({}, {"graph": rand(7)}, r"graph must have shape \[5, 5\]"),
        ({}, {"graph": torch.rand(5, 5)}, "graph must have the dtype"),
        ({}, {"graph": rand(5, 5).to_sparse()}, "as edge_index"),
        ({}, {"graph": rand(5, 5), "edge_index": EDGES}, r"graph must have shape \[7\]"),
        ({}, {"edge_index": EDGES.T}, "edge_index must be int64"),
        ({}, {"edge_index": EDGES + 1}, r"edge_index\[0, 3\] is 5"),
    ],
)
def test_bad_inputs_are_named(method, options, keywords, message):
    with pytest.raises(RuntimeError, match=message):
        getattr(layer_of(**options), method)(randn(2, 3, 5, 4), **keywords)
