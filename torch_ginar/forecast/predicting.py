"""From a history to the frames of a forecast."""

import numpy as np
import pandas as pd
import torch

from ..data.messages import warn
from ..data.names import listed
from .history import History
from .pipeline.calendar_features import wall_seconds
from .pipeline.pipeline import Pipeline
from .pipeline.windows import Batch
from .training.fitted import Fitted, on_rows
from .training.given_covariates import require_future, warn_of_sparse
from .training.preparation import warn_of_unknown


def last_batch(fitted: Fitted, history: History) -> tuple[Batch, pd.Index]:
    """The window that ends with the history, and the times that it forecasts."""
    input_len, past = fitted.input_len, history.table.index
    if len(past) < input_len:
        needed = "the model needs at least" if fitted.network.has_long_history else "input_len is"
        raise ValueError(f"history has {len(past)} rows, but {needed} {input_len}")
    values, latest, age = history.tensors()
    future = history.calendar.following(past, fitted.horizon).rename(past.name)
    require_future(history.covariates, fitted.covariates, future)
    warn_of_sparse(history.covariates, past[-input_len:])
    index = past[-input_len:].append(future)
    covariates = {kind: rows[None] for kind, rows in on_rows(history.covariates, index).items()}
    known = fitted.network.known.columns(wall_seconds(index)[None], covariates)
    return Batch(values[:, -input_len:], latest, age, known, values), future


@torch.no_grad()
def forecast(fitted: Fitted, history: History, levels: list[float]) -> list[pd.DataFrame]:
    """The forecast, and then the quantile at each level."""
    if levels and not fitted.has_intervals:
        raise ValueError(
            "this model has no intervals, since it is bare or from an older release; fit it again"
        )
    batch, index = last_batch(fitted, history)
    warn_of_unknown(fitted)
    history.warn_of_faults(fitted, batch.history, batch.latest)
    found, scaling = Pipeline(fitted.network, levels).forecast(batch), fitted.network.scaling
    if not np.isfinite(found.mean.numpy()).all():
        is_explained = scaling.mean.isnan() | (scaling.is_walk & batch.latest[0, 0].isnan())
        if (is_lost := ~found.mean[0].isfinite().all(0) & ~is_explained).any():
            names = listed(fitted.columns[is_lost.numpy()])
            warn(f"the forecast of {names} is NaN or infinite")
    parts = [found.mean, *(() if found.quantiles is None else found.quantiles.unbind(-1))]
    return [pd.DataFrame(part[0].numpy(), index, fitted.columns) for part in parts]
