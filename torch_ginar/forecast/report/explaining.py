"""What lies behind a forecast."""

from typing import Any

import pandas as pd
import torch

from ...data.names import label, listed
from ...models import SCNN
from ..learning.fitted import Fitted
from ..pipeline.windows import Batch


def position_of(variable: Any, columns: pd.Index) -> int:
    for names in ([*map(str, columns)], [*map(label, columns)]):
        if str(variable) in names:
            return names.index(str(variable))
    raise ValueError(f"the model has no variable {str(variable)!r}; it has {listed(columns)}")


@torch.no_grad()
def components(fitted: Fitted, batch: Batch, index: pd.Index) -> dict[str, pd.DataFrame]:
    network = fitted.network
    if not isinstance(network.model, SCNN):
        raise ValueError("components need Forecaster(model='scnn')")
    scaled = fitted.pipeline_for().scaled(batch)
    parts = network.model.decompose(network.prepared(scaled, batch)[0])
    values = {name: scaled.unit * part.cpu() for name, part in parts.items()}
    values["long_term"] += scaled.origin.where(~network.scaling.is_walk, 0)
    return {
        name: pd.DataFrame(part[0].numpy(), index, fitted.columns) for name, part in values.items()
    }


@torch.enable_grad()
def sources(fitted: Fitted, batch: Batch, variable: Any) -> pd.Series:
    network, position = fitted.network.eval(), position_of(variable, fitted.columns)
    inputs, covariates = network.prepared(fitted.pipeline_for().scaled(batch), batch)
    inputs[..., position] = torch.nan
    forecast = network.run(inputs.requires_grad_(), covariates).mean[..., position]
    sensitivity = torch.autograd.grad(forecast.sum(), inputs)[0].abs().sum((0, 1)).double().cpu()
    shares = pd.Series((sensitivity / sensitivity.sum().clamp_min(1e-300)).numpy(), fitted.columns)
    return shares.drop(fitted.columns[position]).sort_values(ascending=False)
