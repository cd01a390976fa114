"""When a table's rows are due: which absent rows are missing data, and which times come next."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import limits
from .holidays import is_holiday, learn_holidays
from .spacing import (
    DAY,
    HOUR,
    MINUTE,
    UNEVEN,
    WEEK,
    Grid,
    Integers,
    has_timetable,
    localised,
    spoken,
    usual_delta,
    wall_clock,
)

_MONDAY = 4 * DAY  # the first one after the epoch
_LONGEST_HOLIDAY = 4  # working days; a longer absence is missing data
_SAVED_AS = ("usual_delta", "usual_gap")  # a field, and its name in a checkpoint


class Calendar(ABC):
    @abstractmethod
    def absent(self, index: Any) -> pd.Index:
        """The rows that were due between the first and the last of `index`, and are not in it."""

    @abstractmethod
    def following(self, index: Any, count: int) -> pd.Index:
        """The next `count` rows after `index`."""

    def rows_between(self, first: int, last: int, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Every step that the rows `like` would take between two wall clock times, open or not."""
        raise TypeError("numbered rows have no times")

    def overruled_by(self, index: Any) -> "Calendar":
        """Without the closures that the rows of `index` show to be over."""
        return self

    def completed(self, frame: pd.DataFrame, name: str) -> pd.DataFrame:
        """`frame`, if its spacing is this calendar's, with a row of NaN for each absent row."""
        self.check_spacing(frame.index, name)
        return self.with_absent_rows(frame)

    def with_absent_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        absent = self.absent(frame.index)
        if len(absent) == 0:
            return frame
        limits.check_table(len(frame) + len(absent), frame.shape[1])
        return frame.reindex(frame.index.union(absent).rename(frame.index.name))

    @abstractmethod
    def check_spacing(self, index: pd.Index, name: str) -> None: ...

    def described(self) -> str:
        """As it follows "a row every"."""
        return "step"

    def as_record(self) -> dict[str, Any]:
        fields = asdict(self).items()  # type: ignore[call-overload]
        return {"kind": type(self).__name__, **{k.replace(*_SAVED_AS): v for k, v in fields}}


@dataclass
class Counter(Calendar):
    """Rows numbered at a constant step."""

    step: float

    def described(self) -> str:
        return f"{self.step:g}, without times"

    def absent(self, index: Any) -> pd.Index:
        return pd.Index(_between(index.to_numpy(), self._step_for(index), index))

    def following(self, index: Any, count: int) -> pd.Index:
        return pd.Index(index[-1] + self._step_for(index) * np.arange(1, count + 1))

    def _step_for(self, index: pd.Index) -> float:
        return max(int(self.step), 1) if index.dtype.kind in "iu" else self.step

    def check_spacing(self, index: pd.Index, name: str) -> None:
        if isinstance(index, pd.DatetimeIndex):
            raise ValueError(f"{name} has times, but the model was fitted on numbered rows")


@dataclass
class Months(Calendar):
    """Rows a whole number of months apart, on a day of the month or at a pandas anchor."""

    months: int
    day: int
    anchor: str | None

    def described(self) -> str:
        return f"{self.months} months" if self.months > 1 else "month"

    @staticmethod
    def numbers(index: pd.DatetimeIndex) -> Integers:
        return np.asarray(index.year * 12 + index.month - 1, dtype=np.int64)

    def absent(self, index: Any) -> pd.Index:
        return self._times(_between(self.numbers(index), self.months, index), index)

    def following(self, index: Any, count: int) -> pd.Index:
        return self._times(self.numbers(index)[-1] + self.months * np.arange(1, count + 1), index)

    def rows_between(self, first: int, last: int, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
        begin, end = self.numbers(pd.DatetimeIndex([first, last]))
        begin -= (begin - self.numbers(like)[-1]) % self.months
        return pd.DatetimeIndex(self._times(np.arange(begin, end + 1, self.months), like))

    def _times(self, numbers: Integers, like: pd.DatetimeIndex) -> pd.Index:
        starts = pd.DatetimeIndex((numbers - 1970 * 12).astype("M8[M]").astype("M8[ns]"))
        if self.anchor is None:
            days = starts + pd.to_timedelta(np.minimum(self.day, starts.days_in_month) - 1, "D")
        else:
            offset = pd.tseries.frequencies.to_offset(self.anchor)
            days = pd.DatetimeIndex([offset.rollforward(start) for start in starts])
        return localised(wall_clock(days) + wall_clock(like)[-1] % DAY, like)

    def check_spacing(self, index: pd.Index, name: str) -> None:
        _check_times(index, self.months * 30 * DAY, name)


@dataclass
class Anchored(Calendar):
    """Rows on the dates of a pandas frequency, such as twice a month. A row may be a little off."""

    freq: str

    def described(self) -> str:
        return f"step of {self.freq!r}"

    def absent(self, index: Any) -> pd.Index:
        wall = wall_clock(index)
        due = self._dates(wall[0], end=pd.Timestamp(wall[-1]))
        after = np.searchsorted(wall, due).clip(max=len(wall) - 1)
        apart = np.minimum(np.abs(wall[after] - due), np.abs(wall[(after - 1).clip(0)] - due))
        return localised(due[apart >= self._slack], index)

    def following(self, index: Any, count: int) -> pd.Index:
        last = wall_clock(index[-1:])[0]
        due = self._dates(last, periods=count + 1)
        return localised(due[due >= last + self._slack][:count], index)

    def check_spacing(self, index: pd.Index, name: str) -> None:
        _check_times(index, self._step, name, slack=1.5)

    def rows_between(self, first: int, last: int, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
        first += (wall_clock(like)[-1] - first) % DAY - DAY
        return localised(self._dates(first, end=pd.Timestamp(last)), like)

    def _dates(self, first: int, **until: Any) -> Integers:
        return wall_clock(pd.date_range(pd.Timestamp(first), freq=self.freq, **until))

    @property
    def _step(self) -> int:
        return int(np.median(np.diff(self._dates(0, periods=9))))

    @property
    def _slack(self) -> int:
        return min(self._step // 3, 5 * DAY)


@dataclass
class Clock(Calendar):
    """Rows a fixed time apart, except in the parts of the week that are closed."""

    step: int  # nanoseconds
    closed: list[int] = field(default_factory=list)  # slots of the week, from Monday 00:00
    holidays: list[str] = field(default_factory=list)
    keeps_wall_clock: bool = False  # across a clock change, as 06:00, 12:00 and 18:00 do
    usual_delta: int | None = None  # between rows, if it is not the step; 0 for any

    def described(self) -> str:
        closures = ", but for the hours or days that never have rows" if self.closed else ""
        return spoken(self.step).removeprefix("1 ") + closures

    def slots(self, wall: Integers) -> Integers:
        return (wall - _MONDAY) % WEEK // self.slot_length

    @property
    def slot_length(self) -> int:
        return min(max(self.step, MINUTE), DAY)

    def absent(self, index: Any) -> pd.Index:
        if self._runs_through_clock_changes(index):
            return _from_utc(_between(index.as_unit("ns").asi8, self.step, index), index)
        skipped = _between(wall_clock(index), self.step, index)
        if len(skipped) == 0:  # as in most calls of `predict`, where pandas' time counts
            return index[:0]
        return localised(self._without_holidays(self.open_times(skipped)), index).difference(index)

    def following(self, index: Any, count: int) -> pd.Index:
        steps = self.step * np.arange(1, count + 1)
        if self._runs_through_clock_changes(index):
            return _from_utc(index[-1].as_unit("ns").value + steps, index)
        found: Integers = np.empty(0, np.int64)
        last = wall_clock(index[-1:])[0]
        stride = max(count, min(WEEK // self.step + 1, 10**6)) if self.closed else count
        # Holidays take at most a year, and a step may keep missing the open hours.
        end = last + count * max(self.step, WEEK) + 53 * WEEK
        while len(found) < count and last < end:
            candidates = last + self.step * np.arange(1, stride + 1)
            last = candidates[-1]
            found = np.concatenate([found, self._without_holidays(self.open_times(candidates))])
        if len(found) < count:
            return replace(self, closed=[], holidays=[]).following(index, count)
        return localised(found[:count], index)

    def rows_between(self, first: int, last: int, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
        limits.check_table((last - first) // self.step, 1)
        if self._runs_through_clock_changes(like):
            first += (
                (like[-1].as_unit("ns").value - first) % self.step
                - DAY // self.step * self.step
                - self.step
            )
            return _from_utc(np.arange(first, last + DAY, self.step), like)
        first += (wall_clock(like)[-1] - first) % self.step - self.step
        return localised(np.arange(first, last + 1, self.step), like).unique()

    def overruled_by(self, index: Any) -> "Calendar":
        """Two rows on end in a closure open it, if they lie in the last week."""
        if not self.closed:
            return self
        wall = wall_clock(index[index.searchsorted(index[-1] - pd.Timedelta(WEEK)) :])
        slots, is_closed = self.slots(wall), np.zeros(-(-WEEK // self.slot_length), bool)
        is_closed[self.closed] = True
        is_run = is_closed[slots[1:]] & is_closed[slots[:-1]] & (np.diff(wall) == self.step)
        if len(is_run) and is_run[-1]:  # they are still coming, so the rest of this closure is open
            rest = (slots[-1] + np.arange(len(is_closed))) % len(is_closed)
            is_closed[rest[: is_closed[rest].argmin()]] = False
        is_closed[slots[1:][is_run]] = is_closed[slots[:-1][is_run]] = False
        days = _as_dates(np.unique(wall // DAY))
        holidays = [rule for rule in self.holidays if not any(is_holiday(days, [rule]))]
        return replace(self, closed=np.flatnonzero(is_closed).tolist(), holidays=holidays)

    def _without_holidays(self, wall: Integers) -> Integers:
        if not self.holidays or len(wall) == 0:
            return wall
        days, position = np.unique(wall // DAY, return_inverse=True)
        return wall[~np.array(is_holiday(_as_dates(days), self.holidays))[position]]

    def open_times(self, wall: Integers) -> Integers:
        return wall[~np.isin(self.slots(wall), self.closed)] if self.closed else wall

    def _runs_through_clock_changes(self, index: pd.DatetimeIndex) -> bool:
        is_local = self.step >= DAY or self.closed or self.keeps_wall_clock
        return index.tz is not None and not is_local

    def check_spacing(self, index: pd.Index, name: str) -> None:
        _check_times(index, self.step if self.usual_delta is None else self.usual_delta, name)


def infer_calendar(index: pd.Index, grid: Grid | None = None, closures: bool = True) -> Calendar:
    """`index` lies on `grid`, if there is one. Without `closures`, every absent row is missing."""
    if not isinstance(index, pd.DatetimeIndex):
        return Counter(usual_delta(np.diff(index.to_numpy())))
    wall = wall_clock(index)
    deltas = np.diff(wall)
    if grid is None:
        calendar = Clock(int(usual_delta(deltas)))
    elif grid.step is None:
        return Anchored(grid.freq)
    else:
        calendar = Clock(grid.step, usual_delta=None if np.mean(deltas == grid.step) > 0.8 else 0)
    if grid is None and calendar.step >= 5 * DAY and np.ptp(deltas // DAY) > 0:
        return _by_dates(index, calendar)
    if grid is None and np.mean(deltas % calendar.step != 0) > 0.05 and has_timetable(wall):
        calendar = Clock(int(np.gcd.reduce(deltas)), usual_delta=calendar.step)
    step = calendar.step
    if index.tz is not None and HOUR < step < DAY:
        on_wall, in_utc = (np.ptp(times % step) == 0 for times in (wall, index.as_unit("ns").asi8))
        calendar.keeps_wall_clock = bool(on_wall and (not in_utc or grid or wall[0] % step == 0))
    if closures and step < WEEK:
        # A closure comes back every week, so a longer delta is an outage, and no evidence.
        absent = _between(wall, step, index, longest=WEEK)
        calendar.closed = _closed_slots(calendar, wall, absent)
        days_off = _days_off(wall, calendar.open_times(absent))
        if calendar.closed and len(days_off):
            calendar.holidays = learn_holidays(
                _as_dates(np.unique(wall // DAY)), _as_dates(days_off)
            )
    return calendar


def calendar_from_record(record: dict[str, Any]) -> Calendar:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (Counter, Months, Anchored, Clock)}
    fields = {key.replace(*_SAVED_AS[::-1]): record[key] for key in record if key != "kind"}
    calendar = kinds[record["kind"]](**fields)
    is_never_open = (
        isinstance(calendar, Clock)
        and calendar.step > 0
        and (len(set(calendar.closed)) >= -(-WEEK // calendar.slot_length))
    )
    if is_never_open or not min(record.get("step", 1), record.get("months", 1)) > 0:
        raise ValueError("its calendar has no rows")
    return calendar


def _by_dates(index: pd.DatetimeIndex, clock: Clock) -> Calendar:
    """For rows that lie a varying number of days apart."""
    days = index.tz_localize(None).normalize()[-200:]
    usual_day = int(np.bincount(index.day).argmax())

    def share(freq: str | None) -> float:
        if freq is None:
            return float(np.mean(days.day == np.minimum(usual_day, days.days_in_month)))
        return float(np.mean([*map(pd.tseries.frequencies.to_offset(freq).is_on_offset, days)]))

    deltas = np.diff(wall_clock(index))
    weekday = days.day_name().value_counts().index[0][:3].upper()
    if clock.step >= 27 * DAY:
        of_week = (f"WOM-{week}{weekday}" for week in range(1, 5))
        anchor = max((None, "ME", "BME", "BMS", *of_week, f"LWOM-{weekday}"), key=share)
        if share(anchor) >= 0.8:
            return Months(
                max(int(usual_delta(np.diff(Months.numbers(index)))), 1), usual_day, anchor
            )
    elif 12 * DAY <= np.median(deltas) <= 19 * DAY:
        halves = max((f"SM{side}-{day}" for day in range(13, 18) for side in "SE"), key=share)
        if share(halves) >= 0.6:
            return Anchored(halves)
    if np.mean(np.abs(deltas / clock.step - np.rint(deltas / clock.step)) < 0.01) < 0.7:
        raise ValueError(
            f"the dates lie about {spoken(clock.step)} apart, by no rule that is known here; "
            "settle it with freq= (--freq), such as 'MS' or 'W-FRI'"
        )
    return clock


def _closed_slots(clock: Clock, present: Integers, absent: Integers) -> list[int]:
    """Slots that are empty too regularly for chance: by weekday, time of day, or both."""
    starts = np.arange(0, WEEK, clock.slot_length)
    closed = np.zeros(len(starts), dtype=bool)
    slots = [clock.slots(times) for times in (present, absent)]
    weekday, time_of_day = starts // DAY, starts % DAY // clock.slot_length
    for grouping, least_days in ((weekday, 3), (time_of_day, 3), (np.arange(len(starts)), 4)):
        size = int(grouping.max()) + 1
        still_open = ~closed[slots[1]]
        with_rows = _days_per_group(grouping[slots[0]], present, size)
        without = _days_per_group(grouping[slots[1]][still_open], absent[still_open], size)
        rare = with_rows <= 0.1 * without
        chance = without[~rare].sum() / max((with_rows + without)[~rare].sum(), 1)
        is_closed = rare & (without >= least_days) & (chance**without * size < 0.01)
        if grouping is weekday and not with_rows[5:].any():
            is_closed[5:] |= (without[5:] >= 2).all()  # weekends need less evidence
        closed |= is_closed[grouping]
    return np.flatnonzero(closed).tolist() if np.mean(closed[slots[0]]) < 0.5 else []


def _days_per_group(groups: Integers, times: Integers, size: int) -> Integers:
    return np.bincount(np.unique(times // DAY * size + groups) % size, minlength=size)


def _days_off(present: Integers, absent: Integers) -> Integers:
    """Open days without any row, in runs short enough to be holidays."""
    working = np.unique(present // DAY)
    empty = np.setdiff1d(absent // DAY, working)
    run = np.searchsorted(working, empty)
    return empty[np.bincount(run)[run] <= _LONGEST_HOLIDAY]


def _between(
    times: NDArray[Any], step: Any, index: pd.Index, longest: float = np.inf
) -> NDArray[Any]:
    """The steps that fit into each delta. Counting delta by delta tolerates jitter and shifts."""
    counts = np.maximum(np.rint(np.diff(times) / step).astype(np.int64) - 1, 0)
    counts[np.diff(times) > longest] = 0
    if counts.sum() > 4 * limits.MAX_ROWS:  # closed hours are still among them
        widest = int(counts.argmax())
        raise ValueError(
            f"the gap from {index[widest]} to {index[widest + 1]} and others leave "
            f"{counts.sum():,} rows absent; the limit is {limits.MAX_ROWS:,} rows"
        )
    position = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    return np.repeat(times[:-1], counts) + position * step


def _check_times(index: pd.Index, step: int, name: str, slack: float = UNEVEN) -> None:
    if not isinstance(index, pd.DatetimeIndex):
        raise ValueError(f"{name} needs a DatetimeIndex, since the model was fitted with one")
    deltas = np.diff(wall_clock(index))
    if not step or not (deltas > 0).any():
        return
    usual = usual_delta(deltas)
    # A few slow rows may only have lost the ones between them, unless they are all alike.
    is_plain = (
        len(deltas) >= 7 or (len(deltas) >= 2 and usual < step) or np.sum(deltas == usual) >= 3
    )
    if is_plain and not step / slack < usual < step * slack:
        raise ValueError(
            f"{name} has a row every {pd.Timedelta(usual)}, but the model was fitted on one every "
            f"{pd.Timedelta(step)}; put it on that step with read_table's freq= (--freq)"
        )


def _as_dates(days: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((days * DAY).view("M8[ns]"))


def _from_utc(times: Integers, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.view("M8[ns]"), tz="UTC").tz_convert(like.tz).as_unit(like.unit)
