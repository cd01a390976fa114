"""Every forecast beside what happened."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..pipeline.pipeline import Pipeline
from ..pipeline.quantiles import ends_of
from ..pipeline.windows import Windows, starts_in
from ..training.fitted import Fitted

MAX_ROWS = 30_000_000


def starts_of(table: pd.DataFrame, first: int, input_len: int, horizon: int, stride: int) -> Tensor:
    """The windows to test, from row `first` on."""
    values = torch.tensor(table.to_numpy())
    starts = starts_in(values, first, len(table), input_len, horizon)[::stride]
    if (rows := len(starts) * horizon * table.shape[1]) > MAX_ROWS:
        raise ValueError(
            f"the backtest would have {rows:,} rows; the limit is {MAX_ROWS:,}. Raise stride"
        )
    return starts


@torch.no_grad()
def forecasts(
    fitted: Fitted, windows: Windows, index: pd.Index, starts: Tensor, level: float, batch_size: int
) -> pd.DataFrame:
    """A row for each window, step and variable."""
    pipeline, parts = Pipeline(fitted.network, ends_of(level)), []
    for batch in windows.batches(starts, batch_size):
        found = pipeline.forecast(batch)
        unknown = torch.full_like(found.mean, torch.nan)
        bounds = (unknown, unknown) if found.quantiles is None else found.quantiles.unbind(-1)
        is_hidden = batch.history.isnan().all(1, keepdim=True).expand_as(found.mean)
        parts.append([is_hidden, batch.target, found.mean, *bounds])
    values = [torch.cat(column).flatten().numpy() for column in zip(*parts, strict=True)]
    shape = (len(starts), windows.horizon, len(fitted.columns))
    window, step, variable = np.indices(shape, np.int32).reshape(3, -1)
    first = starts.numpy()[window]
    labels = {
        "cutoff": index[first - 1],
        "time": index[first + step],
        "variable": fitted.columns.to_flat_index()[variable],
    }
    names = ("hidden", "actual", "forecast", "lower", "upper")
    return pd.DataFrame(labels | dict(zip(names, values, strict=True)))


def by_fold(backtest: pd.DataFrame) -> pd.DataFrame:
    """The MAE, and the intervals' coverage and width, of each fold and kind of variable."""
    rows = backtest[backtest["actual"].notna()]
    firsts = pd.Index(backtest.attrs.get("folds", [backtest["cutoff"].min()]))
    is_inside = rows["actual"].between(rows["lower"], rows["upper"]).astype(float)
    scores = pd.DataFrame(
        {
            "fold": firsts.searchsorted(rows["cutoff"], "right"),
            "variables": np.where(rows["hidden"], "hidden", "observed"),
            "MAE": (rows["forecast"] - rows["actual"]).abs(),
            "coverage": is_inside.where(rows["lower"].notna()),
            "width": rows["upper"] - rows["lower"],
            "not forecast": rows["forecast"].isna().astype(float),
        }
    )
    means = scores.groupby(["fold", "variables"]).mean()
    return means if means["not forecast"].any() else means.drop(columns="not forecast")
