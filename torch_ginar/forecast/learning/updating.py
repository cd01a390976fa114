"""Learning from rows that have arrived since, but only where that helps."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..pipeline.networks import Network
from ..pipeline.windows import Windows
from .calibration import calibrate
from .fitted import Fitted
from .given_covariates import Frames
from .rescaling import follow_lasting_changes
from .trainer import Settings, Split, State, Trainer

_RATE = 0.1  # of the learning rate
_LEAST_JUDGING_ROWS = 72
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


def learn(
    fitted: Fitted,
    table: pd.DataFrame,
    covariates: Frames,
    is_new: NDArray[np.bool_],
    settings: Settings,
) -> Update:
    """The latest rows judge the new weights, and are learned from in a later update."""
    network, rows, count = fitted.network, len(table), int(is_new.sum())
    first_new = int(is_new.argmax()) if count else rows
    windows = fitted.windows(table, covariates)
    error = _error(network, windows, first_new, settings.batch_size)
    if follow_lasting_changes(fitted, table):
        windows = fitted.windows(table, covariates)
    wanted = max(count // 4, _LEAST_JUDGING_ROWS + windows.horizon)
    first_held = rows - max(min(wanted, (rows - windows.input_len) // 3), windows.horizon)
    training, held = (
        Split(windows, windows.starts(*span)) for span in ((0, first_held), (first_held, rows))
    )
    if not len(training.starts) or not len(held.starts):
        return Update(count, error, torch.nan, torch.nan, False)
    gently = replace(settings, patience=None, learning_rate=_RATE * settings.learning_rate)
    old_loss = Trainer(network, gently, training, held).validation_loss()
    shift = _shift_profile(fitted, windows, count, first_held)
    state = State(settings.epochs or 1, best_loss=old_loss - _LEAST_GAIN * abs(old_loss))
    Trainer(network, gently, training, held).run(state)
    if fitted.profile is not None and windows.known is not None:
        if state.best_epoch > 0:
            fitted.profile.medians += shift
        else:
            windows.known.split(fitted.known.widths, -1)[1].sub_(shift)
    calibrate(network, held, settings, share=count / (count + _MEMORY))
    new_loss = min(losses["validation"] for losses in state.history)
    return Update(count, error, old_loss, new_loss, state.best_epoch > 0)


def _shift_profile(fitted: Fitted, windows: Windows, count: int, end: int) -> Tensor | float:
    """Moves the windows' profile towards the level of the `count` rows before `end`."""
    if fitted.profile is None or windows.known is None:
        return 0.0
    scaling, rows = fitted.network.scaling, slice(max(end - count, 0), end)
    profile = windows.known.split(fitted.known.widths, -1)[1]
    departures = (windows.values[rows] - scaling.mean) / scaling.spread - profile[rows]
    if len(departures) == 0:
        return 0.0
    seen = (~departures.isnan()).sum(0)
    shift = departures.nanmedian(0).values * seen / (seen + _MEMORY)
    shift = shift.nan_to_num(0).masked_fill(scaling.is_walk, 0).float()
    profile += shift
    return shift


def _error(network: Network, windows: Windows, first: int, batch_size: int) -> float:
    rows = len(windows.values)
    starts = torch.arange(min(max(first, windows.input_len), rows), rows)
    sums = pd.Series([0.0, 0.0])
    for batch in (
        windows.batches(starts[:: len(starts) // 2048 + 1], batch_size) if len(starts) else ()
    ):
        errors = (network.forecast(batch).mean - batch.target).abs()
        sums += [float(errors.nansum()), float((~errors.isnan()).sum())]
    return float(sums[0] / sums[1]) if sums[1] else torch.nan
