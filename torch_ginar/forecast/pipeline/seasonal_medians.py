"""The table's natural season, for the seasonal baseline."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..records import Record
from .autocorrelation import estimate_cycle

_LONGEST = 2016  # rows; a week of five-minute steps


@dataclass
class Season:
    """A day, a week or a year, whichever is the first to hold several rows."""

    unit: str
    rows: int
    phases: Tensor  # [P], sorted
    medians: Tensor  # [P, N], of the training rows
    lows: Tensor | None = None  # and their usual range, from the 10% to the 90% quantile
    highs: Tensor | None = None

    @classmethod
    def fit(cls, table: pd.DataFrame) -> "Season":
        unit, rows = "rows", 1
        if isinstance(table.index, pd.DatetimeIndex):
            times = table.index.tz_localize(None)
            for unit in ("D", "W", "Y"):
                rows = int(times.to_period(unit).value_counts().median())
                if rows > 1:
                    break
        else:
            rows = estimate_cycle(table.to_numpy(), _LONGEST)
        groups = table.groupby(_phases(table.index, unit, rows).numpy())
        parts = groups.median(), groups.quantile(0.1), groups.quantile(0.9)
        phases = torch.tensor(parts[0].index.to_numpy())
        return cls(unit, rows, phases, *(torch.tensor(part.to_numpy()) for part in parts))

    def save(self, record: Record) -> None:
        record.add("season", self, "unit", "rows")

    @classmethod
    def load(cls, record: Record) -> "Season":
        return cls(**record.fields_of("season"))

    def usual(self, index: pd.Index) -> Tensor:
        """[len(index), N]: the training median at each row's phase, or the next one seen."""
        return self.medians[self.positions(index)]

    def positions(self, index: pd.Index) -> Tensor:
        found = torch.searchsorted(self.phases, _phases(index, self.unit, self.rows))
        return found.clamp_max(len(self.phases) - 1)


def _phases(index: pd.Index, unit: str, rows: int) -> Tensor:
    if not isinstance(index, pd.DatetimeIndex):
        return torch.tensor(np.asarray(index, dtype=np.int64) % rows)
    phases = {"D": index.hour * 60 + index.minute, "W": index.day_of_week, "Y": index.month}[unit]
    return torch.tensor(np.asarray(phases, dtype=np.int64))
