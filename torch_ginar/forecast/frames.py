"""Checks what users pass, and turns it into a wide float64 frame, oldest row first."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from . import limits


def listed(names: Iterable[Any], most: int = 8) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def as_wide(data: Any, name: str) -> pd.DataFrame:
    """`name` is the argument that errors blame."""
    frame = _as_frame(data, name)
    if frame.empty:
        raise ValueError(f"{name} is empty: it has {len(frame)} rows and {frame.shape[1]} columns")
    limits.check_table(*frame.shape)
    repeated = frame.columns[pd.Index([str(column) for column in frame.columns]).duplicated()]
    if len(repeated):
        raise ValueError(f"{name} has more than one column named {listed(repeated.unique())}")
    frame = _as_numbers(frame, name)
    frame.index = _checked_index(frame.index, name)
    return frame if frame.index.is_monotonic_increasing else frame.sort_index()


def _as_frame(data: Any, name: str) -> pd.DataFrame:
    if isinstance(data, pd.Series):
        return data.to_frame()
    if isinstance(data, torch.Tensor):
        data = data.detach().cpu().double().numpy()
    if isinstance(data, np.ndarray):
        if data.ndim not in (1, 2):
            raise ValueError(f"{name} must be [rows, variables], got shape {list(data.shape)}")
        return pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"{name} must be a DataFrame or an array, got {type(data).__name__}")
    return data


def _as_numbers(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    values = np.empty(frame.shape)
    for position, (column, cells) in enumerate(frame.items()):
        if cells.dtype.kind in "mMc":
            raise ValueError(f"column {column!r} of {name} holds {cells.dtype}, not real numbers")
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        wrong = ~np.isfinite(numbers) & cells.notna().to_numpy()
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{name} has {str(cells.iloc[row])!r} in column {column!r} at row "
                f"{frame.index[row]}, which is not a finite number; use NaN for a missing value"
            )
        values[:, position] = numbers
    return pd.DataFrame(values, index=frame.index, columns=frame.columns, copy=False)


def _checked_index(index: pd.Index, name: str) -> pd.Index:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if not isinstance(index, pd.DatetimeIndex) and index.dtype.kind not in "iuf":
        raise ValueError(f"the index of {name} must hold times or numbers, got {index.dtype}")
    if index.hasnans:
        raise ValueError(f"the index of {name} has no value at position {index.isna().argmax()}")
    if index.has_duplicates:
        raise ValueError(
            f"the index of {name} repeats {index[index.duplicated()][0]}; keep one row for each "
            "time, for example with frame.groupby(level=0).last()"
        )
    return index
