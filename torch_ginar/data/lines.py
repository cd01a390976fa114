"""A stretch of a delimited text, whose rows can be read from either end."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import charset_normalizer
import numpy as np
import pandas as pd

from .layout import SAMPLE, Placed, Row, middle_of
from .options import ReadOptions

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;|, "  # the later ones may also sit inside a cell
_SAMPLED_BYTES = _CACHED_BYTES = 1 << 19


@dataclass(frozen=True)
class Lines:
    content: bytes  # the whole text, in UTF-8
    start: int
    end: int
    separator: str = ","

    @classmethod
    def of(cls, content: bytes, options: ReadOptions) -> "Lines":
        """Without the lines that the options pass over."""
        content = _in_utf8(content, options.encoding)
        start, end = 0, len(content)
        for line in islice(_LINE.finditer(content), options.skip_rows or 0):
            start = line.end()
        for _ in range(min(options.skip_footer or 0, end)):
            end = _line_before(content, start, end)
        lines = cls(content, start, end)
        return replace(lines, separator=options.separator or _separator(lines._middle()))

    def has(self, text: str) -> bool:
        return self.content.find(text.encode(), self.start, self.end) >= 0

    def view(self) -> memoryview:
        return memoryview(self.content)[self.start : self.end]

    def numbers(self) -> pd.RangeIndex:
        """Of its lines in the whole text, from 1."""
        first = 1 + _count_lines(self.content, 0, self.start)
        return pd.RangeIndex(first, first + _count_lines(self.content, self.start, self.end))

    def numbered_rows(self) -> Iterator[tuple[int, Placed]]:
        """Each with the count of the lines read so far. A quoted cell may span lines."""
        start = end = self.start

        def texts() -> Iterator[str]:
            nonlocal end
            for line in _LINE.finditer(self.content, self.start, self.end):
                end = line.end()
                yield line[0].decode()

        reader = csv.reader(texts(), delimiter=self.separator, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, ([cell.strip() for cell in cells], start, end)
            start = end

    def forwards(self) -> Iterator[Placed]:
        return (placed for _, placed in self.numbered_rows())

    def backwards(self) -> Iterator[Placed]:
        """As far as the last cell that spans lines."""
        end = self.end
        while end > self.start:
            start = _line_before(self.content, self.start, end)
            if self.content.count(b'"', start, end) % 2:
                return
            yield next(replace(self, start=start, end=end).forwards())
            end = start

    def sample(self) -> list[Row]:
        readers = (
            csv.reader([line], delimiter=self.separator, skipinitialspace=True)
            for line in self._middle()
        )
        return [[cell.strip() for cell in next(reader)] for reader in readers]

    def _middle(self) -> list[str]:
        is_short = self.end - self.start < 1 << 16
        for place in [self.start] if is_short else [(self.start + self.end) // 2, self.start]:
            start = _line_before(self.content, self.start, place)
            end = self.content.find(b"\n", start + _SAMPLED_BYTES, self.end) + 1 or self.end
            texts = (x[0].decode().rstrip("\r\n") for x in _LINE.finditer(self.content, start, end))
            if lines := [*islice((x for x in texts if re.search(r"\w", x)), 100 * SAMPLE)]:
                return [lines[i] for i in middle_of(lines)]
        raise ValueError("it is empty")


def _in_utf8(content: bytes, encoding: str | None) -> bytes:
    encodings = [encoding] if encoding else _ENCODINGS
    # A table is no prose. With nothing sampled to judge it by, the first encoding that fits wins.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=encodings
    ).best()
    if match is None:
        raise ValueError(
            f"it is not text in {' or '.join(encodings)}; name its encoding (--encoding)"
        )
    return content if match.encoding == "utf_8" and not match.bom else str(match).encode()


def _separator(sample: list[str]) -> str:
    """The first that all rows have equally often, or else the first that most of them have."""
    lines = [re.sub(" +", " ", re.sub(r'"[^"]*"', "x", line)).strip(" ") for line in sample]
    common = [mark for mark in _SEPARATORS if 2 * sum(mark in x for x in lines) >= len(lines)]
    steady = [mark for mark in common if len({line.count(mark) for line in lines}) == 1]
    is_before_a_clock = steady == [" "] and any(":" in line for line in lines)
    return (common if is_before_a_clock else steady or common or [","])[0]


def _line_before(content: bytes, start: int, end: int) -> int:
    """Where the last line before `end` begins. Empty lines do not count."""
    while end > start and content[end - 1] in b"\r\n":
        end -= 1
    begin = max(content.rfind(b"\n", start, end) + 1, start)
    return max(content.rfind(b"\r", begin, end) + 1, begin)


def _count_lines(content: bytes, start: int, end: int) -> int:
    codes = np.frombuffer(content, np.uint8)[start:end]  # bytes.count takes four times as long
    blocks = range(0, len(codes), _CACHED_BYTES)
    ends = sum(int(np.count_nonzero(codes[i : i + _CACHED_BYTES] == ord("\n"))) for i in blocks)
    if content.find(b"\r", start, end) >= 0:
        ends += content.count(b"\r", start, end) - content.count(b"\r\n", start, end)
    return ends + (end > start and content[end - 1] not in b"\r\n")
