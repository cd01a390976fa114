"""Whole calls of the Forecaster, against lean loops around the plain models."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..forecast import Forecaster
from ..forecast.pipeline.calendar_features import feature_values
from ..forecast.pipeline.networks import GinARNetwork
from ..forecast.training import preparation
from ..forecast.training.splits import Rows
from ..forecast.training.trainer import GRADIENT_CLIP
from ..models import SCNN, GinAR
from ..synthetic import sensor_network
from .model_workloads import GINAR_HORIZON, SCNN_HORIZON, ginar_workload, scnn_workload
from .tasks import Function, Task, Workload

EPOCH_STEPS = 20
HISTORY_DAYS = 28


def _forecaster(model: str, task: Task, **options: Any) -> Forecaster:
    shape = task.shape
    return Forecaster(
        model,
        shape.steps,
        SCNN_HORIZON if model == "scnn" else GINAR_HORIZON,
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


def _model_workload(task: Task, forecaster: Forecaster) -> Workload:
    """On a copy of the model, which the baselines may train."""
    model = copy.deepcopy(forecaster.model)
    if isinstance(model, GinAR):
        return ginar_workload(task, model, [])
    assert isinstance(model, SCNN)
    return scnn_workload(task, model, [])


def _standardised(task: Task, forecaster: Forecaster, table: pd.DataFrame) -> list[Tensor]:
    """The values and the calendar, on the device."""
    fitted = forecaster.fitted
    scaling = fitted.network.scaling
    values = (torch.tensor(table.to_numpy()) - scaling.mean) / scaling.spread
    calendar = torch.from_numpy(feature_values(table.index, fitted.features))
    return [task.placed(values), task.placed(calendar)]


def _model_input(model: str, values: Tensor, calendar: Tensor) -> Tensor:
    return GinARNetwork.model_input(values, calendar) if model == "ginar" else values


def fit(model: str, task: Task) -> Workload:
    """One epoch from the same weights, batches and hidden variables; it returns the mean loss."""
    forecaster = _forecaster(model, task)
    table = _training_table(forecaster, task.shape.nodes, EPOCH_STEPS)
    untrained = _forecaster(model, task, learning_rate=0).fit(table, validation=0)
    work = _model_workload(task, untrained)
    network = work.model
    assert network is not None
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
        network.load_state_dict(untrained.model.state_dict())
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        values, calendar = _standardised(task, untrained, table)
        total = torch.zeros((), device=task.device)
        for rows, hidden, rate in plan:
            torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            past, future = rows.split([forecaster.input_len, forecaster.horizon], 1)
            history = (
                values[past] if hidden is None else values[past].masked_fill(hidden, torch.nan)
            )
            forecast = forward(_model_input(model, history, calendar[past]))
            loss = (forecast - values[future]).abs().mean()
            loss.backward()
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
    scaling = forecaster.fitted.network.scaling

    def as_changes(forecast: pd.DataFrame) -> Tensor:
        """Without the level, which would hide a disagreement."""
        return torch.tensor(forecast.to_numpy()) - scaling.mean

    def loop(forward: Function) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        recent = history.iloc[-forecaster.input_len :]
        values, calendar = _standardised(task, forecaster, recent)
        scaled = forward(_model_input(model, values[None], calendar[None]))[0].cpu()
        times = pd.date_range(recent.index[-1], periods=len(scaled) + 1, freq="15min")[1:]
        forecast = (scaling.mean + scaling.spread * scaled).numpy()
        return as_changes(pd.DataFrame(forecast, times, history.columns))

    return replace(
        _model_workload(replace(task, shape=replace(task.shape, batch=1)), forecaster),
        ours=lambda: as_changes(forecaster.predict(history)),
        loop=loop,
    )
