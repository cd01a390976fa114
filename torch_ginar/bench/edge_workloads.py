"""The operators on edge lists, with gathered and sparse products as their baselines.

The baselines put the variables first, so that each edge moves one long contiguous row.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from .propagation import Propagation
from .tasks import Function, Shape, Task, Workload

EDGES_EACH = 32


def random_edges(nodes: int) -> Tensor:
    """To any variables at all, since users' columns come in no spatial order."""
    sources = torch.randint(nodes, (nodes * EDGES_EACH,))
    return torch.stack([sources, torch.arange(nodes).repeat_interleave(EDGES_EACH)])


def _by_node(x: Tensor) -> Tensor:
    return x.movedim(-2, 0).contiguous()


def _summed(terms: Tensor, targets: Tensor, nodes: int) -> Tensor:
    return terms.new_zeros(nodes, *terms.shape[1:]).index_add_(0, targets, terms)


def _softmax_mean(scores: Tensor, weights: Tensor | float, values: Tensor, edges: Tensor) -> Tensor:
    """Shifted by each sample's top score, which is cheaper than by each variable's."""
    shares = weights * (scores - scores.detach().amax(0)).exp()
    mixed = _summed(shares * values.index_select(0, edges[0]), edges[1], len(values))
    return mixed / _summed(shares, edges[1], len(values))


def plain_attention(
    x: Tensor, weight: Tensor, score: Tensor, graph: Tensor, edges: Tensor
) -> Tensor:
    h = F.linear(_by_node(x), weight)
    query, key = F.linear(h, score).chunk(2, -1)
    scores = F.leaky_relu(query.index_select(0, edges[1]) + key.index_select(0, edges[0]))
    return F.leaky_relu(_softmax_mean(scores, graph.view(-1, 1, 1, 1), h, edges)).movedim(0, -2)


def plain_graph_conv(x: Tensor, embedding: Tensor, edges: Tensor) -> Tensor:
    rows = _by_node(embedding)
    products = rows.index_select(0, edges[0]) * rows.index_select(0, edges[1])
    scores = products.sum(-1, keepdim=True).relu()
    return x + _softmax_mean(scores, 1, _by_node(x), edges).movedim(0, -2)


def plain_propagate(x: Tensor, graph: Tensor, edges: Tensor) -> Tensor:
    terms = graph.view(-1, 1, 1, 1) * _by_node(x).index_select(0, edges[0])
    return _summed(terms, edges[1], x.shape[-2]).movedim(0, -2)


def plain_spatial_norm(x: Tensor, weights: Tensor, edges: Tensor) -> tuple[Tensor, ...]:
    shares = weights / _summed(weights, edges[1], x.shape[-2]).index_select(0, edges[1])
    mean, square = plain_propagate(torch.cat([x, x * x], -1), shares, edges).chunk(2, -1)
    std = (square - mean * mean + 1e-2).sqrt()
    return (x - mean) / std, mean, std


def _on_edges(operator: Function, *arguments: Tensor) -> Tensor:
    return operator(*arguments[:-1], edge_index=arguments[-1])


def _workload(
    shape: Shape, inputs: list[Tensor], operator: Function, plain: Function, products: int
) -> Workload:
    items = shape.rows * EDGES_EACH * shape.channels
    return Workload(
        inputs,
        partial(_on_edges, operator),
        {"gathered": plain},
        multiply_adds=products * items,
        constants=[random_edges(shape.nodes)],
        baseline_items=4 * products * items,
    )


def _edge_weights(shape: Shape) -> Tensor:
    return 0.1 + torch.rand(shape.nodes * EDGES_EACH)


def attention(task: Task) -> Workload:
    shape = task.shape
    maps = [torch.randn(rows, shape.channels) / shape.channels**0.5 for rows in (shape.channels, 2)]
    inputs = [shape.features(), *maps, _edge_weights(shape)]
    return _workload(shape, inputs, ops.interposition_attention, plain_attention, 1)


def graph_conv(task: Task) -> Workload:
    shape = task.shape
    inputs = [shape.features(), shape.features() / shape.channels**0.25]
    return _workload(shape, inputs, ops.adaptive_graph_conv, plain_graph_conv, 2)


def spatial_norm(task: Task) -> Workload:
    inputs = [task.shape.features(), _edge_weights(task.shape)]
    return _workload(task.shape, inputs, partial(ops.spatial_norm, eps=1e-2), plain_spatial_norm, 2)


def propagate(task: Task) -> Workload:
    """On fixed weights, so that a sparse product needs no gradient for its matrix."""
    shape = task.shape
    work = _workload(shape, [shape.features()], ops.graph_propagate, plain_propagate, 1)
    weights, edges = _edge_weights(shape), work.constants[0]
    work.constants = [weights, edges]
    matrix = torch.zeros(shape.nodes, shape.nodes).index_put_((edges[1], edges[0]), weights, True)
    product = Propagation(task.placed(matrix))
    if "sparse" in product.methods():
        work.baselines["sparse"] = lambda x, *_: product.by("sparse", x)
    return work
