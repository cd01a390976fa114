"""Putting the covariates that a call is given on a table's rows."""

import warnings
from typing import Any

import pandas as pd

from ...data.calendars import Calendar
from ...data.frames import Table, aligned
from ...data.grid import grid_for, in_zone_of
from ...data.names import listed
from ...data.spacing import Grid
from ..pipeline.covariates import KINDS, Covariates
from .fitted import Fitted

Frames = dict[str, pd.DataFrame]  # by kind


def by_kind(past: Any, future: Any) -> dict[str, Any]:
    return {
        kind: data for kind, data in zip(KINDS, (past, future), strict=True) if data is not None
    }


def on_times(
    data: Any, name: str, known: pd.Index, calendar: Calendar, grid: Grid | None
) -> pd.DataFrame:
    """In the zone and on the grid of the `known` rows."""
    frame = Table(data, name).read()
    if isinstance(frame.index, pd.DatetimeIndex) != isinstance(known, pd.DatetimeIndex):
        raise ValueError(f"{name} and the table must both have times, or both have numbered rows")
    frame = in_zone_of(frame, known, name)
    grid = grid_for(frame, calendar, grid, name)
    return frame if grid is None else grid.applied(frame)


def for_model(given: dict[str, Any], model: Fitted) -> Frames:
    """With the model's columns, and for times that they lack, the values that it has saved."""
    fitted, known, calendar, grid = model.covariates, model.recent.index, model.calendar, model.grid
    for kind in sorted(given.keys() - fitted.keys()):
        raise ValueError(f"{kind} is given, but the model was fitted without")
    frames = {}
    for kind, covariates in fitted.items():
        if kind not in given:
            raise ValueError(
                f"the model needs {kind} (--{kind.replace('_', '-')}): {listed(covariates.columns)}"
            )
        frame = aligned(
            on_times(given[kind], kind, known, calendar, grid), covariates.columns, kind
        )
        lacking = frame.columns[frame.isna().all().to_numpy() & ~covariates.mean.isnan().numpy()]
        if len(lacking) and kind == KINDS[1]:
            raise ValueError(f"{kind} has no value for {listed(lacking)}")
        if len(lacking):
            warnings.warn(f"{kind} has no value for {listed(lacking)}", stacklevel=4)
        if isinstance(known, pd.DatetimeIndex):
            saved = in_zone_of(covariates.recent, frame.index, kind)
            frame = pd.concat([saved[saved.index < frame.index[0]], frame])
        frames[kind] = frame
    return frames


def warn_of_sparse(frames: Frames, rows: pd.Index) -> None:
    for kind, frame in frames.items():
        count = int(frame.reindex(rows).notna().any(axis=1).sum())
        if 2 * count < len(rows):
            warnings.warn(
                f"{kind} has values at only {count:,} of the {len(rows):,} times from {rows[0]} to "
                f"{rows[-1]}; the others count as missing",
                stacklevel=5,
            )


def require_future(frames: Frames, fitted: dict[str, Covariates], rows: pd.Index) -> None:
    """A gap is allowed, but not the lack of a column or of the last rows."""
    if (frame := frames.get(KINDS[1])) is None:
        return
    is_absent = frame.reindex(rows).isna().all().to_numpy() & ~fitted[KINDS[1]].mean.isnan().numpy()
    last: Any = frame.last_valid_index()
    ends_early = last is None or last < rows[-1]
    if ends_early or is_absent.any():
        lack = (
            f"it ends at {last}"
            if ends_early
            else f"it has none for {listed(frame.columns[is_absent])}"
        )
        raise ValueError(f"{KINDS[1]} needs values from {rows[0]} to {rows[-1]}, but {lack}")
