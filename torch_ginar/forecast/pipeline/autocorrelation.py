"""Finding a table's dominant cycle."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_MOST_ROWS = 20_000  # enough to see a cycle, and quick
_MOST_COLUMNS = 200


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


def estimate_cycle(values: Floats, input_len: int) -> int:
    """The lag at which values [rows, N] best repeat, or 1 if they do not.

    A cycle that fits twice into `input_len` is preferred: one period has no seasonal spread.
    """
    columns = values[-_MOST_ROWS:, :: -(-values.shape[1] // _MOST_COLUMNS)]
    correlations = autocorrelation(columns)
    moving = correlations[0] > 0
    if not moving.any():
        return 1
    correlation = correlations[: min(input_len + 2, len(columns) // 2), moving].mean(1)
    rise = rebound(correlation)
    lags = np.arange(2, len(correlation) - 1)
    is_peak = (correlation[lags] > correlation[lags - 1]) & (
        correlation[lags] >= correlation[lags + 1]
    )
    noise = 4 / np.sqrt(len(columns))
    peaks = lags[is_peak & (rise[lags] > max(noise, 0.02)) & (correlation[lags] > noise)]
    if (peaks <= input_len // 2).any():
        peaks = peaks[peaks <= input_len // 2]
    if len(peaks) == 0:
        return 1
    best = peaks[correlation[peaks].argmax()]
    # Every multiple of a cycle repeats as well as the cycle does.
    as_good = peaks[correlation[peaks] >= correlation[best] - 0.1 * rise[best]]
    near_first = as_good[as_good < 1.5 * as_good[0]]
    return int(near_first[correlation[near_first].argmax()])
