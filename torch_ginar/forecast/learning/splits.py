"""Dividing the rows between training and validation."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import require_numbers
from ..time.calendars import Calendar
from ..time.grid import conformed
from ..time.grid import in_zone_of as in_zone_of  # release 0.1.0 had it here
from .fitted import Fitted

DEFAULT_VALIDATION_SHARE = 0.1


@dataclass
class Rows:
    """Training targets lie before `training_end`; validation targets from there on."""

    table: pd.DataFrame
    training_end: int
    is_validation_given: bool = False
    # Validation rows that do not continue the table, and bring their own history.
    separate: pd.DataFrame | None = None


def divide(
    table: pd.DataFrame, validation: Any, calendar: Calendar, input_len: int, horizon: int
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
    return _with_validation(table, validation, calendar)


def as_before(table: pd.DataFrame, validation: Any, fitted: Fitted) -> Rows:
    """The division of an interrupted run; rows that have arrived since are left out."""
    rows = Rows(table[table.index <= fitted.recent.index[-1]], fitted.training_rows)
    if validation is not None and not isinstance(validation, Real):
        rows = _with_validation(table, validation, fitted.calendar)
    known = fitted.recent.to_numpy()
    if not np.array_equal(rows.table.iloc[-len(known) :], known, equal_nan=True):
        raise ValueError(
            "resume needs the rows that the training began with; update takes new ones"
        )
    return rows


def continued(table: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    """The last rows that the model has seen, followed by the table's new ones."""
    new, recent = table.iloc[fitted.rows_seen(table) :], fitted.recent
    if new.isna().all(axis=None):
        raise ValueError(
            f"frame has no new value: the model has seen the rows up to {recent.index[-1]}"
        )
    if new.index[0] <= recent.index[-1]:  # numbered afresh
        new = new.set_axis(fitted.calendar.following(recent.index, len(new)))
    return fitted.calendar.completed(
        pd.concat([recent, new]).rename_axis(recent.index.names), "frame"
    )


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


def _with_validation(table: pd.DataFrame, validation: Any, calendar: Calendar) -> Rows:
    """Rows that follow the table may reach back into it for their history."""
    validation = conformed(validation, table, calendar, "validation")
    later = validation[validation.index > table.index[-1]]
    overlap = validation.iloc[: len(validation) - len(later)]
    if len(later) and (overlap.empty or overlap.equals(table.reindex(overlap.index))):
        return Rows(calendar.completed(pd.concat([table, later]), "validation"), len(table), True)
    return Rows(table, len(table), True, validation)
