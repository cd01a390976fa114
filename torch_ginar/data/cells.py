"""From a text or a sheet to named columns of cells, indexed by row number."""

import re
from dataclasses import replace
from itertools import islice
from typing import IO

import pandas as pd

from .body import as_frame, read_body
from .layout import SAMPLE, Header, Layout, Row, filled, is_remark, middle_of
from .lines import Lines
from .messages import warn
from .names import is_counter_name, is_identifier_name, is_time_name, key
from .numbers import decimal_votes, is_missing, is_number, plain_pattern
from .options import ReadOptions, as_texts


def cells_of_text(file: IO[bytes], options: ReadOptions) -> tuple[pd.DataFrame, ReadOptions]:
    """The cells, and the options with the separator and the decimal mark that the text shows."""
    lines = Lines.of(file.read(), options)
    layout = Layout.of(lines.sample())
    header = layout.find_header(lines.forwards(), options)
    lines = replace(lines, start=header.end)
    if options.skip_footer is None:
        lines = replace(lines, end=_before_broken_line(lines))
        lines = replace(lines, end=layout.end_of_data(lines.backwards(), lines.start, lines.end))

    votes = decimal_votes((cell for row in header.sample for cell in row[:200]), lines.separator)[0]
    marks = [mark for mark, count in votes.items() if count]
    if options.decimal is None and len(marks) == 1:
        options.evidence["decimal"] = marks[0]
        options = replace(options, decimal=marks[0])
    is_settled = options.decimal is not None or (lines.separator == "," and not marks)
    numeric = _plain_columns(header, options) if is_settled else []
    body = read_body(lines, header.width, numeric, options.decimal or ".", options.markers)
    options = replace(options, separator=lines.separator)
    del lines  # the frame can then have the text's memory
    cells = as_frame(*body)
    if header.width == 1 and len(cells) and len(cells) <= cells.index[-1] - cells.index[0]:
        warn("passing over empty lines; write NaN for a missing value")
    return _without_repeated_header(_named(cells, header.names, layout.dates)), options


def cells_of_sheet(rows: list[Row], options: ReadOptions) -> pd.DataFrame:
    """The rows must be of one length."""
    placed = [(row, i, i + 1) for i, row in enumerate(rows)]
    placed = placed[options.skip_rows : max(len(rows) - (options.skip_footer or 0), 0)]
    written = [row for row, *_ in placed if filled(row)]
    if not written:
        raise ValueError("it is empty")
    layout = Layout.of([written[i] for i in middle_of(["\t".join(row[:200]) for row in written])])
    header, end = layout.find_header(placed, options), placed[-1][2]
    if options.skip_footer is None:
        end = layout.end_of_data(reversed(placed), header.end, end)
    body = {i + 1: rows[i] for i in range(header.end, end) if not is_remark(rows[i])}
    cells = pd.DataFrame([*body.values()], [*body], dtype="string[pyarrow]")
    return _without_repeated_header(_named(cells, header.names, layout.dates))


def _before_broken_line(lines: Lines) -> int:
    """A logger may be halfway through its last line, which then lacks cells or digits."""
    last = [*islice(lines.backwards(), SAMPLE + 1)]
    if len(last) < 3 or lines.content[-1] in b"\r\n":
        return lines.end
    (row, start, _), earlier = last[0], [row for row, *_ in last[1:] if row]
    shortest = min(map(len, earlier), default=0)
    cells = [each[-1] for each in earlier if is_number(each[-1])]
    is_cut = len(row) < shortest or (
        len(row) == shortest and len(cells) >= SAMPLE and _is_cut(row[-1], cells)
    )
    if not is_cut or not row[0][:1].isdigit():  # a footer is short too
        return lines.end
    text = lines.content[start:].decode()
    warn(f"ignoring the unfinished last line {text[:60]!r}")
    return start


def _is_cut(number: str, earlier: list[str]) -> bool:
    """It has fewer decimals than all the others share, or lacks both a digit and their mark."""
    (whole, *rest), *others = (re.split("[.,]", each) for each in (number.strip(), *earlier))
    if not all(len(each) > 1 for each in others) or not whole.strip("+-").isdigit():
        return False
    decimals = {len(each[-1]) for each in others}
    if len(decimals) == 1:
        return len("".join(rest[-1:])) < min(decimals)
    return not rest and len(whole) < min(len(each[0]) for each in others)


def _plain_columns(header: Header, options: ReadOptions) -> list[int]:
    """Those that the parser can turn into floats. Times and names must keep their digits."""
    plain = re.compile(plain_pattern(options.decimal or "."))
    names, width = header.names, header.width
    markers, sample = options.markers, header.sample[-max(20_000 // width, 4) :]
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


def _without_repeated_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Logs that were joined end to end have their header again."""
    has_names = cells.columns.nlevels == 1 and cells.columns.dtype.kind != "i"
    if not has_names or any(kind.kind == "f" for kind in cells.dtypes):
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
        return column.notna() if column.dtype.kind == "f" else column != ""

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
