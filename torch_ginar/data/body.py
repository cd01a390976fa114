"""The rows below a text's header, through Arrow's compiled parser."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from . import limits
from .layout import Row, is_remark
from .lines import Lines
from .numbers import missing_spellings

_BLOCK_BYTES = 1 << 20  # Arrow walks a block once for each column, so it should fit the cache
_REMARK = r"^(#|--|==|__|\*\*| +$)"  # how a row that may be no data begins


def read_body(
    lines: Lines, width: int, numeric: Sequence[int], decimal: str, markers: Sequence[str]
) -> tuple[pa.Table, pd.Index]:
    """And each row's line. The `numeric` columns are floats where they can be, the rest text."""
    names, numbers = [*map(str, range(width))], lines.numbers()
    limits.check_text(len(numbers), width)
    thousand_rows = 1000 * len(lines.view()) // max(len(numbers), 1)
    block_size = max(_BLOCK_BYTES, 2000 * width, min(thousand_rows, 4 * _BLOCK_BYTES))
    reading = pyarrow.csv.ReadOptions(column_names=names, block_size=block_size)
    texts = {str(i): pa.large_string() for i in set(range(width)) - {*numeric}}
    floats = {str(i): pa.float64() for i in numeric}

    def parsed(content: bytes | memoryview, separator: str, types: dict[str, Any]) -> pa.Table:
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes)
        conversion = pyarrow.csv.ConvertOptions(
            column_types=types, null_values=missing_spellings(markers), decimal_point=decimal
        )
        return pyarrow.csv.read_csv(pa.py_buffer(content), reading, parsing, conversion)

    # Arrow takes only rows of one length, with nothing before a quote.
    separator, has_quotes = lines.separator, lines.has('"')
    if separator.isascii() and separator != " " and not (has_quotes and lines.has(' "')):
        # Left to find a column's type, it keeps the whole text once more.
        for types in (texts | floats, texts):
            with suppress(pa.ArrowInvalid):
                table = parsed(lines.view(), separator, types)
                if len(table) == len(numbers) and not _may_have_remarks(table[0]):
                    return table, numbers
    content, kept = _evened(lines, width)
    return parsed(content, ",", texts), kept


def _may_have_remarks(first: pa.ChunkedArray) -> bool:
    if first.type not in (pa.string(), pa.large_string()):
        return False
    # What sorts from "0" to just below ":" begins with a digit.
    others = first.filter(pc.or_(pc.less(first, "0"), pc.greater_equal(first, ":")))
    return bool(pc.any(pc.match_substring_regex(others.unique(), _REMARK)).as_py())


def as_frame(table: pa.Table, numbers: pd.Index) -> pd.DataFrame:
    """By line and position."""

    def typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if column.type in (pa.null(), pa.int64(), pa.float64()):
            return column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
        return pc.ascii_trim_whitespace(column.cast(pa.large_string())).fill_null("")

    text = {pa.large_string(): pd.StringDtype("pyarrow")}
    cells = pa.table([*map(typed, table.columns)], table.column_names)
    frame = cells.to_pandas(types_mapper=text.get)
    frame.index, frame.columns = numbers, pd.RangeIndex(frame.shape[1])
    return frame


def _evened(lines: Lines, width: int) -> tuple[bytes, pd.Index]:
    """As plain CSV without remarks and empty lines, and the line that each row was in."""
    content, numbers = io.BytesIO(), []
    text = io.TextIOWrapper(content, "utf-8", newline="")
    writer, above = csv.writer(text, quoting=csv.QUOTE_ALL), lines.numbers().start - 1
    for number, (row, start, end) in lines.numbered_rows():
        is_empty = len(row) < 2 and not lines.content[start:end].decode().strip(" \r\n\xa0")
        if not is_empty and not is_remark(row):
            numbers.append(above + number)
            writer.writerow(_of_width(row, width, lines.separator, numbers[-1]))
    text.flush()
    return content.getvalue() or b"\n", pd.Index(numbers, int)


def _of_width(row: Row, width: int, separator: str, line: int) -> Row:
    for position, cell in enumerate(row):
        if "\n" in cell and cell.count(separator) >= width - 1 > 0:
            raise ValueError(f"a quote is left open before row {line}: {cell[:60]!r}")
        if cell and position >= width:
            raise ValueError(
                f"row {line} has {cell[:60]!r} in column {position + 1}, which the other rows lack"
            )
    return (row + [""] * (width - len(row)))[:width]
