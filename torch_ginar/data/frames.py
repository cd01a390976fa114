"""Checks what users pass, and turns it into a wide float64 frame, oldest row first."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import torch
from numpy.typing import NDArray

from . import limits
from .categories import with_indicators
from .messages import blaming, warn
from .names import is_variable_name, listed
from .numbers import to_numbers
from .options import READING, ReadOptions
from .reshape import is_turned, require_distinct, to_wide
from .spacing import Grid
from .time_columns import has_date_parts, time_column
from .times import parse_times

_SEARCHED_CELLS = 1_000_000  # at a time, for a variable's last value


class Table:
    """An array, or a wide or long frame, with its index checked. Values are checked when read.

    `name` is the argument that errors blame.
    """

    def __init__(
        self, data: Any, name: str, freq: str | None = None, is_covariate: bool = False
    ) -> None:
        """`freq` spares a long frame a row for each distinct time."""
        frame, self.name = _as_frame(data, name).copy(deep=False), name
        self.reading: dict[str, Any] = frame.attrs.get(READING, {})
        frame.attrs = {}  # pandas would copy them in every operation
        if frame.empty:
            raise ValueError(
                f"{name} is empty: it has {len(frame)} rows and {frame.shape[1]} columns"
            )
        options = ReadOptions(
            freq=freq, takes_all_fields=is_covariate, takes_categories=is_covariate
        )
        with blaming(self.name):
            cells = _with_checked_index(frame, options)
            self._cells = with_indicators(cells) if is_covariate else cells
        grid = (self.reading.get("evidence", {}) | options.evidence).get("grid")
        self.grid: Grid | None = grid and Grid(**grid)
        index = self._cells.index
        self._order = None if index.is_monotonic_increasing else index.argsort()
        self.index = index if self._order is None else index[self._order]
        self.columns = self._cells.columns

    def read(self, rows: slice = slice(None), columns: Any = None) -> pd.DataFrame:
        """These positions in float64, oldest row first."""
        cells = self._cells.iloc[rows if self._order is None else self._order[rows]]
        with blaming(self.name):
            return to_numbers(cells if columns is None else cells.iloc[:, columns], ".", None)

    def last_values(
        self,
        columns: NDArray[np.intp],
        end: int,
        cleaned: Callable[[pd.DataFrame, NDArray[np.bool_]], pd.DataFrame],
    ) -> NDArray[np.float64]:
        """[2, columns]: their last values before row `end`, and the rows of those; or NaN.

        It reads no further back than it must. `cleaned` gets each block, and which columns it has.
        """
        found, rows = np.full((2, len(columns)), np.nan), 256
        while end > 0 and (open_ := np.isnan(found[0])).any():
            block = cleaned(self.read(slice(max(end - rows, 0), end), columns[open_]), open_)
            found[0, open_] = block.ffill().iloc[-1]
            found[1, open_] = end - 1 - block.notna().to_numpy()[::-1].argmax(0)
            end, rows = end - rows, min(4 * rows, _SEARCHED_CELLS // len(columns))
        found[1, np.isnan(found[0])] = np.nan
        return found


def aligned(table: pd.DataFrame, columns: pd.Index, name: str) -> pd.DataFrame:
    """`table` with exactly these columns; NaN in those that it lacks."""
    return with_columns(table, positions_of(columns, table.columns, name), columns)


def with_columns(
    table: pd.DataFrame, positions: NDArray[np.intp], columns: pd.Index
) -> pd.DataFrame:
    values = table.to_numpy(float).take(positions, axis=1)
    values[:, positions < 0] = np.nan
    return pd.DataFrame(values, table.index, columns, copy=False)


def positions_of(columns: pd.Index, among: pd.Index, name: str) -> NDArray[np.intp]:
    """-1 if absent. Names match as text (a file turns 7 into "7"), and then in any case."""
    if columns.equals(among):
        return np.arange(len(columns))
    wanted = pd.Index([str(column) for column in columns])
    given = pd.Index([str(column) for column in among])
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
        warn(f"ignoring columns of {name} that the model does not know: {listed(unknown, 50)}")
    return given.get_indexer(wanted)


def _as_frame(data: Any, name: str) -> pd.DataFrame:
    if isinstance(data, pd.Series):
        return data.to_frame()
    if not isinstance(data, pd.DataFrame) and hasattr(data, "collect_schema"):  # polars
        data = data.lazy().collect()
    if not isinstance(data, pd.DataFrame) and hasattr(data, "__arrow_c_stream__"):
        is_column = not hasattr(data, "columns") and hasattr(data, "to_frame")
        return pyarrow.table(data.to_frame() if is_column else data).to_pandas(date_as_object=False)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if isinstance(data, torch.Tensor):
        data = (
            data.numpy(force=True)
            if data.dtype != torch.bfloat16
            else data.float().numpy(force=True)
        )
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
    """Whether a column such as unique_id holds words, or whole numbers that come again."""
    return any(
        kind.kind in "OU" or (kind.kind in "iu" and frame[name].nunique() <= len(frame) / 2)
        for name, kind in zip(frame.columns[:30].tolist(), frame.dtypes.to_numpy(), strict=False)
        if kind.kind != "f" and is_variable_name(name)
    )


def _numpy_backed(index: pd.Index) -> pd.Index:
    if isinstance(index.dtype, pd.ArrowDtype):
        return pd.Index(pyarrow.array(index).to_pandas(date_as_object=False), name=index.name)
    is_masked = index.dtype.kind in "iuf" and not isinstance(index.dtype, np.dtype)
    return pd.Index(index.to_numpy(), name=index.name) if is_masked else index


def _with_checked_index(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    limits.check_cells(frame.size)
    require_distinct(frame.columns)
    index = frame.index = _numpy_backed(frame.index)
    if frame.columns.dtype.kind == "M" and index.dtype.kind != "M":
        return _with_checked_index(frame.T, options)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif isinstance(index, pd.MultiIndex) or (index.dtype.kind == "M" and _names_variables(frame)):
        return to_wide(frame.reset_index(), options)
    elif index.dtype.kind in "iu" and (
        time_column(frame) is not None
        or has_date_parts(frame.columns)
        or _names_variables(frame)
        or is_turned(frame, options)
    ):
        return to_wide(frame.reset_index(drop=index.name is None), options)
    elif index.dtype.kind == "O":
        index = parse_times(pd.Series(index, name="index")).rename(index.name)
    elif index.dtype.kind not in "Miuf":
        raise ValueError(f"its index must hold times or numbers, got {index.dtype}")
    if index.hasnans:
        raise ValueError(f"its index has no value at position {index.isna().argmax()}")
    if index.has_duplicates:
        if any(dtype.kind == "O" for dtype in frame.dtypes):
            return to_wide(frame.set_axis(index).reset_index(), options)
        raise ValueError(
            f"its index repeats {index[index.duplicated()][0]}; keep one row for each time, for "
            "example with frame.groupby(level=0).last()"
        )
    limits.check_table(*frame.shape)
    frame.index = index
    return frame
