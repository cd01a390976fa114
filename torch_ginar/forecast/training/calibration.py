"""Correcting the learned quantiles on rows that did not train them."""

import math

import numpy as np
import torch
from torch import Tensor

from ..config import Settings
from ..pipeline.networks import Network
from ..pipeline.pipeline import Pipeline
from ..pipeline.quantiles import calibrated, pooled, position_of
from .trainer import Split, hidden_variables

_MOST_WINDOWS, _MOST_VALUES = 800, 2_000_000
_LEAST_WINDOWS = 200  # a short split is gone through again, with other variables hidden
# A variable that has strayed from its training rows will stray further. Later errors are taken to
# have so much more of its lasting offset.
_FURTHER_DRIFT = 0.5


@torch.no_grad()
def calibrate(
    network: Network, held: Split, settings: Settings, share: float | None = None
) -> None:
    """For reporting and for silent variables, apart. In an update, these rows have a `share`."""
    if network.head is None:
        return
    errors, spacings, is_silent = _errors(network, held, settings)
    rows = []
    for members, before in zip((~is_silent, is_silent), network.head.calibration, strict=True):
        own = errors.where(members, torch.nan)
        if share is None:  # later updates follow the drift as it comes
            own += _FURTHER_DRIFT * _lasting_offsets(own)
        positions = position_of(own, spacings)
        found = calibrated(positions[positions.isfinite()].numpy())
        rows.append(found if share is None else pooled(before.cpu().numpy(), found, share))
    network.head.calibration.copy_(torch.from_numpy(np.stack(rows)))


def _errors(network: Network, held: Split, settings: Settings) -> list[Tensor]:
    """[windows in their order, horizon, N], their spacings, and whether each variable is silent."""
    variables = len(network.scaling.mean)
    generator = torch.Generator().manual_seed(int(settings.seed))
    repeats = min(math.ceil(_LEAST_WINDOWS / len(held.starts)), 4)
    starts = held.sample(_MOST_WINDOWS, _MOST_VALUES // repeats).repeat_interleave(repeats)
    pipeline, parts = Pipeline(network), []
    for batch in held.windows.batches(starts, settings.batch_size):
        hidden = hidden_variables(
            len(batch.history), variables, max(settings.max_hidden, 0.5), generator
        )
        forecast = pipeline.forecast(batch, hidden)
        is_silent = hidden | batch.history.isnan().all(1, keepdim=True)
        parts.append((batch.target - forecast.mean, forecast.spacings, is_silent))
    return [*map(torch.cat, zip(*parts, strict=True))]


def _lasting_offsets(errors: Tensor) -> Tensor:
    """Each variable's mean error, or 0 if the two halves of the windows disagree on its sign."""
    first, second = (half.nanmean((0, 1)) for half in errors.tensor_split(2))
    return ((first + second) / 2).where(first * second > 0, 0)
