"""Putting a table that keeps its own pace, such as a covariate, on another table's rows."""

from typing import Any

import numpy as np
import pandas as pd

from . import limits
from .frames import Table
from .grid import Prepared, in_zone_of
from .spacing import DAY, UNEVEN, usual_delta, wall_clock


def on_rows_of(data: Any, name: str, like: Prepared) -> pd.DataFrame:
    """Faster readings are averaged, and slower ones held."""
    frame, known, grid = Table(data, name, is_covariate=True).read(), like.table.index, like.grid
    if isinstance(frame.index, pd.DatetimeIndex) != isinstance(known, pd.DatetimeIndex):
        raise ValueError(f"{name} and the table must both have times, or both have numbered rows")
    if not isinstance(known, pd.DatetimeIndex):
        return frame
    frame = in_zone_of(frame, known, name)
    if len(frame) < 2:
        return frame if grid is None else grid.applied(frame)
    deltas = np.diff(wall_clock(pd.DatetimeIndex(frame.index)))
    own, step = usual_delta(deltas), usual_delta(np.diff(wall_clock(known)))
    if grid is not None or step / 1.4 < own < step * 1.4:
        grid = like.grid_for(frame, name)
        frame = frame if grid is None else grid.applied(frame)
    times = wall_clock(pd.DatetimeIndex(frame.index))
    rows = like.calendar.rows_between(times[0] - 2 * step, times[-1] + max(own, 2 * step), known)
    limits.check_table(len(rows), frame.shape[1])
    if frame.index.isin(rows).all() and own < step * 1.4:
        return frame
    wall = wall_clock(rows)
    if own <= step / 1.4:
        # As in pandas, a row for a week or a month's end closes its period, and others open theirs.
        if step > 1.5 * DAY and (rows.day > 3).any():
            places = np.searchsorted(wall // DAY, times // DAY)
        else:
            places = rows.searchsorted(frame.index, "right") - 1
        return frame.groupby(rows[places.clip(0, len(rows) - 1)]).mean()
    if np.mean((deltas > own / UNEVEN) & (deltas < own * UNEVEN)) < 0.6:
        return frame  # a list of events, each of which concerns its own row alone
    places = frame.index.searchsorted(rows, "right") - 1
    lasts = own if own < 27 * DAY else own * UNEVEN
    is_held = (places >= 0) & (wall - times[places] < lasts)
    return frame.iloc[places[is_held]].set_axis(rows[is_held])
