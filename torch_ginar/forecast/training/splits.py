"""Dividing the rows between training and validation."""

import hashlib
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._checks import require_numbers
from ...data.grid import Prepared, far_end, in_zone_of, warn_of_strays, without_blank_end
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

    def late_columns(self, window: int) -> NDArray[np.bool_]:
        """Series with too few values before the held-out rows. They are trained on those too."""
        before, after = self.table.iloc[: self.training_end], self.table.iloc[self.training_end :]
        is_late = (before.count() < window) & (after.count() > before.count())
        return is_late.to_numpy() & (not self.is_validation_given) & (not is_late.all())

    def digest(self) -> str:
        """Of the values and their division. In float32, since text may lose the last digits."""
        found = hashlib.sha256(str(self.training_end).encode())
        beside = (frame.reindex(self.table.index) for frame in self.covariates.values())
        for table in (self.table, self.separate, *beside):
            found.update(b"" if table is None else row_hashes(table).tobytes())
        return found.hexdigest()


def divide(given: Prepared, validation: Any, input_len: int, horizon: int) -> Rows:
    """`validation` is None, a share of the table, or rows of its own."""
    table = given.table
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
    return _with_validation(given, validation)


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
        training = replace(fitted.last_rows, table=rows.table.iloc[: rows.training_end])
        rows = _with_validation(training, validation)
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


def continued(table: pd.DataFrame, fitted: Fitted) -> tuple[pd.DataFrame, NDArray[np.bool_]]:
    """The model's last rows, corrected and continued by the table's; and which have changed.

    A few rows far past the others wait in `fitted.waiting`. After an outage more will follow them,
    and after a misdated row none will.
    """
    recent = without_blank_end(fitted.recent.reindex(columns=table.columns))
    recent = in_zone_of(recent, table.index, "the model's last rows")
    if isinstance(table.index, pd.DatetimeIndex):
        new = table[table.index >= recent.index[0]].dropna(how="all")
        if fitted.waiting is not None:
            waiting = in_zone_of(fitted.waiting.reindex(columns=new.columns), table.index, "frame")
            is_behind = new.index[(new.index > recent.index[-1]) & (new.index < waiting.index[0])]
            new = new if len(is_behind) else _overlaid(waiting, new)
        rows = _overlaid(recent, new)
        index = rows.dropna(how="all").index
        late = far_end(
            index, fitted.window, min(fitted.window - 1, int((index > recent.index[-1]).sum()))
        )
        fitted.waiting = rows.iloc[-late:] if late else None
        if late:
            warn_of_strays(index[-late:], index[-late - 1], "frame")
            rows = rows.iloc[:-late]
    else:
        new = table.iloc[fitted.rows_seen(table) :]
        if len(new) and new.index[0] <= recent.index[-1]:  # numbered afresh
            new = new.set_axis(fitted.calendar.following(recent.index, len(new)))
        rows = without_blank_end(pd.concat([recent, new])) if len(new) else recent
    rows = fitted.calendar.with_absent_rows(rows.rename_axis(recent.index.names))
    # A value that has been through a text file may have lost its last digits.
    is_same = np.isclose(rows, recent.reindex(rows.index), rtol=1e-6, atol=0, equal_nan=True)
    return rows, np.asarray(~is_same.all(1))


def _overlaid(below: pd.DataFrame, above: pd.DataFrame) -> pd.DataFrame:
    index = below.index.union(above.index)
    above = above.reindex(index)
    return above.where(above.notna(), below.reindex(index))


def _hold_out(table: pd.DataFrame, share: float | None, input_len: int, horizon: int) -> Rows:
    """Validates on the last rows that have values; by default only if the table can spare them."""
    wanted = DEFAULT_VALIDATION_SHARE if share is None else share
    filled = np.flatnonzero(table.notna().any(axis=1))
    count = min(max(round(wanted * len(filled)), horizon), len(filled)) if wanted > 0 else 0
    end = int(filled[-count]) if count else len(table)
    if end < input_len + horizon or count == len(filled):
        if share:
            raise ValueError(f"validation={share} leaves too few of {len(table)} rows for training")
        end = len(table)
    return Rows(table, end)


def _with_validation(training: Prepared, validation: Any) -> Rows:
    """Rows that follow the table may reach back into it for their history."""
    table, calendar = training.table, training.calendar
    validation = training.placed(validation, "validation")
    validation = calendar.completed(without_blank_end(validation), "validation")
    later = validation[validation.index > table.index[-1]]
    overlap = validation.iloc[: len(validation) - len(later)]
    if len(later) and np.allclose(overlap, table.reindex(overlap.index), equal_nan=True):
        return Rows(calendar.completed(pd.concat([table, later]), "validation"), len(table), True)
    return Rows(table, len(table), True, validation)
