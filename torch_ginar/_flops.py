"""Tells torch's FlopCounterMode what the operators cost.

As for torch's own operators, only matrix products count, as the formulas have them, and a backward
pass is twice a forward one. Each function takes its operator's shapes, and gives multiply-adds.
"""

import inspect
from collections.abc import Callable
from math import prod
from typing import Any

from torch import Size
from torch.utils.flop_counter import register_flop_formula

from ._native import operators


def _rows(x: Size) -> int:
    return prod(x[:-1])


def _pairs(x: Size, edge_index: Size | None = None) -> int:
    return _rows(x) * x[-2] if edge_index is None else prod(x[:-2]) * edge_index[1]


def _linear(x: Size, weight: Size) -> int:
    return _rows(x) * prod(weight)


def _attention(x: Size, weight: Size, edge_index: Size | None = None) -> int:
    return _linear(x, weight) + (2 * _rows(x) + _pairs(x, edge_index)) * weight[0]


def _graph_conv(x: Size, embedding: Size, edge_index: Size | None = None) -> int:
    return _pairs(x, edge_index) * (x[-1] + embedding[-1])


def _propagate(x: Size, edge_index: Size | None = None) -> int:
    return _pairs(x, edge_index) * x[-1]


def _spatial_norm(x: Size, edge_index: Size | None = None) -> int:
    return 2 * _propagate(x, edge_index)


def _similarity(embedding: Size) -> int:
    return _propagate(embedding)


def _mix(x: Size, source: Size, conv_weight: Size, adjacency: Size | None = None) -> int:
    attention = _similarity(source) + _attention(x, Size([x[-1], x[-1]]))
    adaptive = _linear(x, conv_weight) + _graph_conv(x, conv_weight[:1])
    return attention + adaptive + (0 if adjacency is None else _propagate(x))


def _mix_on_edges(
    x: Size, weight: Size, edge_index: Size, to_hubs: Size, adjacency_index: Size | None = None
) -> int:
    fixed = 0 if adjacency_index is None else _propagate(x, adjacency_index)
    return _attention(x, weight, edge_index) + 2 * prod(x) * to_hubs[1] + fixed


def _ginar_block(
    x: Size,
    source: Size,
    conv_weight: Size,
    embedding: Size,
    embedding_weight: Size,
    weight: Size,
    adjacency: Size | None = None,
) -> int:
    maps = _linear(embedding, embedding_weight) + _linear(x, weight)
    return _mix(x, source, conv_weight, adjacency) + maps


def _ginar_decoder(x: Size, hidden_weight: Size, output_weight: Size) -> int:
    return _linear(x, hidden_weight) + _linear(x, output_weight)


def _forecast_head(x: Size, weight: Size, spacings_weight: Size) -> int:
    return _linear(x, weight) + prod(x[:-1]) * (weight[0] + prod(spacings_weight))


def _scnn_fusion(x: Size, weight: Size, mix: Size) -> int:
    return _linear(x, weight) + _linear(x, mix)


def _scnn_block(
    x: Size,
    extrapolation: Size,
    weight: Size,
    mix: Size | None = None,
    edge_index: Size | None = None,
) -> int:
    batch, _, nodes, channels = x
    future = batch * nodes * (prod(extrapolation) + extrapolation[1] * prod(weight))
    if mix is None:  # only the steps that the future is made from
        return future + _spatial_norm(
            Size([batch, extrapolation[3] // channels, nodes, channels]), edge_index
        )
    return future + _spatial_norm(x, edge_index) + _scnn_fusion(x, weight, mix)


_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    "interposition_attention": _attention,
    "interposition_attention_on_edges": _attention,
    "adaptive_graph_conv": _graph_conv,
    "adaptive_graph_conv_on_edges": _graph_conv,
    "_transposed_graph_conv": _graph_conv,
    "graph_propagate": _propagate,
    "graph_propagate_on_edges": _propagate,
    "spatial_norm": _spatial_norm,
    "spatial_norm_on_edges": _spatial_norm,
    "node_linear": _linear,
    "ginar_cell": _linear,
    "ginar_mix": _mix,
    "ginar_mix_on_edges": _mix_on_edges,
    "_ginar_block": _ginar_block,
    "_ginar_decoder": _ginar_decoder,
    "_forecast_head": _forecast_head,
    "_similarity_graph": _similarity,
    "scnn_fusion": _scnn_fusion,
    "scnn_block": _scnn_block,
    "scnn_block_on_edges": _scnn_block,
}


def _register(operator: Any, multiply_adds: Callable[..., int], flops_each: int) -> None:
    names = [argument.name for argument in operator.default._schema.arguments]
    wanted = inspect.signature(multiply_adds).parameters

    def flops(*shapes: Any, **options: Any) -> int:
        given = zip(names, shapes, strict=False)
        return flops_each * multiply_adds(
            **{name: shape for name, shape in given if name in wanted}
        )

    register_flop_formula(operator)(flops)


for _name, _formula in _MULTIPLY_ADDS.items():
    for _suffix, _flops_each in (("", 2), ("_forward", 2), ("_backward", 4)):
        if hasattr(operators, _name + _suffix):
            _register(getattr(operators, _name + _suffix), _formula, _flops_each)
