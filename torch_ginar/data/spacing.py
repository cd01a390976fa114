"""Putting times on a grid: at the user's `freq`, or at the step that jittered readings show.

A *delta* is the time from one row or reading to the next, in nanoseconds.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .messages import warn

Integers = NDArray[np.int64]

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
UNEVEN = 1.11  # the longest month over the shortest

_SIXTIETHS = np.array([1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30])
_ROUND_STEPS = np.concatenate(
    [
        np.outer(10 ** np.arange(5, 9), [1, 2, 2.5, 4, 5]).ravel(),
        np.outer([SECOND, MINUTE], _SIXTIETHS).ravel(),
        HOUR * np.array([1, 2, 3, 4, 6, 8, 12, 24, 48, 72, 168]),
    ]
).astype(np.int64)
_SAMPLED_VARIABLES = 50
_RUN = 6  # deltas in a row that show another rate, and not a stray or a lost reading
_ADVICE = "choose the step with freq= (--freq), such as '10min'; readings in one step are averaged"


def checked_freq(freq: Any) -> str | None:
    if freq is None:
        return None
    try:
        offset = pd.tseries.frequencies.to_offset(freq)
        is_named = pd.tseries.frequencies.to_offset(offset.freqstr) == offset
        if is_named and offset.n > 0 and offset.rule_code.lower() not in ("bh", "cbh"):
            return offset.freqstr
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(
        f"freq must be a pandas frequency such as '10min', 'h', 'D', 'B' or 'MS', got {freq!r}"
    )


@dataclass
class Grid:
    """A row at time t takes the readings from `t - lead` up to the next row's."""

    freq: str
    phase: int = 0  # nanoseconds from the local midnight to a row
    lead: int = 0

    @property
    def step(self) -> int | None:
        """In nanoseconds. None for months, working days and other steps of uneven length."""
        try:
            return int(pd.tseries.frequencies.to_offset(self.freq).nanos)
        except ValueError:
            return None

    @classmethod
    def fit(cls, index: pd.Index, freq: str, readings: Integers) -> "Grid":
        """`readings` are the deltas between a variable's readings."""
        if not isinstance(index, pd.DatetimeIndex):
            raise ValueError(f"freq is {freq!r}, but the rows have no times")
        step = cls(freq).step
        if step is None or (len(readings) > 0 and np.mean(readings < 0.6 * step) > 0.1):
            return cls(freq)
        # With a reading a step, rows part where the fewest readings fall.
        phases = np.unique(wall_clock(index) % step)
        spaces = np.diff(phases, append=phases[0] + step)
        if spaces.max() < step / 4:
            return cls(freq)
        edge = int(phases[spaces.argmax()] + spaces.max() // 2)
        unit = DAY if step % DAY == 0 else max(step // 4, 1)
        if step == DAY:  # a reading belongs to its date, unless readings straddle midnight
            return cls(freq, 0, 0 if spaces.argmax() == len(phases) - 1 else DAY - edge)
        middle = edge + step // 2
        phase = int(phases[0]) if len(phases) == 1 else round(middle / unit) * unit % step
        return cls(freq, phase, (phase - edge) % step)

    def rows_of(self, index: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The row that each time belongs to."""
        step, wall = self.step, wall_clock(index)
        if step is None:
            return localised(self._anchors(wall), index).rename(index.name)
        late = (wall - self.phase + self.lead) % step - self.lead
        if step > HOUR:
            return localised(wall - late, index).rename(index.name)
        rows = index.as_unit("ns") - pd.TimedeltaIndex(late.view("m8[ns]"))
        return in_unit_of(rows, index).rename(index.name)

    def applied(self, table: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(table.index, pd.DatetimeIndex):
            return table
        rows = self.rows_of(table.index)
        return table.set_axis(rows) if rows.is_unique else table.groupby(rows).mean()

    def _anchors(self, wall: Integers) -> Integers:
        """Weeks and month ends close their period; other anchors open it, as in pandas."""
        offset = pd.tseries.frequencies.to_offset(self.freq)
        days = pd.DatetimeIndex((wall // DAY * DAY).view("M8[ns]"))
        name = offset.rule_code.split("-")[0]
        if name == "W" or name.endswith("E"):
            anchors = pd.date_range(days.min(), days.max() + offset, freq=offset)
            return wall_clock(anchors[anchors.searchsorted(days)])
        anchors = pd.date_range(offset.rollback(days.min()), days.max(), freq=offset)
        return wall_clock(anchors[anchors.searchsorted(days, "right") - 1])


def reading_deltas(table: pd.DataFrame) -> Integers:
    """The deltas between a variable's readings, of those variables that report most often."""
    if not isinstance(table.index, pd.DatetimeIndex):
        return np.empty(0, np.int64)
    times = wall_clock(table.index)
    busiest = np.argsort(-table.count().to_numpy(), kind="stable")[:_SAMPLED_VARIABLES]
    each = [np.diff(times[table.iloc[:, column].notna().to_numpy()]) for column in busiest]
    each = [deltas for deltas in each if 2 * len(deltas) >= max(len(each[0]), 1)]
    shortest = min((np.median(deltas) for deltas in each), default=0)
    often = [deltas for deltas in each if np.median(deltas) <= 1.5 * shortest]
    return np.concatenate([np.empty(0, np.int64), *often])


def needed_grid(table: pd.DataFrame, name: str) -> Grid | None:
    """None if the rows keep a step as they are. Rows that show no step are refused."""
    index = table.index
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 3:
        return None
    wall, deltas = wall_clock(index), row_deltas(index)
    step = usual_delta(deltas)
    if step >= 5 * DAY or has_timetable(wall):  # the calendar looks for a rule in these
        return None
    _check_rate(index, deltas, step, name)
    is_even = is_on_steps(deltas, step)
    readings = reading_deltas(table)
    own = _round_step(readings)
    if is_even and (own is None or own < 2.5 * step):
        return None
    if own is None and _round_step(deltas) is None:
        raise ValueError(f"{name} has readings at irregular times; {_ADVICE}")
    freq = checked_freq(pd.Timedelta(own or _round_step(deltas) or step))
    return Grid.fit(index, str(freq), readings)


def row_deltas(index: pd.DatetimeIndex) -> Integers:
    """Across a clock change, by whichever of the wall clock and real time keeps the usual step."""
    on_wall, real = np.diff(wall_clock(index)), np.diff(index.as_unit("ns").asi8)
    return np.where((on_wall > 0) & (on_wall % usual_delta(real) == 0), on_wall, real)


def is_on_steps(deltas: Integers, step: int) -> bool:
    """A few long deltas may shift the steps, as a restart or a clock change does."""
    uneven = deltas % step != 0
    return bool(np.all(deltas[uneven] > 0.6 * step)) and uneven.sum() <= 0.05 * len(deltas)


def has_timetable(wall: Integers) -> bool:
    """Whether rows come at the same few times each day, as in a session with a lunch break."""
    days, times = len(np.unique(wall // DAY)), np.unique(wall % DAY, return_counts=True)
    is_fixed = days >= 4 and len(times[0]) > 1 and bool(np.all(times[1] >= 0.7 * days))
    return is_fixed and bool(np.all(times[0] % (5 * MINUTE) == 0))


def usual_delta(deltas: NDArray[Any]) -> Any:
    deltas = deltas[deltas > 0]
    if len(deltas) == 0:
        return 1
    values, counts = np.unique(deltas, return_counts=True)
    if counts.max() >= 0.3 * len(deltas):
        return values[counts.argmax()].item()
    return np.sort(deltas)[len(deltas) // 2].item()


def _round_step(deltas: Integers) -> int | None:
    """The step that nearly all of the deltas keep to within a quarter, if there is one."""
    deltas = deltas[deltas > 0]
    if len(deltas) < 2:
        return None
    usual = usual_delta(deltas)
    near = deltas[np.abs(deltas / usual - 1) < 0.4]
    nearest = int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / near.mean())).argmin()])
    step = nearest if abs(near.mean() / nearest - 1) < 0.03 else usual
    if step != nearest and np.mean(deltas == usual) < 0.6:
        return None
    steps = deltas / step
    kept = np.abs(steps - np.maximum(np.rint(steps), 1)) <= 0.25
    return step if kept.mean() >= 0.85 and len(near) >= 0.6 * len(deltas) else None


def _check_rate(index: pd.DatetimeIndex, deltas: Integers, step: int, name: str) -> None:
    """Faster rows would count as whole steps. Slower ones only leave rows absent."""
    ratios = deltas / step
    is_like_next = np.abs(ratios[1:] / ratios[:-1] - 1) < 0.1
    starts = np.flatnonzero(np.r_[True, ~is_like_next])
    lengths = np.diff(starts, append=len(deltas))
    if np.mean(is_like_next) < 0.5:
        return
    is_slower = (ratios[starts] > 1.4) & (lengths >= 3 * _RUN)
    is_faster = (ratios[starts] < 0.7) & (lengths >= _RUN)
    for run in np.flatnonzero(is_faster if is_faster.any() else is_slower)[:1]:
        first, other = starts[run], deltas[starts[run]]
        row, before, after = (first, step, other) if first else (lengths[run], other, step)
        change = (
            f"the spacing of {name} changes at {index[row]}, "
            f"from {spoken(before)} to {spoken(after)}"
        )
        if is_faster.any() or other % step:
            raise ValueError(f"{change}; {_ADVICE}")
        warn(f"{change}. The step is taken as {spoken(step)}; otherwise {_ADVICE}")


def spoken(nanoseconds: int) -> str:
    units = {"day": DAY, "hour": HOUR, "minute": MINUTE}
    unit = next((name for name, size in units.items() if nanoseconds % size == 0), "second")
    count = nanoseconds / units.get(unit, SECOND)
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def wall_clock(index: pd.DatetimeIndex) -> Integers:
    """Local clock time in nanoseconds."""
    local = index if index.tz is None else index.tz_localize(None)
    return local.as_unit("ns").asi8


def localised(wall: Integers, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    times = in_unit_of(pd.DatetimeIndex(wall.view("M8[ns]")), like)
    if like.tz is None:
        return times
    return times.tz_localize(like.tz, np.ones(len(times), bool), "shift_forward")


def in_unit_of(times: pd.DatetimeIndex, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Unless that would round them."""
    coarser = times.as_unit(like.unit)
    return coarser if (coarser == times).all() else times
