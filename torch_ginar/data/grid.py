"""Putting later rows on the columns and the clock of the rows that a model has learned from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .calendars import Calendar, Clock, infer_calendar
from .frames import Table, aligned
from .messages import warn
from .spacing import (
    DAY,
    Grid,
    is_on_steps,
    needed_grid,
    reading_deltas,
    row_deltas,
    usual_delta,
    wall_clock,
)
from .zones import is_daily, offsets_of


def on_own_grid(
    table: pd.DataFrame, freq: str | None, reached: Grid | None
) -> tuple[pd.DataFrame, Grid | None]:
    """For training. `reached` is the grid that the reader has put the table on."""
    grid: Grid | None
    if reached is not None and freq in (None, reached.freq) and _lies_on(table.index, reached):
        grid = reached
    elif freq is not None:
        grid = Grid.fit(table.index, freq, reading_deltas(table))
    else:
        grid = needed_grid(table, "frame")
    return table if grid is None else grid.applied(table), grid


def _lies_on(index: pd.Index, grid: Grid) -> bool:
    """A frame keeps the reader's notes even when it has been resampled since."""
    if not isinstance(index, pd.DatetimeIndex) or not grid.rows_of(index).equals(index):
        return False
    return grid.step is None or grid.step in row_deltas(index)


def is_off_steps(index: pd.Index, calendar: Calendar) -> bool:
    if not isinstance(index, pd.DatetimeIndex) or not isinstance(calendar, Clock):
        return False
    return len(index) > 2 and not is_on_steps(row_deltas(index), calendar.step)


def in_zone_of(table: pd.DataFrame, known: pd.Index, name: str) -> pd.DataFrame:
    """Calendar features are in the training rows' local time."""
    index = index_in_zone_of(table.index, known, name)
    return table if index is table.index else table.set_axis(index)


def index_in_zone_of(index: pd.Index, known: pd.Index, name: str) -> pd.Index:
    if not isinstance(index, pd.DatetimeIndex) or not isinstance(known, pd.DatetimeIndex):
        return index
    if index.tz is None and known.tz is None:
        return index
    if str(index.tz) != str(known.tz) and is_daily(index) and is_daily(known):
        return index.tz_localize(None).tz_localize(known.tz, nonexistent="shift_forward")
    if index.tz is None or known.tz is None:
        raise ValueError(
            f"{name} has the time zone {index.tz}, but the training rows had {known.tz}; "
            "read both with the same timezone= (--timezone)"
        )
    # Rows of one season show only an offset, and not the zone that it belongs to.
    offset = known.tz.utcoffset(None)
    if offset and index.tz.utcoffset(None) is None:
        if known[-1].tz_convert(index.tz).utcoffset() == offset:
            return index
    elif offset and abs(offsets_of(index[-1:])[0] - offset) == pd.Timedelta(hours=1):
        warn(
            f"{name} is in {index.tz} and the training rows were in {known.tz}, whose hours the "
            "model keeps. If the clocks have changed, give timezone= (--timezone)"
        )
    return index.tz_convert(known.tz)


def without_blank_end(table: pd.DataFrame) -> pd.DataFrame:
    filled = np.flatnonzero(table.notna().any(axis=1))
    return table.iloc[: filled[-1] + 1] if len(filled) else table


def far_end(index: pd.Index, window: int, most: int) -> int:
    """How many of the last rows, up to `most`, lie far past all the others."""
    if not isinstance(index, pd.DatetimeIndex):
        return 0
    deltas = np.abs(np.diff(wall_clock(index)))
    for row in range(max(len(index) - most, 2), len(index)):
        if deltas[row - 1] > 4 * DAY:
            step, longest = (
                usual_delta(deltas[max(row - 1000, 0) : row - 1]),
                deltas[: row - 1].max(),
            )
            if deltas[row - 1] > max(window * step, 4 * longest):
                return len(index) - row
    return 0


def without_far_ends(table: pd.DataFrame, window: int, name: str) -> pd.DataFrame:
    """Without less than a window of rows far before or past the others.

    A reset clock or a mistyped year leaves such rows, and nothing could be learned from them.
    """
    index = table.index[table.notna().any(axis=1)]
    most = min(window - 1, len(index) // 3)
    # Without the last rows, whose own delta would pass for a usual one.
    if early := far_end(index[: len(index) - most][::-1], window, most):
        warn_of_strays(index[:early], index[early], name)
        table, index = table[table.index >= index[early]], index[early:]
    if late := far_end(index, window, most):
        warn_of_strays(index[-late:], index[-late - 1], name)
        table = table[table.index <= index[-late - 1]]
    return table


def warn_of_strays(strays: pd.Index, nearest: Any, name: str) -> None:
    side = "past" if strays[0] > nearest else "before"
    rows = f"the row of {name} at" if len(strays) == 1 else f"{len(strays)} rows of {name} from"
    warn(f"leaving out {rows} {strays[0]}, far {side} {nearest}: too few rows confirm that date")


@dataclass(frozen=True)
class Prepared:
    """A table with no row absent or stray, and what its times turned out to follow."""

    table: pd.DataFrame
    calendar: Calendar
    grid: Grid | None
    reading: dict[str, Any]  # how its files were read

    @classmethod
    def of(cls, frame: Any, freq: str | None, closures: bool, window: int) -> "Prepared":
        given = Table(frame, "frame", freq)
        table = without_far_ends(without_blank_end(given.read()), window, given.name)
        table, grid = on_own_grid(table, freq, given.grid)
        calendar = infer_calendar(table.index, grid, closures)
        return cls(calendar.completed(table, given.name), calendar, grid, given.reading)

    def placed(self, data: Any, name: str) -> pd.DataFrame:
        """Other rows, with this table's columns, zone and grid."""
        table = aligned(Table(data, name).read(), self.table.columns, name)
        table = in_zone_of(table, self.table.index, name)
        grid = self.grid_for(table, name)
        return table if grid is None else grid.applied(table)

    def grid_for(self, table: pd.DataFrame, name: str) -> Grid | None:
        """This table's, or else one for a later table whose rows have come to jitter."""
        is_needed = self.grid is None and is_off_steps(table.index, self.calendar)
        return needed_grid(table, name) if is_needed else self.grid

    def before(self, row: int) -> "Prepared":
        return replace(self, table=without_blank_end(self.table.iloc[:row]))
