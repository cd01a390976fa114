"""The one way from the user's units to the model's and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from ..._native import operators
from .bounds import Bounds
from .calendar_features import calendar_channels
from .covariates import KINDS
from .head import Head
from .known import Known
from .scaling import Scaled, Scaling
from .windows import Batch


@dataclass
class Forecast:
    """[B, horizon, N]. `scale` is a Gaussian's standard deviation, if the model has one."""

    mean: Tensor
    scale: Tensor | None = None
    gaps: Tensor | None = None  # [..., 4], between the learned quantiles
    quantiles: Tensor | None = None  # [..., levels]


class ScaledModel(Protocol):
    """A model as the pipeline drives it, in its own units."""

    model: nn.Module
    scaling: Scaling
    head: Head | None
    bounds: Bounds | None
    drops_outliers: bool

    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast: ...
    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor: ...


class Pipeline(nn.Module):
    """From raw values and times to raw forecasts and quantiles, in tensor operations alone.

    Raw tensors are float64 with NaN for missing, and on the CPU wherever the model is; only
    training moves them, with the scaling.
    """

    def __init__(
        self, network: ScaledModel, known: Known | None = None, levels: Sequence[float] = ()
    ) -> None:
        super().__init__()
        self.network, self.known = network, known or Known([])
        # These are settled now, since a trace cannot branch on a tensor.
        _ = network.scaling.has_walks
        self.positions = None
        if levels:
            calibration = None if network.head is None else network.head.calibration
            self.positions = operators._quantile_positions(
                torch.tensor(levels, dtype=torch.float64), calibration
            )

    def forward(self, history: Tensor, times: Tensor, *covariates: Tensor) -> tuple[Tensor, ...]:
        """The forecast and then each quantile, all [B, horizon, N].

        history is [B, input_len, N]. times [B, input_len + horizon], int64, are seconds since 1970
        on the local clock. Past covariates [B, input_len, M] and future ones
        [B, input_len + horizon, M] follow if the model has them. A price with no value in
        `history` is forecast as NaN.
        """
        kinds = [kind for kind in KINDS if kind in self.known.covariates]
        given = {
            kind: nn.functional.pad(values, (0, 0, 0, times.shape[1] - values.shape[1]))
            for kind, values in zip(kinds, covariates, strict=True)
        }
        if self.network.drops_outliers:
            history = self.network.scaling.without_markers(history)
        latest = operators._last_in_window(history, self.network.scaling.as_list())
        found = self.forecast(
            self.batch(history, times, latest, operators._rows_since_observed(history), given)
        )
        return found.mean, *(() if found.quantiles is None else found.quantiles.unbind(-1))

    def batch(
        self,
        history: Tensor,
        times: Tensor,
        latest: Tensor,
        age: Tensor,
        covariates: dict[str, Tensor],
    ) -> Batch:
        """Without targets. `covariates` are by kind, on all the rows of `times`."""
        steps = history.shape[1]
        calendar = calendar_channels(times[:, :steps], self.known.features)
        unknown = torch.full_like(latest, torch.nan).expand(-1, times.shape[1] - steps, -1)
        known = None if self.network.head is None else self.known.columns(times, covariates)
        return Batch(history, latest, calendar, unknown, known, age)

    def forecast(self, batch: Batch, hidden: Tensor | None = None) -> Forecast:
        """In the user's units. hidden [B, 1, N] withholds variables as training does."""
        network, scaled = self.network, self.scaled(batch, hidden)
        output = network.run(*self.model_inputs(scaled, batch))
        parts = {name: part for name, part in vars(output).items() if part is not None}
        raw = operators._unscaled(
            *(output.mean, output.scale, output.gaps, scaled.as_list(), batch.age),
            *(network.scaling.as_list(), network.scaling.has_walks),
        )
        found = Forecast(**dict(zip(parts, raw, strict=True)))
        values = operators._with_quantiles(
            found.mean, found.scale, found.gaps, scaled.inputs, self.positions
        )
        if network.bounds is not None:
            values = network.bounds.applied(values, scaled.history)
        found.mean, found.quantiles = (
            values[..., 0],
            values[..., 1:] if values.shape[-1] > 1 else None,
        )
        return found

    def loss(self, batch: Batch, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """Its sum over the targets that exist, and their number. Windows hold no outliers."""
        scaled = self.scaled(batch, hidden, is_clean=True)
        target = batch.target - scaled.origin
        if self.network.drops_outliers:
            # A jump that nothing foretold would otherwise drown the other errors.
            target = target.masked_fill(target.abs() > self.network.scaling.reach, torch.nan)
        target = target / scaled.unit
        if batch.age is not None:
            scaling = self.network.scaling.as_list()
            target = target / operators._widening(
                scaled.as_list(), batch.age, scaling, target.shape[1]
            )
        exists = target.isfinite()
        errors = self.network.errors(
            *self.model_inputs(scaled, batch), self._placed(target.where(exists, 0))
        )
        return errors.where(exists.to(errors.device), 0).sum(), exists.sum()

    def scaled(self, batch: Batch, hidden: Tensor | None = None, is_clean: bool = False) -> Scaled:
        """A forecast cannot know whether a far last reading will be confirmed, and drops it."""
        drops_spikes = self.network.drops_outliers and not is_clean
        scaled = self.network.scaling.scale(batch.history, batch.latest, drops_spikes)
        if hidden is not None:
            scaled.inputs = scaled.inputs.masked_fill(hidden, torch.nan)
        return scaled

    def model_inputs(self, scaled: Scaled, batch: Batch) -> tuple[Tensor, Tensor]:
        """On the model's device and in its dtype. A variable that it never saw stays missing."""
        inputs = scaled.inputs.masked_fill(self.network.scaling.mean.isnan(), torch.nan)
        covariates = batch.covariates if self.network.head is None else batch.known
        if covariates is None:
            raise ValueError("batch lacks the horizon's calendar; take it from Forecaster.windows")
        return self._placed(inputs), self._placed(covariates)

    def _placed(self, tensor: Tensor) -> Tensor:
        parameter = next(self.network.model.parameters())
        return tensor.to(parameter.device, parameter.dtype)
