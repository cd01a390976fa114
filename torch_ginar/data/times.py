"""Timestamps as people and programs write them."""

import datetime
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .options import ReadOptions
from .zones import zone_with

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?!\d)"
_YEAR_LAST = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?![\d.])"
_SHORT_YEAR_FIRST = r"^\d\d(?=[-/.]\d{1,2}[-/.]\d{1,2}(?![\d.]))"
_DATE = re.compile(
    rf"{_YEAR_FIRST}|{_YEAR_LAST}|^\d{{4}}(?:[-/](?:0\d|1[0-2])|-?Q[1-4])$|^\d{{8}}[T :_]\d\d"
    rf"|^(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}[a-z.]{{0,2}}[-/ ]?{_MONTH}[-/, ]*\d{{2}}"
    rf"|{_MONTH}[- ](?:\d{{1,2}}[a-z]{{0,2}},? )?\d{{4}}|{_MONTH}-\d\d$)",
    re.IGNORECASE,
)
_HOUR = r"\d{1,2}(?::\d\d(?::\d\d(?:\.\d+)?)?|\.\d\d\.\d\d|h\d\d)(?: ?[ap]m)?"
_UNTIL = r" ?[-\N{EN DASH}] ?| to "
_CLOCK = re.compile(rf"{_HOUR}(?:(?:{_UNTIL}){_HOUR}|Z| ?[+-]\d\d:?\d\d)?", re.IGNORECASE)
_OFFSET = r"(?<=\d)(:\d\d(?:\.\d+)?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_MONTH_AND_YEAR = rf"(?i)^({_MONTH})-(\d\d)$"
_RESPELT = {
    r" ?(?:GMT|UTC)([+-])(\d)$": r"\g<1>0\2",
    r" ?(?:GMT|UTC)([+-]\d)": r"\1",
    r"^(\d{4})(\d\d)(\d\d)[T :_]": r"\1-\2-\3 ",
    r"(?i)(-\d\d|\d{4}),?[ T](\d{1,2})[.h](\d\d)(?:\.(\d\d))?$": r"\1 \2:\3:\4",
    r"^(\d{4}-\d\d-\d\d) (\d\d)(\d\d)(\d\d)?(Z?)$": r"\1 \2:\3:\4\5",
    r":(Z?)$": r"\1",
    r"(?i) (\d{1,2})[- ]?([ap]m)$": r" \1:00 \2",
}


def _tidied(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).split())


def is_date(cell: object) -> bool:
    return _DATE.search(_tidied(cell)) is not None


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

    def refuse(wrong: pd.Series, problem: str) -> None:
        if wrong.any():
            row = int(np.argmax(wrong.to_numpy()[codes]))
            raise ValueError(
                f"{str(cells.iloc[row])[:60]!r} in column {str(cells.name)!r} at row "
                f"{cells.index[row]} {problem}"
            )

    refuse(~texts.map(is_date).astype(bool), "is not a date")
    months = texts.str.extract(_MONTH_AND_YEAR)
    if months[0].notna().any():  # Jan-24 is a month only if the months change faster than it
        refuse(months[0].notna() & (months[0] == months[0].shift()), "has no year")
        years = months[1].fillna("00").map(_full_year)
        texts = texts.mask(months[0].notna(), "1 " + months[0] + " " + years)
    texts = _in_iso_order(_starts_of_ranges(texts), options or ReadOptions())
    for spelling, plain in _RESPELT.items():
        texts = texts.str.replace(spelling, plain, regex=True)
    at_day_end = texts.str.contains(r"[T ]24:\d\d")
    texts = texts.str.replace(r"([T ])24:", r"\g<1>00:", regex=True)
    offsets = texts.str.extract(_OFFSET)[1]
    is_zoned = bool(offsets.notna().any())
    if is_zoned:
        refuse(offsets.isna(), "has no time zone, unlike other rows")
        texts = texts.str.replace(_OFFSET, r"\1", regex=True)
        refuse(offsets.str.contains(r"^[+-](?:1[5-9]|[2-9])|[6-9]\d$(?<=...\d\d)"), "is not a date")
    refuse(texts.str.contains(r":\d+(?:\.\d*)? ?[-+]"), "is not a date")
    times = _to_datetime(texts)
    refuse(times.isna(), "is not a date")
    wall = pd.DatetimeIndex(times.mask(at_day_end, times + pd.DateOffset(days=1)))
    return (_with_offsets(wall, offsets) if is_zoned else wall)[codes]


def _to_datetime(texts: pd.Series) -> pd.Series:
    times = pd.to_datetime(texts, format="ISO8601", errors="coerce")
    if times.notna().all():
        return times
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pd.to_datetime(texts, format="mixed", errors="coerce")


def _with_offsets(wall: pd.DatetimeIndex, spelt: pd.Series) -> pd.DatetimeIndex:
    by_text = {
        text: pd.Timestamp(f"2000-01-01 00:00 {text}").utcoffset() for text in spelt.unique()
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
        r"(?<=[\dMmZ])(?: \([A-Z]+\))?(?: (?:-|to) | ?\N{EN DASH} ?)(?=\d).*"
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


def _full_year(year: str) -> str:
    return year if len(year) == 4 else ("19" if year > "68" else "20") + year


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


def _in_iso_order(texts: pd.Series, options: ReadOptions) -> pd.Series:
    dayfirst, yearfirst, evidence = options.dayfirst, options.yearfirst, options.evidence
    parts = texts.str.extract(_YEAR_LAST).dropna().astype(int)
    if yearfirst is None and dayfirst is None and len(parts) and parts[2].max() < 100:
        yearfirst = _has_year_first(parts, bool(texts.str.contains(":").any()), evidence)
    if yearfirst:
        texts = texts.str.replace(_SHORT_YEAR_FIRST, lambda found: _full_year(found[0]), regex=True)
        parts = parts[parts[2] >= 100]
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

    def reordered(found: re.Match[str]) -> str:
        day, month = (found[1], found[2]) if dayfirst else (found[2], found[1])
        return f"{_full_year(found[3])}-{month:0>2}-{day:0>2}"

    texts = texts.str.replace(_YEAR_LAST, reordered, regex=True)
    return texts.str.replace(_YEAR_FIRST, r"\1-\2-\3", regex=True)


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
