"""The Forecaster's own layers around a model, which itself keeps its published structure.

They take the profile off the model's input, and correct its forecast from the horizon's calendar,
profile and covariates. They also give the gaps between its quantiles.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from .covariates import KINDS
from .known import Known
from .quantiles import calibrated

_WIDTH = 32
_RECENT = 12  # rows of history that the head reads itself
_HUBS = 8
_LEAST_GAP = 1e-3


@dataclass
class Window:
    """A batch as the head and the model read it. The future's rows follow the history's."""

    departures: Tensor  # [B, T, N], from the profile; NaN where missing
    calendar: Tensor  # [B, T + horizon, features]
    profile: Tensor | None  # [B, T + horizon, N]
    past: Tensor  # [B, T, N, channels], of the past and the future covariates
    future: Tensor  # [B, horizon, N, channels]

    def channels(self) -> Tensor:
        """[B, T, N, `Head.channels_for`]: the departures, and then what is never missing."""
        steps, variables = self.departures.shape[1:]
        parts = [
            self.departures[..., None],
            self.calendar[:, :steps, None].expand(-1, -1, variables, -1),
        ]
        if self.profile is not None:
            usual = self.profile[:, :steps]
            parts.append(torch.stack([usual, _filled(self.departures + usual)], -1))
        return torch.cat([*parts, self.past], -1)


class Head(nn.Module):
    """`states` is the size of what the model says of each variable, besides its forecast."""

    calibration: Tensor  # [2, scores]: of variables that report, and of silent ones
    weights: Tensor  # [N]: of each variable's error in the loss
    past_places: Tensor
    future_places: Tensor

    def __init__(self, known: Known, nodes: int, input_len: int, horizon: int, states: int) -> None:
        super().__init__()
        self.widths, self.recent = known.widths, min(input_len, _RECENT)
        for name, kind in zip(("past_places", "future_places"), KINDS, strict=True):
            given = known.covariates.get(kind)
            places = torch.zeros(nodes, 0, dtype=torch.int64) if given is None else given.places
            self.register_buffer(name, places, persistent=False)
        past, future = self.past_places.shape[1], self.future_places.shape[1]
        context = states + self.recent * 2 * (1 + past + future)

        def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
            return nn.Linear(inputs, outputs, bias, dtype=torch.float32)

        def parameter(*shape: int, std: float = 0) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, dtype=torch.float32).normal_(0, std))

        self.of_history, self.of_calendar = (
            linear(context, _WIDTH),
            linear(self.widths[0] + 1, _WIDTH, False),
        )
        self.of_step = linear(2 + 3 * future, _WIDTH, False)
        self.variables, self.steps = parameter(nodes, _WIDTH), parameter(horizon, _WIDTH, std=0.1)
        self.correction = linear(_WIDTH, 1)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)
        self.doubt, self.variable_doubts = (
            linear(context + self.recent, _WIDTH),
            parameter(nodes, _WIDTH),
        )
        self.gaps_by_step, self.gaps_of_step = linear(_WIDTH, 4 * horizon), linear(_WIDTH, 4, False)
        if states == 0:  # such a model cannot rebuild a silent variable by itself
            self.to_hubs = parameter(nodes, _HUBS, std=1)
            self.from_hubs = nn.Parameter(self.to_hubs.detach().clone())
            self.hub_gains = nn.Parameter(parameter(nodes).detach() + 0.8)
        self.register_buffer("weights", torch.ones(nodes, dtype=torch.float32))
        usual = torch.tensor(calibrated(np.empty(0)), dtype=torch.float32)
        self.register_buffer("calibration", usual.repeat(2, 1))

    @staticmethod
    def channels_for(known: Known) -> int:
        fields = sum(each.places.shape[1] for each in known.covariates.values())
        return 1 + known.widths[0] + 2 * (known.profile is not None) + 2 * fields

    def window(self, inputs: Tensor, known: Tensor) -> Window:
        """inputs [B, T, N]; known [B, T + horizon, columns], as `Known.columns` has them."""
        steps = inputs.shape[1]
        calendar, profile, past, future = known.split(self.widths, -1)
        past, future = (
            _by_variable(past[:, :steps], self.past_places),
            _by_variable(future, self.future_places),
        )
        departures = inputs - profile[:, :steps] if self.widths[1] else inputs
        both = torch.cat([past, future[:, :steps]], -1)
        return Window(
            departures, calendar, profile if self.widths[1] else None, both, future[:, steps:]
        )

    def with_silent_ones(self, departures: Tensor) -> Tensor:
        """A variable without any value takes a learned mix of the others' departures."""
        is_seen, shares = ~departures.isnan(), self.to_hubs.exp()
        hubs = _filled(departures) @ shares / (is_seen.to(shares.dtype) @ shares + 1e-3)
        guesses = hubs @ self.from_hubs.softmax(1).T * self.hub_gains
        return departures.where(is_seen.any(1, keepdim=True), guesses)

    def forward(
        self, window: Window, forecast: Tensor, states: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The corrected forecast [B, horizon, N] and its gaps [B, horizon, N, 4].

        `forecast` is of the departures, and each of `states` is [B, N, size].
        """
        steps, horizon = window.departures.shape[1], forecast.shape[1]
        recent = window.departures[:, -self.recent :].mT
        past = window.past[:, -self.recent :].transpose(1, 2).flatten(2)
        context = torch.cat(
            [*states, _filled(recent), (~recent.isnan()).to(recent.dtype), past], -1
        )
        usual = torch.zeros_like(forecast) if window.profile is None else window.profile[:, steps:]
        forecast = forecast + usual
        # Weather acts over time, so each step also sees the mean up to it.
        values = window.future[..., : self.future_places.shape[1]]
        counts = torch.arange(1, horizon + 1, device=values.device)[:, None, None]
        of_step = [torch.stack([forecast, usual], -1), window.future, values.cumsum(1) / counts]
        calendar = nn.functional.pad(window.calendar[:, steps:], (0, 1), value=1)
        hidden = (
            self.of_step(torch.cat(of_step, -1))
            + (self.of_history(context) + self.variables)[:, None]
            + (self.of_calendar(calendar) + self.steps)[:, :, None]
        ).relu()
        # Detached, so that learning the quantiles costs the forecast nothing.
        evidence = torch.cat([context, _filled(recent).abs()], -1).detach()
        doubt = (self.doubt(evidence) + self.variable_doubts).relu()
        gaps = self.gaps_by_step(doubt).unflatten(-1, (horizon, 4)).transpose(1, 2)
        gaps = nn.functional.softplus(gaps + self.gaps_of_step(hidden.detach()) - 1) + _LEAST_GAP
        return forecast + self.correction(hidden).squeeze(-1), gaps


def _filled(values: Tensor) -> Tensor:
    return values.masked_fill(values.isnan(), 0)


def _by_variable(columns: Tensor, places: Tensor) -> Tensor:
    """[B, T, M] -> [B, T, N, 2 K]: the values, and whether each is missing."""
    if places.shape[1] == 0:
        return columns.new_zeros(*columns.shape[:2], *places.shape)
    values = nn.functional.pad(columns, (0, 1), value=torch.nan)[:, :, places]
    return torch.cat([_filled(values), values.isnan().to(values.dtype)], -1)
