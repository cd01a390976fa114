"""The end of a table, which is all that a forecast reads."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._native import operators
from ..data.calendars import Calendar
from ..data.frames import Table, positions_of, with_columns
from ..data.grid import far_end, in_zone_of, index_in_zone_of, is_off_steps, warn_of_strays
from ..data.messages import warn
from ..data.names import listed
from ..data.spacing import needed_grid
from .pipeline.scaling import Scaling
from .training.fitted import Fitted


@dataclass(frozen=True)
class History:
    """Checked once; the Forecaster's methods and the plots take it as it is."""

    table: pd.DataFrame  # with the model's columns, and no row absent
    without_markers: pd.DataFrame
    calendar: Calendar
    earlier: Tensor  # [N]: each variable's last value before it, where that is known
    earlier_age: Tensor  # [N]: the rows between that value and the table's first
    covariates: dict[str, pd.DataFrame] = field(default_factory=dict)  # by kind

    @classmethod
    def read(cls, table: Table, fitted: Fitted, rows: int) -> "History":
        """The last `rows` rows. Those that the model has saved complete a shorter table."""
        positions = positions_of(fitted.columns, table.columns, table.name)
        index, grid = index_in_zone_of(table.index, fitted.recent.index, table.name), fitted.grid
        index = index[: len(index) - _misdated(index, fitted, table.name)]
        if grid is None and is_off_steps(index[-rows - 2 :], fitted.calendar):
            grid = needed_grid(table.read(slice(len(index))).set_axis(index), table.name)
        on_grid = index
        if grid is not None and isinstance(index, pd.DatetimeIndex):
            on_grid = grid.rows_of(index)
        distinct = on_grid if on_grid is index else on_grid.unique()
        fitted.calendar.check_spacing(distinct, table.name)
        first = int(on_grid.searchsorted(distinct[-_rows_in_reach(distinct, fitted, rows)]))
        tail = with_columns(table.read(slice(first, len(index))), positions, fitted.columns)
        tail = tail.set_axis(index[first:])
        calendar = _calendar_for(distinct, fitted)
        tail = calendar.with_absent_rows(tail if grid is None else grid.applied(tail))
        scaling = fitted.network.scaling if fitted.network.drops_outliers else None
        whole = _completed(tail, fitted, rows)
        clean = _without_markers(whole, scaling)
        # A random walk is forecast from its last value, however old that is.
        is_walk = fitted.network.scaling.is_walk.numpy()
        silent = is_walk & (positions >= 0) & np.isnan(clean.to_numpy()[-len(tail) :]).all(0)
        found = np.full((2, len(positions)), np.nan)
        found[:, silent] = table.last_values(
            positions[silent],
            first,
            lambda block, chosen: _without_markers(
                block, scaling and scaling.of(np.flatnonzero(silent)[chosen])
            ),
        )
        earlier = torch.from_numpy(found[0])
        age = torch.from_numpy((first - 1 - found[1]) * len(distinct) / len(index)).nan_to_num(0)
        # Only a random walk that is silent in all of this table needs the model's own rows.
        if (silent | (is_walk & (positions < 0))).any():
            age = age.where(~earlier.isnan(), _rows_since_saved(fitted, whole))
            earlier = earlier.where(~earlier.isnan(), fitted.last_values_at(tail))
        return cls(whole, clean, calendar, earlier, age.clamp_min(0))

    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its rows, and each variable's last value and its age in rows."""
        values = torch.from_numpy(self.without_markers.to_numpy().copy())[None]
        age = operators._rows_since_observed(values)
        age = age + self.earlier_age.where(age == len(self.table), 0)
        return values, operators._last_observed(values, self.earlier), age

    def warn_of_faults(self, fitted: Fitted, values: Tensor, latest: Tensor) -> None:
        """Of whatever makes a forecast from these last `values` less than it seems."""
        scaling, rows = fitted.network.scaling, values.shape[1]
        is_missing = np.isnan(values[0].numpy())
        fitted.warn_of_outliers(self.table.iloc[-rows:], "history")
        if blank := int(is_missing.all(1)[::-1].cumprod().sum()):
            warn(
                f"history has no value {'in the last window, ' * (blank == rows)}from "
                f"{self.table.index[-blank]} on; the forecast starts after those {blank} "
                "empty rows"
            )
        is_stale = scaling.is_walk.numpy() & (scaling.spread.numpy() > 0) & is_missing.all(0)
        is_lost = np.isnan(latest.numpy()[0, 0])
        for chosen, outcome in (
            (is_stale & ~is_lost, "forecast from an older value, and may have ended"),
            (is_stale & is_lost, "no earlier value is known, so forecast as NaN"),
        ):
            if chosen.any():
                names = listed(fitted.columns[chosen], 20)
                warn(f"no value in the last {rows} rows for {names}: {outcome}")


def _rows_in_reach(index: pd.Index, fitted: Fitted, rows: int) -> int:
    """Of the last `rows`, without those behind a gap that a blend would not read across."""
    saved = fitted.recent.index
    if fitted.network.has_long_history and isinstance(index, pd.DatetimeIndex):
        reach = 2 * rows * (saved[-1] - saved[0]) / len(saved)
        near = len(index) - int(index.searchsorted(index[-1] - reach))
        rows = min(rows, max(near, fitted.input_len))
    return min(rows, len(index))


def _misdated(index: pd.Index, fitted: Fitted, name: str) -> int:
    """1 if the last row lies far past the others, with no second row to confirm its date."""
    if (
        far_end(index[-1000:], fitted.window, 1)
        and len(fitted.calendar.absent(index[-2:])) >= fitted.window
    ):
        warn_of_strays(index[-1:], index[-2], name)
        return 1
    return 0


def _calendar_for(index: pd.Index, fitted: Fitted) -> Calendar:
    """As the rows so far show it, the model's own last ones included."""
    if not getattr(fitted.calendar, "closed", None):
        return fitted.calendar
    saved = index_in_zone_of(fitted.recent.dropna(how="all").index, index, "the model's last rows")
    return fitted.calendar.overruled_by(saved[saved < index[0]].append(index))


def _without_markers(table: pd.DataFrame, scaling: Scaling | None) -> pd.DataFrame:
    if scaling is None:
        return table
    values = scaling.without_markers(torch.tensor(table.to_numpy())[None])
    return pd.DataFrame(values[0].numpy(), table.index, table.columns)


def _completed(tail: pd.DataFrame, fitted: Fitted, rows: int) -> pd.DataFrame:
    """With the saved rows before it, if they reach into the rows that are wanted."""
    if len(tail) >= rows:
        return tail
    saved = in_zone_of(fitted.recent, tail.index, "the model's last rows")
    if not isinstance(tail.index, pd.DatetimeIndex) and tail.index[0] <= saved.index[-1]:
        # Numbered afresh: only rows that the model knows show where it belongs.
        known = fitted.seen.rows_recognised(tail)
        if not known or fitted.seen.rows_after(tail.iloc[:known]) or known > len(saved):
            return tail
        first = saved.index[-known:]
        tail = tail.set_axis(first.append(fitted.calendar.following(first, len(tail) - known)))
    saved = saved[saved.index < tail.index[0]]
    if saved.empty or fitted.calendar.following(saved.index, rows - len(tail))[-1] < tail.index[0]:
        return tail
    both = pd.concat([saved, tail]).rename_axis(tail.index.names)
    return fitted.calendar.with_absent_rows(both).iloc[-rows:]


def _rows_since_saved(fitted: Fitted, table: pd.DataFrame) -> Tensor:
    """About how many rows lie between each variable's last saved value and the table's first."""
    saved = fitted.recent
    silent = saved.isna().to_numpy()[::-1].cumprod(0).sum(0)
    between = 0.0
    if isinstance(saved.index, pd.DatetimeIndex):
        step = (saved.index[-1] - saved.index[0]) / (len(saved) - 1)
        between = (table.index[0] - saved.index[-1]) / step - 1
    return torch.tensor(silent + between)
