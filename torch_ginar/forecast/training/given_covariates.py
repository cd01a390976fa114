"""Putting the covariates that a call is given on a table's rows."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from ...data.categories import with_absent_categories
from ...data.frames import Table, aligned
from ...data.grid import in_zone_of
from ...data.messages import warn
from ...data.names import listed
from ...data.resampling import on_rows_of
from ..pipeline.covariates import KINDS, Covariates
from .fitted import Fitted

Frames = dict[str, pd.DataFrame]  # by kind


def by_kind(past: Any, future: Any) -> dict[str, Any]:
    return {
        kind: data for kind, data in zip(KINDS, (past, future), strict=True) if data is not None
    }


def require_alignment(data: Any, given: dict[str, Any], fitted: Fitted | None) -> None:
    """Arrays have no times, so their rows meet by position. That must be plain from the data."""
    arrays = {kind: each for kind, each in given.items() if _is_positional(each)}
    if not arrays or not _is_positional(data):
        return
    table = Table(data, "frame")
    if isinstance(table.index, pd.DatetimeIndex) or len(table.index) != len(data):
        return
    rows = len(table.index)
    starts_alike = fitted is None or fitted.starts_as_training(table.read(slice(1)))
    for kind, each in arrays.items():
        ahead = fitted.horizon if fitted is not None and kind == KINDS[1] else 0
        if len(each) < rows or not (starts_alike or len(each) in (rows, rows + ahead)):
            raise ValueError(
                f"{kind} has {len(each):,} rows, which cannot be aligned with the {rows:,} of the "
                f"table; give those same rows{' and the horizon' * bool(ahead)}, or index both"
            )


def _is_positional(data: Any) -> bool:
    if isinstance(data, pd.DataFrame | pd.Series):
        return isinstance(data.index, pd.RangeIndex) and data.index.start == 0
    return isinstance(data, np.ndarray | torch.Tensor)


def for_model(given: dict[str, Any], model: Fitted) -> Frames:
    """With the model's columns, and for times that they lack, the values that it has saved."""
    fitted = model.covariates
    for kind in sorted(given.keys() - fitted.keys()):
        raise ValueError(f"{kind} is given, but the model was fitted without")
    frames = {}
    for kind, covariates in fitted.items():
        if kind not in given:
            raise ValueError(
                f"the model needs {kind} (--{kind.replace('_', '-')}): {listed(covariates.columns)}"
            )
        frame = on_rows_of(given[kind], kind, model.last_rows)
        frame = aligned(with_absent_categories(frame, covariates.columns), covariates.columns, kind)
        if model.network.drops_outliers:
            frame = covariates.without_markers(frame)
        lacking = frame.columns[frame.isna().all().to_numpy() & ~covariates.mean.isnan().numpy()]
        if len(lacking) and kind == KINDS[1]:
            raise ValueError(f"{kind} has no value for {listed(lacking)}")
        if len(lacking):
            warn(f"{kind} has no value for {listed(lacking)}")
        if isinstance(frame.index, pd.DatetimeIndex):
            saved = in_zone_of(covariates.recent, frame.index, kind)
            frame = pd.concat([saved[saved.index < frame.index[0]], frame])
        frames[kind] = frame
    return frames


def warn_of_sparse(frames: Frames, rows: pd.Index) -> None:
    for kind, frame in frames.items():
        count = int(frame.reindex(rows).notna().any(axis=1).sum())
        if 2 * count < len(rows):
            warn(
                f"{kind} has values at only {count:,} of the {len(rows):,} times from {rows[0]} to "
                f"{rows[-1]}; the others count as missing"
            )


def require_future(frames: Frames, fitted: dict[str, Covariates], rows: pd.Index) -> None:
    """A gap is allowed, but each column must have a value in the rows, and reach their end."""
    if (frame := frames.get(KINDS[1])) is None:
        return
    ends_early = frame[frame.index >= rows[-1]].isna().all()
    is_short = (ends_early | frame.reindex(rows).isna().all()).to_numpy()
    if len(short := frame.columns[is_short & ~fitted[KINDS[1]].mean.isnan().numpy()]):
        last = frame[short[0]].last_valid_index()
        lack = f"it ends at {last}" if ends_early[short[0]] else "it has none"
        raise ValueError(
            f"{KINDS[1]} needs values from {rows[0]} to {rows[-1]}, but {lack} for {listed(short)}"
        )
