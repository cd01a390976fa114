"""Testing a model on rows that it has not seen: as scores, or forecast by forecast."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..data import limits
from ..data.frames import Table
from .learning.fitted import Fitted
from .learning.given_covariates import Frames, for_model, require_future, warn_of_sparse
from .pipeline.windows import Windows
from .report import backtesting, scoring
from .report.evaluation import Evaluation
from .teaching import on_calendar

_TESTED_SHARE = 0.2  # of the rows, where a backtest has no model to tell which are new


def evaluated(
    fitted: Fitted,
    table: pd.DataFrame,
    covariates: Frames,
    hide: Any,
    seed: int,
    batch_size: int,
    level: float,
) -> Evaluation:
    hidden = scoring.chosen_to_hide(hide, table.columns, seed)
    windows, seen = fitted.windows(table, covariates), fitted.rows_seen(table)
    starts = windows.starts(seen, len(table))
    notes = _checked(fitted, table, covariates, seen, starts)
    limits.check_batch(min(batch_size, len(starts)), fitted.window, table.shape[1])
    windows.hide(hidden)
    found = scoring.evaluation(fitted, windows, table.index, starts, batch_size, level)
    return replace(found, hidden=list(table.columns[hidden.numpy()]), notes=notes)


def _checked(
    fitted: Fitted, table: pd.DataFrame, covariates: Frames, seen: int, starts: Tensor
) -> list[str]:
    """Refuses a test that cannot be made, and warns of what its reader must know."""
    input_len = fitted.window - fitted.horizon
    if len(starts) == 0:
        raise ValueError(
            f"nothing to test on: the model has seen the rows up to "
            f"{table.index[seen - 1] if seen else fitted.recent.index[-1]}, "
            f"and a test needs {fitted.horizon} later ones with {input_len} of history. "
            "Give newer rows, or leave some out of training (fit --holdout 0.2)"
        )
    first, end = int(starts[0]), int(starts[-1]) + fitted.horizon
    require_future(covariates, fitted.covariates, table.iloc[first:end].dropna(how="all").index)
    warn_of_sparse(covariates, table.index[first:end])
    fitted.warn_of_outliers(table.iloc[first - input_len : end], "frame")
    notes = scoring.notes_on(fitted, table, seen)
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return notes


@dataclass
class Backtest:
    folds: int
    refit: bool | str
    hide: Any
    level: float
    stride: int
    seed: int

    def run(self, forecaster: Any, frame: Any, covariates: dict[str, Any]) -> pd.DataFrame:
        table, first, is_usable = self._rows(forecaster, frame)
        shape = forecaster.input_len, forecaster.horizon
        unknown = torch.full((table.shape[1],), torch.nan, dtype=torch.float64)
        starts = Windows(table, *shape, [], unknown).starts(first, len(table))[:: self.stride]
        if is_usable:
            _checked(
                forecaster.fitted, table, for_model(covariates, forecaster.fitted), first, starts
            )
        if len(starts) < self.folds:
            raise ValueError(f"folds is {self.folds}, but there are {len(starts)} windows to test")
        backtesting.check_size(len(starts), forecaster.horizon, table.shape[1])
        scoring.chosen_to_hide(self.hide, table.columns, self.seed)  # refuses before any training
        model, parts = copy.copy(forecaster), []
        for fold, chosen in enumerate(starts.tensor_split(self.folds)):
            earlier = table.iloc[: int(chosen[0])]
            if self.refit is True and (fold or not is_usable):
                model.fit(earlier, **covariates, report=lambda _: None)
            elif self.refit and fold:
                model.update(earlier, **covariates)
            windows = model.windows(table, **covariates)
            windows.hide(scoring.chosen_to_hide(self.hide, table.columns, self.seed + fold))
            size = model.settings.batch_size
            parts.append(
                backtesting.forecasts(model.fitted, windows, table.index, chosen, self.level, size)
            )
        if not model.has_intervals:
            warnings.warn("the model has no intervals, so lower and upper are NaN", stacklevel=3)
        found = pd.concat(parts, ignore_index=True)
        found.attrs["folds"] = [part["cutoff"].iloc[0] for part in parts]
        return found

    def _rows(self, forecaster: Any, frame: Any) -> tuple[pd.DataFrame, int, bool]:
        """The table, its first row to test, and whether the model at hand may forecast that."""
        if forecaster.is_fitted or self.refit is not True:
            table = forecaster.prepare(frame)
            seen = forecaster.fitted.rows_seen(table)
            if self.refit is not True or seen + forecaster.horizon <= len(table):
                return table, seen, True
        else:
            table, calendar, _ = on_calendar(forecaster, Table(frame, "frame", forecaster.freq))
            table = calendar.completed(table, "frame")
        return table, round((1 - _TESTED_SHARE) * len(table)), False
