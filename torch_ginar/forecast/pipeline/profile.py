"""Each variable's usual value at each time of the week, in the model's units."""

from dataclasses import dataclass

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
_LEAST_DAYS = 10  # from fewer, a model learns the profile's noise and not its shape
_LEAST_GAIN = 0.1  # over the variable's one median, in absolute error
# Shares of the medians of all days, of weekdays and weekends apart, and of each day of the week.
_BLENDS = [(1, 0, 0), (0.5, 0.5, 0), (0, 1, 0), (0, 0.5, 0.5), (0, 0, 1)]


@dataclass
class Profile:
    medians: Tensor  # [slots of the week, N], from Monday 00:00; 0 for a random walk
    slot: int  # seconds
    blend: int

    @classmethod
    def fit(
        cls, table: pd.DataFrame, training_end: int, scaling: Scaling, wanted: bool | None
    ) -> "Profile | None":
        """The rows from `training_end` on choose the blend, and unless `wanted`, whether any."""
        if wanted is False:
            return None
        times = wall_seconds(table.index).numpy()
        step = int(np.median(np.diff(times)))
        if not isinstance(table.index, pd.DatetimeIndex) or step > _DAY:
            if wanted:
                raise ValueError("profile needs rows with times, at least one a day")
            return None
        if not wanted and len(np.unique(times[:training_end] // _DAY)) < _LEAST_DAYS:
            return None
        slot = next(s for s in range(max(step, _SHORTEST_SLOT), _DAY + 1) if _DAY % s == 0)
        values, slots = _levels(table, scaling), _slots(times, slot)
        by_slot, left_out = _medians(values[:training_end], slots[:training_end], slot)
        held_out = values[training_end:]
        guesses = [medians[slots[training_end:]] for medians in by_slot]
        if np.isnan(held_out).all():
            held_out, guesses = values[:training_end], left_out
        errors = [np.nansum(np.abs(_blended(guesses, i) - held_out)) for i in range(len(_BLENDS))]
        flat = pd.DataFrame(values[:training_end]).median().to_numpy()
        if not wanted and not min(errors) < (1 - _LEAST_GAIN) * np.nansum(np.abs(flat - held_out)):
            return None
        blend = int(np.argmin(errors))
        return cls(torch.from_numpy(_blended(by_slot, blend)), slot, blend)

    def save(self, record: Record) -> None:
        record.add("profile", self, "slot", "blend")

    @classmethod
    def load(cls, record: Record) -> "Profile | None":
        return cls(**fields) if (fields := record.fields_of("profile")) else None

    def at(self, index: pd.Index) -> Tensor:
        """[rows, N]"""
        return self.medians[_slots(wall_seconds(index).numpy(), self.slot)]

    def without_own_rows(self, training: pd.DataFrame, scaling: Scaling) -> Tensor:
        """[rows, N]. A model would trust too much a profile that holds the value to forecast."""
        slots = _slots(wall_seconds(training.index).numpy(), self.slot)
        left_out = _medians(_levels(training, scaling), slots, self.slot)[1]
        return torch.from_numpy(_blended(left_out, self.blend))


def _levels(table: pd.DataFrame, scaling: Scaling) -> NDArray[np.float32]:
    spread = scaling.spread.where(~scaling.is_walk, torch.nan)
    with np.errstate(over="ignore"):
        levels = (table.to_numpy() - scaling.mean.numpy()) / spread.numpy()
    return levels.clip(-1e3, 1e3).astype(np.float32)


def _slots(times: NDArray[np.int64], slot: int) -> NDArray[np.int64]:
    return (times + 3 * _DAY) % (7 * _DAY) // slot  # 1970 began on a Thursday


def _blended(kinds: list[Floats], blend: int) -> NDArray[np.float32]:
    shares = zip(_BLENDS[blend], kinds, strict=True)
    return np.asarray(sum(share * kind for share, kind in shares if share), np.float32)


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
        by_slot.append(by_slot[-1].copy())
        left_out.append(left_out[-1].copy())
        for group, rows in pd.Series(slots).groupby(groups[slots]).indices.items():
            of_all, of_others = _median_of_others(values[rows])
            for found, places, own in (
                (by_slot, groups == group, of_all),
                (left_out, rows, of_others),
            ):
                found[-1][places] = np.where(np.isnan(own), found[-1][places], own)
    return by_slot[1:], left_out[1:]  # type: ignore[return-value]


def _median_of_others(values: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """[rows, N] -> the median [1, N], and [rows, N] each row's without itself."""
    order = values.argsort(0)
    ordered = np.vstack([np.take_along_axis(values, order, 0), np.full_like(values[:1], np.nan)])
    is_seen = ~np.isnan(values)

    def median(count: NDArray[np.int64], skipped: NDArray[np.int64] | int) -> Floats:
        middles = ((count - 1) // 2, count // 2)
        picked = [np.take_along_axis(ordered, k + (k >= skipped), 0) for k in middles]
        return (picked[0] + picked[1]) / 2

    count = is_seen.sum(0, keepdims=True)
    return median(count, len(values)), median(count - is_seen, order.argsort(0))
