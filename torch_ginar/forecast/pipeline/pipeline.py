"""The one way from the user's units to the model's and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from .calendar_features import calendar_channels
from .scaling import Scaled, Scaling, last_observed


@dataclass
class Forecast:
    """[B, horizon, N]. `scale` is a Gaussian's standard deviation, if the model has one."""

    mean: Tensor
    scale: Tensor | None = None


class ScaledModel(Protocol):
    """A model as the pipeline drives it, in its own units."""

    model: nn.Module
    scaling: Scaling
    drops_outliers: bool

    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast: ...
    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor: ...


class Pipeline(nn.Module):
    """From raw values and times to raw forecasts, in tensor operations alone.

    Raw tensors are float64 with NaN for missing, and on the CPU wherever the model is; only
    training moves them, with the scaling:
    history [B, input_len, N]; latest [B, 1, N], each variable's last value however old;
    covariates [B, input_len, channels]; target [B, horizon, N].
    """

    def __init__(self, network: ScaledModel, features: Sequence[str] = ()) -> None:
        super().__init__()
        self.network, self.features = network, list(features)
        _ = network.scaling.has_walks  # settled now, since a trace cannot branch on a tensor

    def forward(
        self, history: Tensor, times: Tensor, latest: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """(mean, scale), each [B, horizon, N].

        times [B, input_len], int64, are seconds since 1970 on the local clock. Without `latest`,
        a variable with no value in `history` has the last one that the model was fitted on.
        """
        if latest is None:
            latest = last_observed(history, self.network.scaling.last)
        forecast = self.forecast(history, self.covariates(times), latest)
        return forecast.mean, forecast.scale

    def covariates(self, times: Tensor) -> Tensor:
        """The first stage of `forward`. Windows that overlap share it, so it stands apart."""
        return calendar_channels(times, self.features)

    def forecast(self, history: Tensor, covariates: Tensor, latest: Tensor) -> Forecast:
        scaling = self.network.scaling
        scaled = self.scaled(history, latest)
        output = self.network.run(*self.model_inputs(scaled, covariates))
        origin = scaled.origin.where(~scaling.mean.isnan(), torch.nan)
        mean = origin + scaled.unit * output.mean.cpu()
        return Forecast(mean, None if output.scale is None else scaled.unit * output.scale.cpu())

    def loss(
        self,
        history: Tensor,
        covariates: Tensor,
        latest: Tensor,
        *,
        target: Tensor,
        hidden: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Its sum over the targets that exist, and their number. hidden [B, 1, N]."""
        scaled = self.scaled(history, latest)
        if self.network.drops_outliers:
            # One in the validation rows would otherwise choose the epoch.
            is_wild = (target - scaled.origin).abs() > self.network.scaling.reach
            target = target.masked_fill(is_wild, torch.nan)
        if hidden is not None:
            scaled.inputs = scaled.inputs.masked_fill(hidden, torch.nan)
        target = (target - scaled.origin) / scaled.unit
        exists = target.isfinite()
        errors = self.network.errors(
            *self.model_inputs(scaled, covariates), self._placed(target.where(exists, 0))
        )
        return errors.where(exists.to(errors.device), 0).sum(), exists.sum()

    def scaled(self, history: Tensor, latest: Tensor) -> Scaled:
        scaling = self.network.scaling
        if self.network.drops_outliers:
            history, latest = scaling.tamed(history, latest)
        return scaling.scale(history, latest)

    def model_inputs(self, scaled: Scaled, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """On the model's device and in its dtype. A variable that it never saw stays missing."""
        inputs = scaled.inputs.masked_fill(self.network.scaling.mean.isnan(), torch.nan)
        return self._placed(inputs), self._placed(covariates)

    def _placed(self, tensor: Tensor) -> Tensor:
        parameter = next(self.network.model.parameters())
        return tensor.to(parameter.device, parameter.dtype)
