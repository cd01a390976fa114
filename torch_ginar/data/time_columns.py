"""Finding a table's times: in one column, in several, or across its header."""

import calendar
import re
from typing import Any

import numpy as np
import pandas as pd

from .names import is_counter_name, is_time_name, is_variable_name, key, named
from .numbers import is_number, to_numbers
from .options import ReadOptions
from .sampling import mostly, sample_of, text_columns
from .times import is_clock, is_date, parse_times, times_from_numbers

_PARTS = {
    "year": r"year|yr|yy|yyyy|jahr",
    "month": r"month|mo|mon|mm|monat",
    "day": r"day|dy|dd|dayofmonth|tag",
    "day of year": r"doy|dayofyear",
    "quarter": r"quarter|qtr",
    "hour": r"hour|hr|hh|he|hourending|stunde",
    "minute": r"minute|min|mi|mn|mm",
    "second": r"second|sec|ss",
}
_MONTHS = {name.casefold(): number for number, name in enumerate(calendar.month_abbr)}
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d(?=(?:\.0| \[YR\d+\])?$)")
_KEY_COLUMNS = 30  # times and names are looked for by name among the first so many


def time_column(cells: pd.DataFrame) -> Any:
    """The name of the first column of dates, or None."""
    for name, column in text_columns(cells).items():
        if column.dtype.kind == "M" or (column.dtype.kind in "OU" and mostly(column, is_date)):
            return name
    return None


def time_parts(columns: pd.Index) -> dict[str, Any]:
    """The columns named year, month and so on. Of two named "mm", the first is the month."""
    found: dict[str, Any] = {}
    for name in columns[:_KEY_COLUMNS]:
        parts = (part for part in _PARTS if re.fullmatch(_PARTS[part], key(name)))
        if part := next((part for part in parts if part not in found), None):
            found[part] = name
    return found


def has_date_parts(columns: pd.Index) -> bool:
    parts = time_parts(columns)
    return "year" in parts and not parts.keys().isdisjoint(["month", "day of year", "quarter"])


def times_across(names: Any) -> list[int]:
    """The positions of a header's dates or years, if most of it is a run of them."""
    texts = [str(name) for name in names]
    if not any(is_date(text) or _YEAR.match(text) for text in texts[len(texts) // 2 :][:30]):
        return []
    dates = [i for i, text in enumerate(texts) if is_date(text)]
    if len(dates) >= 2:
        return dates
    places = [i for i, text in enumerate(texts) if _YEAR.match(text)]
    steps = np.diff([int(texts[i][:4]) for i in places])
    is_run = len(places) >= 3 and abs(np.sign(steps).sum()) == len(steps)
    return places if is_run and np.abs(steps).max() <= 10 else []


def _is_clock(column: pd.Series) -> bool:
    is_named = is_time_name(column.name) or key(column.name) in ("hhmm", "hhmmss", "uhrzeit")
    is_compact = is_named and mostly(column, lambda cell: bool(re.fullmatch(r"[\d.]{1,6}", cell)))
    return is_compact or mostly(column, is_clock)


def _days(stamps: pd.Series, options: ReadOptions) -> pd.Series | None:
    """The column as dates, if it has no time of day."""
    if stamps.dtype.kind != "M" and not mostly(stamps, is_number):
        return None if any(":" in cell for cell in sample_of(stamps)) else stamps
    times = _times(stamps, options)
    are_days = isinstance(times, pd.DatetimeIndex) and times.is_normalized
    return pd.Series(times, stamps.index, name=stamps.name) if are_days else None


def _with_clock(dates: pd.Series, clock: pd.Series) -> pd.Series:
    clock = clock if mostly(clock, is_clock) else _compact_clock(clock)
    return (dates.astype(str) + " " + clock.astype(str)).rename(str(dates.name))


def _compact_clock(clock: pd.Series) -> pd.Series:
    """From 18, 930, 0930, 9.30 or 93000."""
    texts = clock.astype(str).str.removesuffix(".0" if clock.dtype.kind == "f" else "")
    if texts.str.contains(".", regex=False).any():
        return texts.str.replace(".", ":", regex=False)
    digits = texts.str.len().max()
    texts = texts.str.zfill(digits + digits % 2).str.ljust(6, "0")
    return texts.str[:2] + ":" + texts.str[2:4] + ":" + texts.str[4:]


def split_index(cells: pd.DataFrame, options: ReadOptions) -> tuple[pd.Index, pd.DataFrame]:
    """Each row's time, number or label, and the other columns. Timed rows lose the blank ones."""
    if options.time is False:
        return pd.RangeIndex(len(cells)), cells
    name = named(cells.columns, options.time, "time") if options.time else time_column(cells)
    if name is None and has_date_parts(cells.columns):
        return _from_parts(_without_blanks(cells, time_parts(cells.columns)["year"]))
    if name is None:
        front = cells.columns[:_KEY_COLUMNS]
        name = next((c for c in front if is_time_name(c) or key(c) in ("ds", "step")), None)
    first = cells.columns[0]
    if name is None and cells.shape[1] > 1 and (is_counter_name(first) or is_variable_name(first)):
        labels = cells[first].astype(str)
        is_text = not mostly(labels, is_number) or labels.str.fullmatch(r"0\d+").any()
        if labels.is_unique and (is_variable_name(first) or (is_text and not key(first))):
            # One row per variable.
            return pd.Index(labels, name=first or None), cells.drop(columns=first)
    if name is None:
        name = _counter_column(cells)
        name = None if str(name) in options.variables and cells.columns.dtype.kind != "i" else name
    if name is None:
        return pd.RangeIndex(len(cells)), cells

    cells = _without_blanks(cells, name)
    stamps, rest = cells[name], cells.drop(columns=name)
    position = list(cells.columns).index(name)
    index = None
    beside = rest.columns[max(position - 1, 0) : position + 1][::-1]
    clock = next((other for other in beside if _is_clock(rest[other])), None)
    if clock is not None and (days := _days(stamps, options)) is not None:
        index, rest = _times(_with_clock(days, rest[clock]), options), rest.drop(columns=clock)
    if index is None:
        index, rest = _with_hours(_times(stamps, options), rest)
    return index.rename(name if isinstance(name, str) and name else None), rest


def header_times(names: pd.Index, options: ReadOptions) -> pd.Index:
    texts = pd.Series(names.map(str), pd.RangeIndex(1, len(names) + 1), name="header")
    if texts.map(_YEAR.match).notna().all():
        return pd.Index(texts.str[:4].astype(int), name="year")
    if mostly(texts, is_date) or mostly(texts, is_number):
        return _times(texts, options).rename(None)
    return pd.RangeIndex(len(names))  # such as d_1, d_2, ...


def _times(stamps: pd.Series, options: ReadOptions) -> pd.Index:
    if stamps.dtype.kind == "M" and stamps.notna().all():
        return pd.DatetimeIndex(stamps)
    if stamps.dtype.kind in "iu" and stamps.notna().all():
        return times_from_numbers(stamps, is_time_name(stamps.name), options.timezone)
    if mostly(stamps, is_number):
        is_whole = (
            stamps.dtype.kind != "f" and stamps.astype(str).str.fullmatch(r"1?\d{1,18}").all()
        )
        numbers = (
            stamps.astype("int64")
            if is_whole
            else to_numbers(stamps.to_frame(), options.decimal, options.separator).iloc[:, 0]
        )
        return times_from_numbers(numbers, is_time_name(stamps.name), options.timezone)
    return parse_times(stamps, options)


def _without_blanks(cells: pd.DataFrame, time: Any) -> pd.DataFrame:
    blank = [np.nan, "", "-", "--"]
    is_undated = cells[time].isna().to_numpy()
    if cells[time].dtype.kind != "M":
        is_undated = is_undated | cells[time].isin(blank[1:]).to_numpy()
    if not is_undated.any():
        return cells
    suspects = cells[is_undated]
    cells = cells.drop(index=suspects.index[(suspects.isna() | suspects.isin(blank)).all(axis=1)])
    if cells.empty:
        raise ValueError("it has no rows of data")
    return cells


def _counter_column(cells: pd.DataFrame) -> Any:
    """A name such as T or day may as well be a variable's, so its values must count the rows."""
    is_long = any(map(is_variable_name, cells.columns[:_KEY_COLUMNS]))
    for name in cells.columns[: 3 if is_long else 1] if cells.shape[1] > 1 else []:
        is_headerless = cells.columns.dtype.kind == "i"
        if not is_counter_name(name) and not is_headerless:
            continue
        if not is_headerless and key(name) not in ("t", "ts", "day", "month", "period"):
            return name
        numbers = pd.to_numeric(cells[name], errors="coerce").dropna().astype(float)
        deltas = np.diff(numbers.drop_duplicates() if is_long else numbers).round(9)
        is_even = len(deltas) > 0 and np.mean(deltas == np.median(deltas)) > 0.5
        is_unix = len(numbers) > 0 and numbers.median() > 1e8
        if is_headerless:  # only Unix times tell
            return name if is_unix and numbers.median() > 9e8 and np.all(deltas > 0) else None
        if is_unix or (is_even and (is_long or np.all(deltas > 0) or np.all(deltas < 0))):
            return name
    return None


def _whole_numbers(column: pd.Series, low: int, high: int) -> pd.Series:
    cells = column
    if low == 1 and high == 12 and not mostly(column, is_number):
        cells = column.astype(str).str[:3].str.casefold().map(_MONTHS)
    elif column.dtype.kind not in "iuf":
        cells = column.astype(str).str.removesuffix(":00")
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    wrong = ~(numbers.between(low, high) & (numbers % 1 == 0))
    if wrong.any():
        raise ValueError(
            f"{str(column[wrong].iloc[0])[:60]!r} in column {str(column.name)!r} at row "
            f"{wrong.idxmax()} is no whole number from {low} to {high}; if the column is no part "
            "of the time, name the one that is with time= (--time), or give time=False (--no-time)"
        )
    return numbers.astype("int64")


def _from_parts(cells: pd.DataFrame) -> tuple[pd.Index, pd.DataFrame]:
    parts = time_parts(cells.columns)
    year = _whole_numbers(cells[parts["year"]], 0, 2261)
    year = year.where(year > 99, year + np.where(year > 68, 1900, 2000))
    if "day of year" in parts and "day" not in parts:
        texts = (
            year.astype(str) + "-" + _whole_numbers(cells[parts["day of year"]], 1, 366).astype(str)
        )
        dates = pd.to_datetime(texts, format="%Y-%j", errors="coerce")
    else:
        if "month" in parts:
            month = _whole_numbers(cells[parts["month"]], 1, 12)
        else:
            quarters = cells[parts["quarter"]].astype(str).str.lstrip("Qq")
            month = 3 * _whole_numbers(quarters, 1, 4) - 2
        day = _whole_numbers(cells[parts["day"]], 1, 31) if "day" in parts else 1
        fields = pd.DataFrame({"year": year, "month": month, "day": day})
        dates = pd.to_datetime(fields, errors="coerce")
    if dates.hasnans:
        raise ValueError(f"the year, month and day at row {dates.isna().idxmax()} are no date")
    rest = cells.drop(columns=[parts[part] for part in list(_PARTS)[:5] if part in parts])
    if len(rest.columns) and mostly(rest.iloc[:, 0], is_clock):
        both = _with_clock(dates, rest.iloc[:, 0])
        return parse_times(both).rename("time"), rest.iloc[:, 1:]
    index, rest = _with_hours(pd.DatetimeIndex(dates), rest)
    return index.rename("time"), rest


def _with_hours(dates: pd.Index, rest: pd.DataFrame) -> tuple[pd.Index, pd.DataFrame]:
    """Adds the columns hour, minute and second to dates. Hour 24 is the next midnight."""
    parts = time_parts(rest.columns)
    parts.setdefault("minute", parts.get("month") if key(parts.get("month")) == "mm" else None)
    if not isinstance(dates, pd.DatetimeIndex) or not dates.is_normalized or dates.is_unique:
        return dates, rest
    for part, most, unit in (("hour", 24, "h"), ("minute", 59, "m"), ("second", 60, "s")):
        if parts.get(part) is None:
            break
        counts = _whole_numbers(rest[parts[part]], 0, most).to_numpy()
        dates, rest = dates + counts.astype(f"m8[{unit}]"), rest.drop(columns=parts[part])
    return dates, rest
