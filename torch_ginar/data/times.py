"""Timestamps as people and programs write them."""

import datetime
import re
import unicodedata
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .options import ReadOptions
from .zones import zone_with

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d\d)(?![\d.])"
_NUMERIC = rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}(?!\d)|{_YEAR_LAST}"
# The date that a cell begins with.
_DATE = re.compile(
    rf"{_NUMERIC}|\d{{4}}(?:[-/](?:0\d|1[0-2])|-?Q[1-4])$|\d{{8}}(?=[T :_]\d\d)"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}[a-z.]{{0,2}}[-/ ]?{_MONTH}[-/, ]*\d{{2,4}}"
    rf"|{_MONTH}[- ](?:\d{{1,2}}[a-z]{{0,2}},? )?\d{{4}}|{_MONTH}-\d\d$)",
    re.IGNORECASE,
)
_HOUR = r"\d{1,2}(?::\d\d(?::\d\d(?:\.\d+)?)?|\.\d\d\.\d\d|h\d\d)(?: ?[ap]m)?"
_UNTIL = r" ?[-\N{EN DASH}] ?| to "
_CLOCK = re.compile(rf"{_HOUR}(?:(?:{_UNTIL}){_HOUR}|Z| ?[+-]\d\d:?\d\d)?", re.IGNORECASE)
_OFFSET = r"(?:Z|UTC|GMT)|(?:UTC|GMT)?[+-](?:0?\d|1[0-4])(?::?[0-5]\d)?"
_TIME_OF_DAY = rf"^[T :_,]*(?P<clock>[^+]*?) ?(?P<offset>{_OFFSET})?$"
# As to_datetime spells them. "mixed" knows most of the others, but is slow.
_CLOCK_FORMATS = (
    *("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H.%M", "%H.%M.%S", "%Hh%M"),
    *("%H", "%H%M", "%H%M%S", "%I-%p", "mixed"),
)


def _tidied(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).split())


def is_date(cell: object) -> bool:
    return _DATE.match(_tidied(cell)) is not None


def is_clock(cell: object) -> bool:
    return _CLOCK.fullmatch(_tidied(cell)) is not None


def iso_times(cells: pd.Series | list[str]) -> pd.DatetimeIndex | None:
    """If all are ISO 8601 without a zone, which needs nothing but Arrow."""
    with suppress(pa.ArrowException):
        stamps = pa.array(cells)
        if stamps.type in (pa.string(), pa.large_string()) and stamps.null_count == 0:
            return pd.DatetimeIndex(np.asarray(stamps.cast(pa.timestamp("us"))))
    return None


def parse_times(cells: pd.Series, options: ReadOptions | None = None) -> pd.DatetimeIndex:
    """The index of `cells` names the rows in an error."""
    if (iso := iso_times(cells)) is not None:
        return iso
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series(["" if pd.isna(cell) else _tidied(cell) for cell in distinct], dtype=object)

    def refuse(wrong: pd.Series, problem: str = "is not a date") -> None:
        if wrong.any():
            row = int(np.argmax(wrong.to_numpy()[codes]))
            raise ValueError(
                f"{str(cells.iloc[row])[:60]!r} in column {str(cells.name)!r} at row "
                f"{cells.index[row]} {problem}"
            )

    parts = texts.str.extract(f"^({_DATE.pattern})(.*)", re.IGNORECASE)
    refuse(parts[0].isna())
    # Jan-24 is a month only if the months change faster than it.
    months = parts[0].str.extract(rf"^({_MONTH})-\d\d$", re.IGNORECASE)[0]
    refuse(months.notna() & (months == months.shift()), "has no year")
    clocks = _starts_of_ranges(parts[1]).str.extract(_TIME_OF_DAY)
    refuse(clocks["clock"].isna() | clocks["clock"].str.contains(r"[-+]\d", na=False))
    is_zoned = clocks["offset"].notna()
    refuse(~is_zoned & bool(is_zoned.any()), "has no time zone, unlike other rows")
    has_clock = bool(clocks["clock"].ne("").any())
    times = _dates(parts[0], has_clock, options or ReadOptions()) + _clocks(clocks["clock"])
    refuse(times.isna())
    wall = pd.DatetimeIndex(times.to_numpy())
    return (_with_offsets(wall, clocks["offset"]) if is_zoned.any() else wall)[codes]


def _parsed(texts: pd.Series, formats: Iterable[str]) -> pd.Series:
    """Each text by the first format that fits it, or NaT."""
    codes, distinct = pd.factorize(texts)
    times = np.full(len(distinct), "NaT", "M8[us]")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spelling in formats:
            left = np.isnat(times)
            found = pd.to_datetime(distinct[left], format=spelling, errors="coerce", utc=True)
            times[left] = found.tz_localize(None)
    return pd.Series(times[codes], texts.index)


def _dates(texts: pd.Series, has_clock: bool, options: ReadOptions) -> pd.Series:
    is_numeric = texts.str.fullmatch(_NUMERIC)
    numeric = texts[is_numeric]
    order = _orders(numeric[numeric.str.fullmatch(_YEAR_LAST)], has_clock, options)
    numeric = _parsed(numeric.str.replace(r"[-/.] ?", "-", regex=True), ["%Y-%m-%d", *order])
    worded = _parsed(texts[~is_numeric], ["%Y%m%d", "%b-%y", "%B-%y", "mixed"])
    return pd.concat([numeric, worded]).sort_index()


def _clocks(texts: pd.Series) -> pd.Series:
    """The time since midnight. 24:00 is the next midnight."""
    is_day_end = texts.str.match(r"24(?![ \d])|24\d\d(\d\d)?$")
    texts = texts.mask(is_day_end, "00" + texts.str[2:]).replace("", "0")
    formats = [each if each == "mixed" else f"%Y-%m-%d {each}" for each in _CLOCK_FORMATS]
    times = _parsed("2000-01-01 " + texts, formats)
    return times - np.datetime64("2000-01-01") + is_day_end.to_numpy().astype("m8[D]")


def _with_offsets(wall: pd.DatetimeIndex, spelt: pd.Series) -> pd.DatetimeIndex:
    by_text = {
        text: pd.Timestamp(f"2000-01-01 00:00 {text.lstrip('UTCGMZ') or 'Z'}").utcoffset()
        for text in spelt.unique()
    }
    offsets = pd.TimedeltaIndex(spelt.map(by_text)).as_unit(wall.unit)
    if wall.is_normalized and len(wall) > 1 and any(by_text.values()):
        return wall  # daily rows at local midnight: the dates are what they mean
    instants = (wall - offsets).tz_localize("UTC")
    if offsets.nunique() == 1:
        return instants.tz_convert(datetime.timezone(offsets[0]))
    return instants.tz_convert(zone_with(instants, offsets) or "UTC")


def _starts_of_ranges(texts: pd.Series) -> pd.Series:
    """In "00:00-01:00" the end moves with the start, which an offset from UTC does not."""
    texts = texts.str.replace(
        r"(?:^|(?<=[\dMmZ]))(?: \([A-Z]+\))?(?: (?:-|to) | ?\N{EN DASH} ?)(?=\d).*"
        r"|(?<=:\d\d)(Z?)/\d{4}-.*",
        r"\1",
        regex=True,
    )
    clocks = texts.str.extract(r"[ T](\d{1,2}):(\d\d)-(\d{1,2}):(\d\d)$").dropna().astype(int)
    if clocks.empty:
        return texts
    start, end = 60 * clocks[0] + clocks[1], 60 * clocks[2] + clocks[3]
    lengths = ((end - start) % 1440).value_counts(normalize=True)
    moves = min(start.nunique(), end.nunique()) > 1 and lengths.iloc[0] > 0.8
    if moves or end.max() > 12 * 60:
        return texts.str.replace(r"-\d{1,2}:\d\d$", "", regex=True)
    return texts


def _has_year_first(parts: pd.DataFrame, has_clock: bool, evidence: dict[str, Any]) -> bool:
    """Of dates such as 24/05/10. Read in the wrong order, they jump about by years."""
    dates = parts.drop_duplicates()

    def distance(year: int, month: int, day: int) -> float:
        fields = pd.DataFrame(
            {"year": 2000 + dates[year], "month": dates[month], "day": dates[day]}
        )
        days = pd.to_datetime(fields, errors="coerce")
        return np.inf if days.hasnans else days.diff().abs().sum().days

    first, last = distance(0, 1, 2), min(distance(2, 1, 0), distance(2, 0, 1))
    if "yearfirst" in evidence and (first if evidence["yearfirst"] else last) < np.inf:
        return bool(evidence["yearfirst"])
    is_first = first < 0.7 * last
    if is_first and last < np.inf and not has_clock and len(dates[[0, 1]].drop_duplicates()) == 1:
        raise ValueError(
            "the year may come first or last in its dates; settle it with yearfirst=True or False "
            "(--yearfirst or --no-yearfirst)"
        )
    if len(dates) > 1:
        evidence["yearfirst"] = is_first
    return is_first


def _orders(texts: pd.Series, has_clock: bool, options: ReadOptions) -> list[str]:
    """The formats of dates such as 01/02/2024 and 01/02/24."""
    dayfirst, yearfirst, evidence = options.dayfirst, options.yearfirst, options.evidence
    parts = texts.drop_duplicates().str.extract(r"(\d+)\D+(\d+)\D+(\d+)").astype(int)
    if yearfirst is None and dayfirst is None and len(parts) and parts[2].max() < 100:
        yearfirst = _has_year_first(parts, has_clock, evidence)
    parts = parts[parts[2] >= 100] if yearfirst else parts
    if len(parts) and dayfirst is None:
        late_first, late_second = (parts[0] > 12).sum(), (parts[1] > 12).sum()
        if late_first or late_second:
            evidence["dayfirst"] = bool(late_first >= late_second)
        elif "dayfirst" not in evidence and (parts[0] != parts[1]).any():
            example = texts[parts.index[parts[0] != parts[1]]].iloc[0]
            raise ValueError(
                f"day and month cannot be told apart in {example!r}; "
                "settle it with dayfirst=True or False (--dayfirst or --no-dayfirst)"
            )
        dayfirst = evidence.get("dayfirst")
    front = "%d-%m" if dayfirst else "%m-%d"
    return [f"{front}-%Y", "%y-%m-%d" if yearfirst else f"{front}-%y"]


def times_from_numbers(
    numbers: pd.Series, named_as_time: bool, zone: str | None = None
) -> pd.Index:
    """Unix times, 20240131 and spreadsheet days become times; anything else numbers the rows.

    Unix times are in UTC, and say so if they are bound for a `zone`.
    """
    if numbers.isna().any():
        raise ValueError(
            f"column {str(numbers.name)!r} has no value at row {numbers.isna().idxmax()}"
        )
    low, high = numbers.min(), numbers.max()
    is_whole = bool((numbers % 1 == 0).all()) and max(-low, high) < 2**63
    if is_whole:
        numbers = numbers.astype("int64")
    for digits in (6, 8, 10, 12, 14):
        if is_whole and 18 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2):
            spelling = "%Y%m%d%H%M%S"[: digits - 2]
            dates = pd.to_datetime(numbers.astype(str), format=spelling, errors="coerce")
            if dates.notna().all() and (dates.dt.strftime(spelling) == numbers.astype(str)).all():
                return pd.DatetimeIndex(dates)
    # Exports that changed their unit on the way mix seconds and milliseconds.
    units = {
        unit: numbers.between(1e8 * 1000**power, 5e9 * 1000**power).to_numpy()
        for power, unit in enumerate(("s", "ms", "us", "ns"))
    }
    is_unix = np.any([*units.values()], axis=0)
    if is_unix.all():
        times = np.empty(len(numbers), "M8[ns]")
        for unit, rows in units.items():
            times[rows] = pd.to_datetime(numbers[rows], unit=unit)  # type: ignore[call-overload]
        index = pd.DatetimeIndex(times, tz=zone and "UTC")
        return index if is_whole else index.round("us")
    if is_unix.mean() > 0.5:
        row = numbers.index[is_unix.argmin()]
        raise ValueError(
            f"{numbers[row]} in column {str(numbers.name)!r} at row {row} is no Unix time, "
            "unlike the other rows"
        )
    if named_as_time and low >= 20_000 and high < 80_000:
        return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
    return pd.Index(numbers)
