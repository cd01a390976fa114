"""Checks what users pass, and turns it into a wide float64 frame, oldest row first."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from . import limits
from .tables.names import is_variable_name
from .tables.numbers import to_numbers
from .tables.options import ReadOptions
from .tables.reshape import listed, require_distinct, time_column, to_wide
from .tables.times import parse_times


def as_wide(data: Any, name: str) -> pd.DataFrame:
    """From an array, or a wide or long frame. `name` is the argument that errors blame."""
    frame = _as_frame(data, name)
    if frame.empty:
        raise ValueError(f"{name} is empty: it has {len(frame)} rows and {frame.shape[1]} columns")
    try:
        return _checked(frame)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def aligned(table: pd.DataFrame, columns: pd.Index, name: str) -> pd.DataFrame:
    """Matches columns by their names as text (a file turns 7 into "7"), and then in any case."""
    wanted = pd.Index([str(column) for column in columns])
    given = pd.Index([str(column) for column in table.columns])
    absent = wanted.difference(given)
    spellings = {name.casefold(): name for name in absent[~absent.str.casefold().duplicated(False)]}
    given = pd.Index(
        [name if name in wanted else spellings.pop(name.casefold(), name) for name in given]
    )
    unknown = given.difference(wanted, sort=False)
    if len(unknown) == len(given):
        raise ValueError(
            f"{name} has none of the model's columns ({listed(wanted)}); it has {listed(given)}"
        )
    if len(unknown):
        warnings.warn(
            f"ignoring columns of {name} that the model does not know: {listed(unknown, 50)}",
            stacklevel=4,
        )
    return table.set_axis(given, axis=1).reindex(columns=wanted).set_axis(columns, axis=1)


def _as_frame(data: Any, name: str) -> pd.DataFrame:
    if isinstance(data, pd.Series):
        return data.to_frame()
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu().double().numpy()
    if isinstance(data, np.ndarray):
        if data.ndim not in (1, 2):
            raise ValueError(f"{name} must be [rows, variables], got shape {list(data.shape)}")
        return pd.DataFrame(data, copy=False)
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"{name} must be a DataFrame or an array, got {type(data).__name__}; "
            "torch_ginar.read_table reads files"
        )
    return data


def _names_variables(frame: pd.DataFrame) -> bool:
    return any(is_variable_name(name) and kind.kind == "O" for name, kind in frame.dtypes.items())


def _checked(frame: pd.DataFrame) -> pd.DataFrame:
    limits.check_cells(frame.size)
    require_distinct(frame.columns)
    index = frame.index
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif isinstance(index, pd.MultiIndex):
        return to_wide(frame.reset_index(), ReadOptions())
    elif index.dtype.kind in "iu" and (time_column(frame) is not None or _names_variables(frame)):
        return to_wide(frame, ReadOptions())
    elif index.dtype.kind == "O":
        index = parse_times(pd.Series(index, name="index"), None).rename(index.name)
    elif index.dtype.kind not in "Miuf":
        raise ValueError(f"its index must hold times or numbers, got {index.dtype}")
    if index.hasnans:
        raise ValueError(f"its index has no value at position {index.isna().argmax()}")
    if index.has_duplicates:
        if any(dtype.kind == "O" for dtype in frame.dtypes):
            return to_wide(frame.set_axis(index).reset_index(), ReadOptions())
        raise ValueError(
            f"its index repeats {index[index.duplicated()][0]}; keep one row for each time, for "
            "example with frame.groupby(level=0).last()"
        )
    limits.check_table(*frame.shape)
    table = to_numbers(frame.set_axis(index), ".", None)
    return table if index.is_monotonic_increasing else table.sort_index()
