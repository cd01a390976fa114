"""Noticing numbers, such as -9999, that stand for a missing value."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .messages import warn
from .names import listed

_BLOCK_CELLS = 1_000_000
_FAR, _ABSURD = 3, 1000  # times the range of a series' other values


def warn_of_markers(table: pd.DataFrame) -> None:
    values, found = table.to_numpy(), dict[float, list[object]]()
    width = max(_BLOCK_CELLS // max(len(values), 1), 1)
    for first in range(0, values.shape[1] if len(values) else 0, width):
        for column, marker in _markers(np.asfortranarray(values[:, first : first + width])):
            found.setdefault(marker, []).append(table.columns[first + column])
    for marker, names in sorted(found.items(), key=lambda item: -len(item[1]))[:3]:
        warn(
            f"{marker:.10g} lies far outside the other values of {listed(names)}. If it means "
            f"missing, give read_table na_values={marker:.10g} (--na-values={marker:.10g})"
        )


@np.errstate(over="ignore")
def _markers(values: NDArray[np.float64]) -> list[tuple[int, float]]:
    """Each column's lowest or highest value, where it stands apart."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    is_low, is_high = values == low, values == high
    inner = np.where(is_low | is_high, np.nan, values)
    least, most = np.fmin.reduce(inner), np.fmax.reduce(inner)
    span = np.where(most > least, most - least, np.nan)
    is_only_negative = (low <= -9) & (least >= 0) & (least - low > 0.05 * span)
    apart = [
        (low, is_low, (least - low) / span, is_only_negative),
        (high, is_high, (high - most) / span, False),
    ]
    return [
        (int(column), float(extreme[column]))
        for extreme, cells, distance, is_odd in apart
        for column in np.flatnonzero(((distance > _FAR) | is_odd) & (extreme != 0))
        if cells[:, column].sum() > 1 or distance[column] > _ABSURD
        if len(np.unique(inner[:, column])) > 3
    ]
