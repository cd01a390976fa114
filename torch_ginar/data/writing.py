"""Writing a table as the kind of file that its name says."""

import csv
import gzip
import io
from pathlib import Path

import pandas as pd

from .._files import AnyPath, replace_file
from .names import escaped, listed

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
_BINARY = (".xlsx", ".parquet", ".pq")


def check_ending(path: AnyPath) -> str:
    """Its kind: the ending in lower case, without .gz."""
    name = Path(path).name.lower()
    ending = Path(name.removesuffix(".gz")).suffix
    if ending not in _SEPARATORS and (ending not in _BINARY or name.endswith(".gz")):
        kinds = listed([".csv", ".csv.gz", ".txt", ".tsv", ".xlsx", ".parquet"])
        raise ValueError(f"{path} cannot be written; its name must end in one of {kinds}")
    return ending


def write_table(frame: pd.DataFrame, path: AnyPath) -> None:
    """As .csv, .csv.gz, .tsv, .xlsx or .parquet. If it fails, an earlier file stays whole.

    Args:
        frame: A table, such as a forecast.
        path: The file. Without an ending it is CSV.
    """
    ending, content = check_ending(path), io.BytesIO()
    if ending in _SEPARATORS:
        text = as_csv(frame, _SEPARATORS[ending]).encode()
        content.write(gzip.compress(text) if str(path).lower().endswith(".gz") else text)
    elif ending == ".xlsx":
        _for_a_workbook(frame).to_excel(content, engine="openpyxl")
    else:
        frame.rename(columns=str).rename_axis(_index_name(frame)).to_parquet(content)
    replace_file(path, content.getvalue())


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    label = escaped(_index_name(frame))
    levels = [
        [*map(escaped, frame.columns.get_level_values(i))] for i in range(frame.columns.nlevels)
    ]
    header = [[label, *levels[0]]]
    if len(levels) > 1:  # as pandas writes them
        header = [*(["", *level] for level in levels), [label, *[""] * frame.shape[1]]]
    lines = "".join(_line(cells, separator) for cells in header)
    return lines + frame.to_csv(header=False, sep=separator, lineterminator="\n")


def _index_name(frame: pd.DataFrame) -> str:
    return str(frame.index.name or ("time" if frame.index.dtype.kind == "M" else "step"))


def _line(cells: list[str], separator: str) -> str:
    """csv quotes the characters of its own line ending only, so it gets both."""
    line = io.StringIO()
    csv.writer(line, delimiter=separator, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _for_a_workbook(frame: pd.DataFrame) -> pd.DataFrame:
    """A workbook's own times have no zone, so times with one are written as text."""
    zoned = {name: str for name, kind in frame.dtypes.items() if hasattr(kind, "tz")}
    index = frame.index.astype(str) if getattr(frame.index, "tz", None) else frame.index
    named = index.rename(escaped(_index_name(frame)))
    return frame.astype(zoned).set_axis(named).rename(columns=escaped)
