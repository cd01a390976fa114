"""What differs between the models: how each is built, called and scored, and its defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import pandas as pd
import torch
from torch import Tensor, nn

from ..._edges import Edges
from ..._native import operators
from ...backends import current_backend
from ...data.labelled_graph import LabelledGraph
from ...graphs import correlation_edges
from ...models import SCNN, GinAR
from ..records import tensors_of
from .autocorrelation import estimate_cycle
from .blend import Blend
from .bounds import Bounds
from .head import Head
from .known import Known
from .neighbours import favour_strong_edges
from .scaling import Scaling
from .state import NamedState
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


class Loss(NamedTuple):
    """Summed over a batch's targets."""

    error: Tensor
    targets: Tensor
    of_uncertainty: Tensor | None  # it trains the intervals, and is not reported


class Trainable(nn.Module, ABC):
    """A model with its scaling. Called on any windows of what `prepare` gave, it gives a Loss."""

    steps_wanted: ClassVar[int]  # sets the default number of epochs
    least_epochs: ClassVar[int] = 8

    drops_outliers = True
    bounds: Bounds | None = None
    blend: Blend | None = None

    def __init__(self, model: nn.Module, scaling: Scaling, known: Known) -> None:
        super().__init__()
        self.model, self.scaling, self.known = model, scaling, known

    @property
    def averages_weights(self) -> bool:
        return False

    @property
    def has_long_history(self) -> bool:
        """Its blend reads more rows than its model."""
        return self.blend is not None and self.blend.history_len > self.blend.input_len

    @abstractmethod
    def prepare(self, batch: Batch, hidden: Tensor | None) -> list[Tensor]:
        """The part of a step that needs no weights, so that one call can serve many steps."""

    @contextmanager
    def scaled_by(self, scaling: Scaling) -> Iterator[None]:
        """Lends it a copy of its scaling, for batches that lie on the copy's device."""
        own, self.scaling = self.scaling, scaling
        try:
            yield
        finally:
            self.scaling = own


class Encoded(NamedTuple):
    """As csrc/forecast/pipeline.cpp lists them."""

    inputs: Tensor  # [B, T, N], scaled
    inputs_in_float64: Tensor
    origin: Tensor  # [B, 1, N]: a forecast f in the model's units means `origin + unit * f`
    unit: Tensor
    history: Tensor
    features: list[Tensor]

    def flattened(self) -> list[Tensor]:
        return [*self[:-1], *self.features]


class Output(NamedTuple):
    steps: Tensor  # [B, horizon, N]
    scale: Tensor | None  # a Gaussian's standard deviation
    states: list[Tensor]  # [B, N, C] each: what else the model says of each variable


class Network(Trainable):
    """A forecasting model, with all that is fitted around it."""

    model_class: ClassVar[type[nn.Module]]
    defaults: ClassVar[dict[str, Any]]

    def __init__(self, model: nn.Module, scaling: Scaling, known: Known) -> None:
        super().__init__(model, scaling, known)
        self.head: Head | None = None

    def add_head(self, input_len: int) -> Head:
        shape = len(self.scaling.mean), input_len, cast(int, self.model.horizon)
        like = next(self.model.parameters())
        self.head = Head(self.known, *shape, self._state_size).to(like.device, like.dtype)
        return self.head

    @property
    def _state_size(self) -> int:
        return 0

    @staticmethod
    @abstractmethod
    def build(task: Task, options: dict[str, Any]) -> nn.Module: ...

    @abstractmethod
    def run(self, state: NamedState, features: list[Tensor]) -> Output: ...

    @abstractmethod
    def losses(
        self, state: NamedState, features: list[Tensor], target: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Each target's weighted error in the model's units, and with a head its pinball loss."""

    def state(self) -> NamedState:
        groups = {"scaling": self.scaling.tensors()}
        groups |= {} if self.bounds is None else {"bounds": tensors_of(self.bounds)}
        groups |= {} if self.blend is None else {"blend": self.blend.tensors()}
        groups |= {} if self.head is None else self.head.groups()
        return self.known.state(
            groups,
            has_walks=self.scaling.has_walks,
            drops_outliers=self.drops_outliers,
            has_channels=self.model_class is GinAR,
        )

    def encode(
        self, state: NamedState, batch: Batch, hidden: Tensor | None = None, is_clean: bool = False
    ) -> Encoded:
        like = next(self.model.parameters())
        inputs, wide, origin, unit, history, *features = operators._encode(
            *state, batch.history, batch.latest, batch.known, like, hidden, is_clean
        )
        return Encoded(inputs, wide, origin, unit, history, features)

    def corrected(self, state: NamedState, features: list[Tensor], output: Output) -> list[Tensor]:
        """The forecast in the model's units, and with a head the spacings of its quantiles."""
        steps, _, states = output
        return operators._corrected(*state, features, steps, states, current_backend())

    def prepare(self, batch: Batch, hidden: Tensor | None) -> list[Tensor]:
        """The arguments of `forward`. hidden is [B, 1, N]."""
        state = self.state()
        encoded = self.encode(state, batch, hidden, is_clean=True)
        target = operators._scaled_target(*state, encoded.flattened(), batch.target, batch.age)
        exists, like = target.isfinite(), encoded.inputs
        weights = exists.to(like) if self.head is None else exists.to(like) * self.head.weights
        counts = exists.sum((1, 2), dtype=torch.promote_types(like.dtype, torch.float32))
        return [
            target.where(exists, 0).to(like),
            weights,
            counts.to(like.device),
            *encoded.features,
        ]

    def forward(self, target: Tensor, weights: Tensor, counts: Tensor, *features: Tensor) -> Loss:
        """A weight of 0 marks an absent target, and `counts` [B] are those of the others."""
        errors, pinball = self.losses(self.state(), list(features), target, weights)
        return Loss(errors.sum(), counts.sum(), None if pinball is None else pinball.sum())


def _absolute_and_pinball(
    forecast: list[Tensor], target: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor | None]:
    errors, *spacings = forecast[0] - target, *forecast[1:]
    if not spacings:
        return (errors.abs() * weights).where(weights > 0, 0), None
    return operators._forecast_loss(errors, weights, *spacings, backend=current_backend())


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

    def run(self, state: NamedState, features: list[Tensor]) -> Output:
        x = operators._model_input(*state, features[0])
        if self.head is None:
            return Output(self.model(x), None, [])
        steps, states = cast(GinAR, self.model).step(x)
        return Output(steps, None, list(states.unbind(0)))

    def losses(
        self, state: NamedState, features: list[Tensor], target: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        forecast = self.corrected(state, features, self.run(state, features))
        return _absolute_and_pinball(forecast, target, weights)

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

    def run(
        self, state: NamedState, features: list[Tensor], structured_only: bool = False
    ) -> Output:
        x, has_scale = operators._model_input(*state, features[0]), bool(self.model.probabilistic)
        output = self.model(x, structured_only=structured_only, return_scale=has_scale)
        return Output(output[0], output[1], []) if has_scale else Output(output, None, [])

    def losses(
        self, state: NamedState, features: list[Tensor], target: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        def forecast_and_moments(structured_only: bool) -> tuple[list[Tensor], list[Tensor]]:
            output = self.run(state, features, structured_only)
            forecast = self.corrected(state, features, output)
            return forecast, forecast[:1] + ([] if output.scale is None else [output.scale])

        weight = cast(SCNN, self.model).regulariser if self.training else 0
        forecast, moments = forecast_and_moments(False)
        structured = forecast_and_moments(True)[1] if weight else []
        errors = operators._scnn_target_losses(target, moments, structured, weight, absolute=True)
        pinball = _absolute_and_pinball([forecast[0].detach(), *forecast[1:]], target, weights)[1]
        return (errors * weights).where(weights > 0, 0), pinball

    @property
    def averages_weights(self) -> bool:
        return self.head is not None


NETWORKS: dict[str, type[Network]] = {"ginar": GinARNetwork, "scnn": SCNNNetwork}
