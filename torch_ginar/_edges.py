"""Weighted edge lists: from a user's matrix, and from the strongest of many pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_PAIRS_AT_ONCE = 2**22
_LEAST_ROWS_AT_ONCE = 64  # fewer would not repay a pass over all the series


@dataclass(frozen=True)
class Edges:
    index: Tensor  # [2, E], sources above targets
    weights: Tensor  # [E]
    nodes: int

    @classmethod
    def of_matrix(cls, matrix: Tensor) -> "Edges":
        """The entries that a sparse matrix holds, or those of a dense one that are not 0."""
        entries = matrix.to_sparse().coalesce()
        return cls(entries.indices().flip(0), entries.values(), matrix.shape[0])

    @classmethod
    def top_of(cls, affinities: Callable[[slice], Tensor], nodes: int, count: int) -> "Edges":
        """Each variable's `count` strongest others. `affinities(rows)` is that part of [N, N]."""
        count = max(min(count, nodes - 1), 0)
        step = max(_LEAST_ROWS_AT_ONCE, _PAIRS_AT_ONCE // max(nodes, 1))
        # Made first: small results that stay between the large blocks would fragment the heap.
        weights = affinities(slice(0, 1)).new_empty(nodes, count)
        sources = torch.empty_like(weights, dtype=torch.int64)
        for first in range(0, nodes, step):
            rows = slice(first, first + step)
            block = affinities(rows)
            block.diagonal(first).fill_(-torch.inf)
            weights[rows], sources[rows] = block.topk(count)
        targets = torch.arange(nodes, device=sources.device)[:, None].expand_as(sources)
        return cls(torch.stack([sources, targets]).flatten(1), weights.flatten(), nodes)

    def as_matrix(self) -> Tensor:
        """Sparse [N, N], with a row for each target."""
        shape = (self.nodes, self.nodes)
        matrix = torch.sparse_coo_tensor(
            self.index.flip(0), self.weights, shape, check_invariants=True
        )
        return matrix.coalesce()

    def positive(self) -> "Edges":
        return self._chosen(self.weights > 0)

    def without_loops(self) -> "Edges":
        return self._chosen(self.index[0] != self.index[1])

    def strongest(self, count: int) -> "Edges":
        """At most `count` edges into each variable."""
        ordered = self._grouped(self.index[1])
        targets = ordered.index[1].contiguous()
        places = torch.arange(len(targets), device=targets.device)
        return ordered._chosen(places - torch.searchsorted(targets, targets) < count)

    def mutual(self) -> "Edges":
        """Each edge in both directions, with the larger of their weights."""
        index = torch.cat([self.index, self.index.flip(0)], 1)
        both = Edges(index, self.weights.repeat(2), self.nodes)
        both = both._grouped(index[1] * self.nodes + index[0])
        return both._chosen(both.index.diff(prepend=both.index[:, :1] - 1).any(0))

    def _grouped(self, keys: Tensor) -> "Edges":
        """Sorted by key, and within one from the strongest down."""
        order = self.weights.argsort(descending=True, stable=True)
        return self._chosen(order[keys[order].argsort(stable=True)])

    def _chosen(self, which: Tensor) -> "Edges":
        return Edges(self.index[:, which], self.weights[which], self.nodes)


def checked_edge_index(edge_index: Any, num_nodes: int) -> Tensor:
    # Not on the default device, which may be the meta one.
    index = torch.as_tensor(edge_index, device=getattr(edge_index, "device", "cpu"))
    if index.is_floating_point() or index.is_complex() or index.dtype == torch.bool:
        raise TypeError(f"edge_index must hold integers, got {index.dtype}")
    if index.dim() != 2 or len(index) != 2:
        raise ValueError(f"edge_index must be [2, E], got shape {list(index.shape)}")
    index = index.long()
    if not index.is_meta and (outside := (index < 0) | (index >= num_nodes)).any():
        row, column = outside.nonzero()[0].tolist()
        raise ValueError(
            f"edge_index[{row}, {column}] is {int(index[row, column])}, but there are "
            f"{num_nodes} variables, numbered from 0"
        )
    return index
