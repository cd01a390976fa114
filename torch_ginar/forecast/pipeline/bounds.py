"""The range that forecasts and their quantiles are kept within."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..._native import operators
from ...data.names import label, named
from ..records import Record, tensors_of
from .state import NamedState

_NEAR_ZERO = 0.05  # of a series' highest value
_PILE = 0.03  # of its values


def checked_bounds(bounds: Any) -> Any:
    """As plain data: "auto", None, [low, high], or such pairs by name."""
    if isinstance(bounds, Mapping):
        return {label(name): _pair(pair) for name, pair in bounds.items()}
    return (
        bounds
        if bounds is None or (isinstance(bounds, str) and bounds == "auto")
        else _pair(bounds)
    )


def _pair(pair: Any) -> list[float | None]:
    ends = [None, None] if pair is None else list(pair) if isinstance(pair, Sequence) else []
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        low, high = _ends(ends)
        if low <= high:
            return [float(end) if math.isfinite(end) else None for end in (low, high)]
    raise ValueError(
        f"bounds must be 'auto', None, (low, high) with low <= high, or such pairs by name; "
        f"got {pair!r}"
    )


def _ends(pair: Sequence[Any]) -> tuple[float, float]:
    return -math.inf if pair[0] is None else pair[0], math.inf if pair[1] is None else pair[1]


def _rests_on_zero(table: pd.DataFrame) -> Tensor:
    """Values pile up at a floor. A summer's temperatures only happen to stay above it."""
    near_zero = (table <= _NEAR_ZERO * table.max()).sum()
    return torch.tensor(((table.min() >= 0) & (near_zero >= _PILE * table.count())).to_numpy())


@dataclass
class Bounds:
    """[N] each."""

    low: Tensor
    high: Tensor
    is_unsigned: Tensor  # it rests on zero, and has no bounds from the user

    @classmethod
    def fit(cls, table: pd.DataFrame, bounds: Any) -> "Bounds":
        ends = torch.tensor([-math.inf, math.inf], dtype=torch.float64).repeat(table.shape[1], 1)
        is_unsigned = _rests_on_zero(table) & isinstance(bounds, str | dict)
        if isinstance(bounds, list):
            ends[:] = ends.new_tensor(_ends(bounds))
        for name, pair in bounds.items() if isinstance(bounds, dict) else ():
            position = list(table.columns).index(named(table.columns, name, "bounds"))
            ends[position], is_unsigned[position] = ends.new_tensor(_ends(pair)), False
        return cls(ends[:, 0].clone(), ends[:, 1].clone(), is_unsigned)

    def applied(self, values: Tensor, history: Tensor) -> Tensor:
        """values [B, horizon, N, Q]. A negative value in the history shows that it can be one."""
        return operators._bounded(*NamedState.of({"bounds": tensors_of(self)}), values, history)

    def save(self, record: Record) -> None:
        record.add("bounds", self)

    @classmethod
    def load(cls, record: Record) -> "Bounds | None":
        return cls(**fields) if (fields := record.fields_of("bounds")) else None
