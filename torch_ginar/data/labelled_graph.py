"""A graph that knows its variables by name, in whatever order a table has them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._edges import Edges
from ..graphs import adjacency_edges
from .names import listed, matched


@dataclass
class LabelledGraph:
    names: list[str]
    edges: Edges

    @classmethod
    def of(cls, adjacency: Any, columns: Any) -> "LabelledGraph":
        """A frame is read by its labels, and anything without labels by position."""
        if isinstance(adjacency, LabelledGraph):
            return adjacency
        names = [str(column) for column in columns]
        if not isinstance(adjacency, pd.DataFrame):
            return cls(names, adjacency_edges(adjacency, len(names)))
        rows, header = ([*map(str, axis)] for axis in adjacency.axes)
        labelled = [axis for axis in (header, rows) if not _are_positions(axis, names)]
        if not labelled or (_are_numbers(names) and not set(names) <= set(labelled[0])):
            return cls(names, adjacency_edges(adjacency, len(names)))
        if len(labelled) == 2:
            adjacency = adjacency.iloc[_positions(header, rows, "row")]
        found = cls(labelled[0], adjacency_edges(adjacency))
        found.for_columns(columns)  # refuses now, while the caller still knows the file
        return found

    def equals(self, other: "LabelledGraph") -> bool:
        pairs = (self.edges.index, other.edges.index), (self.edges.weights, other.edges.weights)
        return self.names == other.names and all(ours.equal(theirs) for ours, theirs in pairs)

    def for_columns(self, columns: Any) -> torch.Tensor:
        """A sparse [N, N]. Under two-level columns, each field may have its own copy."""
        names, fields = [str(column) for column in columns], np.zeros(len(columns), int)
        if isinstance(columns, pd.MultiIndex) and not set(names) <= set(self.names):
            names, fields = [*map(str, columns.get_level_values(-1))], np.array(columns.codes[0])
        positions, index, weights = _positions(names, self.names, "variable"), [], []
        for field in np.unique(fields):
            places = torch.full((len(self.names),), -1)
            places[positions[fields == field]] = torch.tensor(np.flatnonzero(fields == field))
            ends = places[self.edges.index]
            index.append(ends[:, (ends >= 0).all(0)])
            weights.append(self.edges.weights[(ends >= 0).all(0)])
        return Edges(torch.cat(index, 1), torch.cat(weights), len(names)).as_matrix()


def _are_numbers(labels: list[str]) -> bool:
    return labels == [*map(str, range(len(labels)))]


def _are_positions(labels: list[str], names: list[str]) -> bool:
    """0, 1, 2 in order only count, unless the variables have those very names."""
    counts = _are_numbers(labels) or labels == [str(i + 1) for i in range(len(labels))]
    return counts and not (set(names) <= set(labels) and not _are_numbers(labels))


def _positions(wanted: list[str], among: list[str], what: str) -> Any:
    if len(set(among)) < len(among):
        twice = pd.Index(among)[pd.Index(among).duplicated()]
        raise ValueError(f"adjacency names {listed(twice)} more than once")
    found = matched(wanted, among)
    if (found < 0).any():
        absent = [name for name, place in zip(wanted, found, strict=True) if place < 0]
        raise ValueError(
            f"adjacency has no {what} {listed(absent)}; its labels are {listed(among)}. "
            "A matrix without labels is read by position"
        )
    return found
