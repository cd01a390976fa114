"""The Forecaster's own layers around a model, which itself keeps its published structure.

They take the profile off the model's input, and correct its forecast from the horizon's calendar,
profile and covariates. They also give the gaps between its quantiles.
"""

from operator import attrgetter

import numpy as np
import torch
from torch import Tensor, nn

from ..._native import operators
from .covariates import KINDS
from .known import Known
from .quantiles import calibrated

_WIDTH = 32
_RECENT = 12  # rows of history that the head reads itself
_HUBS = 8
_TENSORS = operators._head_names()


class Head(nn.Module):
    """`states` is the size of what the model says of each variable, besides its forecast."""

    calibration: Tensor  # [2, scores]: of variables that report, and of silent ones
    weights: Tensor  # [N]: of each variable's error in the loss
    past_places: Tensor
    future_places: Tensor

    def __init__(self, known: Known, nodes: int, input_len: int, horizon: int, states: int) -> None:
        super().__init__()
        self.widths, recent = known.widths, min(input_len, _RECENT)
        for name, kind in zip(("past_places", "future_places"), KINDS, strict=True):
            given = known.covariates.get(kind)
            places = torch.zeros(nodes, 0, dtype=torch.int64) if given is None else given.places
            self.register_buffer(name, places, persistent=False)
        past, future = self.past_places.shape[1], self.future_places.shape[1]
        context = states + recent * 2 * (1 + past + future)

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
            linear(context + recent, _WIDTH),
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

    def model_input(self, inputs: Tensor, known: Tensor) -> Tensor:
        """inputs [B, T, N]; known [B, T + horizon, columns], as `Known.columns` has them."""
        return operators._head_input(inputs, known, self._tensors(), self.widths)

    def forward(
        self, inputs: Tensor, known: Tensor, forecast: Tensor, states: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The corrected forecast [B, horizon, N] and its gaps. Each of `states` is [B, N, size]."""
        return operators._head_output(inputs, known, forecast, states, self._tensors(), self.widths)

    def _tensors(self) -> list[Tensor]:
        return [attrgetter(name)(self) for name in _TENSORS if hasattr(self, name.split(".")[0])]
