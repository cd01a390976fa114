"""Reading and writing users' files."""

import csv
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...checkpoints import AnyPath, replace_file
from . import limits
from .names import escaped, symbol_of
from .options import ReadOptions
from .reshape import to_wide
from .text import read_cells

__all__ = ["read_table", "write_table"]


def read_table(path: AnyPath | Sequence[AnyPath], *more: AnyPath, **options: Any) -> pd.DataFrame:
    """A wide float frame, oldest row first, from delimited text, Parquet or PEMS .npz files.

    Several files join on time. The options settle what a file leaves open: `time`, `variable`,
    `field`, `dayfirst`, `decimal`, `separator`, `encoding`, `header` and `repeats`.
    docs/files.md describes them.
    """
    settled = ReadOptions(**options)
    paths = [*([path] if isinstance(path, str | os.PathLike) else path), *more]
    if not paths:
        raise ValueError("path names no file")
    joined = pd.DataFrame()
    for each in paths:
        try:
            table = _read(Path(each), settled)
            joined = table if joined.empty else _joined(joined, table, settled.repeats)
        except (ValueError, csv.Error, zipfile.BadZipFile) as error:
            raise ValueError(f"{each}: {error}") from None
    return joined


def write_table(frame: pd.DataFrame, path: AnyPath) -> None:
    """As CSV. If it fails, an earlier file at `path` stays whole."""
    replace_file(path, as_csv(frame).encode())


def as_csv(frame: pd.DataFrame) -> str:
    label = frame.index.name or ("time" if isinstance(frame.index, pd.DatetimeIndex) else "step")
    return frame.rename(columns=escaped).to_csv(index_label=escaped(label))


def _read(path: Path, options: ReadOptions) -> pd.DataFrame:
    limits.check_file(path.stat().st_size)
    suffix, symbol = path.suffix.lower(), symbol_of(path.stem)
    if suffix == ".npz":
        return to_wide(_read_npz(path, options.field), ReadOptions())
    if suffix in (".parquet", ".pq"):
        return to_wide(_read_parquet(path), options, symbol)
    if suffix in (".xls", ".xlsx", ".ods", ".zip", ".gz", ".h5", ".json"):
        raise ValueError(f"{suffix} files cannot be read; save the table as CSV or Parquet")
    cells, separator = read_cells(path, options)
    return to_wide(cells, options, symbol, separator)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    layout = pyarrow.parquet.read_metadata(path)
    limits.check_cells(layout.num_rows * layout.num_columns)
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=frame.index.dtype.kind in "iu" and frame.index.name is None)


def _read_npz(path: Path, field: str | None) -> pd.DataFrame:
    """[rows, variables] or [rows, variables, features], of which `field` picks one."""
    with zipfile.ZipFile(path) as archive:
        limits.check_cells(sum(member.file_size for member in archive.infolist()) // 8)
    with np.load(path, allow_pickle=False) as arrays:
        if "data" not in arrays and len(arrays) != 1:
            raise ValueError(f"it has no array named 'data', but {list(arrays)}")
        values = arrays["data" if "data" in arrays else next(iter(arrays))]
    if values.ndim == 3:
        features = [str(feature) for feature in range(values.shape[2])]
        if str(field or 0) not in features:
            raise ValueError(f"field is {field!r}, but the choices are {', '.join(features)}")
        values = values[:, :, int(field or 0)]
    if values.ndim != 2 or values.size == 0:
        raise ValueError(f"its array must be [rows, variables], got shape {list(values.shape)}")
    return pd.DataFrame(values, columns=[str(i) for i in range(values.shape[1])])


def _joined(earlier: pd.DataFrame, table: pd.DataFrame, repeats: str | None) -> pd.DataFrame:
    def kind(index: pd.Index) -> str:
        if not isinstance(index, pd.DatetimeIndex):
            return "numbered rows"
        return "times without a zone" if index.tz is None else "times with a zone"

    if kind(earlier.index) != kind(table.index):
        raise ValueError(
            f"it has {kind(table.index)}, but the files before it {kind(earlier.index)}"
        )
    limits.check_table(len(earlier.index.union(table.index)), len({*earlier, *table}))
    columns = earlier.columns.union(table.columns, sort=False)
    first, last = (each[columns] for each in earlier.align(table))
    clash = (first != last) & first.notna() & last.notna()
    if repeats is None and clash.any(axis=None):
        row, column = np.argwhere(clash.to_numpy())[0]
        raise ValueError(
            f"it repeats {first.index[row]} for {columns[column]!r} with another value; settle "
            "repeated timestamps with repeats='first', 'last' or 'mean' (--repeats)"
        )
    first, last = first.fillna(last), last.fillna(first)
    merged = (first + last) / 2 if repeats == "mean" else last if repeats == "last" else first
    return merged.sort_index().rename_axis(earlier.index.names)
