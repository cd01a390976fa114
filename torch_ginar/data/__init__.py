"""From users' files and frames to one checked table on its grid, and back. It knows no model."""

import csv
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from .._files import AnyPath
from .formats import refuse_unused, tables_in
from .joining import Part, joined
from .markers import warn_of_markers
from .messages import blaming
from .names import listed
from .options import OPTION_NAMES, READING, ReadOptions
from .writing import write_table

__all__ = ["read_table", "write_table"]

Paths = AnyPath | Sequence[AnyPath]

_SEARCHED_CELLS = 2_000_000  # for markers; `fit` searches them all
# What the libraries raise for a damaged file.
_DAMAGE = (
    *(EOFError, KeyError, MemoryError, OSError, OverflowError, RuntimeError, SyntaxError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, pyarrow.ArrowException),
)


def read_table(path: Paths, *more: AnyPath, **options: Any) -> pd.DataFrame:
    """A wide float frame, oldest row first, from text, .xlsx, Parquet, .h5, .npz, .gz or .zip.

    Several files join on time. The options settle what a file leaves open: `time`, `variable`,
    `field`, `na_values`, `freq`, `timezone`, `transpose`, `per_file`, `repeats`, `dayfirst`,
    `yearfirst`, `decimal`, `separator`, `encoding`, `header`, `sheet`, `skip_rows` and
    `skip_footer`. docs/files.md describes them.

    Args:
        path: A file, or several.
        more: Further files, which join on time.
        options: Any of those named above.
    """
    return read_as_before({}, [], path, *more, **options)


def read_as_before(
    reading: dict[str, Any], variables: Iterable[Any], path: Paths, *more: AnyPath, **options: Any
) -> pd.DataFrame:
    """`reading` is what an earlier call noted on the frame that had these `variables`."""
    if unknown := options.keys() - set(OPTION_NAMES):
        raise TypeError(f"read_table has no option {listed(sorted(unknown))}")
    paths = [*map(Path, [*([path] if isinstance(path, str | os.PathLike) else path), *more])]
    if not paths:
        raise ValueError("path names no file")
    asked = ReadOptions(**options)
    with blaming_file(paths[0]):
        refuse_unused(paths, asked)
    earlier = dict(reading.get("evidence", {}))
    settled = ReadOptions(
        **reading.get("options", {}) | options,
        evidence=dict(earlier),
        variables=frozenset(map(str, variables)),
        takes_all_fields=reading.get("takes_all_fields", False),
        takes_categories=reading.get("takes_categories", False),
    )
    parts: list[Part] = []
    remembered = [f"{k}={v!r}" for k, v in reading.get("options", {}).items() if k not in options]
    note = f" (read with the model's {', '.join(remembered)})" if remembered else ""
    for each in paths:
        # Files may come from different sources, so they share nothing but the grid.
        shared = {name: value for name, value in settled.evidence.items() if name == "grid"}
        own = replace(settled, evidence=earlier | shared)
        with blaming_file(each, note):
            parts += tables_in(each, own)
        settled.evidence.update(own.evidence)
    table = joined(parts, settled)
    if not settled.variables:  # a model knows its markers
        warn_of_markers(table.iloc[:: max(table.size // _SEARCHED_CELLS, 1)])
    table.attrs = {READING: {"options": settled.given(), "evidence": settled.evidence}}
    return table


@contextmanager
def blaming_file(path: AnyPath, note: str = "") -> Iterator[None]:
    with blaming(f"{path}{note}"):
        try:
            yield
        except _DAMAGE as error:
            if getattr(error, "filename", None) is not None:  # it could not be opened
                raise
            raise ValueError(f"it is damaged: {error}") from None
