"""Graphs from files: a matrix, a list of edges, or coordinates."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from .._checks import require_choice
from .._edges import Edges
from .._files import AnyPath
from ..graphs import coordinate_graph
from . import blaming_file
from .formats import check_expanded_size
from .labelled_graph import LabelledGraph
from .messages import warn
from .names import is_identifier_name, key, listed, matched, unescaped
from .numbers import is_number, to_numbers
from .options import ReadOptions
from .side_tables import names_of, rows_for, text_cells

_ENDS = r"(from|source|src|origin|to|target|dst|dest|destination)(id|node|sensor|station)?"
_WEIGHTS = r".*(weight|similarity|strength|corr|affinity).*|w"
_DISTANCES = r".*(dist|cost|length).*|d|km|m|miles?|met(er|re)s?"


def read_graph(
    path: AnyPath,
    variables: Sequence[Any] | pd.Index,
    *,
    edge_values: str | None = None,
    directed: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> LabelledGraph:
    """An `adjacency` for these variables, from a matrix or from rows of `from,to,cost`.

    Args:
        path: The file.
        variables: The table's columns.
        edge_values: Whether a list's third column is a "distance" or a "weight". By default its
            name must say so.
        directed: Whether a listed edge runs one way only.
        separator: The character between cells. By default it is found from the file.
        decimal: The decimal mark, "." or ",". By default it is found from the file.
        encoding: Of a text that is not in UTF-8, UTF-16 or Windows-1252.
    """
    require_choice("edge_values", edge_values, (None, "distance", "weight"))
    names = names_of(variables)
    options = ReadOptions(separator=separator, decimal=decimal, encoding=encoding)
    with _blaming_graph(path):
        if Path(path).suffix.lower() == ".npz":
            if edge_values is not None or directed or options.given():
                raise ValueError("a matrix in an .npz file takes no option")
            return LabelledGraph.of(_from_npz(Path(path), len(names)), names)
        cells, options = text_cells(path, options)
        if (ends := _edge_columns(cells, names, edge_values is not None)) is not None:
            return _from_edges(cells, ends, names, options, edge_values, directed)
        if edge_values is not None or directed:
            raise ValueError("edge_values and directed are for an edge list, and this is none")
        return LabelledGraph.of(_matrix(cells, names, options), names)


def read_coordinates(
    path: AnyPath,
    variables: Sequence[Any] | pd.Index,
    *,
    neighbours: int = 8,
    geographic: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> LabelledGraph:
    """An `adjacency` that links each variable to its nearest ones, from a row for each.

    Args:
        path: The file.
        variables: The table's columns.
        neighbours: How many others each variable is linked to.
        geographic: Whether the numbers are degrees. By default they are if the header names
            latitude and longitude, or if there is no header and they could be.
        separator: The character between cells. By default it is found from the file.
        decimal: The decimal mark, "." or ",". By default it is found from the file.
        encoding: Of a text that is not in UTF-8, UTF-16 or Windows-1252.
    """
    names = names_of(variables)
    options = ReadOptions(separator=separator, decimal=decimal, encoding=encoding)
    with _blaming_graph(path):
        cells, options = text_cells(path, options)
        has_header = not all(map(is_number, cells.iloc[0, -2:][cells.iloc[0, -2:] != ""]))
        has_header = has_header or not any(map(is_number, cells.iloc[0]))
        if has_header:
            cells = cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)
        places = rows_for(cells, names)
        degrees = [
            name
            for start in ("lat", ("lon", "lng"))
            for name in places.columns
            if key(name).startswith(start)
        ]
        numeric = [
            is_number(cell) and (name in degrees or not is_identifier_name(name))
            for name, cell in places.iloc[0].items()
        ]
        chosen = places[degrees] if len(degrees) == 2 else places.loc[:, numeric]
        points = to_numbers(chosen, options.decimal, options.separator).to_numpy()
        if points.shape[1] == 0 or np.isnan(points).any():
            raise ValueError("it lacks the coordinates of some variables")
        extent = np.abs(points).max(0)
        could_be_degrees = len(extent) == 2 and extent.max() <= 180 and extent.min() <= 90
        if geographic is None:
            geographic = len(degrees) == 2 or (not has_header and could_be_degrees)
        if geographic and len(degrees) != 2 and could_be_degrees and extent[0] > 90:
            points = points[:, ::-1]
        matrix = coordinate_graph(points, neighbours, geographic=geographic, sparse=True)
    return LabelledGraph(names, Edges.of_matrix(matrix))


@contextmanager
def _blaming_graph(path: AnyPath) -> Iterator[None]:
    """A graph often comes from another source than the table, so it has flags of its own."""
    try:
        with blaming_file(path):
            yield
    except ValueError as error:
        raise ValueError(re.sub(r"\(--(?=decimal|encoding)", "(--graph-", str(error))) from None


def _edge_columns(cells: pd.DataFrame, names: list[str], is_list: bool) -> list[int] | None:
    """The positions of the columns "from" and "to", if it is an edge list."""
    titled = [i for i, name in enumerate(cells.iloc[0, :6]) if re.fullmatch(_ENDS, key(name))]
    if len(titled) == 2:
        return titled[::-1] if key(cells.iat[0, titled[0]])[0] in "td" else titled
    if not 2 <= cells.shape[1] <= 4:
        return None
    ends = [1, 2] if cells.shape[1] == 4 else [0, 1]
    labels = cells.iloc[int(len(cells) > 1) :, ends].to_numpy().ravel()
    are_names = np.mean(matched(labels, names) >= 0) > 0.5 and {*labels} - {"0", "1"}
    is_square = abs(len(cells) - cells.shape[1]) <= 1 and cells.shape[1] >= len(names)
    return ends if is_list or are_names or not is_square else None


def _from_edges(
    cells: pd.DataFrame,
    ends: list[int],
    names: list[str],
    options: ReadOptions,
    edge_values: str | None,
    directed: bool,
) -> LabelledGraph:
    first = cells.iloc[0]
    has_header = not is_number(first.iloc[ends[1]]) and (matched(first.iloc[ends], names) < 0).all()
    rows, column = cells.iloc[int(has_header) :], max(ends) + 1
    labels = rows.iloc[:, ends].to_numpy().T.ravel()
    nodes = matched(labels, names)
    if (nodes < 0).all() and all(map(str.isdigit, labels)) and len(labels):
        nodes = labels.astype(np.intp)  # as in the PEMS files, which count from 0
        if nodes.max() >= len(names):
            raise ValueError(f"the edge list has none of the variables {listed(names)}")
    if unlinked := [names[i] for i in np.setdiff1d(np.arange(len(names)), nodes)]:
        if (nodes < 0).any() or len(nodes) == 0:
            strangers = listed(dict.fromkeys(labels[nodes < 0]))
            raise ValueError(f"the edge list has no {listed(unlinked)}, but has {strangers}")
        warn(f"the edge list links nothing to {listed(unlinked)}")
    pairs = nodes.reshape(2, -1)
    known = (pairs >= 0).all(0)
    weights = np.ones(known.sum())
    if column < cells.shape[1]:
        weights = to_numbers(
            rows.iloc[np.flatnonzero(known), [column]], options.decimal, options.separator
        ).to_numpy()[:, 0]
        if not (weights >= 0).all():
            raise ValueError("the edge list's third column must hold numbers of at least 0")
        if (
            edge_values or _kind_of(key(first.iloc[column]) if has_header else "", weights)
        ) == "distance":
            width = np.median(weights[weights > 0]) if weights.any() else 1
            weights = np.exp(-np.minimum((weights / width) ** 2, 20))  # no listed edge vanishes
    strongest = pd.Series(weights).groupby(list(pairs[:, known])).max()
    index = torch.tensor(strongest.index.to_frame().to_numpy().T.copy())
    edges = Edges(index, torch.tensor(strongest.to_numpy()), len(names)).positive()
    return LabelledGraph(names, edges if directed else edges.mutual())


def _kind_of(name: str, values: NDArray[np.float64]) -> str:
    is_weight, is_distance = (bool(re.fullmatch(each, name)) for each in (_WEIGHTS, _DISTANCES))
    if is_weight == is_distance and len(np.unique(values)) > 1:
        raise ValueError(
            "the edge list's third column may hold distances or weights; "
            "settle it with edge_values='distance' or 'weight' (--edge-values)"
        )
    return "distance" if is_distance else "weight"


def _from_npz(path: Path, nodes: int) -> torch.Tensor:
    """As scipy.sparse.save_npz writes a matrix, or one dense array."""
    check_expanded_size(path)
    with np.load(path, allow_pickle=False) as arrays:
        if len(arrays.files) == 1:
            return torch.tensor(arrays[arrays.files[0]], dtype=torch.float64)
        kind = arrays["format"].astype(str).item() if "format" in arrays else None
        if kind not in ("csr", "csc", "coo"):
            raise ValueError("it must hold one matrix: dense, or sparse in CSR, CSC or COO form")
        if (shape := arrays["shape"].tolist()) != [nodes, nodes]:
            raise ValueError(f"its matrix is {shape}, but there are {nodes} variables")
        if kind == "coo":
            index = arrays["coords"] if "coords" in arrays else [arrays["row"], arrays["col"]]
        else:
            counts = np.diff(arrays["indptr"])
            if counts.sum() != len(arrays["indices"]) or (counts < 0).any():
                raise ValueError("it is damaged: its rows do not match its entries")
            index = [np.arange(nodes).repeat(counts), arrays["indices"]][
                :: 1 if kind == "csr" else -1
            ]
        values = arrays["data"].astype(float)
        return torch.sparse_coo_tensor(
            torch.tensor(np.array(index, np.int64)),
            torch.tensor(values),
            shape,
            check_invariants=True,
        )


def _matrix(cells: pd.DataFrame, names: list[str], options: ReadOptions) -> pd.DataFrame:
    """With whichever of its first row and first column are labels."""
    rows, columns = cells.shape
    has_both = rows == columns and (
        not is_number(str(cells.iat[0, 0]))
        or (rows == len(names) + 1 and cells.iloc[0, 1:].tolist() == cells.iloc[1:, 0].tolist())
    )
    top, left = int(has_both or rows == columns + 1), int(has_both or columns == rows + 1)
    if rows - top != columns - left:
        raise ValueError(f"it is neither an edge list nor a square matrix, but {rows} x {columns}")
    values = to_numbers(cells.iloc[top:, left:], options.decimal, options.separator).to_numpy()
    index = [*map(unescaped, cells.iloc[top:, 0])] if left else None
    return pd.DataFrame(values, index, [*map(unescaped, cells.iloc[0, left:])] if top else None)
