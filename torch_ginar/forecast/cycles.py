"""Finding a table's dominant cycle."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _standardised(values: Floats) -> Floats:
    """Without its straight-line trend, at unit variance, and 0 where missing."""
    seen = ~np.isnan(values)
    count = np.maximum(seen.sum(0), 1)

    def centred(series: Floats) -> Floats:
        return np.where(seen, series - np.where(seen, series, 0).sum(0) / count, 0)

    time, level = centred(np.arange(len(values), dtype=float)[:, None]), centred(values)
    rest = level - time * (time * level).sum(0) / np.maximum((time**2).sum(0), 1)
    spread = np.sqrt((rest**2).sum(0) / count)
    return rest / np.where(spread > 1e-9 * np.abs(level).max(0), spread, np.inf)


def autocorrelation(values: Floats) -> Floats:
    """By FFT, over the pairs of rows that are observed: [rows, N] -> [lags, N]."""

    def lagged_products(series: Floats) -> Floats:
        power = np.abs(np.fft.rfft(series, 2 * len(series), axis=0)) ** 2
        return np.fft.irfft(power, axis=0)[: len(series)]

    pairs = lagged_products((~np.isnan(values)).astype(float))
    return lagged_products(_standardised(values)) / np.maximum(pairs, 1)


def rebound(correlation: Floats) -> Floats:
    """How far the correlation at each lag has risen from its lowest point before it."""
    return correlation - np.minimum.accumulate(correlation, axis=0)
