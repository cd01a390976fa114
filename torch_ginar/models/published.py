"""GinAR and SCNN exactly as their authors' code has them, to stand as baselines.

They take their authors' state dicts, unused parameters included. Neither knows of missing values.
Their arithmetic is in csrc/layers/published.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .._checks import require_counts, require_numbers
from .._native import native, operators
from ..backends import current_backend
from ..graphs import checked_adjacency
from ..nn._module import AdjacencyOwner, Device, Module, ParameterFactory

__all__ = ["SCNN", "GinAR"]

Entry = tuple[str, list[int], float, float]  # a dotted name, a shape, and the range it starts in


class _Parameters(Module):
    """Holds parameters under dotted names, in submodules that compute nothing."""

    def __init__(self, entries: list[Entry], parameter: ParameterFactory) -> None:
        super().__init__()
        self._names = [name for name, *_ in entries]
        self._ranges: dict[str, tuple[float, float]] = {}
        groups: dict[str, list[Entry]] = {}
        for name, shape, low, high in entries:
            first, _, rest = name.partition(".")
            if rest:
                groups.setdefault(first, []).append((rest, shape, low, high))
            else:
                self.register_parameter(name, parameter(*shape))
                self._ranges[name] = low, high
        self._draw()
        for name, members in groups.items():
            self.add_module(name, _Parameters(members, parameter))

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, _Parameters):
                module._draw()

    def _draw(self) -> None:
        for name, (low, high) in self._ranges.items():
            nn.init.uniform_(getattr(self, name), low, high)

    def _tensors(self) -> list[Tensor]:
        """By attribute, since FSDP and DataParallel put plain tensors in the parameters' places."""
        own = [getattr(self, name) for name in self._ranges]
        return own + [tensor for child in self.children() for tensor in child._tensors()]  # type: ignore[operator]


class GinAR(AdjacencyOwner, _Parameters):
    """The GinAR of Yu et al. (KDD 2024).

    x [B, input_len, N, in_channels] -> [B, horizon, N]. Give a missing variable as zeros.

    Args:
        num_nodes: The number of variables.
        input_len: Rows of history.
        horizon: Rows to forecast.
        in_channels: The value, and then any covariates.
        channels: Features for each variable; the authors' `emb_size`.
        graph_size: The length of each variable's learned vector.
        layers: How many layers there are. All after the first share their parameters.
        adjacency: A pair of directed graphs, each [N, N]. It is no part of the state dict.
        dropout: The share of features, and of attention weights, that training drops.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = (
        *("num_nodes", "input_len", "horizon", "in_channels", "channels"),
        *("graph_size", "layers", "dropout"),
    )

    def __init__(
        self,
        num_nodes: int,
        input_len: int,
        horizon: int,
        *,
        in_channels: int,
        channels: int,
        graph_size: int,
        layers: int,
        adjacency: Any,
        dropout: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        require_counts(num_nodes=num_nodes, input_len=input_len, horizon=horizon, layers=layers)
        require_counts(in_channels=in_channels, channels=channels, graph_size=graph_size)
        require_numbers(dropout=dropout, most=1)
        sizes = (num_nodes, input_len, horizon, in_channels, channels, graph_size, layers)
        super().__init__(native.published_ginar(*sizes), ParameterFactory(device, dtype))
        self.num_nodes, self.input_len, self.horizon = num_nodes, input_len, horizon
        self.in_channels, self.channels, self.graph_size = in_channels, channels, graph_size
        self.layers, self.dropout = layers, dropout
        pair = self._placed_adjacency(_checked_pair(adjacency, num_nodes), next(self.parameters()))
        self.register_buffer("adjacency", pair, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """x [B, input_len, N, in_channels] -> [B, horizon, N].

        Args:
            x: The input, with the shape given above.
        """
        dropout = self.dropout if self.training else 0.0
        return operators._published_ginar(
            x, self.adjacency, self._tensors(), self._names, dropout, current_backend()
        )


def _checked_pair(adjacency: Any, num_nodes: int) -> Tensor:
    is_sequence = isinstance(adjacency, list | tuple) or getattr(adjacency, "ndim", 0) == 3
    if not is_sequence or len(adjacency) != 2:
        raise ValueError(f"adjacency must be a pair of [{num_nodes}, {num_nodes}] matrices")
    if any(isinstance(each, nn.Parameter) for each in (adjacency, *adjacency)):
        raise TypeError("this model's adjacency is fixed, and cannot be a Parameter")
    return torch.stack([checked_adjacency(each, num_nodes) for each in adjacency])


class SCNN(_Parameters):
    """The SCNN of Deng et al. (TKDE 2024).

    x [B, input_len, N] -> [B, horizon, N]

    Args:
        num_nodes: The number of variables.
        input_len: Rows of history.
        horizon: Rows to forecast.
        cycle: Rows in one season. It must divide `input_len`.
        short_period: Rows in the short-term window.
        channels: Features for each variable; the authors' `d_model`.
        layers: How many layers there are.
        kernel_size: Steps that the convolutions read.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = (
        *("num_nodes", "input_len", "horizon", "cycle", "short_period"),
        *("channels", "layers", "kernel_size"),
    )

    def __init__(
        self,
        num_nodes: int,
        input_len: int,
        horizon: int,
        *,
        cycle: int,
        short_period: int,
        channels: int,
        layers: int,
        kernel_size: int = 2,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        require_counts(num_nodes=num_nodes, input_len=input_len, horizon=horizon, cycle=cycle)
        require_counts(short_period=short_period, channels=channels, layers=layers)
        require_counts(kernel_size=kernel_size)
        if input_len % cycle != 0:
            raise ValueError(f"cycle must divide input_len={input_len}, got {cycle}")
        if short_period > input_len:
            raise ValueError(
                f"short_period must be at most input_len={input_len}, got {short_period}"
            )
        sizes = (num_nodes, horizon, short_period, channels, layers, kernel_size)
        super().__init__(native.published_scnn(*sizes), ParameterFactory(device, dtype))
        self.num_nodes, self.input_len, self.horizon = num_nodes, input_len, horizon
        self.cycle, self.short_period, self.channels = cycle, short_period, channels
        self.layers, self.kernel_size = layers, kernel_size

    def forward(self, x: Tensor) -> Tensor:
        """x [B, input_len, N] -> [B, horizon, N].

        Args:
            x: The input, with the shape given above.
        """
        sizes = (self.input_len, self.cycle, self.layers)
        return operators._published_scnn(x, self._tensors(), self._names, *sizes, current_backend())
