"""GinAR's layers. Their arithmetic is in csrc/layers/ginar."""

from typing import Any

import torch
from torch import Tensor, nn

from .._checks import require_choice, require_counts, require_integers, require_numbers
from .._native import operators
from .._sorted_edges import SortedEdges, edge_tensors, sorted_for
from ..backends import current_backend
from ._edge_owner import GraphLayer
from ._module import (
    DEFAULT_HUBS,
    Device,
    Module,
    ParameterFactory,
    init_linear,
    may_be_bypassed,
)


class InterpositionAttention(Module):
    """Rebuilds every variable from the observed ones, by attention over a graph.

    x [..., N, in_channels], mask [..., N] -> [..., N, channels]. Whatever lies under a False mask
    entry, NaN included, is ignored.

    Args:
        num_nodes: how many variables the learned graph has. With None it learns no graph, and takes
            any number.
        channels: of the output. `heads` share them equally.
        in_channels: of x; by default `channels`.
        graph_size: the rank of the learned graph's scores.
        negative_slope: of the LeakyReLU on the scores and on the output.
        heads: how many attentions run side by side, all on the same graph.
        node_dim: The axis of x that holds the variables.
        channel_dim: The axis that holds the features.
        activation: Whether the output passes through the LeakyReLU.
        prior: Whether a graph given to a call multiplies the learned one, and does not replace it.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = (
        *("num_nodes", "channels", "in_channels", "graph_size", "negative_slope"),
        *("heads", "node_dim", "channel_dim", "activation", "prior"),
    )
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
        activation: bool = True,
        prior: bool = False,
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
        if prior and num_nodes is None:
            raise ValueError("prior needs num_nodes, for a learned graph")
        self.activation, self.prior = activation, prior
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
        edge_index: Tensor | SortedEdges | None = None,
    ) -> Tensor:
        """Either keyword takes the learned graph's place or, with `prior`, multiplies it.

        `graph[i, j]` >= 0 is how much variable i may take from j. It is [N, N], or has the first of
        the samples' axes in front, as in [B, N, N]. With `edge_index` [2, E], sources above
        targets, it is [E] or [B, E], and defaults to ones.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            graph: How much each variable may take from each other one, or along each edge.
            edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        """
        return operators._interposition_attention_layer(
            x, mask, graph, *edge_tensors(edge_index, x), **self._arguments()
        )

    def attention_weights(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        graph: Tensor | None = None,
        edge_index: Tensor | SortedEdges | None = None,
    ) -> Tensor:
        """The share that each variable takes from each other, for the arguments of `forward`.

        [..., heads, N, N], or [..., heads, E] in the order of `edge_index`; `...` are the other
        axes of x. A variable's shares add up to 1, or to 0 if it reaches no observed one.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            graph: How much each variable may take from each other one, or along each edge.
            edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        """
        return operators._interposition_attention_weights(
            x, mask, graph, *edge_tensors(edge_index, x), **self._arguments()
        )

    def _arguments(self) -> dict[str, object]:
        names = ("weight", "score", "source", "target", "negative_slope")
        layout = ("heads", "node_dim", "channel_dim", "activation", "prior")
        given = {name: getattr(self, name) for name in names + layout}
        return {**given, "backend": current_backend()}

    @property
    def _fits_fused_layer(self) -> bool:
        return (self.heads, self.node_dim, self.channel_dim) == (1, -2, -1) and self.activation


class AdaptiveGraphConv(Module):
    """Mixes the variables over a graph made from their features and learned embeddings.

    x [..., N, channels] -> [..., N, channels]

    Args:
        num_nodes: The number of variables. With None it learns no embeddings, and takes any number.
        channels: Features for each variable.
        graph_size: The length of the vectors that the learned graph is made from.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "channels", "graph_size")
    embedding: nn.Parameter | None
    embedding_weight: nn.Parameter | None

    def __init__(
        self,
        num_nodes: int | None,
        channels: int,
        *,
        graph_size: int = 16,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_nodes=1 if num_nodes is None else num_nodes)
        require_counts(channels=channels, graph_size=graph_size)
        self.num_nodes, self.channels, self.graph_size = num_nodes, channels, graph_size
        parameter = ParameterFactory(device, dtype)
        self.weight = parameter(graph_size, channels)
        for name, rows in (("embedding", num_nodes), ("embedding_weight", graph_size)):
            self.register_parameter(
                name, parameter(rows, graph_size) if num_nodes and rows else None
            )
        self.bias = parameter(graph_size)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.embedding is None or self.embedding_weight is None:
            init_linear(self.weight, self.bias)
            return
        init_linear(self.weight)
        nn.init.normal_(self.embedding)
        init_linear(self.embedding_weight, self.bias)

    def forward(self, x: Tensor, *, edge_index: Tensor | SortedEdges | None = None) -> Tensor:
        """x [..., N, channels] -> the same shape.

        Args:
            x: The input, with the shape given above.
            edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        """
        parameters = (self.weight, self.embedding, self.embedding_weight, self.bias)
        return operators._adaptive_graph_conv_layer(
            x, *edge_tensors(edge_index, x), *parameters, current_backend()
        )


class HubConv(Module):
    """Mixes the variables through a few hubs, in time that is linear in their number.

    x [..., N, C] -> [..., N, C]. Each hub takes a learned average of the variables, and each
    variable adds a learned average of the hubs.

    Args:
        num_nodes: The number of variables.
        hubs: How many learned averages of all variables each one reads, on edges.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "hubs")

    def __init__(
        self,
        num_nodes: int,
        hubs: int = DEFAULT_HUBS,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_nodes=num_nodes)
        require_counts(hubs=hubs, least=0)
        self.num_nodes, self.hubs = num_nodes, hubs
        parameter = ParameterFactory(device, dtype)
        self.to_hubs = parameter(num_nodes, hubs)
        self.from_hubs = parameter(num_nodes, hubs)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.to_hubs)
        nn.init.normal_(self.from_hubs)

    def forward(self, x: Tensor) -> Tensor:
        """x [..., N, C] -> the same shape.

        Args:
            x: The input, with the shape given above.
        """
        return operators._hub_conv_layer(x, self.to_hubs, self.from_hubs, current_backend())


def usual_hubs(num_nodes: int | None) -> int:
    return 0 if num_nodes is None else DEFAULT_HUBS


class GinARLayer(GraphLayer):
    """Attention, two graph convolutions and a gated recurrence, for all time steps at once.

    On edges, a HubConv takes the place of the AdaptiveGraphConv.

    Args:
        num_nodes: The number of variables. With None it learns nothing for each, and a call's
            `adjacency_index` and `adjacency` serve for all of its graphs.
        channels: Features for each variable.
        graph_size: The length of the vectors that the learned graph is made from.
        gate: "sigmoid", or the paper's "gelu".
        replace_missing: Whether the attention's result replaces the masked rows alone, as in the
            paper, and is not added to all.
        keep_masked: Whether masked rows hold usable features. Otherwise they count as zeros.
        dropout: The share of features that training drops.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        hubs: How many learned averages of all variables each one reads, on edges. By default 8.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "channels", "gate", "replace_missing", "keep_masked", "dropout")

    def __init__(
        self,
        num_nodes: int | None,
        channels: int,
        *,
        graph_size: int = 16,
        gate: str = "sigmoid",
        replace_missing: bool = False,
        keep_masked: bool = False,
        dropout: float = 0.0,
        edge_index: Any = None,
        hubs: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_choice("gate", gate, ("sigmoid", "gelu"))
        require_numbers(dropout=dropout, most=1)
        self.num_nodes, self.channels, self.gate, self.dropout = num_nodes, channels, gate, dropout
        self.replace_missing, self.keep_masked = replace_missing, keep_masked
        parameter = ParameterFactory(device, dtype)
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        hubs = usual_hubs(num_nodes) if hubs is None else hubs
        if num_nodes is None and (edge_index is not None or hubs != 0):
            raise ValueError(
                "with num_nodes=None there are no hubs, and each call takes the edge_index"
            )
        if edge_index is None or num_nodes is None:
            if hubs != usual_hubs(num_nodes):
                raise ValueError("hubs is for a model on edges; give edge_index or neighbours")
            self.attention = InterpositionAttention(
                num_nodes, channels, graph_size=graph_size, **where
            )
            self.graph_conv = AdaptiveGraphConv(num_nodes, channels, graph_size=graph_size, **where)
        else:
            self.attention = InterpositionAttention(None, channels, **where)
            self.hub_conv = HubConv(num_nodes, hubs, **where)
            self._add_edges(edge_index, num_nodes, graph_size, parameter)
        self.weight = parameter(3 * channels, 2 * channels)
        self.bias = parameter(3 * channels)
        self.norm_weight = parameter(3 * channels)
        self.norm_bias = parameter(3 * channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.attention.reset_parameters()
        if self.is_on_edges:
            self.hub_conv.reset_parameters()
            nn.init.zeros_(self.edge_scores)
        else:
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
        *,
        adjacency_index: Tensor | SortedEdges | None = None,
    ) -> tuple[Tensor, Tensor]:
        """x [B, T, N, C], mask [B, T, N], state [B, N, C], adjacency [N, N] -> (hidden, state).

        A layer on edges also takes `adjacency` as [E] or [B, E] beside `adjacency_index`. That
        spares listing the matrix's entries in every call; a `SortedEdges` spares the sorting too.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            state: The state to continue from. By default, zeros.
            adjacency: A fixed graph [N, N], whose entry [i, j] is the weight of the edge from j to
                i.
            adjacency_index: The edges [2, E] of an `adjacency` that is given as [E].
        """
        if self.num_nodes is None:
            return self._on_given_graph(x, mask, state, adjacency, adjacency_index)
        if self.is_on_edges:
            return self._on_edges(x, mask, state, adjacency, *edge_tensors(adjacency_index, x))
        if adjacency_index is not None:
            raise ValueError("adjacency_index is for a layer built with edge_index")
        attention, conv = self.attention, self.graph_conv
        if self._may_fuse(conv, AdaptiveGraphConv) and not (
            attention.source is None or conv.embedding is None
        ):
            return operators._ginar_layer(
                *(x, mask, state, adjacency),
                source=attention.source,
                target=attention.target,
                conv_weight=conv.weight,
                embedding=conv.embedding,
                embedding_weight=conv.embedding_weight,
                conv_bias=conv.bias,
                **self._fused_arguments(),
            )
        x = self._restored(x, attention(x, mask), mask)
        return operators._ginar_recur(x, conv(x), adjacency, state, **self._cell_arguments())

    def _on_given_graph(
        self, x: Tensor, mask: Tensor | None, state: Tensor | None, graph: Tensor | None, edges: Any
    ) -> tuple[Tensor, Tensor]:
        if edges is None:
            raise ValueError("a layer with num_nodes=None needs adjacency_index in each call")
        edges = sorted_for(edges, x)
        x = self._restored(x, self.attention(x, mask, graph=graph, edge_index=edges), mask)
        index, order = edge_tensors(edges, x)
        weights = torch.ones_like(index, dtype=torch.bool)[0] if graph is None else graph  # type: ignore[arg-type]
        return operators._ginar_recur_on_edges(
            x,
            self.graph_conv(x, edge_index=edges),
            weights,
            index,
            order,
            state,
            **self._cell_arguments(),
        )

    def _on_edges(
        self, x: Tensor, mask: Tensor | None, state: Tensor | None, *adjacency: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        conv = self.hub_conv
        if self._may_fuse(conv, HubConv):
            index, order = edge_tensors(self.edges, x)
            return operators._ginar_layer_on_edges(
                *(x, mask, state, *adjacency),
                edge_scores=self.edge_scores,
                edge_index=index,
                edge_order=order,
                to_hubs=conv.to_hubs,
                from_hubs=conv.from_hubs,
                **self._fused_arguments(),
            )
        attended = self.attention(x, mask, graph=self.edge_scores.exp(), edge_index=self.edges)
        x = self._restored(x, attended, mask)
        return operators._ginar_recur_on_edges(
            x, conv(x), *adjacency, state, **self._cell_arguments()
        )

    def _may_fuse(self, conv: nn.Module, kind: type[nn.Module]) -> bool:
        """Only Python can run a hook, so with one it calls the composition's steps one by one."""
        return (
            may_be_bypassed(self.attention, InterpositionAttention)
            and self.attention._fits_fused_layer
            and may_be_bypassed(conv, kind)
        )

    def _restored(self, x: Tensor, attended: Tensor, mask: Tensor | None) -> Tensor:
        attended = torch.dropout(attended, self.dropout, self.training)
        return operators._ginar_restore(x, attended, mask, self.replace_missing, self.keep_masked)

    def _cell_arguments(self) -> dict[str, object]:
        names = ("weight", "bias", "norm_weight", "norm_bias", "gate")
        return {**{name: getattr(self, name) for name in names}, "backend": current_backend()}

    def _fused_arguments(self) -> dict[str, object]:
        return {
            "attention_weight": self.attention.weight,
            "score": self.attention.score,
            "negative_slope": self.attention.negative_slope,
            "replace_missing": self.replace_missing,
            "keep_masked": self.keep_masked,
            "dropout": self.dropout if self.training else 0.0,
            **self._cell_arguments(),
        }
