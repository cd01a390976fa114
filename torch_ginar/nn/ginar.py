"""GinAR's layers. Their arithmetic is in csrc/layers/ginar."""

import torch
from torch import Tensor, nn

from .._checks import require_choice, require_counts, require_numbers
from .._native import operators
from ..backends import current_backend
from ._module import Device, Module, ParameterFactory, init_linear, may_be_bypassed


class InterpositionAttention(Module):
    """Rebuilds every variable from the observed ones, over a learned graph.

    x [..., N, in_channels], mask [..., N] -> [..., N, channels]. `in_channels` defaults to
    `channels`. Whatever lies under a False mask entry, NaN included, is ignored.
    """

    _shown = ("num_nodes", "channels", "in_channels", "graph_size", "negative_slope")

    def __init__(
        self,
        num_nodes: int,
        channels: int,
        *,
        in_channels: int | None = None,
        graph_size: int = 16,
        negative_slope: float = 0.01,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        in_channels = channels if in_channels is None else in_channels
        require_counts(
            num_nodes=num_nodes, channels=channels, in_channels=in_channels, graph_size=graph_size
        )
        require_numbers(negative_slope=negative_slope)
        self.num_nodes, self.channels, self.in_channels = num_nodes, channels, in_channels
        self.graph_size, self.negative_slope = graph_size, negative_slope
        parameter = ParameterFactory(device, dtype)
        self.weight = parameter(channels, in_channels)
        self.score = parameter(2, channels)
        self.source = parameter(num_nodes, graph_size)
        self.target = parameter(graph_size, num_nodes)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init_linear(self.weight)
        init_linear(self.score)
        nn.init.normal_(self.source, std=self.graph_size**-0.25)
        nn.init.normal_(self.target, std=self.graph_size**-0.25)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        parameters = (self.weight, self.score, self.source, self.target)
        return operators._interposition_attention_layer(
            x, mask, *parameters, self.negative_slope, current_backend()
        )


class AdaptiveGraphConv(Module):
    """Mixes the variables over a graph made from their features and learned embeddings.

    x [..., N, channels] -> [..., N, channels]
    """

    _shown = ("num_nodes", "channels", "graph_size")

    def __init__(
        self,
        num_nodes: int,
        channels: int,
        *,
        graph_size: int = 16,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_nodes=num_nodes, channels=channels, graph_size=graph_size)
        self.num_nodes, self.channels, self.graph_size = num_nodes, channels, graph_size
        parameter = ParameterFactory(device, dtype)
        self.weight = parameter(graph_size, channels)
        self.embedding = parameter(num_nodes, graph_size)
        self.embedding_weight = parameter(graph_size, graph_size)
        self.bias = parameter(graph_size)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init_linear(self.weight)
        nn.init.normal_(self.embedding)
        init_linear(self.embedding_weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        parameters = (self.weight, self.embedding, self.embedding_weight, self.bias)
        return operators._adaptive_graph_conv_layer(x, *parameters, current_backend())


class GinARLayer(Module):
    """Attention, two graph convolutions and a gated recurrence, for all time steps at once.

    `gate="gelu"` and `replace_missing=True` are the paper's choices. Masked rows of x count as
    zeros, unless `keep_masked` says that they hold usable features such as covariates.
    """

    _shown = ("num_nodes", "channels", "gate", "replace_missing", "keep_masked", "dropout")

    def __init__(
        self,
        num_nodes: int,
        channels: int,
        *,
        graph_size: int = 16,
        gate: str = "sigmoid",
        replace_missing: bool = False,
        keep_masked: bool = False,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_choice("gate", gate, ("sigmoid", "gelu"))
        require_numbers(dropout=dropout, most=1)
        self.num_nodes, self.channels, self.gate, self.dropout = num_nodes, channels, gate, dropout
        self.replace_missing, self.keep_masked = replace_missing, keep_masked
        self.attention = InterpositionAttention(
            num_nodes, channels, graph_size=graph_size, device=device, dtype=dtype
        )
        self.graph_conv = AdaptiveGraphConv(
            num_nodes, channels, graph_size=graph_size, device=device, dtype=dtype
        )
        parameter = ParameterFactory(device, dtype)
        self.weight = parameter(3 * channels, 2 * channels)
        self.bias = parameter(3 * channels)
        self.norm_weight = parameter(3 * channels)
        self.norm_bias = parameter(3 * channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.attention.reset_parameters()
        self.graph_conv.reset_parameters()
        init_linear(self.weight, self.bias)
        nn.init.ones_(self.norm_weight)
        nn.init.zeros_(self.norm_bias)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        state: Tensor | None = None,
        adjacency: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """x [B, T, N, C], mask [B, T, N], state [B, N, C], adjacency [N, N] -> (hidden, state)."""
        attention, conv = self.attention, self.graph_conv
        cell = {
            name: getattr(self, name) for name in ("weight", "bias", "norm_weight", "norm_bias")
        }
        restoring = {"replace_missing": self.replace_missing, "keep_masked": self.keep_masked}
        dropout, backend = self.dropout if self.training else 0.0, current_backend()
        if may_be_bypassed(attention, InterpositionAttention) and may_be_bypassed(
            conv, AdaptiveGraphConv
        ):
            return operators._ginar_layer.named(
                *(x, mask, state, adjacency),
                attention_weight=attention.weight,
                score=attention.score,
                source=attention.source,
                target=attention.target,
                negative_slope=attention.negative_slope,
                conv_weight=conv.weight,
                embedding=conv.embedding,
                embedding_weight=conv.embedding_weight,
                conv_bias=conv.bias,
                **cell,
                **restoring,
                dropout=dropout,
                gate=self.gate,
                backend=backend,
            )
        # Only Python can run a hook, so here it calls the composition's own steps one by one.
        x = operators._ginar_restore(
            x, torch.dropout(attention(x, mask), dropout, True), mask, **restoring
        )
        return operators._ginar_recur(
            x, conv(x), adjacency, state, **cell, gate=self.gate, backend=backend
        )
