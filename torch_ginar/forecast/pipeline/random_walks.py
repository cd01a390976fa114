"""Whether a series is better forecast by its changes or by its level.

Each series is tried both ways on its own rows. The last value stands for a model of changes. It
is tried against what only a model of levels has: a pull to the mean of the rows so far, the
averaging away of a sensor's noise, and the value one cycle earlier. Each margin is one that
about 99 in 100 random walks stay within.
"""

import numpy as np
from numpy.typing import NDArray

from .autocorrelation import Floats

_LEAST_ROWS = 30
_MOST_ROWS = 50_000


def find_walks(values: Floats) -> NDArray[np.bool_]:
    """A series that is too short to try follows most of the others."""
    series = (column[~np.isnan(column)][-_MOST_ROWS:] for column in values.T)
    verdicts = [_is_walk(each) if len(each) >= _LEAST_ROWS else None for each in series]
    usual = verdicts.count(True) > verdicts.count(False)
    return np.array([usual if verdict is None else verdict for verdict in verdicts], bool)


def _is_walk(series: Floats) -> bool:
    steps = np.diff(series)
    moves = int(np.count_nonzero(steps))
    if moves < 2:
        return moves == 1
    if _keeps_leaving_its_range(series):
        return True
    if _swings_widely(series):
        return False
    return not (_gain_of_the_mean(series) > 0.38 or _levels_off(series, moves) or _repeats(series))


def _keeps_leaving_its_range(series: Floats) -> bool:
    """As a meter or a trend does. A model of levels cannot follow it there."""
    rising = series if series[-1] >= series[0] else -series
    is_one_way = bool(np.mean(np.diff(rising) < 0) < 0.002)
    parts = np.array_split(rising, 8)
    highest = np.maximum.accumulate([part.max() for part in parts])
    return is_one_way or all(np.median(parts[i]) > highest[i - 2] for i in range(2, 8))


def _swings_widely(series: Floats) -> bool:
    """As a concentration does. A few weeks of it pass the other tests, but no price moves so."""
    if series.min() < 0 or np.abs(np.diff(series)).mean() < 0.07 * series.mean():
        return False
    low, high = np.quantile(series, [0.25, 0.75])
    is_high = series[(series <= low) | (series >= high)] >= high
    return int(np.count_nonzero(np.diff(is_high))) >= 3


def _gain_of_the_mean(series: Floats) -> float:
    """The share of the last value's squared error that the best pull to the mean so far saves."""
    lead = max(len(series) // 20, 2)
    centred = series - series[0]
    pull = (centred.cumsum() / np.arange(1, len(series) + 1) - centred)[lead:-lead]
    move = (series[lead:] - series[:-lead])[lead:]
    energy = (pull @ pull) * (move @ move)
    return float(max(pull @ move, 0) ** 2 / energy) if energy > 0 else 1.0


def _levels_off(series: Floats, moves: int) -> bool:
    """A random walk's error grows with the root of the lead. Noise, or a pull, flattens it."""
    leads = [lead for lead in (1, 2, 4, 8, 16, 32, 64, 128, 256) if lead <= len(series) // 3]
    errors = np.array([np.abs(series[lead:] - series[:-lead]).mean() for lead in leads])
    margins = np.maximum(0.3, 1.8 * np.sqrt(np.array(leads[3:]) / moves))
    return bool(np.any(errors[3:] < errors[:-3] * np.sqrt(8) * np.exp(-margins)))


def _repeats(series: Floats) -> bool:
    """Whether an older value forecasts clearly better than some newer one does."""
    rows = len(series)
    centred, lags = series - series.mean(), np.arange(1, int(0.55 * rows))
    products = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * rows)) ** 2)[lags]
    squares = np.cumsum(centred**2)
    errors = (squares[-1 - lags] + squares[-1] - squares[lags - 1] - 2 * products) / (rows - lags)
    margins = np.maximum(0.97 - 2.2 * np.sqrt(lags / rows), 0.05)
    return bool(np.any(errors < margins * np.maximum.accumulate(errors)))
