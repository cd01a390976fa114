"""GinAR's layers. Their arithmetic is in csrc/layers/ginar."""

import torch
from torch import Tensor, nn

from .._checks import require_choice, require_counts, require_integers, require_numbers
from .._native import operators
from ..backends import current_backend
from ._module import Device, Module, ParameterFactory, init_linear, may_be_bypassed


class InterpositionAttention(Module):
    """Rebuilds every variable from the observed ones, by attention over a graph.

    x [..., N, in_channels], mask [..., N] -> [..., N, channels]. Whatever lies under a False mask
    entry, NaN included, is ignored.

    Args:
        num_nodes: how many variables the learned graph has. With None it learns no graph, and
            takes any number.
        channels: of the output. `heads` share them equally.
        in_channels: of x; by default `channels`.
        graph_size: the rank of the learned graph's scores.
        negative_slope: of the LeakyReLU on the scores and on the output.
        heads: how many attentions run side by side, all on the same graph.
        node_dim, channel_dim: where x and the output have those axes. For [B, C, N, T] they are 2
            and 1. The mask has the axes of x without the channels, or with a size of 1 there.
    """

    _shown = (
        *("num_nodes", "channels", "in_channels", "graph_size", "negative_slope"),
        *("heads", "node_dim", "channel_dim"),
    )
    heads, node_dim, channel_dim = 1, -2, -1  # layers pickled by release 0.1.0 lack their own
    source: nn.Parameter | None
    target: nn.Parameter | None

    def __init__(
        self,
        num_nodes: int | None,
        channels: int,
        *,
        in_channels: int | None = None,
        graph_size: int = 16,
        negative_slope: float = 0.01,
        heads: int = 1,
        node_dim: int = -2,
        channel_dim: int = -1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        in_channels = channels if in_channels is None else in_channels
        if num_nodes is not None:
            require_counts(num_nodes=num_nodes)
        require_counts(
            channels=channels, in_channels=in_channels, graph_size=graph_size, heads=heads
        )
        require_integers(node_dim=node_dim, channel_dim=channel_dim)
        require_numbers(negative_slope=negative_slope)
        if channels % heads != 0:
            raise ValueError(f"heads must divide channels={channels}, got {heads}")
        if node_dim == channel_dim:
            raise ValueError(f"node_dim and channel_dim must differ, got {node_dim} for both")
        self.num_nodes, self.channels, self.in_channels = num_nodes, channels, in_channels
        self.graph_size, self.negative_slope = graph_size, negative_slope
        self.heads, self.node_dim, self.channel_dim = heads, node_dim, channel_dim
        parameter = ParameterFactory(device, dtype)
        self.weight = parameter(channels, in_channels)
        self.score = parameter(2, channels)
        self.register_parameter("source", parameter(num_nodes, graph_size) if num_nodes else None)
        self.register_parameter("target", parameter(graph_size, num_nodes) if num_nodes else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init_linear(self.weight)
        init_linear(self.score.detach().view(2 * self.heads, -1))
        for factor in (self.source, self.target):
            if factor is not None:
                nn.init.normal_(factor, std=self.graph_size**-0.25)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        graph: Tensor | None = None,
        edge_index: Tensor | None = None,
    ) -> Tensor:
        """Either keyword takes the learned graph's place.

        `graph[i, j]` >= 0 is how much variable i may take from j. It is [N, N], or has the first of
        the samples' axes in front, as in [B, N, N]. With `edge_index` [2, E], sources above targets,
        it is [E] and defaults to ones.
        """
        return operators._interposition_attention_layer.named(
            x, mask, graph, edge_index, **self._arguments()
        )

    def attention_weights(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        graph: Tensor | None = None,
        edge_index: Tensor | None = None,
    ) -> Tensor:
        """The share that each variable takes from each other, for the arguments of `forward`.

        [..., heads, N, N], or [..., heads, E] in the order of `edge_index`; `...` are the other axes
        of x. A variable's shares add up to 1, or to 0 if it reaches no observed one.
        """
        return operators._interposition_attention_weights(
            x, mask, graph, edge_index, **self._arguments()
        )

    def _arguments(self) -> dict[str, object]:
        names = ("weight", "score", "source", "target", "negative_slope")
        layout = ("heads", "node_dim", "channel_dim")
        given = {name: getattr(self, name) for name in names + layout}
        return {**given, "backend": current_backend()}

    @property
    def _fits_fused_layer(self) -> bool:
        layout = (self.heads, self.node_dim, self.channel_dim)
        return layout == (1, -2, -1) and self.source is not None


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
        if (
            may_be_bypassed(attention, InterpositionAttention)
            and attention._fits_fused_layer
            and may_be_bypassed(conv, AdaptiveGraphConv)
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
