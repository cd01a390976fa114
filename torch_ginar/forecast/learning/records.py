"""pandas' labels and times as the plain data that a checkpoint holds."""

import re
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data.zones import zone_from_text, zone_name


def index_numbers(index: pd.Index) -> Tensor:
    is_timed = isinstance(index, pd.DatetimeIndex)
    return torch.tensor((index.astype("int64") if is_timed else index).to_numpy())


def tensors_of(part: object) -> dict[str, Tensor]:
    return {name: value for name, value in vars(part).items() if isinstance(value, Tensor)}


def labels_from(names: list[Any]) -> pd.Index:
    return pd.Index([tuple(name) if isinstance(name, list) else name for name in names])


def plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def time_type(index: pd.Index) -> str | None:
    if not isinstance(index, pd.DatetimeIndex):
        return None
    return f"datetime64[{index.unit}{'' if index.tz is None else ', ' + zone_name(index.tz)}]"


def index_from(numbers: Tensor, dtype: str | None, name: Any) -> pd.Index:
    if dtype is None:
        return pd.Index(numbers.numpy(), name=name)
    unit, _, zone = re.sub(r"^datetime64\[|\]$", "", dtype).partition(", ")
    times = pd.DatetimeIndex(numbers.numpy().view(f"M8[{unit}]"), name=name)
    return times.tz_localize("UTC").tz_convert(zone_from_text(zone)) if zone else times
