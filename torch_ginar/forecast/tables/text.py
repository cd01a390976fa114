"""From a delimited file to named columns of text cells, indexed by line number."""

import csv
import io
import re
from pathlib import Path

import charset_normalizer
import pandas as pd

from . import limits
from .names import is_time_name, key, unescaped
from .numbers import is_missing, is_number
from .options import ReadOptions
from .times import is_clock, is_date

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ["\t", ";", "|", ",", " "]  # a comma or a space may also sit inside a number
_PREAMBLE = 100  # rows searched for the header

Row = list[str]


def read_cells(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, str]:
    """The cells, and the separator. Without a header, the columns are numbered."""
    encodings = [options.encoding] if options.encoding else _ENCODINGS
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=encodings, threshold=1
    ).best()
    if decoded is None:
        raise ValueError(
            f"it is not text in {' or '.join(encodings)}; name its encoding (--encoding)"
        )
    text = str(decoded)
    lines = [line for line in text.splitlines() if re.search(r"\w", line)]
    if not lines:
        raise ValueError("it is empty")
    middle = lines[len(lines) // 2 :][:20]
    separator = options.separator or _separator(middle)
    limits.check_text(len(lines), middle[0].count(separator) + 1)

    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = {}
    for cells in reader:
        # Blank rows and rules of dashes hold nothing; a row of missing values does.
        if any(cell.strip("-=_* \t\N{NO-BREAK SPACE}") for cell in cells):
            rows[reader.line_num] = [cell.strip() for cell in cells]
    return _named(rows, options), separator


def _separator(sample: list[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in sample if not line.startswith("#")]
    try:
        return sniffer.sniff("\n".join(unquoted), "".join(_SEPARATORS)).delimiter
    except csv.Error:
        if any(mark in line for line in unquoted for mark in "\t;|"):
            raise ValueError(
                "its rows differ in length; name its separator (--separator)"
            ) from None
        return ","


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _named(rows: dict[int, Row], options: ReadOptions) -> pd.DataFrame:
    def is_comment(row: Row) -> bool:
        return (
            row[0].startswith("#") and not is_missing(row[0]) and not any(map(is_number, row[1:]))
        )

    everything = list(rows.values())
    typical = max(
        everything[len(rows) // 2 :][:20], key=lambda row: (any(map(is_date, row)), _filled(row))
    )
    dates = next((i for i, cell in enumerate(typical) if is_date(cell)), None)
    start = _first_data_row(everything[:_PREAMBLE], typical, dates, options.header)
    body = {line: row for line, row in list(rows.items())[start:] if not is_comment(row)}
    width = max(map(len, body.values()), default=0)
    limits.check_text(len(body), width)
    cells = pd.DataFrame(
        [row + [""] * (width - len(row)) for row in body.values()], list(body), dtype=object
    )
    if cells.empty:
        raise ValueError("it has no rows of data")
    used = (cells != "").any().to_numpy()

    preamble = [] if options.header is False else everything[:start]
    names = _header(preamble, cells.shape[1], int(used.sum()), dates)
    if names is None:
        return cells.loc[:, used]
    if isinstance(names, pd.MultiIndex):
        return cells.iloc[:, : len(names)].set_axis(names, axis=1)
    cells = cells.reindex(columns=range(max(len(names), cells.shape[1])), fill_value="")
    names += [""] * (cells.shape[1] - len(names))
    for position, name in enumerate(names):
        if not name and position not in (0, dates) and (stray := cells[position] != "").any():
            raise ValueError(
                f"row {stray.idxmax()} has {cells[position][stray].iloc[0][:60]!r} in column "
                f"{position + 1}, which has no name in the header"
            )
    kept = [i for i, name in enumerate(names) if name or (i < len(used) and used[i])]
    return cells[kept].set_axis([unescaped(names[i]) for i in kept], axis=1)


def _first_data_row(rows: list[Row], typical: Row, dates: int | None, header: bool | None) -> int:
    numeric = [i for i, cell in enumerate(typical) if is_number(cell)]

    def holds_numbers(row: Row) -> bool:
        cells = [row[i] for i in numeric if i < len(row) and not is_missing(row[i])]
        return 2 * sum(map(is_number, cells)) > len(cells)

    def is_data(index: int) -> bool:
        row = rows[index]
        if dates is None:
            return holds_numbers(row) and 2 * len(row) > len(typical)
        stamp = row[dates] if dates < len(row) else ""
        if _filled(row) == 1:  # a dated title, unless data follow at once
            return is_date(stamp) and (index + 1 == len(rows) or is_data(index + 1))
        # A mistyped date still makes a row of data, to be reported as such.
        return is_date(stamp) or (sum(map(str.isdigit, stamp)) >= 6 and holds_numbers(row))

    start = next((index for index in range(len(rows)) if is_data(index)), None)
    if start is None:
        raise ValueError(f"it has no row of numbers among its first {len(rows)}")
    has_header_above = any(_filled(row) >= _filled(typical) for row in rows[:start])
    if dates is None and header is not False and not has_header_above:
        return start + bool(header or _is_numeric_header(rows[start], rows[start + 1 :]))
    return start


def _is_numeric_header(row: Row, later: list[Row]) -> bool:
    """Sensor numbers, or the 0, 1, 2 that pandas writes, above rows that look different."""
    names = row if is_number(row[0]) else row[1:]
    if not all(name.isdigit() for name in names) or len(set(names)) < len(names):
        return False
    has_fractions = any(not cell.lstrip("-").isdigit() for each in later for cell in each if cell)
    return names is not row or (
        len(names) > 1
        and has_fractions
        and len(set(map(len, names))) <= 3
        and (names[0] == "0" or min(map(len, names)) >= 4)
    )


def _header(
    preamble: list[Row], width: int, used: int, dates: int | None
) -> Row | pd.MultiIndex | None:
    by_label = {key(row[0]): row for row in preamble}
    if {"price", "ticker"} <= by_label.keys():  # yfinance
        fields, tickers = (by_label[label][1:width] for label in ("price", "ticker"))
        time = preamble[-1][0] if _filled(preamble[-1]) == 1 else "Date"
        return pd.MultiIndex.from_tuples([(time, ""), *zip(fields, tickers, strict=False)])

    def merit(row: Row) -> tuple[bool, bool, bool]:
        """Tells the names from a row of units, or of notes, above or below them."""
        names = [cell for cell in row if cell]
        stamp = row[dates] if dates is not None and dates < len(row) else ""
        bracketed = all(cell[0] in "([" for cell in names)
        return is_time_name(stamp) and not bracketed, len(set(names)) == len(names), not bracketed

    wide = [row for row in preamble if _filled(row) >= min(used, max(2, used // 2)) - (not row[0])]
    if not wide:
        return None
    names = max(wide[::-1], key=merit).copy()
    names[0] = names[0].removeprefix("# ")
    return names


def joined_with_clock(dates: pd.Series, clock: pd.Series) -> pd.Series | None:
    """If `clock` holds times of day, the two columns as one."""
    if not is_clock(clock.iloc[len(clock) // 2]):
        return None
    return (dates.astype(str) + " " + clock.astype(str)).rename(str(dates.name))
