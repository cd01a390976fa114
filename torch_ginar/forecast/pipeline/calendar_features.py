"""Calendar features, known for every row whatever is missing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._native import operators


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
    return operators._calendar_channels(times, list(features))
