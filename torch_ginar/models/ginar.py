from typing import Any, cast

import torch
from torch import Tensor, nn

from .._checks import require_counts
from .._native import operators
from .._sorted_edges import SortedEdges, sorted_for
from ..backends import current_backend
from ..graphs import adjacency_edges, checked_adjacency
from ..nn import GinARLayer
from ..nn._edge_owner import EdgeOwner
from ..nn._module import AdjacencyOwner, Device, ParameterFactory, init_linear
from ..nn.ginar import usual_hubs


class GinAR(AdjacencyOwner, EdgeOwner):
    """Forecasts all variables from those that still report (after Yu et al., KDD 2024).

    x [B, T, N] or [B, T, N, in_channels], mask [B, T, N] -> [B, horizon, N]. Channel 0 is the
    target; the others are covariates, known even where it is not. The mask defaults to "not NaN".
    On edges nothing is of size N x N, and `adjacency` is kept as [E] beside `adjacency_index`.

    Args:
        num_nodes: The number of variables. With None, nothing is learned for each variable, and a
            call takes any number of them with their `edge_index`.
        horizon: Rows to forecast.
        in_channels: The value, and then any covariates.
        channels: Features for each variable.
        layers: How many layers there are.
        adjacency: A fixed graph [N, N], whose entry [i, j] is the weight of the edge from j to i.
            If it is a Parameter, it is learned.
        graph_size: The length of the vectors that the learned graph is made from.
        head_size: The width of the decoder, the small MLP that makes the forecast.
        gate: "sigmoid", or the paper's "gelu".
        replace_missing: Whether the attention's result replaces the masked rows alone, as in the
            paper, and is not added to all.
        dropout: The share of features that training drops.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        hubs: How many learned averages of all variables each one reads, on edges. By default 8.
        patch: Steps that are folded into one before the layers.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "horizon", "in_channels", "channels", "head_size")
    _edges_key = "adjacency_index"
    adjacency_index = property(
        EdgeOwner._get_index,
        EdgeOwner._set_index,
        doc="On edges, those of `adjacency`: int64 [2, E].",
    )
    embedding: nn.Parameter | None

    def __init__(
        self,
        num_nodes: int | None,
        horizon: int,
        *,
        in_channels: int = 1,
        channels: int = 16,
        layers: int = 2,
        adjacency: Any = None,
        graph_size: int = 16,
        head_size: int = 64,
        gate: str = "sigmoid",
        replace_missing: bool = False,
        dropout: float = 0.0,
        edge_index: Any = None,
        hubs: int | None = None,
        patch: int = 1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(horizon=horizon, in_channels=in_channels, layers=layers, head_size=head_size)
        require_counts(patch=patch)
        hubs = usual_hubs(num_nodes) if hubs is None else hubs
        self.is_on_edges, self.hubs, self.patch = edge_index is not None, hubs, patch
        self.num_nodes, self.horizon, self.in_channels = num_nodes, horizon, in_channels
        self.channels, self.graph_size, self.head_size = channels, graph_size, head_size
        self.gate, self.replace_missing, self.dropout = gate, replace_missing, dropout
        self.layers = nn.ModuleList(
            GinARLayer(
                num_nodes,
                channels,
                graph_size=graph_size,
                gate=gate,
                replace_missing=replace_missing,
                keep_masked=True,
                dropout=dropout,
                edge_index=edge_index,
                hubs=hubs,
                device=device,
                dtype=dtype,
            )
            for _ in range(layers)
        )
        parameter = ParameterFactory(device, dtype)
        self.input_weight = parameter(channels, in_channels - 1 + 2 * patch)
        self.register_parameter("embedding", parameter(num_nodes, channels) if num_nodes else None)
        self.hidden_weight = parameter(head_size, layers * channels)
        self.hidden_bias = parameter(head_size)
        self.output_weight = parameter(horizon, head_size)
        self.output_bias = parameter(horizon)
        self.learns_adjacency = isinstance(adjacency, nn.Parameter)
        if adjacency is None:
            self.register_buffer("adjacency", None)
        else:
            self._add_adjacency(adjacency)
        self.reset_parameters()

    def _add_adjacency(self, given: Any) -> None:
        if self.num_nodes is None:
            raise ValueError("with num_nodes=None there is no adjacency; each call takes a graph")
        like = self.input_weight
        with torch.device("cpu"):  # its checks need values, whatever the default device
            if self.is_on_edges:
                edges = adjacency_edges(given, self.num_nodes)
                self.edges = SortedEdges(edges.index, self.num_nodes).to(like.device)
                weights = self._placed_adjacency(edges.weights, like)
            else:
                weights = self._placed_adjacency(checked_adjacency(given, self.num_nodes), like)
        if not self.learns_adjacency:
            self.register_buffer("adjacency", weights)
            return
        kinds = {(each.shape, each.dtype, each.device, each.layout) for each in (given, weights)}
        self.adjacency = given if len(kinds) == 1 else nn.Parameter(weights, given.requires_grad)

    def reset_parameters(self) -> None:
        for layer in self.layers:
            cast(GinARLayer, layer).reset_parameters()
        init_linear(self.input_weight)
        if self.embedding is not None:
            nn.init.normal_(self.embedding, std=0.3)
        init_linear(self.hidden_weight, self.hidden_bias)
        init_linear(self.output_weight, self.output_bias)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        edge_index: Tensor | SortedEdges | None = None,
        graph: Tensor | None = None,
    ) -> Tensor:
        """x [B, T, N] or [B, T, N, in_channels], mask [B, T, N] -> [B, horizon, N].

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            edge_index: For num_nodes=None: int64 [2, E], sources above targets.
            graph: The weights of those edges, [E] or [B, E]. By default, ones.
        """
        return self.step(x, mask, edge_index=edge_index, graph=graph)[0]

    def step(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        state: Tensor | None = None,
        *,
        edge_index: Tensor | SortedEdges | None = None,
        graph: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Continues from `state` [layers, B, N, channels]; returns the forecast and the new state.

        Feeding a sequence piece by piece gives the forecast of one call on all of it. Every piece
        but the first must hold whole patches.

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            state: The state to continue from. By default, zeros.
            edge_index: For num_nodes=None: int64 [2, E], sources above targets.
            graph: The weights of those edges, [E] or [B, E]. By default, ones.
        """
        if self.num_nodes is None and edge_index is None:
            raise ValueError("a model with num_nodes=None needs edge_index in each call")
        if self.num_nodes is not None and not (edge_index is None and graph is None):
            raise ValueError("edge_index and graph are for a model with num_nodes=None")
        if state is not None and (state.dim() != 4 or len(state) != len(self.layers)):
            raise ValueError(
                f"state must be [layers={len(self.layers)}, B, N, C], got {list(state.shape)}"
            )
        if state is not None and x.dim() > 1 and x.shape[1] % self.patch != 0:
            raise ValueError(
                f"with a state, x must hold whole patches of {self.patch} steps, got {x.shape[1]}"
            )
        x, mask = operators._ginar_encode(
            x, mask, self.input_weight, self.embedding, self.patch, current_backend()
        )
        edges = self.edges if edge_index is None else sorted_for(edge_index, x)
        on_edges = {} if edges is None else {"adjacency_index": edges}
        if self.adjacency is not None:
            graph = self.adjacency.clamp_min(0) if self.learns_adjacency else self.adjacency
        hidden, states = [], []
        for index, layer in enumerate(self.layers):
            first = None if state is None else state[index]
            x, last = layer(x, mask, first, graph, **on_edges)
            hidden.append(x)
            states.append(last)
            mask = None  # the first layer has rebuilt every variable
        decoder = (self.hidden_weight, self.hidden_bias, self.output_weight, self.output_bias)
        forecast = operators._ginar_decode(
            hidden, *decoder, self.dropout, self.training, current_backend()
        )
        return forecast, torch.stack(states)
