"""What lies behind a forecast."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from ...data.names import label, listed, matched
from ...models import SCNN
from ..pipeline.windows import Batch
from ..training.fitted import Fitted


def named_positions(variables: Iterable[Any], columns: pd.Index) -> list[int]:
    wanted = list(variables)
    positions: list[int] = matched(map(label, wanted), map(label, columns)).tolist()
    if -1 in positions:
        unknown = str(wanted[positions.index(-1)])
        raise ValueError(f"the model has no variable {unknown!r}; it has {listed(columns)}")
    return positions


def position_of(variable: Any, columns: pd.Index) -> int:
    return named_positions([variable], columns)[0]


@torch.no_grad()
def components(fitted: Fitted, batch: Batch, index: pd.Index) -> dict[str, pd.DataFrame]:
    network = fitted.network
    if not isinstance(network.model, SCNN):
        raise ValueError("components need Forecaster(model='scnn')")
    scaled = network.encode(network.state(), batch)
    parts = network.model.decompose(scaled.inputs)
    values = {name: scaled.unit * part.cpu() for name, part in parts.items()}
    values["long_term"] += scaled.origin.where(~network.scaling.is_walk, 0)
    return {
        name: pd.DataFrame(part[0].numpy(), index, fitted.columns) for name, part in values.items()
    }


@torch.enable_grad()
def sources(fitted: Fitted, batch: Batch, variable: Any) -> pd.Series:
    network, position = fitted.network.eval(), position_of(variable, fitted.columns)
    batch, state = replace(batch, history=batch.history.clone().requires_grad_()), network.state()
    encoded = network.encode(state, batch, hidden=torch.arange(len(fitted.columns)) == position)
    forecast = network.corrected(state, encoded.features, network.run(state, encoded.features))[0]
    gradient = torch.autograd.grad(forecast[..., position].sum(), encoded.inputs)[0]
    sensitivity = gradient.abs().sum((0, 1)).double().cpu()
    shares = pd.Series((sensitivity / sensitivity.sum().clamp_min(1e-300)).numpy(), fitted.columns)
    return shares.drop(fitted.columns[position]).sort_values(ascending=False)
