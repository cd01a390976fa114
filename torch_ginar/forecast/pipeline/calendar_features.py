"""Calendar features, known for every row whatever is missing."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

_DAY = 86_400  # seconds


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


def wall_seconds(index: pd.Index) -> Tensor:
    """Seconds since 1970 on the local clock. Numbered rows have no calendar, and give zeros."""
    if not isinstance(index, pd.DatetimeIndex):
        return torch.zeros(len(index), dtype=torch.int64)
    return torch.tensor(index.tz_localize(None).to_numpy().astype("M8[s]").view(np.int64))


def calendar_channels(times: Tensor, features: Sequence[str]) -> Tensor:
    """`wall_seconds` [...] -> [..., channels], in float32."""
    days = times // _DAY
    weekday = (days + 3) % 7  # from Monday; 1970 began on a Thursday
    time_of_day = (times - days * _DAY).double() / _DAY

    def waves(turns: Tensor) -> list[Tensor]:
        return [(2 * math.pi * turns).sin(), (2 * math.pi * turns).cos()]

    channels = {
        "day": lambda: waves(time_of_day) + waves(2 * time_of_day),
        "weekend": lambda: [(weekday >= 5).double()],
        "week": lambda: waves((weekday + time_of_day) / 7),
        "year": lambda: waves(_day_of_year(days).double() / 365.25),
    }
    chosen = [channel for name in features for channel in channels[name]()]
    return (torch.stack(chosen, -1) if chosen else times.new_zeros(*times.shape, 0)).float()


def feature_values(index: pd.Index, features: list[str]) -> NDArray[np.float32]:
    """[rows, channels]"""
    return calendar_channels(wall_seconds(index), features).numpy()


def _day_of_year(days: Tensor) -> Tensor:
    def new_year(year: Tensor) -> Tensor:
        leap_days = (year - 1969) // 4 - (year - 1901) // 100 + (year - 1601) // 400
        return 365 * (year - 1970) + leap_days

    # 400 years have 146,097 days. Three days early, the guess is this year or the next.
    guess = 1970 + (days + 3) * 400 // 146_097
    return 1 + days - new_year(guess - (days < new_year(guess)).long())
