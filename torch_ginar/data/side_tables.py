"""Small tables that describe the variables: a graph, coordinates or static features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._files import AnyPath
from . import limits
from .formats import rows_in
from .layout import filled, is_remark
from .names import is_identifier_name, is_place_name, is_variable_name, key, listed, matched
from .numbers import is_number
from .options import ReadOptions


def names_of(variables: Sequence[Any] | pd.Index) -> list[str]:
    """Under two-level columns, what describes a variable serves each of its fields."""
    return [*dict.fromkeys(str(x[-1] if isinstance(x, tuple) else x) for x in variables)]


def text_cells(path: AnyPath, options: ReadOptions) -> tuple[pd.DataFrame, ReadOptions]:
    """With the separator settled."""
    lines, separator = rows_in(Path(path), options)
    rows = {line: row for line, row in lines.items() if not is_remark(row)}
    widest = max(map(filled, rows.values()), default=0)
    rows = {line: row for line, row in rows.items() if filled(row) > (widest > 2)}  # not a title
    if not rows:
        raise ValueError("it is empty")
    limits.check_text(len(rows), max(map(len, rows.values())))
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object).fillna("")
    return cells.loc[:, (cells != "").any()], replace(options, separator=separator)


def rows_for(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Each variable's row, without the columns that name or count the rows."""
    if cells.empty:
        raise ValueError("it has no rows of data")
    columns = [column.map(str) for _, column in cells.items()]
    matches = [matched(column, names) for column in columns]
    is_label = [
        is_identifier_name(each.name) and not is_place_name(each.name) and each.is_unique
        for each in columns
    ]
    is_label[0] = is_label[0] or (_counts_rows(columns[0]) and len(columns) > 2)
    # A "price index" or a "floor number" is a feature, though it might have named the rows.
    is_kept = [
        not (flag and (is_variable_name(each.name) or not key(each.name) or _counts_rows(each)))
        for each, flag in zip(columns, is_label, strict=True)
    ]
    best = max(range(len(columns)), key=lambda i: (len(set(matches[i]) - {-1}), is_label[i], i))
    found = matches[best]
    if (found < 0).all():
        labels = (column for column, flag in zip(columns, is_label, strict=True) if flag)
        is_bare = all(map(_counts_rows, labels)) and all(is_number(x.iloc[0]) for x in columns)
        if len(cells) == len(names) and (is_bare or names == [*map(str, range(len(names)))]):
            return cells.loc[:, is_kept].set_axis(names)
    if unplaced := [names[i] for i in np.setdiff1d(np.arange(len(names)), found)]:
        raise ValueError(f"it has no row for {listed(unplaced)}")
    if (twice := np.bincount(found[found >= 0]) > 1).any():
        raise ValueError(f"it has more than one row for {names[twice.argmax()]!r}")
    is_kept[best] = False
    rows = np.argsort(found, kind="stable")[-len(names) :]
    return cells.iloc[rows, is_kept].set_axis(names)


def _counts_rows(column: pd.Series) -> bool:
    return any(column.tolist() == [*map(str, range(i, len(column) + i))] for i in (0, 1))
