"""Learning from rows that have arrived since, but only where that helps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...data.frames import Table
from ...data.messages import warn
from ..config import ForecasterConfig, Settings
from ..pipeline.networks import Network
from ..pipeline.pipeline import Pipeline
from ..pipeline.windows import Windows
from .calibration import calibrate
from .fitted import REPLAY_WINDOWS, Fitted
from .given_covariates import Frames, warn_of_sparse
from .growing import grow
from .preparation import warn_of_unknown
from .rescaling import follow_lasting_changes
from .splits import continued
from .trainer import Split, State, Trainer

_RATE = 0.1  # of the learning rate
_LEAST_VALIDATION_ROWS = 72
_MEMORY = 256  # rows that the old calibration, and the profile's old level, count for
_LEAST_GAIN = 0.02  # a smaller one is as likely to be chance


@dataclass(frozen=True)
class Update:
    """What `Forecaster.update` found.

    Args:
        rows: How many rows were new or corrected.
        error: The MAE on them, before anything was learned from them.
        old_loss: The old weights' loss on the latest rows, which no weights have trained on.
        new_loss: The new weights' loss on those.
        has_new_weights: Whether the new weights were taken.
    """

    rows: int
    error: float
    old_loss: float
    new_loss: float
    has_new_weights: bool

    def __str__(self) -> str:
        outcome = "takes the new weights" if self.has_new_weights else "keeps its old weights"
        return (
            f"MAE on the {self.rows:,} new rows, before learning from them: {self.error:.4g}\n"
            f"Loss on the latest rows: {self.old_loss:.4g} before and {self.new_loss:.4g} after, "
            f"so the model {outcome}"
        )


def placed_rows(fitted: Fitted, frame: Any, add_variables: bool) -> pd.DataFrame:
    """On the model's grid, with the model's columns and then any that are to join them."""
    columns = fitted.columns
    if add_variables:
        frame = Table(frame, "frame").read()
        known = {str(name).casefold() for name in columns}
        is_added = [str(name).casefold() not in known for name in frame.columns]
        columns = columns.append(frame.columns[is_added & frame.notna().any().to_numpy()])
    like = replace(fitted.last_rows, table=fitted.recent.reindex(columns=columns))
    given = like.placed(frame, "frame")
    fitted.calendar.check_spacing(given.index, "frame")
    return given


def update(
    config: ForecasterConfig,
    fitted: Fitted,
    given: pd.DataFrame,
    covariates: Frames,
    settings: Settings,
    add_variables: bool,
) -> Update | None:
    """It changes `fitted`. None if there is nothing to learn from."""
    before, columns = fitted.recent, given.columns
    table, is_new = continued(given, fitted)
    first_new = int((table.index <= before.dropna(how="all").index[-1]).sum())
    is_untrained = fitted.network.scaling.mean.isnan().numpy()
    has_values = table.iloc[:, : len(is_untrained)].notna().any().to_numpy()
    if add_variables and (len(columns) > len(is_untrained) or (is_untrained & has_values).any()):
        grow(fitted, table, config.changes, config.bounds)
        is_new[:first_new] = False  # the newcomers' earlier values correct nothing
    elif not is_new.any():
        warn(f"frame has no new value: the model has seen the rows up to {table.index[-1]}")
        return None
    warn_of_unknown(fitted)
    fitted.warn_of_outliers(table, "frame", first_new)
    if not isinstance(table.index, pd.DatetimeIndex):  # the rows may have been numbered afresh
        shift = table.index[-1] - given.last_valid_index()
        for kind, rows in covariates.items():
            rows = rows.set_axis(rows.index + shift)
            covariates[kind] = pd.concat(
                [fitted.covariates[kind].recent, rows[rows.index > before.index[-1]]]
            )
    warn_of_sparse(covariates, table.index[first_new:])
    outcome = _learn(fitted, table, covariates, is_new, settings)
    if first_new < len(table):
        fitted.seen.add(table.iloc[first_new:])
    fitted.remember(table, covariates)
    fitted.state = replace(fitted.state, finished=True, weights={}, optimizer={})
    return outcome


def _learn(
    fitted: Fitted,
    table: pd.DataFrame,
    covariates: Frames,
    is_new: NDArray[np.bool_],
    settings: Settings,
) -> Update:
    """The latest rows validate the new weights, and are learned from in a later update."""
    network, rows, count = fitted.network, len(table), int(is_new.sum())
    first_new = int(is_new.argmax()) if count else rows
    windows = fitted.windows(table, covariates)
    error = _error(network, windows, first_new, settings.batch_size)
    if follow_lasting_changes(fitted, table):
        windows = fitted.windows(table, covariates)
    wanted = max(count // 4, _LEAST_VALIDATION_ROWS + windows.horizon)
    first_held = rows - max(min(wanted, (rows - windows.input_len) // 3), windows.horizon)
    # Earlier rows are kept only as a blend's history.
    first = min(first_new, len(fitted.recent)) - (windows.horizon + REPLAY_WINDOWS)
    training, held = (
        Split(windows, windows.starts(*span)) for span in ((first, first_held), (first_held, rows))
    )
    if not len(training.starts) or not len(held.starts):
        return Update(count, error, torch.nan, torch.nan, False)
    gently = replace(settings, patience=None, learning_rate=_RATE * settings.learning_rate)
    old_loss = Trainer(network, gently, training, held).validation_loss()
    shift = _shift_profile(fitted, windows, count, first_held)
    state = State(settings.epochs or 1, best_loss=old_loss - _LEAST_GAIN * abs(old_loss))
    Trainer(network, gently, training, held).run(state)
    if fitted.profile is not None:
        if state.best_epoch > 0:
            fitted.profile.medians += shift
        else:
            fitted.network.known.profile_in(windows.known).sub_(shift)
    calibrate(network, held, settings, share=count / (count + _MEMORY))
    new_loss = min(losses["validation"] for losses in state.history)
    return Update(count, error, old_loss, new_loss, state.best_epoch > 0)


def _shift_profile(fitted: Fitted, windows: Windows, count: int, end: int) -> Tensor | float:
    """Moves the windows' profile towards the level of the `count` rows before `end`."""
    if fitted.profile is None:
        return 0.0
    scaling, rows = fitted.network.scaling, slice(max(end - count, 0), end)
    profile = fitted.network.known.profile_in(windows.known)
    departures = (windows.values[rows] - scaling.mean) / scaling.spread - profile[rows]
    if len(departures) == 0:
        return 0.0
    seen = (~departures.isnan()).sum(0)
    shift = departures.nanmedian(0).values * seen / (seen + _MEMORY)
    shift = shift.nan_to_num(0).masked_fill(scaling.is_walk, 0).float()
    profile += shift
    return shift


@torch.no_grad()
def _error(network: Network, windows: Windows, first: int, batch_size: int) -> float:
    rows = len(windows.values)
    starts = torch.arange(min(max(first, windows.input_len), rows), rows)
    pipeline, sums = Pipeline(network), pd.Series([0.0, 0.0])
    for batch in (
        windows.batches(starts[:: len(starts) // 2048 + 1], batch_size) if len(starts) else ()
    ):
        errors = (pipeline.forecast(batch).mean - batch.target).abs()
        sums += [float(errors.nansum()), float((~errors.isnan()).sum())]
    return float(sums[0] / sums[1]) if sums[1] else torch.nan
