"""SCNN's layer. Its arithmetic is in csrc/layers/scnn."""

from typing import Any

import torch
from torch import Tensor, nn

from .._checks import require_counts
from .._native import native, operators
from .._sorted_edges import edge_tensors
from ..backends import current_backend
from ._edge_owner import GraphLayer
from ._module import Device, ParameterFactory, init_linear
from .norms import graph_embedding, init_graph_embedding


class SCNNLayer(GraphLayer):
    """Splits its input into components, extends each by `horizon`, and fuses them.

    A `last` layer skips the history output, which nothing would read, and returns x in its place.
    On edges, each variable is normalised against its sources alone.

    Args:
        num_nodes: The number of variables.
        horizon: Rows to forecast.
        cycle: Rows in one season.
        short_period: Rows in the short-term window.
        channels: Features for each variable.
        graph_size: The length of the vectors that the learned graph is made from.
        last: Whether to skip the history output.
        keep_masked: Whether masked rows hold usable features. Otherwise they count as zeros.
        edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "horizon", "cycle", "short_period", "channels", "last", "keep_masked")
    embedding: nn.Parameter | None
    mix: nn.Parameter | None
    mix_bias: nn.Parameter | None

    def __init__(
        self,
        num_nodes: int,
        horizon: int,
        *,
        cycle: int,
        short_period: int = 8,
        channels: int = 8,
        graph_size: int = 16,
        last: bool = False,
        keep_masked: bool = False,
        edge_index: Any = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_nodes=num_nodes, horizon=horizon, cycle=cycle)
        require_counts(short_period=short_period, channels=channels, graph_size=graph_size)
        self.num_nodes, self.horizon, self.cycle = num_nodes, horizon, cycle
        self.short_period, self.channels = short_period, channels
        self.last, self.keep_masked = last, keep_masked
        parameter = ParameterFactory(device, dtype)
        if edge_index is None:
            self.register_parameter("embedding", graph_embedding(parameter, num_nodes, graph_size))
        else:
            self.register_parameter("embedding", None)
            self._add_edges(edge_index, num_nodes, graph_size, parameter)
        self.extrapolation = parameter(
            native.extrapolated_parts, horizon, channels, short_period * channels
        )
        self.extrapolation_bias = parameter(native.extrapolated_parts, horizon, channels)
        self.weight = parameter(2, 2 * channels, native.scnn_parts * channels)
        self.bias = parameter(2 * channels)
        self.register_parameter("mix", None if last else parameter(channels, channels))
        self.register_parameter("mix_bias", None if last else parameter(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init_graph_embedding(self.embedding)
        if self.is_on_edges:
            nn.init.zeros_(self.edge_scores)
        init_linear(self.extrapolation, self.extrapolation_bias)
        init_linear(self.weight, self.bias)
        # One factor of the product starts near 1, so that the layer starts out linear.
        nn.init.ones_(self.bias[self.channels :])
        if self.mix is not None and self.mix_bias is not None:
            init_linear(self.mix, self.mix_bias)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, structured_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """x [B, T, N, C], mask [B, T, N] -> history [B, T, N, C], future [B, horizon, N, C].

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            structured_only: Whether the fusion sees only the means and deviations, as the
                regulariser's pass does.
        """
        layer = operators._scnn_layer_on_edges if self.is_on_edges else operators._scnn_layer
        return layer(
            x,
            mask,
            *self._graph_parameters(x),
            self.extrapolation,
            self.extrapolation_bias,
            self.weight,
            self.bias,
            self.mix,
            self.mix_bias,
            self.num_nodes,
            self.cycle,
            structured_only,
            self.keep_masked,
            current_backend(),
        )

    def _graph_parameters(self, x: Tensor) -> tuple[Tensor | None, ...]:
        if self.is_on_edges:
            return self.edge_scores, *edge_tensors(self.edges, x)
        return (self.embedding,)
