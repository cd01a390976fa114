"""The rows of a delimited text, through Arrow's compiled parser, a block at a time."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from . import limits
from .layout import Row, is_remark
from .numbers import missing_spellings

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BLOCK = 1 << 21  # characters
_MOST_THREADS = 4  # each holds a block several times over
_REMARKS = ("#", "--", "==", "__", "**", " ")  # how a row that may be no data begins

Span = tuple[int, int, int, int]  # of a block: its start and end, its first line, and its lines


def rows_of(text: str, start: int, end: int, separator: str) -> Iterator[tuple[Row, int, int]]:
    """Each row, with the lines read so far and the place where it ends."""
    place = start

    def lines() -> Iterator[str]:
        nonlocal place
        for found in LINE.finditer(text, start, end):
            place = found.end()
            yield found[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield [cell.strip() for cell in cells], reader.line_num, place


def count_lines(text: str, start: int, end: int) -> int:
    ends = text.count("\n", start, end)
    if text.find("\r", start, end) >= 0:
        ends += text.count("\r", start, end) - text.count("\r\n", start, end)
    return ends + (end > start and text[end - 1] not in "\r\n")


@dataclass
class Body:
    text: str
    start: int
    end: int
    first_line: int
    separator: str
    width: int

    def cells(
        self, numeric: list[int], timed: list[int], decimal: str, markers: Sequence[str]
    ) -> pd.DataFrame:
        """By line and position, as text.

        The `numeric` columns are floats and the `timed` ones times, if all their cells are plain.
        """
        if timed:
            with suppress(pa.ArrowInvalid):
                return self._cells(numeric, timed, decimal, markers)
        with suppress(pa.ArrowInvalid):
            return self._cells(numeric, [], decimal, markers)
        return self._cells([], [], decimal, markers)

    def _cells(
        self, numeric: list[int], timed: list[int], decimal: str, markers: Sequence[str]
    ) -> pd.DataFrame:
        types = dict.fromkeys(map(str, range(self.width)), pa.large_string())
        types |= dict.fromkeys(map(str, timed), pa.timestamp("us"))
        conversion = pyarrow.csv.ConvertOptions(
            column_types=types | dict.fromkeys(map(str, numeric), pa.float64()),
            null_values=missing_spellings(markers),
            decimal_point=decimal,
        )
        textual = sorted(set(range(self.width)) - {*numeric, *timed})
        spans = self._spans
        values = np.empty((len(numeric), sum(count for *_, count in spans)))

        def parts_of(span: Span) -> tuple[NDArray[np.int64], pa.Table]:
            table, lines = self._block(span, conversion)
            if numeric and len(table):
                (batch,) = table.select(numeric).combine_chunks().to_batches()
                numbers = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
                if np.isinf(numbers).any():
                    raise pa.ArrowInvalid("as text, such a cell can be quoted in the error")
                first = span[2] - self.first_line
                is_whole = len(lines) == span[3]
                places = slice(first, first + len(lines)) if is_whole else lines - self.first_line
                values[:, places] = numbers
            if any(table[i].null_count for i in timed):
                raise pa.ArrowInvalid("as text, a missing time can be quoted in the error")
            others = {str(i): pc.ascii_trim_whitespace(table[i]) for i in textual}
            return lines, pa.table(others | {str(i): table[i] for i in timed})

        with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
            lines, blocks = zip(*pool.map(parts_of, spans), strict=True)
        first, count = self.first_line, values.shape[1]
        index: pd.Index = pd.RangeIndex(first, first + count)
        if sum(map(len, lines)) < count:
            index = pd.Index(np.concatenate(lines))
            values = values[:, index - first]
        others = pa.concat_tables(blocks)
        words = {i: pd.arrays.ArrowStringArray(others[str(i)]) for i in textual}
        times = {i: others[str(i)].to_numpy() for i in timed}
        parts = [pd.DataFrame(words | times, index, copy=False)]
        parts += [pd.DataFrame(values.T, index, numeric, copy=False)] if numeric else []
        return pd.concat(parts, axis=1).sort_index(axis=1)

    @cached_property
    def _spans(self) -> list[Span]:
        spans = []
        start, line, size = self.start, self.first_line, max(_BLOCK, 1500 * self.width)
        while start < self.end:
            end, quotes = start, 0
            while end < self.end and (end == start or quotes % 2):  # a quoted cell may span lines
                after = self.text.find("\n", end + size, self.end) + 1 or self.end
                if self.text.find('"', end, after) >= 0:
                    quotes += self.text.count('"', end, after)
                end = after
            count = count_lines(self.text, start, end)
            spans.append((start, end, line, count))
            start, line = end, line + count
            limits.check_text(line - self.first_line, self.width)
        return spans

    def _block(
        self, span: Span, conversion: pyarrow.csv.ConvertOptions
    ) -> tuple[pa.Table, NDArray[np.int64]]:
        """Arrow takes rows of one length only. Where it balks, they are evened out first."""
        start, end, line, count = span
        block = self.text[start:end]
        has_spaced_quotes = '"' in block and f'{self.separator} "' in block
        if self.separator.isascii() and self.separator != " " and not has_spaced_quotes:
            try:
                table = self._parsed(block, self.separator, conversion)
                first = table.column(0)
                has_remarks = first.type == pa.large_string() and any(
                    pc.any(pc.starts_with(first, mark)).as_py() for mark in _REMARKS
                )
                if len(table) == count and not has_remarks:
                    return table, np.arange(line, line + count)
            except pa.ArrowInvalid:
                pass
        even, lines = io.StringIO(), []
        writer, before = csv.writer(even, quoting=csv.QUOTE_ALL), 0
        for row, read, place in rows_of(block, 0, len(block), self.separator):
            is_empty_line, before = not block[before:place].strip(" \r\n\xa0"), place
            if not is_empty_line and not is_remark(row):
                lines.append(line + read - 1)
                writer.writerow(self._evened(row, lines[-1]))
        return self._parsed(even.getvalue() or "\n", ",", conversion), np.array(lines, int)

    def _evened(self, row: Row, line: int) -> Row:
        for position, cell in enumerate(row):
            if "\n" in cell and cell.count(self.separator) >= self.width - 1 > 0:
                raise ValueError(f"a quote is left open before row {line}: {cell[:60]!r}")
            if cell and position >= self.width:
                raise ValueError(
                    f"row {line} has {cell[:60]!r} in column {position + 1}, "
                    "which the other rows lack"
                )
        return (row + [""] * (self.width - len(row)))[: self.width]

    def _parsed(self, block: str, separator: str, types: pyarrow.csv.ConvertOptions) -> pa.Table:
        content = block.encode()
        reading = pyarrow.csv.ReadOptions(
            column_names=[*map(str, range(self.width))],
            use_threads=False,
            block_size=len(content) + 1,
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in block)
        return pyarrow.csv.read_csv(pa.py_buffer(content), reading, parsing, types)
