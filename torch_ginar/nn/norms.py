"""Normalisation over time and over variables."""

import torch
from torch import Tensor, nn

from .. import ops
from .._checks import require_counts, require_numbers
from .._native import operators
from ..backends import current_backend
from ._module import Device, Module, ParameterFactory


class PeriodNorm(Module):
    """Normalises windows of `period` steps along `dim`; returns (y, mean, std).

    Args:
        period: Steps in a window.
        dim: The axis to work along.
        sliding: Whether a window ends at every step. Otherwise windows do not overlap.
        dilation: The distance between a window's steps.
        eps: Added to each variance.
    """

    _shown = ("period", "dim", "sliding", "dilation", "eps")

    def __init__(
        self,
        period: int,
        *,
        dim: int = -1,
        sliding: bool = False,
        dilation: int = 1,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        require_counts(period=period, dilation=dilation)
        require_numbers(eps=eps)
        self.period, self.dim, self.sliding, self.dilation = period, dim, sliding, dilation
        self.eps = eps

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """x of any shape -> (y, mean, std).

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
        """
        return ops.period_norm(
            x,
            self.period,
            mask,
            dim=self.dim,
            sliding=self.sliding,
            dilation=self.dilation,
            eps=self.eps,
        )


def graph_embedding(parameter: ParameterFactory, num_nodes: int, size: int) -> nn.Parameter | None:
    """Fewer than three variables leave a graph nothing to learn."""
    return parameter(num_nodes, size) if num_nodes >= 3 else None


def init_graph_embedding(embedding: Tensor | None) -> None:
    if embedding is not None:  # at zero its gradient would stay zero
        nn.init.normal_(embedding, std=embedding.shape[1] ** -0.5)


class SpatialNorm(Module):
    """Normalises each variable by the others, weighted by a learned graph.

    x [..., N, C], mask [..., N] -> (y, mean, std), each shaped like x

    Args:
        num_nodes: The number of variables.
        graph_size: The length of the vectors that the learned graph is made from.
        eps: Added to each variance.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_nodes", "graph_size", "eps")
    embedding: nn.Parameter | None

    def __init__(
        self,
        num_nodes: int,
        *,
        graph_size: int = 16,
        eps: float = 1e-5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_nodes=num_nodes, graph_size=graph_size)
        require_numbers(eps=eps)
        self.num_nodes, self.graph_size, self.eps = num_nodes, graph_size, eps
        parameter = ParameterFactory(device, dtype)
        self.register_parameter("embedding", graph_embedding(parameter, num_nodes, graph_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init_graph_embedding(self.embedding)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """x [..., N, C], mask [..., N] -> (y, mean, std).

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
        """
        return operators._spatial_norm_layer(
            x, mask, self.embedding, self.num_nodes, self.eps, current_backend()
        )
