"""Simple forecasts from a long history, which take a share in the model's.

The model reads a few rows. A linear map reads a few cycles, and each rolling median the same time
in several earlier cycles. A small network corrects the medians by how the last rows have departed
from them. csrc/forecast/blend.cpp computes all these, and training/blending.py fits them.
"""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from ..records import Record, Tensors
from .seasonal_medians import Season

_MOST_ROWS, _MOST_CELLS = 8192, 2**20  # of one history
_MOST_LINEAR_ROWS, _MOST_DEPARTURES = 512, 168
# Of the shortest cycle, such as the day, and of the next, such as the week.
_CYCLES_IN_MEDIANS = [(3, 14), (3, 8)]


@dataclass
class Blend:
    input_len: int  # the model's own rows
    linear: Tensor  # [rows, horizon]
    lags: list[Tensor]  # [cycles, horizon] for each median: how far back its rows lie, from 1
    # The last median's lags for the last rows, and once it is trained its weights. Empty without.
    small_network: Tensors
    shares: Tensor  # [horizon, the map, each median, the network]; the model has the rest

    @classmethod
    def planned(
        cls, training: pd.DataFrame, season: Season, input_len: int, horizon: int
    ) -> "Blend | None":
        """Without any share yet. None if the table has no more history to give."""
        most = min(len(training) // 2, _MOST_ROWS, _MOST_CELLS // training.shape[1])
        cycles = [rows for rows in _cycles(training.index, season) if 1 < rows <= most // 2][:2]
        medians = {
            (cycle, min(count, most // cycle))
            for cycle, counts in zip(cycles, _CYCLES_IN_MEDIANS, strict=False)
            for count in counts
        }
        steps = torch.arange(horizon)
        lags = [
            cycle * torch.arange(1, count + 1)[:, None] - steps % cycle
            for cycle, count in sorted(medians)
        ]
        rows = min(3 * max([horizon, *cycles]), most, _MOST_LINEAR_ROWS)
        linear, shares = (
            torch.zeros(shape, dtype=torch.float32)
            for shape in ((rows, horizon), (horizon, 1 + len(lags)))
        )
        small_network = {}
        if medians:
            cycle, count = max(medians)
            last_rows = torch.arange(min(cycle, _MOST_DEPARTURES), 0, -1)
            small_network["past_lags"] = cycle * torch.arange(count)[:, None] + last_rows
        found = cls(input_len, linear, lags, small_network, shares)
        return found if found.history_len > input_len else None

    @property
    def history_len(self) -> int:
        return max([len(self.linear), *(int(each.max()) for each in self.lags)])

    def tensors(self) -> Tensors:
        lags = {f"lags_{number}": each for number, each in enumerate(self.lags)}
        return {"linear": self.linear, "shares": self.shares, **lags, **self.small_network}

    def save(self, record: Record) -> None:
        record.groups["blend"] = self.tensors()

    @classmethod
    def load(cls, record: Record, input_len: int) -> "Blend | None":
        if not (found := dict(record.groups.get("blend", {}))):
            return None
        count = sum(name.startswith("lags_") for name in found)
        lags = [found.pop(f"lags_{number}") for number in range(count)]
        linear, shares = found.pop("linear"), found.pop("shares")
        return cls(input_len, linear, lags, found, shares)

    def described(self) -> str:
        linear, *others = self.shares.mean(0).tolist()
        medians, small = sum(others[: len(self.lags)]), sum(others[len(self.lags) :])
        own = max(1 - linear - medians - small, 0)
        return (
            f"History: {self.history_len:,} rows; shares: model {own:.0%}, "
            f"linear map {linear:.0%}, rolling medians {medians:.0%}, small network {small:.0%}"
        )


def _cycles(index: pd.Index, season: Season) -> list[int]:
    """The rows of a day, a week and a year, or else of the cycle that the values show."""
    if not isinstance(index, pd.DatetimeIndex):
        return [season.rows]
    times = index.tz_localize(None)
    whole = (times.to_period(unit).value_counts().sort_index().iloc[1:-1] for unit in "DWY")
    return [int(counts.median()) for counts in whole if len(counts)]
