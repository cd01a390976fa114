"""Between the user's units and the model's, in float64.

A *level* is standardised by its training mean and spread. A *walk*, such as a price, has no
mean to return to: the model sees its changes, in units of the window's own typical change, and
forecasts the distance from its last value. Both follow any shift or stretch of the data.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..time.autocorrelation import Floats, autocorrelation, rebound


@dataclass
class Scaled:
    """A batch in the model's units. A forecast f means `origin + unit * f`."""

    inputs: Tensor  # [B, T, N], NaN where missing
    origin: Tensor  # [B, 1, N]
    unit: Tensor  # [B, 1, N], 0 for a series that does not move


@dataclass
class Scaling:
    """Per variable. `mean` and `last` are NaN for one that was never observed."""

    mean: Tensor
    spread: Tensor
    is_walk: Tensor
    usual_change: Tensor
    last: Tensor

    @classmethod
    def fit(cls, frame: pd.DataFrame, changes: bool | None) -> "Scaling":
        """`changes` forces all variables to be walks, or levels; None decides from the data."""
        moves = (frame.max() > frame.min()).to_numpy()
        walks = find_walks(frame.to_numpy()) if changes is None else np.full(len(moves), changes)
        filled = frame.ffill()
        steps = frame - filled.shift()
        columns = {
            "mean": frame.mean(),
            "spread": frame.std(ddof=0).where(moves, 0),
            "is_walk": walks | ~moves,  # a constant is forecast by its last value
            "usual_change": steps.abs().mean().fillna(0),
            "last": filled.iloc[-1],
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

    def scale(self, history: Tensor, latest: Tensor) -> Scaled:
        """history [B, T, N]; latest [B, 1, N] is each variable's last value, however old."""
        levels = (history - self.mean) / self.spread
        if not self.has_walks:
            return Scaled(levels, self.mean.expand_as(latest), self.spread.expand_as(latest))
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
        )


def last_observed(history: Tensor, before: Tensor) -> Tensor:
    """history [B, T, N] -> [B, 1, N]; `before` stands in where a variable has no value."""
    last = history.gather(1, _observed_steps(history).amax(1, keepdim=True))
    return torch.where(last.isnan(), before, last)


def _observed_steps(history: Tensor) -> Tensor:
    """Each value's step, or 0 where it is missing."""
    steps = torch.arange(history.shape[1], device=history.device)[:, None]
    return torch.where(history.isnan(), 0, steps)


def _changes(history: Tensor) -> Tensor:
    """Each observation less the one before it in the window, across gaps; NaN for the first."""
    before = history.gather(1, _observed_steps(history).cummax(1).values)[:, :-1]
    return torch.cat([torch.full_like(history[:, :1], torch.nan), history[:, 1:] - before], 1)


def find_walks(values: Floats) -> NDArray[np.bool_]:
    """Tables are mostly of one kind, so a clear majority settles the doubtful columns."""
    measures = [_walk_measures(column[~np.isnan(column)]) for column in values.T]
    evidence, growth = np.array(measures).T
    judged = ~np.isnan(evidence)
    # Slow sensors grow too little: each reading has noise that the next one undoes.
    if not judged.any() or np.median(growth[judged]) < 0.6:
        return np.zeros(len(evidence), dtype=bool)
    majority = np.mean(evidence[judged] < 60)
    if majority > 0.6:
        return ~(evidence > 400) | (majority > 0.85)
    return evidence < 15


def _walk_measures(series: Floats) -> tuple[float, float]:
    """(evidence, growth), both NaN for a series that is too short or constant.

    Evidence is rows x mean squared change / variance: near 6 for a random walk of any length. It
    rises with the length for a series that returns to its mean, and is infinite for a smooth or
    cyclic one. Growth compares changes over eight steps with eight single ones: 1 for a walk.
    """
    if len(series) < 30 or series.min() == series.max():
        return np.nan, np.nan
    change = np.mean(np.diff(series) ** 2)
    growth = float(np.mean((series[8:] - series[:-8]) ** 2) / (8 * change))
    is_cyclic = rebound(autocorrelation(series[:, None])[: len(series) // 3]).max() > 1.1
    if growth > 2.5 or is_cyclic:
        return np.inf, growth
    return float(len(series) * change / series.var()), growth
