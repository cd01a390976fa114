"""Whole calls of the Forecaster, against lean loops around the plain models and the same head."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import pandas as pd
import torch
from torch import Tensor

from .._native import operators
from ..forecast import Forecaster
from ..forecast.pipeline.calendar_features import wall_seconds
from ..forecast.pipeline.head import Head
from ..forecast.pipeline.networks import Network
from ..forecast.pipeline.quantiles import LEVELS
from ..forecast.training import preparation
from ..forecast.training.splits import Rows
from ..forecast.training.trainer import GRADIENT_CLIP
from ..models import SCNN, GinAR
from ..synthetic import sensor_network
from .model_workloads import ginar_workload, scnn_workload
from .tasks import Function, Task, Workload

EPOCH_STEPS = 20
HISTORY_DAYS = 28


def _forecaster(model: str, task: Task, **options: Any) -> Forecaster:
    shape = task.shape
    return Forecaster(
        model,
        shape.steps,
        shape.sizes["horizon"],
        epochs=1,
        batch_size=shape.batch,
        device=task.device,
        progress=False,
        dtype=task.dtype,
        **shape.forecaster_options(model),
        **options,
    )


def _training_table(forecaster: Forecaster, nodes: int, batches: int) -> pd.DataFrame:
    windows = batches * forecaster.config.settings.batch_size
    rows = windows + forecaster.input_len + forecaster.horizon - 1
    return sensor_network(nodes, days=1 + rows // 96).iloc[:rows]


def _plain_workload(task: Task, network: Network) -> Workload:
    """Its baselines take standardised values and what is known of their rows, and add the head."""
    model, state = network.model, network.state()
    if isinstance(model, GinAR):
        work = ginar_workload(task, model, [])
    else:
        work = scnn_workload(task, cast(SCNN, model), [])

    def with_head(plain: Function, inputs: Tensor, known: Tensor) -> list[Tensor]:
        # The head is composed of torch's own operators, so the compiler can fuse it too.
        features = operators._head_features(*state, inputs, known)
        x = operators._model_input(*state, features[0])
        steps, states = plain(x, with_states=True) if isinstance(model, GinAR) else (plain(x), [])
        return operators._corrected(*state, features, steps, states, "reference")

    return replace(
        work,
        baselines={name: partial(with_head, plain) for name, plain in work.baselines.items()},
        flex=work.flex and partial(with_head, work.flex),
    )


def _pinball(errors: Tensor, spacings: Tensor) -> Tensor:
    far_below, below, above, far_above = spacings.unbind(-1)
    quantiles = (-below - far_below, -below, above, above + far_above)
    pairs = zip((errors - each for each in quantiles), LEVELS[:2] + LEVELS[3:], strict=True)
    return cast(Tensor, sum(miss.relu() - (1 - level) * miss for miss, level in pairs))


def _standardised(task: Task, network: Network, table: pd.DataFrame) -> Tensor:
    scaling = network.scaling
    return task.placed((torch.tensor(table.to_numpy()) - scaling.mean) / scaling.spread)


def _known(task: Task, network: Network, times: pd.Index) -> Tensor:
    return task.placed(network.known.columns(wall_seconds(times)[None], {})[0])


def fit(model: str, task: Task) -> Workload:
    """One epoch from the same weights, batches and hidden variables; it returns the mean loss."""
    forecaster = _forecaster(model, task)
    table = _training_table(forecaster, task.shape.nodes, EPOCH_STEPS)
    untrained = _forecaster(model, task, learning_rate=0).fit(table, validation=0)
    network = copy.deepcopy(untrained.fitted.network)  # the baselines train it
    work, head = _plain_workload(task, network), cast(Head, network.head)
    trainer = preparation.trainer(
        untrained.fitted, Rows(table, len(table)), forecaster.config.settings
    )
    offsets = torch.arange(-forecaster.input_len, forecaster.horizon)
    plan = [
        (
            task.placed(starts[:, None] + offsets),
            hidden if hidden is None else task.placed(hidden),
            rate,
        )
        for starts, hidden, rate in trainer.epoch_plan(1, 1)
    ]

    def ours(**options: bool) -> Tensor:
        fitted = _forecaster(model, task, **options).fit(table, validation=0)
        return torch.tensor(fitted.losses["training"].iloc[0])

    def loop(forward: Function) -> Tensor:
        network.load_state_dict(untrained.fitted.network.state_dict())
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        values, known = _standardised(task, network, table), _known(task, network, table.index)
        total = torch.zeros((), device=task.device)
        for rows, hidden, rate in plan:
            torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            past, future = rows.split([forecaster.input_len, forecaster.horizon], 1)
            history = (
                values[past] if hidden is None else values[past].masked_fill(hidden, torch.nan)
            )
            forecast, spacings = forward(history, known[rows])
            errors = values[future] - forecast
            loss = (errors.abs() * head.weights).mean()
            (loss + _pinball(errors.detach(), spacings).mean()).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), GRADIENT_CLIP, foreach=True)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            total += loss.detach()
        return total.cpu() / len(plan)

    return replace(
        work,
        ours=ours,
        ours_with_graphs=partial(ours, cuda_graph=True),
        loop=loop,
        multiply_adds=EPOCH_STEPS * work.multiply_adds,
    )


def predict(model: str, task: Task) -> Workload:
    """The forecast after four weeks of rows, from a frame to a frame."""
    forecaster = _forecaster(model, task)
    forecaster.fit(_training_table(forecaster, task.shape.nodes, EPOCH_STEPS), validation=0)
    history = sensor_network(task.shape.nodes, days=HISTORY_DAYS + task.shape.steps // 96)
    network = copy.deepcopy(forecaster.fitted.network)
    scaling, steps = network.scaling, forecaster.input_len

    def as_changes(forecast: pd.DataFrame) -> Tensor:
        """Without the level, which would hide a disagreement."""
        return torch.tensor(forecast.to_numpy()) - scaling.mean

    def loop(forward: Function) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        recent = history.iloc[-steps:]
        times = pd.date_range(recent.index[0], periods=steps + forecaster.horizon, freq="15min")
        values, known = _standardised(task, network, recent), _known(task, network, times)
        scaled = forward(values[None], known[None])[0][0].cpu()
        forecast = (scaling.mean + scaling.spread * scaled).numpy()
        return as_changes(pd.DataFrame(forecast, times[steps:], history.columns))

    return replace(
        _plain_workload(replace(task, shape=replace(task.shape, batch=1)), network),
        ours=lambda: as_changes(forecaster.predict(history)),
        loop=loop,
    )
