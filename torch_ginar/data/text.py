"""From a delimited file to named columns of cells, indexed by line number."""

import csv
import math
import re
import warnings
from dataclasses import replace
from itertools import islice

import charset_normalizer
import pandas as pd

from .body import LINE, Body, count_lines, rows_of
from .layout import Layout, Row, filled, is_remark
from .names import is_counter_name, is_identifier_name, is_time_name, key
from .numbers import decimal_votes, is_missing, is_number, plain_pattern
from .options import ReadOptions, as_texts
from .time_columns import times_across
from .times import iso_times

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_SEPARATORS = ["\t", ";", "|", ",", " "]  # a comma or a space may also sit inside a number
_PREAMBLE = 100  # rows searched for the header, and for the footer
_SAMPLE = 20  # rows from the middle, which show what data look like


def decoded(content: bytes, encoding: str | None) -> str:
    encodings = [encoding] if encoding else _ENCODINGS
    matches = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=math.inf)
    if not matches:
        raise ValueError(
            f"it is not text in {' or '.join(encodings)}; name its encoding (--encoding)"
        )
    return str(min(matches, key=lambda match: encoding or _ENCODINGS.index(match.encoding)))


def cells_of(
    text: str, options: ReadOptions, as_text: bool = False
) -> tuple[pd.DataFrame, ReadOptions]:
    """The cells, and the options with the separator and the decimal mark that the text shows."""
    start, end = _unskipped(text, options)
    middle = _middle_lines(text, start, end)
    separator = options.separator or _separator(middle)
    sample = [row for line in middle for row, *_ in rows_of(line, 0, len(line), separator) if row]
    layout = Layout.of(sample)

    head, places, before = [], [], start
    for row, _, after in islice(rows_of(text, start, end, separator), 10 * _PREAMBLE):
        if filled(row) and not (is_remark(row) and row[0][:1] != "#"):
            head.append(row)
            places.append(before)
        before = after
        if len(head) == _PREAMBLE or (len(head) > 5 and after - start > 1 << 20):
            break
    header = options.header
    if header is None and head and options.variables and _names_variables(head[0], options):
        header = True
    first = layout.first_data_row(head, header, options.transpose)
    if first == len(head):
        raise ValueError("it has no rows of data")
    rows = [row for row in (*head[first:], *sample) if layout.is_data(row)] or head[first:]
    used = len({position for row in rows for position, cell in enumerate(row) if cell})
    names = layout.header([] if options.header is False else head[:first], used)
    start = _after_header(text, places, first, separator) if names is not None else places[first]
    if options.skip_footer is None:
        end = _before_footer(
            text, start, _before_broken_line(text, start, end, separator), separator, layout
        )

    width = max(*map(len, rows), 0 if names is None else len(names))
    votes = decimal_votes((cell for row in rows for cell in row[:200]), separator)[0]
    marks = [mark for mark, count in votes.items() if count]
    if options.decimal is None and len(marks) == 1:
        options.evidence["decimal"] = marks[0]
        options = replace(options, decimal=marks[0])
    is_settled = options.decimal is not None or (separator == "," and not marks)
    numeric = _plain_columns(rows, names, width, options) if is_settled and not as_text else []
    timed = [] if as_text else _plain_times(rows, names, layout.dates, options)
    body = Body(text, start, end, count_lines(text, 0, start) + 1, separator, width)
    cells = body.cells(numeric, timed, options.decimal or ".", options.markers)
    if width == 1 and len(cells) and len(cells) <= cells.index[-1] - cells.index[0]:
        warnings.warn("passing over empty lines; write NaN for a missing value", stacklevel=4)
    return _without_repeated_header(_named(cells, names, layout.dates)), replace(
        options, separator=separator
    )


def _names_variables(row: Row, options: ReadOptions) -> bool:
    """Sensor numbers look like data. Numbers that only count the columns may be data."""
    is_counted = options.variables == {*map(str, range(len(options.variables)))}
    return not is_counted and len(set(row) & options.variables) >= max(len(row) - 1, 1)


def separator_of(text: str) -> str:
    return _separator(_middle_lines(text, 0, len(text)))


def _unskipped(text: str, options: ReadOptions) -> tuple[int, int]:
    start, end = 0, len(text)
    for line in islice(LINE.finditer(text), options.skip_rows or 0):
        start = line.end()
    for _ in range(min(options.skip_footer or 0, end)):
        end = _line_before(text, start, end)
    return start, end


def _line_before(text: str, start: int, end: int) -> int:
    """Where the last line before `end` begins. Empty lines do not count."""
    while end > start and text[end - 1] in "\r\n":
        end -= 1
    begin = max(text.rfind("\n", start, end) + 1, start)
    return max(text.rfind("\r", begin, end) + 1, begin)


def _middle_lines(text: str, start: int, end: int) -> list[str]:
    """Of those with the most digits, since a short file may be mostly title or footer."""
    begin = start if end - start < 1 << 16 else _line_before(text, start, (start + end) // 2)
    enough = text.find("\n", begin + (1 << 19), end) + 1 or end
    found = (line[0].rstrip("\r\n") for line in LINE.finditer(text, begin, enough))
    lines = list(islice((line for line in found if re.search(r"\w", line)), 2000))
    if not lines:
        raise ValueError("it is empty")
    numeric = [line for line in lines if _is_numeric(line)] or lines
    return numeric[len(numeric) // 2 :][:_SAMPLE]


def _is_numeric(line: str) -> bool:
    """Whether a cell, by any separator but the space, begins as a number."""
    return re.search(r"(?:^|[\t;|,])[ \"]*[-+($.]?\d", line) is not None and line[0] != "#"


def _separator(sample: list[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in sample]
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    skeleton = [re.sub(r"[^\t;|, ]+", "x", " ".join(filter(None, x.split(" ")))) for x in unquoted]
    try:
        separator = sniffer.sniff("\n".join(skeleton), "".join(_SEPARATORS)).delimiter
    except csv.Error:
        separator = None
    if separator in (None, " "):  # rows may leave out their last cells, and a date has a space
        common = [mark for mark in "\t;|," if 2 * sum(mark in x for x in unquoted) >= len(unquoted)]
        has_commas_in_numbers = separator == " " and not any(":" in line for line in unquoted)
        if common and not (common == [","] and has_commas_in_numbers):
            return common[0]
    return separator or ","


def _after_header(text: str, places: list[int], first: int, separator: str) -> int:
    """Rows of empty cells right below the header are data, and so may rows of dashes be."""
    rows = rows_of(text, places[first - 1], places[first], separator)
    return next(rows)[2]


def _before_broken_line(text: str, start: int, end: int, separator: str) -> int:
    """A logger may be halfway through its last line, which then lacks cells or digits."""
    if end < len(text) or text[-1] in "\r\n":
        return end
    last = begin = _line_before(text, start, end)
    for _ in range(_SAMPLE):
        begin = _line_before(text, start, begin)
    *earlier, row = (row for row, *_ in rows_of(text, begin, end, separator) if row)
    if len(earlier) < 2 or len(row) > min(map(len, earlier)):
        return end
    cells = [each[-1].strip() for each in earlier if is_number(each[-1])]
    is_cut = len(row) < min(map(len, earlier)) or (
        len(cells) >= _SAMPLE and _is_cut(row[-1], cells)
    )
    if not is_cut or not row[0][:1].isdigit():  # a footer is short too
        return end
    warnings.warn(f"ignoring the unfinished last line {text[last:end][:60]!r}", stacklevel=5)
    return last


def _is_cut(number: str, earlier: list[str]) -> bool:
    """It has fewer decimals than all the others share, or lacks both a digit and their mark."""
    (whole, *rest), *others = (re.split("[.,]", each) for each in (number.strip(), *earlier))
    if not all(len(each) > 1 for each in others) or not whole.strip("+-").isdigit():
        return False
    decimals = {len(each[-1]) for each in others}
    if len(decimals) == 1:
        return len("".join(rest[-1:])) < min(decimals)
    return not rest and len(whole) < min(len(each[0]) for each in others)


def _before_footer(text: str, start: int, end: int, separator: str, layout: Layout) -> int:
    while layout.dates is not None and start < (begin := _line_before(text, start, end)):
        if text[begin:end].strip('\t;|," \r\n'):
            break
        end = begin  # a spreadsheet may add any number of rows of bare separators
    summaries = []
    for _ in range(_PREAMBLE):
        begin = _line_before(text, start, end)
        row = next(rows_of(text, begin, end, separator), ([],))[0]
        is_in_quotes = text.count('"', begin, end) % 2 == 1
        if begin == start or is_in_quotes or (filled(row) and not layout.is_footer(row)):
            break
        if layout.dates is None and len(row) >= len(layout.typical) and not filled(row):
            break  # a row of missing values
        summaries += [next(filter(None, row))] if layout.holds_numbers(row) else []
        end = begin
    if summaries:
        warnings.warn(
            f"ignoring the rows below the data, from {summaries[-1][:60]!r} on", stacklevel=5
        )
    return end


def _plain_columns(
    rows: list[Row], names: Row | pd.MultiIndex | None, width: int, options: ReadOptions
) -> list[int]:
    """Those that the parser can turn into floats. Times and names must keep their digits."""
    plain = re.compile(plain_pattern(options.decimal or "."))
    markers, sample = options.markers, rows[-max(20_000 // width, 4) :]
    keys = {key(name) for name in (options.time, *as_texts(options.variable))}

    def is_plain(position: int) -> bool:
        name = names[position] if names is not None and position < len(names) else ""
        if name and (is_time_name(name) or is_counter_name(name) or is_identifier_name(name)):
            return False
        cells = [row[position] for row in sample if position < len(row)]
        numbers = [cell for cell in cells if not is_missing(cell) and cell not in markers]
        may_be_key = all(map(str.isdigit, numbers)) and (
            position < 2 or any(len(cell) > 1 and cell[0] == "0" for cell in numbers)
        )
        return all(map(plain.match, numbers)) and not may_be_key and key(name or 0) not in keys

    return [position for position in range(width) if is_plain(position)]


def _plain_times(
    rows: list[Row], names: Row | pd.MultiIndex | None, dates: int | None, options: ReadOptions
) -> list[int]:
    """The column of dates, if it holds the rows' whole times as the parser reads them."""
    if dates is None or options.time is False or options.transpose:
        return []
    if names is not None and times_across(names):  # it names the rows, and keeps its spelling
        return []
    times = iso_times([row[dates] for row in rows if dates < len(row)])
    return [] if times is None or times.is_normalized else [dates]


def _without_repeated_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Logs that were joined end to end have their header again."""
    has_names = cells.columns.nlevels == 1 and cells.columns.dtype.kind != "i"
    if not has_names or any(kind.kind in "fM" for kind in cells.dtypes):
        return cells
    again = cells[cells.iloc[:, -1] == str(cells.columns[-1])]
    is_header = (again == cells.columns.map(str).to_numpy()).all(axis=1)
    return cells.drop(index=again.index[is_header]) if is_header.any() else cells


def _named(
    cells: pd.DataFrame, names: Row | pd.MultiIndex | None, dates: int | None
) -> pd.DataFrame:
    if cells.empty:
        raise ValueError("it has no rows of data")

    def has_content(position: int) -> pd.Series:
        column = cells[position]
        return column.notna() if column.dtype.kind in "fM" else column != ""

    if names is None:
        last = next((i for i in reversed(range(cells.shape[1])) if has_content(i).any()), 0)
        return cells.iloc[:, : last + 1]
    if isinstance(names, pd.MultiIndex):
        return cells.iloc[:, : len(names)].set_axis(names, axis=1)
    names = names + [""] * (cells.shape[1] - len(names))
    for position, name in enumerate(names):
        if not name and position not in (0, dates) and (stray := has_content(position)).any():
            cell = str(cells[position][stray].iloc[0]).removesuffix(".0")
            raise ValueError(
                f"row {stray.idxmax()} has {cell[:60]!r} in column {position + 1}, "
                "which has no name in the header"
            )
    kept = [i for i, name in enumerate(names) if name or has_content(i).any()]
    return cells.iloc[:, kept].set_axis([names[i] for i in kept], axis=1)
