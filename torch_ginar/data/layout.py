"""Where in a text or a sheet its header, its rows of data and its footer lie."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile

import pandas as pd

from .messages import warn
from .names import is_time_name, key, unescaped
from .numbers import is_missing, is_number
from .options import ReadOptions
from .time_columns import times_across
from .times import is_date

Row = list[str]
Placed = tuple[Row, int, int]  # a row, and where it begins and ends

SAMPLE = 20  # rows from the middle, which show what data look like
_PREAMBLE = 100  # rows searched for the header, and for the footer
_SUMMARY = r"(grand)?totals?|sum|mean|average|avg|minimum|maximum"


def filled(row: Row) -> int:
    return sum(map(bool, row))


def is_remark(row: Row) -> bool:
    """A comment, or a rule of dashes."""
    cells = [cell for cell in row if cell]
    is_rule = bool(cells) and all(len(cell) > 2 and not cell.strip("-=_*+ ") for cell in cells)
    is_comment = bool(row) and row[0].startswith("#") and not is_missing(row[0])
    return is_rule or (is_comment and not any(map(is_number, row[1:])))


def middle_of(lines: list[str]) -> list[int]:
    """Of the lines in which a cell begins as a number; a short file may be mostly title."""
    number = re.compile(r'(?:^|[\t;|,])[ "]*[-+($.]?\d')
    found = [i for i, line in enumerate(lines) if number.search(line) and line[0] != "#"]
    found = found or [*range(len(lines))]
    return found[len(found) // 2 :][:SAMPLE]


@dataclass
class Header:
    names: Row | pd.MultiIndex | None
    end: int  # where the data begin
    sample: list[Row]  # rows of data, from the top and from the middle
    width: int


@dataclass
class Layout:
    """What a row of data looks like."""

    sample: list[Row]
    typical: Row
    dates: int | None  # the first column of dates
    numeric: list[int]

    @classmethod
    def of(cls, sample: list[Row]) -> "Layout":
        def likeness(row: Row) -> tuple[bool, bool, int]:
            has_number = any(map(is_number, row))
            return has_number, has_number and any(map(is_date, row[:30])), filled(row)

        typical = max(sample, key=likeness)
        dates = next((i for i, cell in enumerate(typical) if is_date(cell)), None)
        return cls(sample, typical, dates, [i for i, cell in enumerate(typical) if is_number(cell)])

    def find_header(self, forwards: Iterable[Placed], options: ReadOptions) -> Header:
        placed, cells = list[Placed](), 0
        for row, start, end in islice(forwards, 10 * _PREAMBLE):
            if filled(row) and not (is_remark(row) and row[0][:1] != "#"):
                placed.append((row, start, end))
                cells += len(row)
            if len(placed) == _PREAMBLE or (len(placed) > 5 and cells > 100_000):
                break
        top, header = [row for row, *_ in placed], options.header
        if header is None and top and options.variables and _names_variables(top[0], options):
            header = True
        first = self._first_data_row(top, header, options.transpose)
        if first == len(top):
            raise ValueError("it has no rows of data")
        rows = [row for row in (*top[first:], *self.sample) if self.is_data(row)] or top[first:]
        used = len({position for row in rows for position, cell in enumerate(row) if cell})
        names = self._names([] if options.header is False else top[:first], used)
        # Rows of empty cells right below a header are data, and so may rows of dashes be.
        end = placed[first][1] if names is None else placed[first - 1][2]
        return Header(names, end, rows, max(*map(len, rows), 0 if names is None else len(names)))

    def end_of_data(self, backwards: Iterable[Placed], start: int, end: int) -> int:
        """A spreadsheet may add any number of empty rows, and people add totals and notes."""
        footer = list[Row]()
        for row, begin, _ in backwards:
            is_empty = not "".join(row).strip("\t;|,")  # also where two programs have saved it
            if not is_empty:
                is_data = len(footer) == _PREAMBLE or not self.is_footer(row)
            else:
                is_data = self.dates is None and len(row) >= len(self.typical)
            if is_data or begin <= start:
                break
            footer += [] if is_empty else [row]
            end = begin
        if summaries := [next(filter(None, row)) for row in footer if self.holds_numbers(row)]:
            warn(f"ignoring the rows below the data, from {summaries[-1][:60]!r} on")
        return end

    def holds_numbers(self, row: Row) -> bool:
        cells = [row[i] for i in self.numeric[:200] if i < len(row) and not is_missing(row[i])]
        return 2 * sum(map(is_number, cells)) > len(cells)

    def stamp(self, row: Row) -> str:
        return row[self.dates] if self.dates is not None and self.dates < len(row) else ""

    def is_data(self, row: Row) -> bool:
        if self.dates is None:
            return self.holds_numbers(row) and 2 * len(row) > len(self.typical)
        stamp = self.stamp(row)
        # A mistyped date still makes a row of data, to be reported as such.
        return is_date(stamp) or (sum(map(str.isdigit, stamp)) >= 6 and self.holds_numbers(row))

    def _is_whole_data(self, row: Row) -> bool:
        return self.is_data(row) and (self.dates is None or self.holds_numbers(row))

    def is_footer(self, row: Row) -> bool:
        if re.fullmatch(_SUMMARY, key(next(filter(None, row), ""))):
            return True
        if self.dates is None:
            words = [cell for cell in row if not is_missing(cell)]
            is_short = 2 * filled(row) <= len(self.typical) and len(self.typical) > 1
            return bool(words) and is_short and not any(map(is_number, words))
        has_lost_its_date = not self.stamp(row) and self.holds_numbers(row)
        return not self.is_data(row) and not has_lost_its_date

    def _first_data_row(self, rows: list[Row], header: bool | None, transpose: bool | None) -> int:
        def is_data(index: int) -> bool:
            row = rows[index]
            if self.dates is not None and filled(row) == 1:  # a dated title, unless data follow
                return self.is_data(row) and (index + 1 == len(rows) or is_data(index + 1))
            return self.is_data(row)

        def is_note(index: int) -> bool:
            """A short line with a date, such as "First day,2031-05-05", above a whole header."""
            below = takewhile(lambda row: not self._is_whole_data(row), rows[index:])
            return any(
                filled(row) >= filled(self.typical) and not self.is_data(row) for row in below
            )

        start = next((i for i in range(len(rows)) if is_data(i) and not is_note(i)), None)
        if start is None:
            raise ValueError(
                f"it has no row of numbers among its first {len(rows)}; if the table begins "
                "further down, pass over the lines above it with skip_rows= (--skip-rows)"
            )
        has_header_above = any(filled(row) >= filled(self.typical) for row in rows[:start])
        if header is False or has_header_above:
            return start
        if self.dates is not None:
            return start + bool(header and start == 0)
        first, later = rows[start], rows[start + 1 :]
        has_labels = not all(is_number(cell) or is_missing(cell) for cell in self.typical)
        has_years = transpose is not False and has_labels and bool(times_across(first))
        return start + bool(header or has_years or _is_numeric_header(first, later))

    def _names(self, above: list[Row], used: int) -> Row | pd.MultiIndex | None:
        """The names among the rows `above` the data, which fill `used` columns."""

        def merit(row: Row) -> tuple[bool, bool, bool, bool]:
            """Tells the names from a row of units, or of notes, above or below them."""
            names = [cell for cell in row if cell]
            bracketed = all(cell[0] in "([" for cell in names)
            is_titled = is_time_name(self.stamp(row)) and not bracketed
            return is_titled, len(set(names)) == len(names), not bracketed, not _has_units(row)

        wide = [row for row in above if filled(row) >= min(used, max(2, used // 2)) - (not row[0])]
        if not wide:
            return None
        if (levels := self._two_levels(above)) is not None:
            return levels
        names = max(wide[::-1], key=merit)
        return [unescaped(name) for name in (names[0].removeprefix("# "), *names[1:])]

    def _two_levels(self, above: list[Row]) -> pd.MultiIndex | None:
        """(field, variable), as pandas and yfinance write them."""
        has_title = filled(above[-1]) == 1 and bool(above[-1][0])
        rows = above[-3:-1] if has_title else above[-2:]
        width = max(map(len, rows), default=0)
        if len(rows) < 2 or self.dates not in (0, None) or filled(rows[1]) < width - 1:
            return None
        upper, lower = rows[::-1] if key(rows[0][0]) == "ticker" else rows
        fields = pd.Series([cell or None for cell in upper[1:]], dtype=object).ffill()
        if len(fields) != len(lower) - 1 or fields.isna().any() or fields.empty:
            return None
        pairs = [(unescaped(a), unescaped(b)) for a, b in zip(fields, lower[1:], strict=True)]
        needs_both = len(set(lower[1:])) < len(pairs) > len(set(fields))
        is_titled = has_title and not is_time_name(upper[0]) and not is_time_name(lower[0])
        if len(set(pairs)) < len(pairs) or not (needs_both or is_titled):
            return None
        time = above[-1][0] if has_title else lower[0] if is_time_name(lower[0]) else "Date"
        return pd.MultiIndex.from_tuples([(unescaped(time), ""), *pairs])


def _names_variables(row: Row, options: ReadOptions) -> bool:
    """Sensor numbers look like data. Numbers that only count the columns may be data."""
    is_counted = options.variables == {*map(str, range(len(options.variables)))}
    return not is_counted and len(set(row) & options.variables) >= max(len(row) - 1, 1)


def _has_units(row: Row) -> bool:
    """Or formats, such as 14n."""
    return any(re.fullmatch(r"\d+[sdn]|%|°.|deg ?[A-Z]?|\w{1,3}/\w{1,2}", cell) for cell in row)


def _is_numeric_header(row: Row, later: list[Row]) -> bool:
    """Sensor numbers, or the 0, 1, 2 that pandas writes, above rows that look different."""
    names = row if is_number(row[0]) else row[1:]
    if not all(name.isdigit() for name in names) or len(set(names)) < len(names):
        return False
    if names is not row:  # an empty corner, or a title above numbers
        return not row[0] or all(is_number(each[0]) for each in later)
    has_fractions = any(not cell.lstrip("-").isdigit() for each in later for cell in each if cell)
    return (
        len(names) > 1
        and has_fractions
        and len(set(map(len, names))) <= 3
        and (names[0] == "0" or min(map(len, names)) >= 4)
    )
