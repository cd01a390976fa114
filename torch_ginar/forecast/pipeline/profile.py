"""Each variable's usual value at each time of the week, in the model's units."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..records import Record
from .autocorrelation import Floats
from .calendar_features import wall_seconds
from .scaling import Scaling

_DAY = 86_400  # seconds
_SHORTEST_SLOT = 300
_LEAST_DAYS = 3
_LEAST_DAYS_FOR_MODEL = 10  # from fewer, a model learns the profile's noise and not its shape
_LEAST_GAIN = 0.1  # over the variable's one median, in absolute error
# Shares of the medians of all days, of weekdays and weekends apart, and of each day of the week.
_MIXES = [(1, 0, 0), (0.5, 0.5, 0), (0, 1, 0), (0, 0.5, 0.5), (0, 0, 1)]
_SMOOTHINGS, _MOST_SMOOTHING = [0, 1, 3, 6], 3600  # slots, and seconds


@dataclass
class Profile:
    medians: Tensor  # [slots of the week, N], from Monday 00:00; 0 for a random walk
    slot: int  # seconds
    mix: int  # its place in _MIXES
    smoothing: int = 0  # slots on each side that a median is averaged with
    is_for_blend: Tensor | None = None  # if this is there, the model does not get the profile

    @classmethod
    def fit(
        cls, table: pd.DataFrame, training_end: int, scaling: Scaling, wanted: bool | None
    ) -> "Profile | None":
        """The rows from `training_end` on choose its form, and unless `wanted`, who gets it."""
        if wanted is False:
            return None
        times = wall_seconds(table.index).numpy()
        step = int(np.median(np.diff(times)))
        if not isinstance(table.index, pd.DatetimeIndex) or step > _DAY:
            if wanted:
                raise ValueError("profile needs rows with times, at least one a day")
            return None
        days = len(np.unique(times[:training_end] // _DAY))
        may_blend = training_end < len(table)  # only held-out rows can give it a share
        least_days = _LEAST_DAYS if may_blend else _LEAST_DAYS_FOR_MODEL
        if not wanted and (days < least_days or not scaling.is_level.any()):
            return None
        slot = next(s for s in range(max(step, _SHORTEST_SLOT), _DAY + 1) if _DAY % s == 0)
        values, slots = _levels(table, scaling), _slots(times, slot)
        by_slot, left_out = _medians(values[:training_end], slots[:training_end], slot)
        held_out, held_slots = values[training_end:], slots[training_end:]
        guesses, widths = [medians[held_slots] for medians in by_slot], _SMOOTHINGS
        if np.isnan(held_out).all():
            held_out, guesses, widths = values[:training_end], left_out, _SMOOTHINGS[:1]
            held_slots = slots[:training_end]

        def error(guess: NDArray[np.float32]) -> float:
            return float(np.nansum(np.abs(guess - held_out)))

        errors = [error(_mixed(guesses, i)) for i in range(len(_MIXES))]
        mix = int(np.argmin(errors))
        times_of_day = np.arange(7 * _DAY // slot) % (_DAY // slot)
        is_open = np.isin(times_of_day, times_of_day[slots[:training_end]])
        smoothed = functools.partial(_smoothed, _mixed(by_slot, mix), is_open)
        width = min(
            (each for each in widths if each * slot <= _MOST_SMOOTHING),
            key=lambda each: error(smoothed(each)[held_slots]),
        )
        flat = pd.DataFrame(values[:training_end]).median().to_numpy()
        helps = days >= _LEAST_DAYS_FOR_MODEL and min(errors) < (1 - _LEAST_GAIN) * error(flat)
        found = cls(torch.from_numpy(smoothed(width)), slot, mix, width)
        if wanted or helps:
            return found
        return replace(found, is_for_blend=torch.tensor(True)) if may_blend else None

    def save(self, record: Record) -> None:
        record.add("profile", self, "slot", "mix", "smoothing")

    @classmethod
    def load(cls, record: Record) -> "Profile | None":
        fields = record.fields_of("profile")
        if "blend" in fields:  # its name before version 4
            fields["mix"] = fields.pop("blend")
        return cls(**fields) if fields else None

    def at(self, index: pd.Index) -> Tensor:
        """[rows, N]"""
        return self.medians[_slots(wall_seconds(index).numpy(), self.slot)]

    def relearn(self, table: pd.DataFrame, scaling: Scaling, columns: NDArray[np.bool_]) -> None:
        """These variables' medians by the time of day, from a few rows."""
        slots = _slots(wall_seconds(table.index).numpy(), self.slot)
        daily = _medians(_levels(table, scaling)[:, columns], slots, self.slot)[0][0]
        self.medians[:, torch.from_numpy(columns)] = torch.from_numpy(daily)

    def without_own_rows(self, training: pd.DataFrame, scaling: Scaling) -> Tensor:
        """[rows, N]. A model would trust too much a profile that holds the value to forecast."""
        slots = _slots(wall_seconds(training.index).numpy(), self.slot)
        left_out = _medians(_levels(training, scaling), slots, self.slot)[1]
        rows = np.ones(len(training), bool)
        return torch.from_numpy(_smoothed(_mixed(left_out, self.mix), rows, self.smoothing))


def _levels(table: pd.DataFrame, scaling: Scaling) -> NDArray[np.float32]:
    spread = scaling.spread.where(~scaling.is_walk, torch.nan)
    with np.errstate(over="ignore"):
        levels = (table.to_numpy() - scaling.mean.numpy()) / spread.numpy()
    return levels.clip(-1e3, 1e3).astype(np.float32)


def _slots(times: NDArray[np.int64], slot: int) -> NDArray[np.int64]:
    return (times + 3 * _DAY) % (7 * _DAY) // slot  # 1970 began on a Thursday


def _mixed(kinds: list[Floats], mix: int) -> NDArray[np.float32]:
    shares = zip(_MIXES[mix], kinds, strict=True)
    return np.asarray(sum(share * kind for share, kind in shares if share), np.float32)


def _smoothed(
    values: NDArray[np.float32], is_usable: NDArray[np.bool_], width: int
) -> NDArray[np.float32]:
    """A triangular mean over the usable rows within `width` of each; the ends join up."""
    if width == 0:
        return values
    weights = is_usable[:, None].astype(np.float32)
    sums, totals = (
        sum((width + 1 - abs(k)) * np.roll(each, k, 0) for k in range(-width, width + 1))
        for each in (values * weights, weights)
    )
    return np.asarray(sums / np.maximum(totals, 1), np.float32)


def _medians(
    values: NDArray[np.float32], slots: NDArray[np.int64], slot: int
) -> tuple[list[Floats], list[Floats]]:
    """For each kind: by slot of the week, and for each row from the other rows alone.

    Where a kind has no value, the coarser one before it stands in.
    """
    day, time = np.divmod(np.arange(7 * _DAY // slot), _DAY // slot)
    by_slot = [np.zeros((len(day), values.shape[1]), np.float32)]
    left_out = [np.zeros_like(values)]
    for days in (0 * day, day >= 5, day):
        groups = time + days * len(day)
        members, present = pd.factorize(groups[slots], sort=True)
        of_all, of_others = _medians_of_groups(values, members)
        places = pd.Index(present).get_indexer(pd.Index(groups))
        of_all = np.where(places[:, None] >= 0, of_all[places], np.nan)
        for found, own in ((by_slot, of_all), (left_out, of_others)):
            found.append(np.where(np.isnan(own), found[-1], own))
    return by_slot[1:], left_out[1:]  # type: ignore[return-value]


def _medians_of_groups(values: NDArray[np.float32], groups: NDArray[np.intp]) -> tuple[Any, Any]:
    """[groups, N]; and [rows, N], that of each row's group without the row itself."""
    places = pd.Series(groups).groupby(groups).cumcount().to_numpy()
    ordered = np.full((groups.max() + 1, places.max() + 2, values.shape[1]), np.nan, np.float32)
    ordered[groups, places] = values
    ordered.sort(1)
    count = (~np.isnan(ordered)).sum(1, keepdims=True)

    def at(rank: NDArray[np.intp]) -> NDArray[np.float32]:
        return np.take_along_axis(ordered, rank, 1)[:, 0]  # NaN at -1

    def among_others(rank: NDArray[np.intp]) -> NDArray[np.float32]:
        own = at(rank)[groups]
        return np.where(values > own, own, at(rank + 1)[groups])

    median = (at((count - 1) // 2) + at(count // 2)) / 2
    others = (among_others((count - 2) // 2) + among_others((count - 1) // 2)) / 2
    return median, np.where(np.isnan(values), median[groups], others)
