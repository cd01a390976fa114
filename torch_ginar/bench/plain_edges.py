"""The operators and the models' steps on edges, in plain PyTorch.

They put the variables first, so that each edge moves one long contiguous row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import plain_models, plain_ops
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


def _attend(
    rows: Tensor, parameters: Sequence[Tensor], edges: Tensor, seen: Tensor | None = None
) -> Tensor:
    """rows [N, B, T, C], seen [N, B, T, 1]"""
    weight, score, graph = parameters
    h = F.linear(rows if seen is None else rows.where(seen, 0), weight)
    query, key = F.linear(h, score).chunk(2, -1)
    if seen is not None:
        key = key.masked_fill(~seen, -torch.inf)
    scores = F.leaky_relu(query.index_select(0, edges[1]) + key.index_select(0, edges[0]))
    return F.leaky_relu(_softmax_mean(scores, graph.view(-1, 1, 1, 1), h, edges))


def attention(x: Tensor, weight: Tensor, score: Tensor, graph: Tensor, edges: Tensor) -> Tensor:
    return _attend(_by_node(x), (weight, score, graph), edges).movedim(0, -2)


def softmax(groups: int, x: Tensor, index: Tensor) -> Tensor:
    """x [E, heads]"""
    tops = x.new_zeros(groups, x.shape[1])
    tops.scatter_reduce_(0, index[:, None].expand_as(x), x.detach(), "amax", include_self=False)
    weights = (x - tops.index_select(0, index)).exp()
    return weights / _summed(weights, index, groups).index_select(0, index)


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


def ginar(model: Any, fixed: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The variables stay first throughout, and `fixed` multiplies [N, columns]."""
    features, seen = plain_models.ginar_features(_by_node(x))
    x = F.linear(features, model.input_weight) + model.embedding[:, None, None]
    last = []
    for index, layer in enumerate(model.layers):
        parameters = (*layer.attention.parameters(), layer.edge_scores.exp())
        x = x + _attend(x, parameters, layer.edge_index, seen[..., None] if index == 0 else None)
        to_hubs, from_hubs = layer.hub_conv.parameters()
        flat = x.flatten(1)
        mixed = (flat, fixed(flat), flat + from_hubs.softmax(1) @ (to_hubs.softmax(0).T @ flat))
        restored, propagated, adaptive = (each.reshape(-1, *x.shape[2:]) for each in mixed)
        cell = (layer.weight, layer.bias, layer.norm_weight, layer.norm_bias)
        x = plain_ops.ginar_cell(restored, propagated, adaptive, *cell)[0].view_as(x)
        last.append(x[:, :, -1])
    return plain_models.ginar_decoder(model, last).permute(1, 2, 0)


def scnn_averages(product: LearnedPropagation, layer: Any, x: Tensor) -> Tensor:
    """Each variable's weighted mean of its sources. x [..., N]"""
    weights, targets = layer.edge_scores.exp(), layer.edge_index[1]
    shares = weights / _summed(weights, targets, x.shape[-1]).index_select(0, targets)
    return product(x.flatten(0, -2).T.contiguous(), shares).T.reshape(x.shape)
