"""A training loop for the models that the Forecaster does not build, with its schedule."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor, nn

from torch_ginar.forecast.training.trainer import GRADIENT_CLIP, one_cycle

RATE, CHECKS = 0.006, 10

Errors = Callable[[Tensor], Tensor]  # from the windows' first target rows to their errors


@dataclass
class Series:
    """A table without gaps, and where its training and validation rows end."""

    table: pd.DataFrame
    ends: tuple[int, int]
    input_len: int
    horizon: int

    def __post_init__(self) -> None:
        values, index = (
            torch.tensor(self.table.to_numpy()).float(),
            pd.DatetimeIndex(self.table.index),
        )
        # One scale for all, so that no variable needs a history of its own.
        self.spread, mean = torch.std_mean(values[: self.ends[0]])
        angle = torch.tensor((index.hour * 60 + index.minute).to_numpy())[:, None] * math.tau / 1440
        channels = ((values - mean) / self.spread, angle.sin(), angle.cos())
        self.features = torch.stack(torch.broadcast_tensors(*channels), -1)

    def starts(self, split: str) -> Tensor:
        bounds = [self.input_len, *self.ends, len(self.table)]
        place = ("training", "validation", "test").index(split)
        return torch.arange(bounds[place], bounds[place + 1] - self.horizon + 1)

    def history(self, starts: Tensor) -> Tensor:
        """[B, input_len, N, 3]: the value, and the time of day."""
        return self.features[starts[:, None] + torch.arange(-self.input_len, 0)]

    def target(self, starts: Tensor) -> Tensor:
        return self.features[starts[:, None] + torch.arange(self.horizon), :, 0]

    @torch.no_grad()
    def all_errors(self, errors: Errors, split: str) -> Tensor:
        """In the table's units."""
        return self.spread * torch.cat([errors(starts) for starts in self.starts(split).split(32)])


def train(
    model: nn.Module, errors: Errors, series: Series, steps: int, batch: int, power: int = 1
) -> None:
    """Minimises the mean of |error| ** power, and keeps the weights that validate best."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    starts, best, weights = series.starts("training"), math.inf, copy.deepcopy(model.state_dict())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = RATE * one_cycle(step / steps)
        optimizer.zero_grad()
        model.train()
        errors(starts[torch.randint(len(starts), (batch,))]).abs().pow(power).mean().backward()
        if nn.utils.clip_grad_norm_(model.parameters(), GRADIENT_CLIP).isfinite():
            optimizer.step()
        if (step + 1) % max(steps // CHECKS, 1) == 0:
            model.eval()
            loss = float(series.all_errors(errors, "validation").abs().pow(power).mean())
            print(f"  step {step + 1}: validation loss {loss:.4f}", flush=True)
            if loss < best:
                best, weights = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(weights)
    model.eval()
