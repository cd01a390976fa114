"""A model together with its scaling: from a batch in the user's units to a loss or a forecast."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .scaling import Scaled, Scaling
from .windows import Batch


@dataclass
class Forecast:
    """[B, horizon, N]. `scale` is a Gaussian's standard deviation, if the model has one."""

    mean: Tensor
    scale: Tensor | None = None


class Network(nn.Module, ABC):
    defaults: ClassVar[dict[str, Any]]

    def __init__(self, model: nn.Module, scaling: Scaling) -> None:
        super().__init__()
        self.model, self.scaling = model, scaling

    @abstractmethod
    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast:
        """In the model's units."""

    @abstractmethod
    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor:
        """Each target's share of the loss, in the model's units."""

    def forward(self, batch: Batch, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss summed over the targets that exist, and their number. hidden [B, 1, N]."""
        scaled = self.scaling.scale(batch.history, batch.latest)
        if hidden is not None:
            scaled.inputs = scaled.inputs.masked_fill(hidden, torch.nan)
        target = (batch.target - scaled.origin) / scaled.unit
        exists = target.isfinite()
        errors = self.errors(*self.prepared(scaled, batch), self._placed(target.where(exists, 0)))
        return errors.where(exists.to(errors.device), 0).sum(), exists.sum()

    @torch.no_grad()
    def forecast(self, batch: Batch) -> Forecast:
        """In the user's units, in float64 on the CPU."""
        self.eval()
        scaled = self.scaling.scale(batch.history, batch.latest)
        output = self.run(*self.prepared(scaled, batch))
        origin = scaled.origin.where(~self.scaling.mean.isnan(), torch.nan)
        mean = origin + scaled.unit * output.mean.cpu()
        return Forecast(mean, None if output.scale is None else scaled.unit * output.scale.cpu())

    def prepared(self, scaled: Scaled, batch: Batch) -> tuple[Tensor, Tensor]:
        """The model's inputs and covariates. A variable that it never saw stays missing."""
        inputs = scaled.inputs.masked_fill(self.scaling.mean.isnan(), torch.nan)
        return self._placed(inputs), self._placed(batch.covariates)

    def accumulated(self, steps: Tensor) -> Tensor:
        """A walk's steps add up to its distance from the last value."""
        is_walk = self.scaling.is_walk
        return steps.cumsum(1).where(is_walk.to(steps.device), steps) if is_walk.any() else steps

    def _placed(self, tensor: Tensor) -> Tensor:
        return tensor.to(next(self.model.parameters()))


class GinARNetwork(Network):
    defaults: ClassVar[dict[str, Any]] = {
        "batch_size": 16,
        "learning_rate": 0.006,
        "max_hidden": 0.95,
    }

    @staticmethod
    def model_input(inputs: Tensor, covariates: Tensor) -> Tensor:
        shared = covariates[:, :, None].expand(-1, -1, inputs.shape[2], -1)
        return torch.cat([inputs[..., None], shared], -1)

    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast:
        return Forecast(self.accumulated(self.model(self.model_input(inputs, covariates))))

    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor:
        return (self.run(inputs, covariates).mean - target).abs()
