"""The end of a table, which is all that a forecast reads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .learning.fitted import Fitted
from .pipeline.calendar_features import wall_seconds
from .pipeline.scaling import Scaling, last_observed
from .tables.frames import Table, positions_of, with_columns
from .time.grid import in_zone_of


@dataclass(frozen=True)
class History:
    """Checked once; the Forecaster's methods and the plots take it as it is."""

    table: pd.DataFrame  # with the model's columns, and no row absent
    earlier: Tensor  # [N]: the last values before it of the walks that fall silent in it

    @classmethod
    def read(cls, table: Table, fitted: Fitted, rows: int) -> "History":
        """The last `rows` rows, or all if there are fewer."""
        positions = positions_of(fitted.columns, table.columns, table.name)
        first = max(len(table.index) - rows, 0)
        tail = with_columns(table.read(slice(first, None)), positions, fitted.columns)
        tail = in_zone_of(tail, fitted.recent.index, table.name)
        fitted.calendar.check_spacing(table.index, table.name)
        # A walk is forecast from its last value, however old that is.
        scaling = fitted.network.scaling
        silent = scaling.is_walk.numpy() & (positions >= 0) & np.isnan(tail.to_numpy()).all(0)
        found = np.full(len(positions), np.nan)
        found[silent] = table.last_values(positions[silent], first)
        return cls(fitted.calendar.with_absent_rows(tail), torch.from_numpy(found))

    def window(self, rows: int, scaling: Scaling) -> tuple[Tensor, Tensor, Tensor]:
        """The pipeline's (history, times, latest) for the last `rows` rows."""
        if len(self.table) < rows:
            raise ValueError(f"history has {len(self.table)} rows, but input_len is {rows}")
        values = torch.tensor(self.table.to_numpy())[None]
        before = self.earlier.where(~self.earlier.isnan(), scaling.last)
        times = wall_seconds(self.table.index[-rows:])[None]
        return values[:, -rows:], times, last_observed(values, before)
