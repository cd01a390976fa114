"""When a table's rows are due: which absent rows are missing data, and which times come next."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..tables import limits
from .holidays import is_holiday, learn_holidays

Integers = NDArray[np.int64]

MINUTE = 60 * 10**9
DAY = 1440 * MINUTE
WEEK = 7 * DAY
_MONDAY = 4 * DAY  # the first one after the epoch
_LONGEST_HOLIDAY = 4  # working days; a longer absence is missing data


class Calendar(ABC):
    @abstractmethod
    def absent(self, index: Any) -> pd.Index:
        """The rows that were due between the first and the last of `index`, and are not in it."""

    @abstractmethod
    def following(self, index: Any, count: int) -> pd.Index:
        """The next `count` rows after `index`."""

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

    def as_record(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}  # type: ignore[call-overload]


@dataclass
class Counter(Calendar):
    """Rows numbered at a constant step."""

    step: float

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

    @staticmethod
    def numbers(index: pd.DatetimeIndex) -> Integers:
        return np.asarray(index.year * 12 + index.month - 1, dtype=np.int64)

    def absent(self, index: Any) -> pd.Index:
        return self._times(_between(self.numbers(index), self.months, index), index)

    def following(self, index: Any, count: int) -> pd.Index:
        return self._times(self.numbers(index)[-1] + self.months * np.arange(1, count + 1), index)

    def _times(self, numbers: Integers, like: pd.DatetimeIndex) -> pd.Index:
        starts = pd.DatetimeIndex((numbers - 1970 * 12).astype("M8[M]").astype("M8[ns]"))
        if self.anchor is None:
            days = starts + pd.to_timedelta(np.minimum(self.day, starts.days_in_month) - 1, "D")
        else:
            offset = pd.tseries.frequencies.to_offset(self.anchor)
            days = pd.DatetimeIndex([offset.rollforward(start) for start in starts])
        return _localised(_wall(days) + _wall(like)[-1] % DAY, like)

    def check_spacing(self, index: pd.Index, name: str) -> None:
        _check_times(index, self.months * 30 * DAY, name)


@dataclass
class Clock(Calendar):
    """Rows a fixed time apart, except in the parts of the week that are closed."""

    step: int  # nanoseconds
    closed: list[int] = field(default_factory=list)  # slots of the week, from Monday 00:00
    holidays: list[str] = field(default_factory=list)

    def slots(self, wall: Integers) -> Integers:
        return (wall - _MONDAY) % WEEK // self.slot_length

    @property
    def slot_length(self) -> int:
        return min(max(self.step, MINUTE), DAY)

    def absent(self, index: Any) -> pd.Index:
        if self._runs_through_clock_changes(index):
            return _from_utc(_between(index.as_unit("ns").asi8, self.step, index), index)
        wall = _wall(index)
        due = self.open_times(_between(wall, self.step, index))
        if self.closed:
            due = due[~np.isin(due // DAY, _days_off(wall, due))]
        return _localised(due, index).difference(index)

    def following(self, index: Any, count: int) -> pd.Index:
        steps = self.step * np.arange(1, count + 1)
        if self._runs_through_clock_changes(index):
            return _from_utc(index[-1].as_unit("ns").value + steps, index)
        found: Integers = np.empty(0, np.int64)
        last = _wall(index[-1:])[0]
        stride = max(count, min(WEEK // self.step + 1, 10**6)) if self.closed else count
        while len(found) < count:
            candidates = last + self.step * np.arange(1, stride + 1)
            last = candidates[-1]
            due = self.open_times(candidates)
            if self.holidays and len(due):
                days, position = np.unique(due // DAY, return_inverse=True)
                due = due[~np.array(is_holiday(_as_dates(days), self.holidays))[position]]
            found = np.concatenate([found, due])
        return _localised(found[:count], index)

    def open_times(self, wall: Integers) -> Integers:
        return wall[~np.isin(self.slots(wall), self.closed)]

    def _runs_through_clock_changes(self, index: pd.DatetimeIndex) -> bool:
        return index.tz is not None and self.step < DAY and not self.closed

    def check_spacing(self, index: pd.Index, name: str) -> None:
        _check_times(index, self.step, name)


def infer_calendar(index: pd.Index) -> Calendar:
    if not isinstance(index, pd.DatetimeIndex):
        return Counter(_usual_gap(index.to_numpy()))
    wall = _wall(index)
    step = int(_usual_gap(wall))
    if step >= 28 * DAY + (len(set(np.diff(wall))) == 1):  # every four weeks is not monthly
        return _infer_months(index)
    calendar = Clock(step)
    if step < WEEK:
        absent = _between(wall, step, index)
        calendar.closed = _closed_slots(calendar, wall, absent)
        days_off = _days_off(wall, calendar.open_times(absent))
        if calendar.closed and len(days_off):
            calendar.holidays = learn_holidays(
                _as_dates(np.unique(wall // DAY)), _as_dates(days_off)
            )
    return calendar


def calendar_from_record(record: dict[str, Any]) -> Calendar:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (Counter, Months, Clock)}
    return kinds[record["kind"]](**{key: record[key] for key in record if key != "kind"})


def _infer_months(index: pd.DatetimeIndex) -> Calendar:
    months = max(int(_usual_gap(Months.numbers(index))), 1)
    usual_day = int(np.bincount(index.day).argmax())
    days = index.tz_localize(None).normalize()
    shares: dict[str | None, float] = {None: float(np.mean(index.day == usual_day))}
    for anchor in ("ME", "BME", "BMS"):
        offset = pd.tseries.frequencies.to_offset(anchor)
        shares[anchor] = float(np.mean([offset.is_on_offset(day) for day in days]))
    best = max(shares, key=lambda anchor: shares[anchor])
    if shares[best] < 0.8:
        return Clock(int(_usual_gap(_wall(index))))
    return Months(months, usual_day, best)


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
            is_closed[5:] |= without[5:].all()  # one empty weekend is evidence enough
        closed |= is_closed[grouping]
    return np.flatnonzero(closed).tolist()


def _days_per_group(groups: Integers, times: Integers, size: int) -> Integers:
    return np.bincount(np.unique(times // DAY * size + groups) % size, minlength=size)


def _days_off(present: Integers, absent: Integers) -> Integers:
    """Open days without any row, in runs short enough to be holidays."""
    working = np.unique(present // DAY)
    empty = np.setdiff1d(absent // DAY, working)
    run = np.searchsorted(working, empty)
    return empty[np.bincount(run)[run] <= _LONGEST_HOLIDAY]


def _usual_gap(times: NDArray[Any]) -> Any:
    gaps = np.diff(times)
    gaps = gaps[gaps > 0]
    if len(gaps) == 0:
        return 1
    values, counts = np.unique(gaps, return_counts=True)
    if counts.max() >= 0.3 * len(gaps):
        return values[counts.argmax()].item()
    return np.sort(gaps)[len(gaps) // 2].item()


def _between(times: NDArray[Any], step: Any, index: pd.Index) -> NDArray[Any]:
    """The steps that fit into each gap. Counting gap by gap tolerates jitter and shifts."""
    counts = np.maximum(np.rint(np.diff(times) / step).astype(np.int64) - 1, 0)
    if counts.sum() > 4 * limits.MAX_ROWS:  # closed hours are still among them
        widest = int(counts.argmax())
        raise ValueError(
            f"the gap from {index[widest]} to {index[widest + 1]} and others leave "
            f"{counts.sum():,} rows absent; the limit is {limits.MAX_ROWS:,} rows"
        )
    position = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    return np.repeat(times[:-1], counts) + position * step


def _check_times(index: pd.Index, step: int, name: str) -> None:
    if not isinstance(index, pd.DatetimeIndex):
        raise ValueError(f"{name} needs a DatetimeIndex, since the model was fitted with one")
    usual = _usual_gap(_wall(index))
    if len(index) >= 8 and not step / 1.5 < usual < step * 1.5:
        raise ValueError(
            f"{name} has a row every {pd.Timedelta(usual)}, but the model was fitted on one every "
            f"{pd.Timedelta(step)}; resample it"
        )


def _wall(index: pd.DatetimeIndex) -> Integers:
    """Local clock time in nanoseconds."""
    return index.tz_localize(None).as_unit("ns").to_numpy().view(np.int64)


def _as_dates(days: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((days * DAY).view("M8[ns]"))


def _localised(wall: Integers, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(wall.view("M8[ns]")).as_unit(like.unit)
    return times.tz_localize(like.tz, np.ones(len(times), bool), "shift_forward")


def _from_utc(times: Integers, like: pd.DatetimeIndex) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.view("M8[ns]"), tz="UTC").tz_convert(like.tz).as_unit(like.unit)
