"""The operators and the models' steps on edges, in plain PyTorch.

They put the variables first, so that each edge moves one long contiguous row.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .propagation import LearnedPropagation


def _by_node(x: Tensor) -> Tensor:
    return x.movedim(-2, 0).contiguous()


def _summed(terms: Tensor, targets: Tensor, nodes: int) -> Tensor:
    return terms.new_zeros(nodes, *terms.shape[1:]).index_add_(0, targets, terms)


def _softmax_mean(scores: Tensor, weights: Tensor | float, values: Tensor, edges: Tensor) -> Tensor:
    """Shifted by each sample's top score, which is cheaper than by each variable's."""
    shares = weights * (scores - scores.detach().amax(0)).exp()
    mixed = _summed(shares * values.index_select(0, edges[0]), edges[1], len(values))
    return mixed / _summed(shares, edges[1], len(values)).clamp_min(torch.finfo(shares.dtype).tiny)


def attention(
    x: Tensor,
    weight: Tensor,
    score: Tensor,
    graph: Tensor,
    edges: Tensor,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    h = F.linear(_by_node(x if mask is None else x.where(mask[..., None], 0)), weight)
    query, key = F.linear(h, score).chunk(2, -1)
    if mask is not None:
        key = key.masked_fill(~_by_node(mask[..., None]), -torch.inf)
    scores = F.leaky_relu(query.index_select(0, edges[1]) + key.index_select(0, edges[0]))
    return F.leaky_relu(_softmax_mean(scores, graph.view(-1, 1, 1, 1), h, edges)).movedim(0, -2)


def graph_conv(x: Tensor, embedding: Tensor, edges: Tensor) -> Tensor:
    rows = _by_node(embedding)
    products = rows.index_select(0, edges[0]) * rows.index_select(0, edges[1])
    scores = products.sum(-1, keepdim=True).relu()
    return x + _softmax_mean(scores, 1, _by_node(x), edges).movedim(0, -2)


def propagate(x: Tensor, graph: Tensor, edges: Tensor) -> Tensor:
    terms = graph.view(-1, 1, 1, 1) * _by_node(x).index_select(0, edges[0])
    return _summed(terms, edges[1], x.shape[-2]).movedim(0, -2)


def spatial_norm(x: Tensor, weights: Tensor, edges: Tensor) -> tuple[Tensor, ...]:
    shares = weights / _summed(weights, edges[1], x.shape[-2]).index_select(0, edges[1])
    mean, square = propagate(torch.cat([x, x * x], -1), shares, edges).chunk(2, -1)
    std = (square - mean * mean + 1e-2).sqrt()
    return (x - mean) / std, mean, std


def ginar_mix(
    fixed: Callable[[Tensor], Tensor], layer: Any, x: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    weight, score = layer.attention.parameters()
    x = x + attention(x, weight, score, layer.edge_scores.exp(), layer.edge_index, mask=mask)
    to_hubs, from_hubs = layer.hub_conv.parameters()
    return x, fixed(x), x + from_hubs.softmax(1) @ (to_hubs.softmax(0).T @ x)


def scnn_averages(product: LearnedPropagation, layer: Any, x: Tensor) -> Tensor:
    """Each variable's weighted mean of its sources. x [..., N]"""
    weights, targets = layer.edge_scores.exp(), layer.edge_index[1]
    shares = weights / _summed(weights, targets, x.shape[-1]).index_select(0, targets)
    return product(x.flatten(0, -2).T.contiguous(), shares).T.reshape(x.shape)
