"""Between the user's units and the model's, in float64.

A *level* is standardised by its training mean and spread. A *random walk*, such as a price,
has no mean to return to: the model sees its changes, in units of the window's own typical change,
and forecasts the distance from its last value. Both follow any shift or stretch of the data.
The arithmetic of this folder is in csrc/forecast, which C++ programs share.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._checks import require_choice
from ..._native import operators
from ...data.names import label, named
from ..records import Record
from .random_walks import find_walks
from .state import NamedState

_REACH_RANGES, _REACH_SPREADS = 4, 20  # an outlier lies further out than both


def reach_of(extent: Any, spread: Any) -> Any:
    return np.maximum(_REACH_RANGES * extent, _REACH_SPREADS * spread)


@dataclass
class Scaling:
    """Per variable. `mean` and `last` are NaN for one that was never observed."""

    mean: Tensor
    spread: Tensor
    is_walk: Tensor
    usual_change: Tensor
    last: Tensor
    reach: Tensor = None  # type: ignore[assignment]  # how far out a reading needs no confirming

    def __post_init__(self) -> None:
        if self.reach is None:  # older checkpoints do not know the training range
            self.reach = operators._reach_of(self.spread)

    @classmethod
    def fit(cls, frame: pd.DataFrame, changes: bool | Sequence[Any] | None) -> "Scaling":
        """`changes` names the random walks, or is True for all. With None the data decide."""
        extent = frame.max() - frame.min()
        moves, spread = (extent > 0).to_numpy(), frame.std(ddof=0)
        if changes is None:
            walks = find_walks(frame.to_numpy())
        elif isinstance(changes, Sequence):
            walks = frame.columns.isin([named(frame.columns, label(x), "changes") for x in changes])
        else:
            walks = np.full(len(moves), changes)
        filled = frame.ffill()
        steps = frame - filled.shift()
        columns = {
            "mean": frame.mean(),
            "spread": spread.where(moves, 0),
            "is_walk": walks | ~moves,  # a constant is forecast by its last value
            "usual_change": steps.abs().mean().fillna(0),
            "last": filled.iloc[-1],
            "reach": np.where(moves, reach_of(extent, spread), np.inf),
        }
        return cls(**{name: torch.tensor(np.asarray(column)) for name, column in columns.items()})

    @cached_property
    def has_walks(self) -> bool:
        return bool(self.is_walk.any())

    @property
    def is_level(self) -> Tensor:
        """Neither a random walk nor a constant."""
        return ~self.is_walk & (self.spread > 0)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> "Scaling":
        moved = Scaling(**{name: tensor.to(device) for name, tensor in self.tensors().items()})
        moved.has_walks = self.has_walks  # asking the device would wait for it
        return moved

    def stationary(self, table: pd.DataFrame) -> Tensor:
        """The values, with random walks as changes: unrelated walks correlate by chance."""
        values = torch.tensor(table.to_numpy())
        return values.diff(dim=0, prepend=values[:1]).where(self.is_walk, values)

    def loss_weights(self, weighting: str, has_fields: bool) -> Tensor:
        """[N]. By spread, the loss is the error in the user's units, which is what is scored.

        That needs one unit for all. A wide step between the spreads suggests several.
        """
        spreads = self.spread[self.is_level].sort().values
        if weighting == "auto" and len(spreads) > 1 and not has_fields:
            has_one_unit = bool((spreads[1:] / spreads[:-1]).max() < 5)
            weighting = "spread" if has_one_unit and spreads[-1] > 2 * spreads[0] else "equal"
        weights = (self.spread / spreads.mean()).clamp_min(0.05)
        return weights.where(self.is_level & (weighting == "spread"), 1)

    def of(self, columns: Any) -> "Scaling":
        return Scaling(**{name: tensor[columns] for name, tensor in self.tensors().items()})

    def without_markers(self, values: Tensor) -> Tensor:
        """values [B, T, N]"""
        return operators._without_markers(*self._state, values)

    def without_outliers(self, values: Tensor) -> Tensor:
        """Without markers, and then without the far readings that no neighbour confirms."""
        values = self.without_markers(values)
        is_spike = operators._lone_spikes(*self._state, values)
        return values.masked_fill(is_spike, torch.nan)

    def excursion(self, values: Tensor) -> Tensor:
        """The part of each level that lies too far from the training rows for a model."""
        return operators._excursion(*self._state, values)

    @property
    def _state(self) -> NamedState:
        return NamedState.of({"scaling": self.tensors()}, has_walks=self.has_walks)

    def save(self, record: Record) -> None:
        record.add("scaling", self)

    @classmethod
    def load(cls, record: Record, variables: int) -> "Scaling":
        if any(tensor.shape != (variables,) for tensor in record.groups["scaling"].values()):
            raise ValueError("its scaling does not match its columns")
        return cls(**record.groups["scaling"])


def checked_changes(changes: Any) -> bool | list[Any] | None:
    if isinstance(changes, Iterable):
        return [changes] if isinstance(changes, str) else list(changes)
    require_choice("changes", changes, (None, True, False))
    return changes
