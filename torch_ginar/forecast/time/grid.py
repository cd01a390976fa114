"""Putting later rows on the columns and the clock of the rows that a model has learned from."""

from typing import Any

import pandas as pd

from ..tables.frames import aligned, as_wide
from .calendars import Calendar


def conformed(data: Any, known: pd.DataFrame, calendar: Calendar, name: str) -> pd.DataFrame:
    """`data` with the columns and the time zone of `known`, and with no row absent."""
    table = aligned(as_wide(data, name), known.columns, name)
    return calendar.completed(in_zone_of(table, known.index, name), name)


def in_zone_of(table: pd.DataFrame, known: pd.Index, name: str) -> pd.DataFrame:
    """Calendar features are in the training rows' local time."""
    if not isinstance(table.index, pd.DatetimeIndex) or not isinstance(known, pd.DatetimeIndex):
        return table
    if (table.index.tz is None) != (known.tz is None):
        raise ValueError(
            f"{name} has the time zone {table.index.tz}, but the training rows had {known.tz}"
        )
    return table if known.tz is None else table.tz_convert(known.tz)
