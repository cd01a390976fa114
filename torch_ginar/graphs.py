"""Graphs for the models: from correlation, from coordinates, or the user's own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._checks import require_counts
from ._edges import Edges

__all__ = ["coordinate_graph", "correlation_graph", "edge_index_of"]

_MOST_IN_FLOAT64 = 5_000  # variables; beyond them the time matters more than the last digits


def correlation_graph(series: Any, neighbours: int = 8, *, sparse: bool = False) -> Tensor:
    """Links each variable to those it correlates with most: series [T, N] -> [N, N].

    Each Pearson coefficient uses the rows where both variables are observed (not NaN). Negative
    ones, and pairs with fewer than three such rows, make no link. With `sparse`, the result is a
    sparse tensor and nothing of size N x N is made on the way.

    Args:
        series: [T, N], with NaN for missing.
        neighbours: How many others each variable is linked to.
        sparse: Whether the result is a sparse tensor.
    """
    return _as_graph(correlation_edges(series, neighbours), sparse)


def coordinate_graph(
    coordinates: Any, neighbours: int = 8, *, geographic: bool = False, sparse: bool = False
) -> Tensor:
    """Links each variable to its nearest ones: coordinates [N, D] -> [N, N].

    Weights fall as a Gaussian whose width is the median distance to the furthest neighbour.
    With `geographic`, the columns are latitude and longitude in degrees. With `sparse`, the result
    is a sparse tensor and nothing of size N x N is made on the way.

    Args:
        coordinates: A point for each variable, [N, D].
        neighbours: How many others each variable is linked to.
        geographic: Whether the coordinates are latitude and longitude, in degrees.
        sparse: Whether the result is a sparse tensor.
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

    def nearness(rows: slice) -> Tensor:
        return -torch.cdist(points[rows], points, compute_mode="donot_use_mm_for_euclid_dist")

    nearest = Edges.top_of(nearness, len(points), neighbours)
    width = nearest.weights.view(len(points), -1)[:, -1:].median()
    weights = (-(nearest.weights / width).square()).exp().nan_to_num(1.0)
    return _as_graph(replace(nearest, weights=weights).positive(), sparse)


def edge_index_of(adjacency: Any) -> Tensor:
    """The `edge_index` [2, E] of a dense or sparse [N, N]: j above i for each entry [i, j] > 0.

    Args:
        adjacency: A dense or sparse [N, N].
    """
    return adjacency_edges(adjacency).positive().index


def checked_adjacency(adjacency: Any, num_nodes: int) -> Tensor:
    """A dense float64 tensor from a dense or sparse tensor, array or frame."""
    matrix = _matrix(adjacency, "adjacency", "[N, N]")
    _check_shape(matrix, num_nodes)
    _check_weights(matrix)
    return matrix


def adjacency_edges(adjacency: Any, num_nodes: int | None = None) -> Edges:
    """As `checked_adjacency`, but a sparse one is never made dense."""
    if hasattr(adjacency, "tocoo"):  # SciPy
        entries = adjacency.tocoo()
        places = torch.stack([torch.tensor(entries.row), torch.tensor(entries.col)])
        adjacency = torch.sparse_coo_tensor(
            places, torch.tensor(entries.data), entries.shape, check_invariants=True
        )
    is_tensor = isinstance(adjacency, Tensor) and adjacency.dim() == 2
    matrix = adjacency.detach() if is_tensor else _matrix(adjacency, "adjacency", "[N, N]")
    _check_shape(matrix, matrix.shape[0] if num_nodes is None else num_nodes)
    edges = Edges.of_matrix(matrix)
    _check_weights(edges.weights)
    return replace(edges, weights=edges.weights.double())


def _check_shape(adjacency: Tensor, num_nodes: int) -> None:
    if adjacency.shape != (num_nodes, num_nodes):
        raise ValueError(
            f"adjacency must be [{num_nodes}, {num_nodes}], got {list(adjacency.shape)}"
        )


def _check_weights(weights: Tensor) -> None:
    if not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError("adjacency must hold only finite, non-negative numbers")


def correlation_edges(series: Any, neighbours: int) -> Edges:
    """Into each variable from those it correlates with most."""
    require_counts(neighbours=neighbours)
    values = _matrix(series, "series", "[T, N]")
    nodes = values.shape[1]
    seen = values.isfinite()
    values = torch.where(seen, values, 0)
    centred = torch.where(seen, values - values.sum(0) / seen.sum(0), 0)
    lengths = centred.norm(dim=0)
    varies = (lengths > 1e-14 * values.norm(dim=0)) & (len(values) >= 3)
    dtype = torch.float64 if nodes <= _MOST_IN_FLOAT64 else torch.float32
    units = torch.where(varies, centred / lengths, 0).to(dtype)
    correlations = _pairwise(units, seen) if not seen.all() else lambda rows: units.T[rows] @ units
    edges = Edges.top_of(correlations, nodes, neighbours)
    return replace(edges, weights=edges.weights.clamp(max=1)).positive()


def _pairwise(values: Tensor, seen: Tensor) -> Callable[[slice], Tensor]:
    """Correlations over the rows that both variables have. `values` is 0 in the others."""
    present, squares = seen.to(values.dtype), values.square()
    rounding = 4096 * torch.finfo(values.dtype).eps

    def correlations(rows: slice) -> Tensor:
        count = present.T[rows] @ present

        def spread(sums: Tensor, square_sums: Tensor) -> Tensor:
            found = square_sums - sums.square() / count
            return torch.where(found > rounding * square_sums, found, 0)

        own, other = values.T[rows] @ present, present.T[rows] @ values
        spreads = spread(own, squares.T[rows] @ present) * spread(other, present.T[rows] @ squares)
        found = (values.T[rows] @ values - own * other / count) / spreads.sqrt()
        return torch.where(found.isfinite() & (count >= 3), found, 0)

    return correlations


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


def _as_graph(edges: Edges, sparse: bool) -> Tensor:
    """Keeps the links that either end counts among its strongest."""
    matrix = edges.mutual().as_matrix().to(torch.get_default_dtype())
    return matrix if sparse else matrix.to_dense()
