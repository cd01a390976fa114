"""Dividing the rows between training and validation."""

import hashlib
import time
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import require_numbers
from ...data.calendars import Calendar
from ...data.grid import in_zone_of, placed, without_loose_end
from ...data.spacing import Grid
from .fitted import Fitted
from .seen import row_hashes

DEFAULT_VALIDATION_SHARE = 0.1


@dataclass
class Rows:
    """Training targets lie before `training_end`; validation targets from there on."""

    table: pd.DataFrame
    training_end: int
    is_validation_given: bool = False
    # Validation rows that do not continue the table, and bring their own history.
    separate: pd.DataFrame | None = None
    covariates: dict[str, pd.DataFrame] = field(default_factory=dict)  # by kind

    def digest(self) -> str:
        """Of the values and their division. In float32, since text may lose the last digits."""
        found = hashlib.sha256(str(self.training_end).encode())
        beside = (frame.reindex(self.table.index) for frame in self.covariates.values())
        for table in (self.table, self.separate, *beside):
            found.update(b"" if table is None else row_hashes(table).tobytes())
        return found.hexdigest()


def divide(
    table: pd.DataFrame,
    validation: Any,
    calendar: Calendar,
    input_len: int,
    horizon: int,
    grid: Grid | None = None,
) -> Rows:
    """`validation` is None, a share of the table, or rows of its own."""
    table = calendar.completed(table, "frame")
    if len(table) < input_len + horizon:
        raise ValueError(
            f"frame has {len(table)} rows, but one window needs input_len + horizon = "
            f"{input_len + horizon}"
        )
    if validation is None:
        return _hold_out(table, None, input_len, horizon)
    if isinstance(validation, Real):
        require_numbers(validation=validation, most=1)
        return _hold_out(table, float(validation), input_len, horizon)
    return _with_validation(table, validation, calendar, grid)


def as_before(
    table: pd.DataFrame,
    validation: Any,
    fitted: Fitted,
    covariates: dict[str, pd.DataFrame] | None = None,
) -> Rows:
    """The division of an interrupted run; rows that have arrived since are left out."""
    rows = Rows(table[table.index <= fitted.recent.index[-1]], fitted.training_rows)
    held = len(rows.table) - rows.training_end
    if isinstance(validation, Real):
        if abs(held - float(validation) * len(rows.table)) > max(fitted.horizon, 1):
            raise ValueError(
                f"resume keeps the division of the rows, so validation cannot be {validation}"
            )
    elif validation is not None:
        table = rows.table.iloc[: rows.training_end]
        rows = _with_validation(table, validation, fitted.calendar, fitted.grid)
    known, rows.covariates = fitted.recent.to_numpy(), covariates or {}
    if fitted.digest is not None:
        is_same = rows.digest() == fitted.digest
    else:
        is_same = np.array_equal(rows.table.iloc[-len(known) :], known, equal_nan=True)
        is_same &= np.array_equal(rows.table.iloc[:1], fitted.first_row[None], equal_nan=True)
    if not is_same:
        raise ValueError(
            "resume needs the rows that the training began with; update takes new ones"
        )
    return rows


def continued(table: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    """The last rows that the model has seen, followed by the table's new ones if it has any."""
    recent = in_zone_of(fitted.recent, table.index, "the model's last rows")
    if isinstance(table.index, pd.DatetimeIndex):
        # Release 0.1.0 may have saved blank rows, and a row may have been completed since.
        recent = without_loose_end(recent, 1, "frame")
        recent = recent.fillna(table.reindex(recent.index))
        new = table[table.index > recent.index[-1]]
    else:
        new = table.iloc[fitted.rows_seen(table) :]
        if len(new) and new.index[0] <= recent.index[-1]:  # numbered afresh
            new = new.set_axis(fitted.calendar.following(recent.index, len(new)))
    if new.isna().all(axis=None):
        return recent
    rows = pd.concat([recent, new]).rename_axis(recent.index.names)
    # After an outage, the first new rows lie far past the others too, but not in the future.
    is_past = new.index.dtype.kind == "M" and new.index[-1].timestamp() < time.time() + 86_400
    is_alone = (
        new.index.dtype.kind == "M"
        and len(new) < fitted.window
        and new.index[-1] - new.index[0] < new.index[0] - recent.index[-1]
    )
    rows = without_loose_end(rows, 1 if is_past and is_alone else fitted.window, "frame")
    return fitted.calendar.with_absent_rows(rows)


def _hold_out(table: pd.DataFrame, share: float | None, input_len: int, horizon: int) -> Rows:
    """Validates on the table's last rows; by default only if it can spare them."""
    wanted = DEFAULT_VALIDATION_SHARE if share is None else share
    held = max(round(wanted * len(table)), horizon) if wanted > 0 else 0
    if share is None and held > 0:
        # A series that starts late would otherwise have no row to be learned from.
        seen = table.notna()
        latest_start = seen.to_numpy().argmax(0).max()
        if latest_start >= len(table) - held:
            held = 0
    if len(table) - held < input_len + horizon:
        if share is not None:
            raise ValueError(f"validation={share} leaves too few of {len(table)} rows for training")
        held = 0
    return Rows(table, len(table) - held)


def _with_validation(
    table: pd.DataFrame, validation: Any, calendar: Calendar, grid: Grid | None
) -> Rows:
    """Rows that follow the table may reach back into it for their history."""
    validation = placed(validation, table, calendar, "validation", grid)
    validation = calendar.completed(without_loose_end(validation, 1, "validation"), "validation")
    later = validation[validation.index > table.index[-1]]
    overlap = validation.iloc[: len(validation) - len(later)]
    if len(later) and np.allclose(overlap, table.reindex(overlap.index), equal_nan=True):
        return Rows(calendar.completed(pd.concat([table, later]), "validation"), len(table), True)
    return Rows(table, len(table), True, validation)
