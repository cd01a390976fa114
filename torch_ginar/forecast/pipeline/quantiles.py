"""Quantiles from four learned spacings around the forecast, corrected on held-out rows.

The spacings lie between the quantiles at `LEVELS`, whose middle one is the forecast. A *position*
counts spacings from there: -2 and 2 are the outer quantiles, and beyond them the outer one repeats.
Calibration finds the positions that the truth really stays below. Spacings are positive and
positions rise with the level, so quantiles never cross.
"""

from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from .autocorrelation import Floats

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)

_NORMAL = NormalDist()
_SCORES = np.linspace(-2.75, 2.75, 23)  # calibration holds a position for each of these z-scores
_LEAST_BEYOND = 10  # held-out values, for a quantile to be measured


def position_of(errors: Tensor, spacings: Tensor) -> Tensor:
    """Where the truth lies, for errors [...] that are the truth less the forecast."""
    near, far = (spacings[..., i].where(errors > 0, spacings[..., 3 - i]) for i in (2, 3))
    size = errors.abs()
    return errors.sign() * ((size / near).clamp_max(1) + (size - near).relu() / far)


def pinball(errors: Tensor, spacings: Tensor) -> Tensor:
    far_below, below, above, far_above = spacings.unbind(-1)
    quantiles = (-below - far_below, -below, above, above + far_above)
    levels = LEVELS[:2] + LEVELS[3:]
    misses = [(errors - each, level) for each, level in zip(quantiles, levels, strict=True)]
    return sum(
        (miss.relu() - (1 - level) * miss for miss, level in misses), torch.zeros_like(errors)
    )


def calibrated(positions: Floats) -> Floats:
    """The position at each of `_SCORES`. Where values are too few, a normal tail goes on."""
    knots = [_NORMAL.inv_cdf(level) for level in LEVELS]
    far = knots[-1] + 2 * (knots[-1] - knots[-2])
    usual = np.interp(_SCORES, [-far, *knots, far], [-4, -2, -1, 0, 1, 2, 4])
    levels = np.array([*map(_NORMAL.cdf, _SCORES)])
    is_measured = np.minimum(levels, 1 - levels) * len(positions) >= _LEAST_BEYOND
    if is_measured.sum() < 7:
        return usual
    found = np.interp(_SCORES, _SCORES[is_measured], np.quantile(positions, levels[is_measured]))
    found += usual - np.interp(_SCORES, _SCORES[is_measured], usual[is_measured])
    return np.sign(_SCORES) * np.maximum(np.sign(_SCORES) * found, 0)  # the median is the forecast
