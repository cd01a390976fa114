"""Opening each kind of file through its library. Sizes are checked before anything is expanded."""

import csv
import datetime
import gzip
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import pandas as pd

from . import limits
from .names import listed, named, symbol_of
from .options import OPTION_NAMES, ReadOptions
from .reshape import to_wide
from .text import cells_of, decoded

Opener = Callable[[], IO[bytes]]

_PARQUET, _HDF, _WORKBOOKS = (".parquet", ".pq"), (".h5", ".hdf5", ".hdf"), (".xlsx", ".xlsm")
_OF_TEXT = {"separator", "encoding"}
_OF_GRIDS = {"header", "skip_rows", "skip_footer"}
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
        return set(OPTION_NAMES) - {
            "field",
            "na_values",
            "transpose",
            "per_file",
            "sheet",
            "repeats",
        }
    return set(_OF_TEXT) if suffix in _WORKBOOKS else set() if suffix == ".zip" else {"sheet"}


def tables_in(path: Path, options: ReadOptions) -> Iterator[tuple[PurePath, pd.DataFrame]]:
    """Each table with the name of its file; an archive may hold several."""
    limits.check_file(path.stat().st_size)
    if path.suffix.lower() == ".gz":
        yield path.with_suffix(""), _table(path.with_suffix(""), lambda: _gunzipped(path), options)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not _NOTES.search(name)]
            names = [named(names, options.sheet, "sheet")] if options.sheet else names
            limits.check_file(sum(archive.getinfo(name).file_size for name in names))
            if not names:
                raise ValueError("it holds no table")
            for name in names:

                def member(name: str = name) -> IO[bytes]:
                    return io.BytesIO(archive.read(name))

                try:
                    yield (
                        PurePath(name),
                        _table(PurePath(name), member, replace(options, sheet=None)),
                    )
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
    else:
        yield path, _table(path, lambda: path.open("rb"), options)


def text_of(path: Path, options: ReadOptions) -> str:
    """Of a text file, plain or in .gz, or of a workbook's one sheet."""
    refuse_unused([path], options)
    limits.check_file(path.stat().st_size)
    _refuse_unread(path.suffix.lower().replace(".gz", ""))
    with _gunzipped(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        is_workbook = path.suffix.lower() in _WORKBOOKS
        if path.suffix.lower() in _PARQUET:
            return _from_parquet(file).to_csv(index=False)
        return _from_workbook(file, None) if is_workbook else decoded(file.read(), options.encoding)


def _refuse_unread(suffix: str) -> None:
    if suffix in (".pkl", ".pickle"):
        raise ValueError("pickles are not read, since loading one can run code; save it as CSV")
    if suffix in (".xls", ".ods", ".json", ".zip", ".gz", ".tar", ".bz2", ".xz", ".7z", ".npy"):
        raise ValueError(f"{suffix} files cannot be read; save the table as CSV, .xlsx or Parquet")


def _gunzipped(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        if file.read(2) == b"\x1f\x8b":
            file.seek(-4, io.SEEK_END)
            limits.check_file(int.from_bytes(file.read(), "little"))
    # That trailer counts modulo 4 GB, and only the last of several members.
    content = io.BytesIO()
    with gzip.open(path) as stream:
        while block := stream.read(1 << 24):
            limits.check_file(content.write(block) and content.tell())
    content.seek(0)
    return content


def _table(name: PurePath, opener: Opener, options: ReadOptions) -> pd.DataFrame:
    suffix, symbol = name.suffix.lower(), symbol_of(name.stem)
    _refuse_unread(suffix)
    with opener() as file:
        if suffix == ".npz":
            return _from_npz(file, options)
        if suffix in _PARQUET:
            return to_wide(_from_parquet(file), options, symbol)
        if suffix in _HDF:
            return to_wide(_with_index(_from_hdf(file, options.sheet)), options, symbol)
        if suffix in _WORKBOOKS:
            options = replace(options, separator=",")
            cells, options = cells_of(_from_workbook(file, options.sheet), options)
        else:
            cells, options = cells_of(decoded(file.read(), options.encoding), options)
    return to_wide(cells, options, symbol)


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=frame.index.dtype.kind in "iu" and frame.index.name is None)


def _only(names: list[str], sheet: str | None) -> str:
    if sheet is not None:
        return str(named(names, str(sheet), "sheet"))
    if len(names) != 1:
        several = f"several tables, {listed(names)}; choose one with sheet= (--sheet)"
        raise ValueError(f"it holds {several if names else 'no table'}")
    return names[0]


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
    with zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if {"format", "shape", "data"} <= set(names):
            raise ValueError("it holds a sparse matrix; give it as the graph (--adjacency)")
        name = _only(["data"] if "data" in names and not options.sheet else names, options.sheet)
        with archive.open(f"{name}.npy") as member:
            is_old = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_old
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(member)
            if len(shape) not in (2, 3) or 0 in shape or dtype.kind not in "biuf":
                raise ValueError(
                    f"its array must be numbers of shape [rows, variables], got {dtype} {[*shape]}"
                )
            limits.check_table(*(shape[1::-1] if options.transpose else shape[:2]))
            limits.check_cells(math.prod(shape))
            member.seek(0)
            values = np.atleast_3d(np.lib.format.read_array(member, allow_pickle=False))
    values = values.swapaxes(0, 1) if options.transpose else values
    features = [str(feature) for feature in range(values.shape[2])]
    plain = ReadOptions(time=False, transpose=False, na_values=options.na_values)
    tables = {
        field: to_wide(pd.DataFrame(values[:, :, int(field)]).rename(columns=str), plain)
        for field in (named(features, field, "field") for field in options.fields or ["0"])
    }
    return pd.concat(tables, axis=1) if len(tables) > 1 else next(iter(tables.values()))


def _from_workbook(file: IO[bytes], sheet: str | None) -> str:
    """The sheet as CSV, so that titles, units and footers are found as in any text."""
    import openpyxl

    def has_numbers(name: str) -> bool:
        rows = islice(book[name].iter_rows(values_only=True), 200)
        return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1

    def spelt(cell: Any) -> Any:
        is_a_day = isinstance(cell, datetime.datetime) and cell.time() == datetime.time()
        return cell.date() if is_a_day else int(cell) if isinstance(cell, bool) else cell

    with zipfile.ZipFile(file) as archive:
        limits.check_file(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        for page in book.worksheets:
            page.reset_dimensions()  # other programs often state them wrongly
        names = [page.title for page in book.worksheets]
        names = names if sheet is not None else [*filter(has_numbers, names)] or names
        text, width = io.StringIO(), 0
        writer = csv.writer(text)
        for count, row in enumerate(book[_only(names, sheet)].iter_rows(values_only=True), 1):
            width = max(width, len(row))
            limits.check_text(count, width)
            writer.writerow([*map(spelt, row), *[None] * (width - len(row))])
    return text.getvalue()


def _from_hdf(file: IO[bytes], sheet: str | None) -> pd.DataFrame:
    """A frame in pandas' fixed format. pandas' own reader would unpickle its attributes."""
    import h5py

    def member(group: Any, name: str) -> Any:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"it has no {name!r}; save the frame with to_hdf(format='fixed')")
        return group[name]

    def array(name: str) -> Any:
        found = member(frame, name)
        if found.dtype.kind not in "biufS" or found.external or found.is_virtual:
            raise ValueError(f"its {name!r} is pickled or lies in another file, and is not read")
        limits.check_cells(found.size)
        limits.check_file(found.nbytes)
        return found

    def attribute(node: Any, name: str) -> str:
        value = node.attrs.get(name, b"")
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    def labels(name: str) -> pd.Index:
        node = array(name)
        values, kind = node[()], attribute(node, "kind")
        if kind.startswith("datetime64"):
            return times(node, values, kind)
        return pd.Index([each.decode() for each in values] if kind == "string" else values)

    def times(node: Any, values: Any, kind: str) -> pd.DatetimeIndex:
        unit = re.search(r"\[(\w+)", kind)
        found = pd.DatetimeIndex(values.astype(f"M8[{unit[1] if unit else 'ns'}]"))
        if (zone := attribute(node, "tz")) in ("", "N."):  # a pickled None
            return found
        # Other zones are pickled, and stay in UTC.
        is_named = re.fullmatch(r"[A-Za-z_]+(/[\w+-]+)*", zone)
        return found.tz_localize("UTC").tz_convert(zone if is_named else "UTC")

    with h5py.File(file) as store:
        frame = member(store, _only(list(store), sheet and sheet.lstrip("/")))
        if not isinstance(frame, h5py.Group):
            raise ValueError("it holds an array, and not a pandas frame")
        limits.check_table(array("axis1").size, array("axis0").size)
        blocks = [f"block{number}" for number in range(int(frame.attrs["nblocks"]))]
        limits.check_cells(sum(array(f"{block}_values").size for block in blocks))
        parts = []
        for block in blocks:
            node = array(f"{block}_values")
            kind = attribute(node, "value_type")
            values = node[()] if node.attrs.get("transposed", True) else node[()].T
            names = labels(f"{block}_items")
            if kind.startswith("datetime64"):
                columns = values.reshape(-1, len(names)).T
                values = {
                    name: times(node, each, kind) for name, each in zip(names, columns, strict=True)
                }
            parts.append(pd.DataFrame(values, columns=names))
        table = pd.concat(parts, axis=1)[labels("axis0")].rename(columns=str)
        index = labels("axis1")
        return table.set_axis(index.rename("time") if index.dtype.kind == "M" else index)
