"""Between the user's units and the model's, in float64.

A *level* is standardised by its training mean and spread. A *walk*, such as a price, has no
mean to return to: the model sees its changes, in units of the window's own typical change, and
forecasts the distance from its last value. Both follow any shift or stretch of the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..tables.names import label, named
from .walks import find_walks as find_walks

_WILD_RANGES, _WILD_SPREADS = 4, 20  # a wild reading lies further out than both
_WILD_MOVES = 100  # and for a walk, further than so many of its window's usual deviations


@dataclass
class Scaled:
    """A batch in the model's units. A forecast f means `origin + unit * f`."""

    inputs: Tensor  # [B, T, N], NaN where missing
    origin: Tensor  # [B, 1, N]
    unit: Tensor  # [B, 1, N], 0 for a series that does not move
    history: Tensor = None  # type: ignore[assignment]  # the raw values that it was made from


@dataclass
class Scaling:
    """Per variable. `mean` and `last` are NaN for one that was never observed."""

    mean: Tensor
    spread: Tensor
    is_walk: Tensor
    usual_change: Tensor
    last: Tensor
    reach: Tensor = None  # type: ignore[assignment]  # how far out a reading is still believed

    def __post_init__(self) -> None:
        if self.reach is None:  # older checkpoints do not know the training range
            self.reach = (5 * _WILD_SPREADS * self.spread).where(self.spread > 0, torch.inf)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def fit(cls, frame: pd.DataFrame, changes: bool | Sequence[Any] | None) -> "Scaling":
        """`changes` makes all variables walks, or none, or those that it names. None decides."""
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
            "reach": np.where(
                moves, np.maximum(_WILD_RANGES * extent, _WILD_SPREADS * spread), np.inf
            ),
        }
        return cls(**{name: torch.tensor(np.asarray(column)) for name, column in columns.items()})

    @cached_property
    def has_walks(self) -> bool:
        return bool(self.is_walk.any())

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> "Scaling":
        moved = Scaling(**{name: tensor.to(device) for name, tensor in self.tensors().items()})
        moved.has_walks = self.has_walks  # asking the device would wait for it
        return moved

    def loss_weights(self, weighting: str, has_fields: bool) -> Tensor:
        """[N]. By spread, the loss is the error in the user's units, which is what is scored.

        That needs one unit for all. A wide step between the spreads suggests several.
        """
        is_level = ~self.is_walk & (self.spread > 0)
        spreads = self.spread[is_level].sort().values
        if weighting == "auto" and len(spreads) > 1 and not has_fields:
            has_one_unit = bool((spreads[1:] / spreads[:-1]).max() < 5)
            weighting = "spread" if has_one_unit and spreads[-1] > 2 * spreads[0] else "equal"
        weights = (self.spread / spreads.mean()).clamp_min(0.05)
        return weights.where(is_level & (weighting == "spread"), 1)

    def is_wild(self, values: Tensor) -> Tensor:
        """values [B, T, N]. A walk may go anywhere, so it is judged by the rest of its window."""
        of_levels = (values - self.mean).abs() > self.reach
        if not self.has_walks:
            return of_levels
        apart = (values - _median(values)).abs()
        is_outvoted = (~values.isnan()).sum(1, keepdim=True) > 2
        of_walks = (apart > self.reach) & (apart > _WILD_MOVES * _median(apart)) & is_outvoted
        return torch.where(self.is_walk, of_walks, of_levels)

    def tamed(self, history: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:
        """With wild readings missing."""
        is_wild = self.is_wild(history)
        history = history.masked_fill(is_wild, torch.nan)
        return history, last_observed(history, latest) if self.has_walks else latest

    def scale(self, history: Tensor, latest: Tensor) -> Scaled:
        """history [B, T, N]; latest [B, 1, N] is each variable's last value, however old."""
        levels = (history - self.mean) / self.spread
        if not self.has_walks:
            return Scaled(
                levels, self.mean.expand_as(latest), self.spread.expand_as(latest), history
            )
        changes = _changes(history)
        # The floor stops a quiet window from blowing up the next ordinary move.
        typical = changes.abs().nanmean(1, keepdim=True) + 0.01 * self.usual_change
        typical = torch.where(typical.isnan(), self.usual_change, typical)
        changes = changes / torch.where(typical > 0, typical, 1)
        changes = torch.where(history.isnan(), torch.nan, changes.nan_to_num(0))
        return Scaled(
            torch.where(self.is_walk, changes, levels),
            torch.where(self.is_walk, latest, self.mean),
            torch.where(self.is_walk, typical, self.spread),
            history,
        )


def last_observed(history: Tensor, before: Tensor) -> Tensor:
    """history [B, T, N] -> [B, 1, N]; `before` stands in where a variable has no value."""
    last = history.gather(1, _observed_steps(history).amax(1, keepdim=True))
    return torch.where(last.isnan(), before, last)


def rows_since_observed(history: Tensor) -> Tensor:
    """history [B, T, N] -> [B, 1, N]; T where a variable has no value."""
    steps = torch.arange(history.shape[1], 0, -1, device=history.device)[:, None]
    return torch.where(history.isnan(), history.shape[1], steps - 1).amin(1, keepdim=True)


def _observed_steps(history: Tensor) -> Tensor:
    """Each value's step, or 0 where it is missing."""
    steps = torch.arange(history.shape[1], device=history.device)[:, None]
    return torch.where(history.isnan(), 0, steps)


def _changes(history: Tensor) -> Tensor:
    """Each observation less the one before it in the window, across gaps; NaN for the first."""
    before = history.gather(1, _observed_steps(history).cummax(1).values)[:, :-1]
    return torch.cat([torch.full_like(history[:, :1], torch.nan), history[:, 1:] - before], 1)


def _median(values: Tensor) -> Tensor:
    """Over the steps that are observed; the lower one of two in the middle."""
    middle = ((~values.isnan()).sum(1, keepdim=True) - 1).clamp_min(0) // 2
    return values.nan_to_num(torch.inf).sort(1).values.gather(1, middle)
