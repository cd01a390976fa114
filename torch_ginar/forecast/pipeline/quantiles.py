"""Quantiles from four learned spacings around the forecast, corrected on held-out rows.

The spacings lie between the quantiles at `LEVELS`, whose middle one is the forecast. A *position*
counts spacings from there: -2 and 2 are the outer quantiles, and beyond them the outer one repeats.
Calibration finds the positions that the truth really stays below. Spacings are positive and
positions rise with the level, so quantiles never cross.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from torch import Tensor

from ..._checks import require_numbers
from ..._native import native
from .autocorrelation import Floats

LEVELS = (
    native.outer_level,
    native.inner_level,
    0.5,
    1 - native.inner_level,
    1 - native.outer_level,
)

_NORMAL = NormalDist()
_SCORES = np.linspace(-2.75, 2.75, 23)  # calibration holds a position for each of these z-scores
_SHARES = np.array([*map(_NORMAL.cdf, _SCORES)])  # of the values, which lie below each
_LEAST_BEYOND = 10  # held-out values, for a quantile to be measured


def require_probability(**given: Any) -> None:
    require_numbers(**given, most=1)
    for name, value in given.items():
        if value in (0, 1):
            raise ValueError(f"{name} must lie strictly between 0 and 1, got {value}")


def ends_of(level: float) -> list[float]:
    """The quantiles that bound an interval."""
    require_probability(level=level)
    return [0.5 - level / 2, 0.5 + level / 2]


def position_of(errors: Tensor, spacings: Tensor) -> Tensor:
    """Where the truth lies, for errors [...] that are the truth less the forecast."""
    near, far = (spacings[..., i].where(errors > 0, spacings[..., 3 - i]) for i in (2, 3))
    size = errors.abs()
    return errors.sign() * ((size / near).clamp_max(1) + (size - near).relu() / far)


def calibrated(positions: Floats) -> Floats:
    """The position at each of `_SCORES`. Where values are too few, a normal tail goes on."""
    knots = [_NORMAL.inv_cdf(level) for level in LEVELS]
    far = knots[-1] + 2 * (knots[-1] - knots[-2])
    usual = np.interp(_SCORES, [-far, *knots, far], [-4, -2, -1, 0, 1, 2, 4])
    is_measured = np.minimum(_SHARES, 1 - _SHARES) * len(positions) >= _LEAST_BEYOND
    if is_measured.sum() < 7:
        return usual
    found = np.interp(_SCORES, _SCORES[is_measured], np.quantile(positions, _SHARES[is_measured]))
    found += usual - np.interp(_SCORES, _SCORES[is_measured], usual[is_measured])
    return _about_the_median(found)


def pooled(old: Floats, new: Floats, share: float) -> Floats:
    """The calibration of both sets of values together, with the new ones as `share` of them.

    The mean of the two would be too narrow, since it lacks how they differ from each other.
    """
    places = np.sort(np.concatenate([old, new]))
    below_old, below_new = (np.interp(places, each, _SHARES) for each in (old, new))
    return _about_the_median(
        np.interp(_SHARES, (1 - share) * below_old + share * below_new, places)
    )


def _about_the_median(positions: Floats) -> Floats:
    """The median is the forecast."""
    return np.sign(_SCORES) * np.maximum(np.sign(_SCORES) * positions, 0)
