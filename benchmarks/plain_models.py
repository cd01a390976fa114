"""The models in plain PyTorch, parallel over time, on the parameters of our own modules."""

from collections.abc import Callable
from typing import Any

import plain_ops
import torch
import torch.nn.functional as F
from torch import Tensor


def ginar(
    model: Any, x: Tensor, attend: Callable[..., Tensor] = plain_ops.softmax_attention
) -> Tensor:
    """x [B, T, N, in_channels], with NaN in channel 0 where a value is missing."""
    seen = ~x[..., 0].isnan()
    features = torch.cat([x[..., :1].nan_to_num(0), seen[..., None], x[..., 1:]], -1)
    x = F.linear(features, model.input_weight) + model.embedding
    identity = torch.eye(model.num_nodes, dtype=x.dtype, device=x.device)
    scale = model.adjacency.sum(-1).clamp_min(1e-12).rsqrt()
    propagation = identity + scale[:, None] * model.adjacency * scale
    last = []
    for index, layer in enumerate(model.layers):
        attention, conv = layer.attention, layer.graph_conv
        graph = identity + (attention.source @ attention.target).relu().softmax(-1)
        x = x + attend(x, attention.weight, attention.score, graph, seen if index == 0 else None)
        static = F.linear(conv.embedding, conv.embedding_weight, conv.bias)
        adaptive = plain_ops.adaptive_graph_conv(x, F.linear(x, conv.weight) + static)
        gates = F.linear(torch.cat([propagation @ x, adaptive], -1), layer.weight, layer.bias)
        candidate, forget, reset = (
            F.layer_norm(gate, (model.channels,), weight, bias)
            for gate, weight, bias in zip(
                gates.chunk(3, -1),
                layer.norm_weight.chunk(3),
                layer.norm_bias.chunk(3),
                strict=True,
            )
        )
        x, _ = plain_ops.gated_scan(candidate, forget.sigmoid(), reset.sigmoid(), x)
        last.append(x[:, -1])
    hidden = F.linear(torch.cat(last, -1), model.hidden_weight, model.hidden_bias).relu()
    return F.linear(hidden, model.output_weight, model.output_bias).transpose(1, 2)
