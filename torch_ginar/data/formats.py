"""Opening each kind of file through its library. Nothing is expanded past the limits."""

import datetime
import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import pandas as pd

from . import limits
from .cells import cells_of_sheet, cells_of_text
from .hdf import read_hdf
from .layout import Row
from .lines import Lines
from .messages import blaming
from .names import listed, named, only_table, symbol_of
from .options import OPTION_NAMES, ReadOptions
from .reshape import to_wide

_PARQUET, _HDF, _WORKBOOKS = (".parquet", ".pq"), (".h5", ".hdf5", ".hdf"), (".xlsx", ".xlsm")
_OF_TEXT = {"separator", "encoding"}
_OF_GRIDS = {"header", "skip_rows", "skip_footer"}
_OF_ARRAYS = {"field", "na_values", "transpose", "per_file", "sheet", "repeats"}
_NOTES = re.compile(r"(^|/)(\.|__MACOSX|readme|licen[cs]e|metadata)|\.(md|pdf|html?|xml)$|/$", re.I)


def refuse_unused(paths: list[Path], options: ReadOptions) -> None:
    if ignored := set.intersection(*map(_unused_options, paths)) & options.given().keys():
        raise ValueError(f"{listed(sorted(ignored))} cannot apply to this kind of file")


def _unused_options(path: Path) -> set[str]:
    """Those that mean nothing for this kind of file."""
    suffix = PurePath(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _PARQUET + _HDF:
        return _OF_TEXT | _OF_GRIDS | ({"sheet"} if suffix in _PARQUET else set())
    if suffix == ".npz":
        return set(OPTION_NAMES) - _OF_ARRAYS
    return set(_OF_TEXT) if suffix in _WORKBOOKS else set() if suffix == ".zip" else {"sheet"}


def tables_in(path: Path, options: ReadOptions) -> Iterator[tuple[PurePath, pd.DataFrame]]:
    """Each table with the name of its file; an archive may hold several."""
    name, file = _opened(path)
    with file:
        if path.suffix.lower() != ".zip":
            yield name, _table(name, file, options)
            return
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not _NOTES.search(name)]
        names = [named(names, options.sheet, "sheet")] if options.sheet else names
        limits.check_file(sum(archive.getinfo(name).file_size for name in names))
        if not names:
            raise ValueError("it holds no table")
        for member in names:
            with blaming(member):
                name, content = PurePath(member), io.BytesIO(archive.read(member))
                yield name, _table(name, content, replace(options, sheet=None))


def rows_in(path: Path, options: ReadOptions) -> tuple[dict[int, Row], str]:
    """By their numbers, with nothing taken for a header; and the separator."""
    refuse_unused([path], options)
    name, file = _opened(path)
    with file:
        suffix = _readable_suffix(name)
        if suffix in _PARQUET:
            frame = _from_parquet(file)
            cells = frame.astype(str).mask(frame.isna(), "").to_numpy().tolist()
            return dict(enumerate([[*map(str, frame.columns)], *cells], 1)), ","
        if suffix in _WORKBOOKS:
            return dict(enumerate(_from_workbook(file, None), 1)), ","
        lines = Lines.of(file.read(), options)
    return {number: row for number, (row, *_) in lines.numbered_rows()}, lines.separator


def check_expanded_size(file: Path | IO[bytes]) -> None:
    """Of an .xlsx or an .npz file, which are zip files."""
    with zipfile.ZipFile(file) as archive:
        limits.check_file(sum(member.file_size for member in archive.infolist()))


def _opened(path: Path) -> tuple[PurePath, IO[bytes]]:
    """Its name and its content, without .gz."""
    limits.check_file(path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path, path.open("rb")
    with gzip.open(path) as stream:
        content = stream.read(limits.MAX_FILE_BYTES + 1)
    limits.check_file(len(content), "bytes or more")
    return path.with_suffix(""), io.BytesIO(content)


def _readable_suffix(name: PurePath) -> str:
    suffix = name.suffix.lower()
    if suffix in (".pkl", ".pickle"):
        raise ValueError("pickles are not read, since loading one can run code; save it as CSV")
    if suffix in (".xls", ".ods", ".json", ".zip", ".gz", ".tar", ".bz2", ".xz", ".7z", ".npy"):
        raise ValueError(f"{suffix} files cannot be read; save the table as CSV, .xlsx or Parquet")
    return suffix


def _table(name: PurePath, file: IO[bytes], options: ReadOptions) -> pd.DataFrame:
    suffix = _readable_suffix(name)
    if suffix == ".npz":
        return _from_npz(file, options)
    if suffix in _PARQUET:
        cells = _from_parquet(file)
    elif suffix in _HDF:
        cells = _with_index(read_hdf(file, options.sheet))
    elif suffix in _WORKBOOKS:
        cells = cells_of_sheet(_from_workbook(file, options.sheet), options)
        options = replace(options, separator=",")  # its numbers are spelt as such a text has them
    else:
        cells, options = cells_of_text(file, options)
    return to_wide(cells, options, symbol_of(name.stem))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=frame.index.dtype.kind in "iu" and frame.index.name is None)


def _from_parquet(file: IO[bytes]) -> pd.DataFrame:
    import pyarrow.parquet

    layout = pyarrow.parquet.read_metadata(file)
    groups = [layout.row_group(i) for i in range(layout.num_row_groups)]
    limits.check_cells(layout.num_rows * layout.num_columns)
    limits.check_file(sum(group.total_byte_size for group in groups))
    columns = [layout.schema.column(i) for i in range(layout.num_columns)]
    if nested := [column.path for column in columns if column.max_repetition_level]:
        raise ValueError(f"its cells must hold single values, unlike those of {listed(nested)}")
    limits.check_file(layout.num_rows * sum(max(column.length, 0) for column in columns))
    # A long text that is stored once would otherwise be copied into every row.
    texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
    table = pyarrow.parquet.ParquetFile(file, read_dictionary=texts).read(use_pandas_metadata=True)
    try:
        return _with_index(table.to_pandas())
    except TypeError as error:
        raise ValueError(f"its notes for pandas are damaged: {error}") from None


def _from_npz(file: IO[bytes], options: ReadOptions) -> pd.DataFrame:
    """[rows, variables] or [rows, variables, features], of which `field` picks."""
    check_expanded_size(file)
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        if {"format", "shape", "data"} <= set(arrays):
            raise ValueError("it holds a sparse matrix; give it as the graph (--adjacency)")
        names = ["data"] if "data" in arrays and not options.sheet else arrays.files
        values = np.asarray(arrays[only_table(names, options.sheet)])
    if values.ndim not in (2, 3) or values.size == 0 or values.dtype.kind not in "biuf":
        raise ValueError(
            "its array must be numbers of shape [rows, variables], "
            f"got {values.dtype} {[*values.shape]}"
        )
    values = np.atleast_3d(values.swapaxes(0, 1) if options.transpose else values)
    limits.check_table(*values.shape[:2])
    limits.check_cells(values.size)
    features = [str(feature) for feature in range(values.shape[2])]
    plain = ReadOptions(time=False, transpose=False, na_values=options.na_values)
    tables = {
        field: to_wide(pd.DataFrame(values[:, :, int(field)]).rename(columns=str), plain)
        for field in (named(features, field, "field") for field in options.fields or ["0"])
    }
    return pd.concat(tables, axis=1) if len(tables) > 1 else next(iter(tables.values()))


def _from_workbook(file: IO[bytes], sheet: str | None) -> list[Row]:
    """Row by row, since read_excel would first fill the whole sheet out to one stray cell."""
    import openpyxl

    def has_numbers(name: str) -> bool:
        rows = islice(book[name].iter_rows(values_only=True), 200)
        return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1

    def spelt(cell: Any) -> str:
        if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
            return str(cell.date())
        return "" if cell is None else str(int(cell) if isinstance(cell, bool) else cell).strip()

    check_expanded_size(file)
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        for page in book.worksheets:
            page.reset_dimensions()  # other programs often state them wrongly
        names = [page.title for page in book.worksheets]
        names = names if sheet is not None else [*filter(has_numbers, names)] or names
        rows, width = list[Row](), 0
        for row in book[only_table(names, sheet)].iter_rows(values_only=True):
            rows.append([*map(spelt, row)])
            width = max(width, len(row))
            limits.check_text(len(rows), width)
    return [row + [""] * (width - len(row)) for row in rows]
