"""Normalisation over time and over variables."""

import torch
from torch import Tensor, nn

from .. import ops
from .._checks import require_choice, require_counts, require_numbers
from .._native import operators
from .._sorted_edges import SortedEdges, edge_tensors
from ..backends import current_backend
from ._module import Device, Module, ParameterFactory


class PeriodNorm(Module):
    """Normalises windows of `period` steps along `dim`; returns (y, mean, std).

    Args:
        period: Steps in a window. By default the whole axis, of any length.
        dim: The axis to work along.
        sliding: Whether a window ends at every step. Otherwise windows do not overlap.
        dilation: The distance between a window's steps.
        eps: Added to each variance.
    """

    _shown = ("period", "dim", "sliding", "dilation", "eps")

    def __init__(
        self,
        period: int | None = None,
        *,
        dim: int = -1,
        sliding: bool = False,
        dilation: int = 1,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        require_counts(period=1 if period is None else period, dilation=dilation)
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

    def inverse(self, y: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """Back to the units of x. With one window, y may have any length, as a forecast has.

        Args:
            y: Normalised values. Their first step counts as the first of x.
            mean: From `forward`.
            std: From `forward`.
        """
        return operators._period_norm_inverse(
            y, mean, std, self.period, self.dim, self.sliding, self.dilation
        )


class RevIN(Module):
    """Reversible instance normalisation (Kim et al., ICLR 2022), for series with gaps.

    `layer(x, "norm")` standardises each series of x [B, T, N] over its observed steps, and keeps
    their `mean` and `stdev`. `layer(y, "denorm")` takes a forecast back to those units. A wholly
    silent series has the mean 0 and the deviation 1.

    Args:
        num_features: The number of variables.
        eps: Added to each variance.
        affine: Whether each variable has a learned scale and shift.
        subtract_last: Whether the last observed value takes the mean's place.
        device: Where the parameters are made.
        dtype: The parameters' type.
    """

    _shown = ("num_features", "eps", "affine", "subtract_last")
    affine_weight: nn.Parameter | None
    affine_bias: nn.Parameter | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        affine: bool = True,
        subtract_last: bool = False,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_counts(num_features=num_features)
        require_numbers(eps=eps)
        self.num_features, self.eps = num_features, eps
        self.affine, self.subtract_last = bool(affine), bool(subtract_last)
        parameter = ParameterFactory(device, dtype)
        for name in ("affine_weight", "affine_bias"):
            self.register_parameter(name, parameter(num_features) if affine else None)
        self.mean: Tensor | None = None
        self.stdev: Tensor | None = None
        self.last: Tensor | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.affine_weight is not None and self.affine_bias is not None:
            nn.init.ones_(self.affine_weight)
            nn.init.zeros_(self.affine_bias)

    def forward(self, x: Tensor, mode: str, mask: Tensor | None = None) -> Tensor:
        """x [B, T, N] -> the same shape. A missing value is normalised to 0.

        Args:
            x: The history for "norm", and a forecast of any length for "denorm".
            mode: "norm" or "denorm".
            mask: For "norm", True where a value is observed. By default, where it is not NaN.
        """
        require_choice("mode", mode, ("norm", "denorm"))
        affine = (self.affine_weight, self.affine_bias)
        if mode == "norm":
            y, self.mean, self.stdev, centre = operators._revin_norm(
                x, mask, *affine, self.num_features, self.eps, self.subtract_last, current_backend()
            )
            self.last = centre if self.subtract_last else None
            return y
        if self.stdev is None or mask is not None:
            raise ValueError('mode "denorm" takes no mask, and must follow a call with "norm"')
        centre = self.last if self.subtract_last else self.mean
        return operators._revin_denorm(x, centre, self.stdev, *affine, self.eps)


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

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        edge_index: Tensor | SortedEdges | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """x [..., N, C], mask [..., N] -> (y, mean, std).

        Args:
            x: The input, with the shape given above.
            mask: True where a value is observed. What lies under a False entry is ignored.
            edge_index: int64 [2, E], sources above targets. Only these pairs of variables interact.
        """
        return operators._spatial_norm_layer(
            x,
            mask,
            *edge_tensors(edge_index, x),
            self.embedding,
            self.num_nodes,
            self.eps,
            current_backend(),
        )
