"""Taking markers and lone spikes out of whole tables. The rules are in csrc/forecast."""

import numpy as np
import pandas as pd
import torch

from ..._native import operators
from ...data.messages import warn
from ...data.names import label
from .autocorrelation import Floats
from .scaling import Scaling, reach_of

_BLOCK_CELLS = 1_000_000
_SUSPECT_SHARE = 0.01  # of a series' values at each end, which must earn their place in its scale
_LEAST_VALUES = 10


def without_outliers(table: pd.DataFrame, scaling: Scaling) -> pd.DataFrame:
    """With NaN for the outliers. It is `table` itself if there are none."""
    values = table.to_numpy()
    if len(values) == 0:
        return table
    low, high, mean = np.fmin.reduce(values), np.fmax.reduce(values), scaling.mean.numpy()
    near = scaling.reach.where(scaling.spread > 0, 0).numpy() / 4
    is_suspect = (np.fmax(high - mean, mean - low) > near) | scaling.is_walk.numpy()
    found = values
    for columns in _blocks(np.flatnonzero(is_suspect), len(values)):
        given = torch.from_numpy(values[:, columns])[None]
        kept = scaling.of(columns).without_outliers(given)
        if not kept.isnan().equal(given.isnan()):
            found = values.copy() if found is values else found
            found[:, columns] = kept[0].numpy()
    return table if found is values else pd.DataFrame(found, table.index, table.columns)


def without_own_outliers(table: pd.DataFrame) -> pd.DataFrame:
    """For rows that have no scaling yet: each series is judged by its ordinary values."""
    values, suspects = table.to_numpy(), []
    for columns in _blocks(np.arange(table.shape[1]), len(values)):
        steps = np.diff(np.sort(values[:, columns], 0), axis=0, prepend=np.nan)
        # Only a wide jump between a series' sorted values can set some of them apart.
        widest = np.fmax.reduce(steps)
        suspects += columns[(4 * widest > np.nansum(steps, 0)) | (widest == 0)].tolist()
    found = table
    for columns in _blocks(np.array(suspects, np.intp), len(values)):
        ordinary = np.stack([_ordinary(values[:, column]) for column in columns], 1)
        scaling = Scaling.fit(pd.DataFrame(ordinary), changes=False)
        kept = scaling.without_outliers(torch.from_numpy(values[:, columns])[None])[0].numpy()
        kept[:, np.isnan(ordinary).all(0)] = np.nan
        if np.isnan(kept).sum() > np.isnan(values[:, columns]).sum():
            found = table.copy() if found is table else found
            found.iloc[:, columns] = np.where(np.isnan(ordinary), kept, ordinary)
    return found


def without_markers(table: pd.DataFrame) -> pd.DataFrame:
    """As `without_own_outliers`, but it keeps lone spikes."""
    is_dropped = without_own_outliers(table).isna().to_numpy()
    return table.mask(
        is_dropped & operators._looks_like_marker(torch.tensor(table.to_numpy())).numpy()
    )


def warn_of_dropped(given: pd.DataFrame, kept: pd.DataFrame, name: str) -> None:
    if kept is given:
        return
    values = given.to_numpy()
    places = np.argwhere(np.isnan(kept.to_numpy()) & ~np.isnan(values))
    cells = [
        f"{values[row, column]:.10g} for {label(given.columns[column])!r} at {given.index[row]}"
        for row, column in places[:3]
    ]
    more = f" and {len(places) - 3:,} more" if len(places) > 3 else ""
    if cells:
        warn(
            f"{name} has markers or lone spikes far outside their range, which count as missing: "
            f"{', '.join(cells)}{more}. outliers='keep' (--outliers keep) believes them"
        )


def _blocks(columns: np.ndarray, rows: int) -> list[np.ndarray]:
    width = max(_BLOCK_CELLS // max(rows, 1), 1)
    return [columns[first : first + width] for first in range(0, len(columns), width)]


def _ordinary(series: Floats) -> Floats:
    """Its middle values, then all within reach of those taken so far. NaN elsewhere."""
    is_odd = operators._looks_like_marker(torch.tensor(series)).numpy() | np.isnan(series)
    plain = series[~is_odd]
    if len(plain) == 0 and not (np.abs(series - 1e5) < 1e5).any():
        return series * np.nan  # a dead sensor; but 9999 throughout may be a visibility
    if len(plain) < _LEAST_VALUES:
        return series
    low, high = np.quantile(plain, [_SUSPECT_SHARE, 1 - _SUSPECT_SHARE])
    is_taken = ~is_odd & (series > low) & (series < high)
    if len(np.unique(series[is_taken])) < 3:  # a flag or rare counts, whose few highs are real
        return np.where(is_odd, np.nan, series)
    while True:
        taken = series[is_taken]
        reach = reach_of(np.ptp(taken), taken.std())
        is_near = is_taken | (~is_odd & (np.abs(series - taken.mean()) <= reach))
        if is_near.sum() == len(taken):
            return np.where(is_taken, series, np.nan)
        is_taken = is_near
