"""Adjacency matrices for GinAR: from correlation, from coordinates, or the user's own."""

from typing import Any

import torch
from torch import Tensor

from ._checks import require_counts

__all__ = ["coordinate_graph", "correlation_graph"]


def correlation_graph(series: Any, neighbours: int = 8) -> Tensor:
    """Links each variable to those it correlates with most: series [T, N] -> [N, N].

    Each Pearson coefficient uses the rows where both variables are observed (not NaN). Negative
    ones, and pairs with fewer than three such rows, make no link.
    """
    values = _matrix(series, "series", "[T, N]")
    seen = values.isfinite()
    present = seen.double()
    values = torch.where(seen, values, 0)
    values = torch.where(seen, values - values.sum(0) / present.sum(0), 0)
    count = present.T @ present
    sums = values.T @ present
    squares = values.square().T @ present
    spread = squares - sums.square() / count
    spread = torch.where(spread > 1e-12 * squares, spread, 0)  # constant, up to rounding
    correlation = (values.T @ values - sums * sums.T / count) / (spread * spread.T).sqrt()
    usable = correlation.isfinite() & (count >= 3)
    return _strongest(torch.where(usable, correlation, 0).clamp(0, 1), neighbours)


def coordinate_graph(coordinates: Any, neighbours: int = 8, *, geographic: bool = False) -> Tensor:
    """Links each variable to its nearest ones: coordinates [N, D] -> [N, N].

    Weights fall as a Gaussian whose width is the median distance to the furthest neighbour.
    With `geographic`, the columns are latitude and longitude in degrees.
    """
    require_counts(neighbours=neighbours)
    points = _matrix(coordinates, "coordinates", "[N, D]")
    if len(points) == 0 or not points.isfinite().all():
        raise ValueError("coordinates must hold at least one point, and only finite numbers")
    if geographic:
        if points.shape[1] != 2 or (points[:, 0].abs() > 90).any():
            raise ValueError("geographic coordinates must be [N, 2]: latitude, then longitude")
        latitude, longitude = points.deg2rad().T
        ring = latitude.cos()
        points = torch.stack([ring * longitude.cos(), ring * longitude.sin(), latitude.sin()], 1)
    distance = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    width = distance.kthvalue(min(neighbours + 1, len(points))).values.median()
    return _strongest((-(distance / width).square()).exp().nan_to_num(1.0), neighbours)


def checked_adjacency(adjacency: Any, num_nodes: int) -> Tensor:
    """A dense float64 tensor from a dense or sparse tensor, array or frame."""
    matrix = _matrix(adjacency, "adjacency", "[N, N]")
    if matrix.shape != (num_nodes, num_nodes):
        raise ValueError(f"adjacency must be [{num_nodes}, {num_nodes}], got {list(matrix.shape)}")
    if not (matrix.isfinite() & (matrix >= 0)).all():
        raise ValueError("adjacency must hold only finite, non-negative numbers")
    return matrix


def _matrix(data: Any, name: str, layout: str) -> Tensor:
    for to_array in ("toarray", "to_numpy"):  # SciPy's sparse matrices; pandas
        if hasattr(data, to_array):
            data = getattr(data, to_array)()
    try:
        if isinstance(data, Tensor):
            matrix = data.detach().to_dense().double()
        else:  # a copy, since torch takes neither read-only arrays nor reversed ones
            matrix = torch.as_tensor(
                data.copy() if hasattr(data, "copy") else data, dtype=torch.float64, device="cpu"
            )
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a numeric {layout} array: {error}") from None
    if matrix.dim() != 2:
        raise ValueError(f"{name} must be {layout}, got shape {list(matrix.shape)}")
    return matrix


def _strongest(affinity: Tensor, neighbours: int) -> Tensor:
    """Keeps the links that either end counts among its strongest; no self-loops."""
    require_counts(neighbours=neighbours)
    affinity = affinity.clone().fill_diagonal_(0)
    values, columns = affinity.topk(min(neighbours, len(affinity)))
    kept = torch.zeros_like(affinity).scatter_(1, columns, values)
    return torch.maximum(kept, kept.T).to(torch.get_default_dtype())
