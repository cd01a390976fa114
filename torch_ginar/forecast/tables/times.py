"""Timestamps as people and programs write them."""

import re
import unicodedata
import warnings

import numpy as np
import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?!\d)"
_YEAR_LAST = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(?![\d.])"
_DATE = re.compile(
    rf"{_YEAR_FIRST}|{_YEAR_LAST}|^\d{{4}}(?:[-/](?:0\d|1[0-2])|-?Q[1-4])$|^\d{{8}}[T ]\d\d"
    rf"|^(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}[a-z.]{{0,2}}[-/ ]?{_MONTH}[-/, ]*\d{{2}}"
    rf"|{_MONTH}[- ](?:\d{{1,2}}[a-z]{{0,2}},? )?\d{{4}})",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_OFFSET = r"(?<=\d)(:\d\d(?:\.\d+)?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def _tidied(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).split())


def is_date(cell: object) -> bool:
    return _DATE.search(_tidied(cell)) is not None


def is_clock(cell: object) -> bool:
    return _CLOCK.fullmatch(_tidied(cell)) is not None


def parse_times(cells: pd.Series, dayfirst: bool | None) -> pd.DatetimeIndex:
    """The index of `cells` names the rows in an error."""
    codes, distinct = pd.factorize(cells.fillna(""))
    texts = pd.Series([_tidied(cell) for cell in distinct], dtype=object)

    def refuse(wrong: pd.Series, problem: str) -> None:
        if wrong.any():
            row = int(np.argmax(wrong.to_numpy()[codes]))
            raise ValueError(
                f"{str(cells.iloc[row])[:60]!r} in column {str(cells.name)!r} at row "
                f"{cells.index[row]} {problem}"
            )

    refuse(~texts.map(is_date).astype(bool), "is not a date")
    texts = _year_first(texts, dayfirst)
    offsets = texts.str.extract(_OFFSET)[1]
    if offsets.notna().any():
        refuse(offsets.isna(), "has no time zone, unlike other rows")
    shifts = offsets.nunique() > 1
    if shifts and texts.str.contains(r"[T ]00:00(?::00)? ?[-+Z]").all():
        # Daily rows at local midnight: the dates are what they mean.
        texts, shifts = texts.str.replace(_OFFSET, r"\1", regex=True), False
    times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=shifts)
    if times.isna().any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=shifts)
    refuse(times.isna(), "is not a date")
    return pd.DatetimeIndex(times)[codes]


def _year_first(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    parts = texts.str.extract(_YEAR_LAST).dropna().astype(int)
    if len(parts) and dayfirst is None:
        late_first, late_second = (parts[0] > 12).sum(), (parts[1] > 12).sum()
        if late_first == late_second == 0 and (parts[0] != parts[1]).any():
            example = texts[parts.index[parts[0] != parts[1]]].iloc[0]
            raise ValueError(
                f"day and month cannot be told apart in {example!r}; "
                "settle it with dayfirst=True or False (--dayfirst or --no-dayfirst)"
            )
        dayfirst = late_first >= late_second

    def reordered(found: re.Match[str]) -> str:
        day, month = (found[1], found[2]) if dayfirst else (found[2], found[1])
        year = found[3] if len(found[3]) == 4 else ("19" if found[3] > "68" else "20") + found[3]
        return f"{year}-{month:0>2}-{day:0>2}"

    texts = texts.str.replace(_YEAR_LAST, reordered, regex=True)
    return texts.str.replace(_YEAR_FIRST, r"\1-\2-\3", regex=True)


def times_from_numbers(numbers: pd.Series, named_as_time: bool) -> pd.Index:
    """Unix times, 20240131 and spreadsheet days become times; anything else numbers the rows."""
    if numbers.isna().any():
        raise ValueError(
            f"column {str(numbers.name)!r} has no value at row {numbers.isna().idxmax()}"
        )
    low, high = numbers.min(), numbers.max()
    is_whole = bool((numbers % 1 == 0).all())
    if is_whole:
        numbers = numbers.astype("int64")
    for digits, spelling in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if is_whole and 19 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2):
            dates = pd.to_datetime(numbers.astype(str), format=spelling, errors="coerce")
            if dates.notna().all():
                return pd.DatetimeIndex(dates)
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        if low / 1000**power >= 1e8 and high / 1000**power < 5e9:
            return pd.DatetimeIndex(pd.to_datetime(numbers, unit=unit))  # type: ignore[call-overload]
    if named_as_time and low >= 20_000 and high < 80_000:
        return pd.DatetimeIndex(pd.to_datetime(numbers, unit="D", origin="1899-12-30")).round("s")
    return pd.Index(numbers)
