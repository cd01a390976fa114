"""Dividing the rows between training and validation."""

from dataclasses import dataclass

import pandas as pd

from .calendars import Calendar

DEFAULT_VALIDATION_SHARE = 0.1


@dataclass
class Rows:
    """Training targets lie before `training_end`; validation targets from there on."""

    table: pd.DataFrame
    training_end: int
    is_validation_given: bool = False
    # Validation rows that do not continue the table, and bring their own history.
    separate: pd.DataFrame | None = None


def hold_out(table: pd.DataFrame, share: float | None, input_len: int, horizon: int) -> Rows:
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


def with_validation(table: pd.DataFrame, validation: pd.DataFrame, calendar: Calendar) -> Rows:
    """Rows that follow the table may reach back into it for their history."""
    validation = calendar.completed(validation, "validation")
    later = validation[validation.index > table.index[-1]]
    overlap = validation.iloc[: len(validation) - len(later)]
    if len(later) and (overlap.empty or overlap.equals(table.reindex(overlap.index))):
        return Rows(calendar.completed(pd.concat([table, later]), "validation"), len(table), True)
    return Rows(table, len(table), True, validation)
