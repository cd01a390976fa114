"""What differs between the models: how each is built, called and scored, and its defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import pandas as pd
import torch
from torch import Tensor, nn

from ..._edges import Edges
from ..._native import operators
from ...data.labelled_graph import LabelledGraph
from ...graphs import correlation_edges
from ...models import SCNN, GinAR
from .autocorrelation import estimate_cycle
from .bounds import Bounds
from .head import Head
from .known import Known
from .neighbours import favour_strong_edges
from .pipeline import Forecast, Pipeline
from .quantiles import pinball
from .scaling import Scaled, Scaling
from .windows import Batch

_FIXED_NEIGHBOURS = 8  # of GinAR's given graph, where it comes from correlation
_LONG_HISTORY, _PATCHES = 48, 12  # from so many rows on, GinAR folds them into about so many steps


@dataclass
class Task:
    """What a model is built for."""

    training: pd.DataFrame
    scaling: Scaling
    input_len: int
    horizon: int
    covariates: int
    adjacency: Any
    neighbours: int | None = None  # into each variable of a model on edges

    def edges(self) -> Edges | None:
        if self.neighbours is None:
            return None
        if self.adjacency is None:
            return correlation_edges(self.stationary(), self.neighbours)
        return Edges.of_matrix(self.given_graph()).positive().strongest(self.neighbours)

    def given_graph(self) -> Tensor:
        """Sparse, in the order of the columns."""
        columns = self.training.columns
        return LabelledGraph.of(self.adjacency, columns).for_columns(columns)

    def stationary(self) -> Tensor:
        return self.scaling.stationary(self.training)


class Trainable(nn.Module):
    """A model with its scaling. Called on a batch, it gives the summed loss and its count."""

    steps_wanted: ClassVar[int]  # sets the default number of epochs
    least_epochs: ClassVar[int] = 8

    def __init__(self, model: nn.Module, scaling: Scaling) -> None:
        super().__init__()
        self.model, self.scaling = model, scaling

    @property
    def averages_weights(self) -> bool:
        return False

    @contextmanager
    def scaled_by(self, scaling: Scaling) -> Iterator[None]:
        """Lends it a copy of its scaling, for batches that lie on the copy's device."""
        own, self.scaling = self.scaling, scaling
        try:
            yield
        finally:
            self.scaling = own


class Network(Trainable, ABC):
    """A forecasting model. It hands batches of windows to the pipeline."""

    model_class: ClassVar[type[nn.Module]]
    defaults: ClassVar[dict[str, Any]]
    drops_outliers = True
    bounds: Bounds | None = None

    def __init__(self, model: nn.Module, scaling: Scaling) -> None:
        super().__init__(model, scaling)
        self.head: Head | None = None

    def add_head(self, known: Known, input_len: int) -> None:
        shape = len(self.scaling.mean), input_len, cast(int, self.model.horizon)
        like = next(self.model.parameters())
        self.head = Head(known, *shape, self._state_size).to(like.device, like.dtype)

    @property
    def _state_size(self) -> int:
        return 0

    @staticmethod
    @abstractmethod
    def build(task: Task, options: dict[str, Any]) -> nn.Module: ...

    @abstractmethod
    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast:
        """In the model's units. With a head, `covariates` are a batch's `known`."""

    @abstractmethod
    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor:
        """Each target's share of the loss, in the model's units."""

    def forward(self, batch: Batch, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss summed over the targets that exist, and their number. hidden [B, 1, N]."""
        return Pipeline(self).loss(batch, hidden)

    @torch.no_grad()
    def forecast(self, batch: Batch) -> Forecast:
        """In the user's units, in float64 on the CPU."""
        return Pipeline(self).eval().forecast(batch)

    def prepared(self, scaled: Scaled, batch: Batch) -> tuple[Tensor, Tensor]:
        return Pipeline(self).model_inputs(scaled, batch)

    def accumulated(self, steps: Tensor) -> Tensor:
        """A walk's steps add up to its distance from the last value."""
        if not self.scaling.has_walks:
            return steps
        return operators._accumulated(steps, self.scaling.is_walk)

    def _as_learned(self, errors: Tensor, forecast: Forecast, target: Tensor) -> Tensor:
        """The quantiles' loss adds only its gradient, so that losses stay the forecast's."""
        if self.head is None or forecast.gaps is None:
            return errors
        errors = errors * self.head.weights
        if not self.training:
            return errors
        misses = pinball((target - forecast.mean).detach(), forecast.gaps)
        return errors + (misses - misses.detach())


class GinARNetwork(Network):
    model_class = GinAR
    steps_wanted, least_epochs = 2500, 12
    defaults: ClassVar[dict[str, Any]] = {
        "input_len": 12,
        "batch_size": 16,
        "learning_rate": 0.006,
        "max_hidden": 0.95,
    }

    @staticmethod
    def build(task: Task, options: dict[str, Any]) -> nn.Module:
        options = {"in_channels": 1 + task.covariates} | options
        if options.get("patch") is None:
            is_long = task.input_len >= _LONG_HISTORY
            options["patch"] = math.ceil(task.input_len / _PATCHES) if is_long else 1
        variables, edges = task.training.shape[1], task.edges()
        if edges is None:
            if task.adjacency is None:
                links = correlation_edges(task.stationary(), _FIXED_NEIGHBOURS)
                adjacency = links.mutual().as_matrix()
            else:
                adjacency = task.given_graph()
            return GinAR(variables, task.horizon, adjacency=adjacency, **options)
        fixed = edges.strongest(_FIXED_NEIGHBOURS).mutual() if task.adjacency is None else edges
        model = GinAR(
            variables, task.horizon, adjacency=fixed.as_matrix(), edge_index=edges.index, **options
        )
        favour_strong_edges(model, edges)
        return model

    @staticmethod
    def model_input(inputs: Tensor, covariates: Tensor) -> Tensor:
        return operators._with_calendar(inputs, covariates)

    def run(self, inputs: Tensor, covariates: Tensor) -> Forecast:
        if self.head is None:
            return Forecast(self.accumulated(self.model(self.model_input(inputs, covariates))))
        steps, states = cast(GinAR, self.model).step(self.head.model_input(inputs, covariates))
        mean, gaps = self.head(inputs, covariates, self.accumulated(steps), list(states.unbind(0)))
        return Forecast(mean, gaps=gaps)

    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor:
        forecast = self.run(inputs, covariates)
        return self._as_learned((forecast.mean - target).abs(), forecast, target)

    @property
    def _state_size(self) -> int:
        model = cast(GinAR, self.model)
        return len(model.layers) * model.channels


class SCNNNetwork(Network):
    model_class = SCNN
    steps_wanted = 2000
    defaults: ClassVar[dict[str, Any]] = {
        "input_len": 168,
        "batch_size": 32,
        "learning_rate": 0.006,
        "max_hidden": 0.5,
    }

    @staticmethod
    def build(task: Task, options: dict[str, Any]) -> nn.Module:
        # Inputs are in training deviations here, so a window's spread can have a real floor.
        options = {"eps": 1e-4} | options
        if options.get("cycle") is None:
            options["cycle"] = estimate_cycle(task.stationary().numpy(), task.input_len)
        shape, edges = (task.training.shape[1], task.input_len, task.horizon), task.edges()
        if edges is None:
            return SCNN(*shape, **options)
        model = SCNN(*shape, edge_index=edges.index, **options)
        favour_strong_edges(model, edges)
        return model

    def run(self, inputs: Tensor, covariates: Tensor, structured_only: bool = False) -> Forecast:
        has_scale = bool(self.model.probabilistic)
        x = inputs if self.head is None else self.head.model_input(inputs, covariates)
        output = self.model(x, structured_only=structured_only, return_scale=has_scale)
        steps, scale = output if has_scale else (output, None)
        if self.head is None:
            return Forecast(self.accumulated(steps), scale)
        mean, gaps = self.head(inputs, covariates, self.accumulated(steps), [])
        return Forecast(mean, scale, gaps)

    def errors(self, inputs: Tensor, covariates: Tensor, target: Tensor) -> Tensor:
        def outputs(forecast: Forecast) -> list[Tensor]:
            return [forecast.mean] if forecast.scale is None else [forecast.mean, forecast.scale]

        weight = cast(SCNN, self.model).regulariser if self.training else 0
        forecast = self.run(inputs, covariates)
        structured = outputs(self.run(inputs, covariates, structured_only=True)) if weight else []
        errors = operators._scnn_target_losses(
            target, outputs(forecast), structured, weight, absolute=True
        )
        return self._as_learned(errors, forecast, target)

    @property
    def averages_weights(self) -> bool:
        return self.head is not None


NETWORKS: dict[str, type[Network]] = {"ginar": GinARNetwork, "scnn": SCNNNetwork}
