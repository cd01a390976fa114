"""From the user's frames to the rows that a model trains on, at first and in an update."""

import warnings
from dataclasses import replace
from typing import Any

import pandas as pd

from ..data.calendars import Calendar, infer_calendar
from ..data.frames import Table
from ..data.grid import on_own_grid, placed, without_blank_end, without_far_ends
from ..data.options import READING
from ..data.spacing import Grid
from .configuration import Configuration
from .learning import preparation, splits, updating
from .learning.fitted import Fitted
from .learning.given_covariates import Frames, on_times, require_alignment, warn_of_sparse
from .learning.growing import grow
from .learning.trainer import Settings
from .report.summary import summary_of


def on_calendar(job: Configuration, given: Table) -> tuple[pd.DataFrame, Calendar, Grid | None]:
    table = without_far_ends(without_blank_end(given.read()), job.input_len + job.horizon, "frame")
    table, grid = on_own_grid(table, job.freq, given.grid)
    return table, infer_calendar(table.index, grid, job.closures), grid


def started(
    job: Configuration, frame: Any, validation: Any, covariates: dict[str, Any]
) -> tuple[Fitted, splits.Rows]:
    if covariates and job.bare:
        raise ValueError(f"a bare model takes no {next(iter(covariates))}")
    require_alignment(frame, covariates, None)
    given = Table(frame, "frame", job.freq)
    table, calendar, grid = on_calendar(job, given)
    job.settle_batch_size(table.shape[1])
    rows = splits.divide(table, validation, calendar, job.input_len, job.horizon, grid)
    rows.covariates = {
        kind: on_times(data, kind, table.index, calendar, grid) for kind, data in covariates.items()
    }
    fitted = preparation.start(job, rows, calendar)
    warn_of_sparse(rows.covariates, rows.table.index)
    fitted.grid, fitted.reading = grid, given.reading
    for kind, data in covariates.items():
        fitted.covariates[kind].reading = getattr(data, "attrs", {}).get(READING, {})
    fitted.summary = summary_of(fitted, rows)
    return fitted, rows


def updated(
    job: Configuration,
    fitted: Fitted,
    frame: Any,
    covariates: Frames,
    settings: Settings,
    add_variables: bool,
) -> updating.Update | None:
    """It changes `fitted`. None if there is nothing to learn from."""
    columns = fitted.columns
    if add_variables:
        frame = Table(frame, "frame").read()
        known = {str(name).casefold() for name in columns}
        is_added = [str(name).casefold() not in known for name in frame.columns]
        columns = columns.append(frame.columns[is_added & frame.notna().any().to_numpy()])
    before, fitted.recent = fitted.recent, fitted.recent.reindex(columns=columns)
    given = placed(frame, fitted.recent, fitted.calendar, "frame", fitted.grid)
    fitted.calendar.check_spacing(given.index, "frame")
    table, is_new = splits.continued(given, fitted)
    fitted.recent = before
    first_new = int((table.index <= before.dropna(how="all").index[-1]).sum())
    is_untrained = fitted.network.scaling.mean.isnan().numpy()
    has_values = table.iloc[:, : len(is_untrained)].notna().any().to_numpy()
    if add_variables and (len(columns) > len(is_untrained) or (is_untrained & has_values).any()):
        grow(fitted, table, job.changes, job.bounds)
        is_new[:first_new] = False  # the newcomers' earlier values correct nothing
    elif not is_new.any():
        warnings.warn(
            f"frame has no new value: the model has seen the rows up to {table.index[-1]}",
            stacklevel=3,
        )
        return None
    preparation.warn_of_unknown(fitted)
    fitted.warn_of_outliers(table, "frame", first_new)
    if not isinstance(table.index, pd.DatetimeIndex):  # the rows may have been numbered afresh
        shift = table.index[-1] - given.last_valid_index()
        for kind, rows in covariates.items():
            rows = rows.set_axis(rows.index + shift)
            covariates[kind] = pd.concat(
                [fitted.covariates[kind].recent, rows[rows.index > before.index[-1]]]
            )
    warn_of_sparse(covariates, table.index[first_new:])
    outcome = updating.learn(fitted, table, covariates, is_new, settings)
    if first_new < len(table):
        fitted.seen.add(table.iloc[first_new:])
    fitted.remember(table, fitted.window, covariates)
    fitted.state = replace(fitted.state, finished=True, weights={}, optimizer={})
    return outcome
