"""Calendar features, known for every row whatever is missing."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def choose_features(index: pd.Index) -> list[str]:
    """The features that the training rows cover well enough to learn."""
    if not isinstance(index, pd.DatetimeIndex):
        return []
    days = (index[-1] - index[0]) / pd.Timedelta(days=1)
    weekend = index.day_of_week >= 5
    covered = {
        "day": days >= 1 and index.hour.nunique() > 2,
        "weekend": weekend.any() and not weekend.all() and len(index) > days / 2,
        "week": days >= 28 and len(index) > days / 2,
        "year": days >= 3 * 365 and index.month.nunique() > 1,
    }
    return [name for name, usable in covered.items() if usable]


def feature_values(index: pd.Index, features: list[str]) -> NDArray[np.float32]:
    """[rows, channels]"""
    columns = []
    for name in features:
        times = pd.DatetimeIndex(index)
        day = np.asarray(times.hour * 3600 + times.minute * 60 + times.second) / 86400
        if name == "weekend":
            columns.append(np.asarray(times.day_of_week >= 5, dtype=float))
            continue
        turns = {
            "day": [day, 2 * day],
            "week": [(np.asarray(times.day_of_week) + day) / 7],
            "year": [np.asarray(times.day_of_year) / 365.25],
        }[name]
        columns += [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
    return np.array(columns, dtype=np.float32).reshape(len(columns), len(index)).T.copy()
