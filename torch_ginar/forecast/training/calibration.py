"""Correcting the learned quantiles on rows that did not train them."""

import math

import numpy as np
import torch

from ..config import Settings
from ..pipeline.networks import Network
from ..pipeline.pipeline import Pipeline
from ..pipeline.quantiles import calibrated, position_of
from .trainer import Split, hidden_variables

_MOST_VALUES = 5_000_000
_LEAST_WINDOWS = 200  # a short split is gone through again, with other variables hidden


@torch.no_grad()
def calibrate(network: Network, held: Split, settings: Settings, share: float = 1) -> None:
    """For variables that report and for silent ones, apart. These rows count for `share`."""
    if network.head is None:
        return
    variables, generator = (
        len(network.scaling.mean),
        torch.Generator().manual_seed(int(settings.seed)),
    )
    starts = held.starts.repeat(min(math.ceil(_LEAST_WINDOWS / len(held.starts)), 4))
    starts = starts[:: math.ceil(len(starts) * held.windows.horizon * variables / _MOST_VALUES)]
    pipeline, found = Pipeline(network), [[np.empty(0)], [np.empty(0)]]
    for batch in held.windows.batches(starts, settings.batch_size):
        hidden = hidden_variables(
            len(batch.history), variables, max(settings.max_hidden, 0.5), generator
        )
        forecast = pipeline.forecast(batch, hidden)
        assert forecast.spacings is not None
        positions = position_of(batch.target - forecast.mean, forecast.spacings)
        is_silent = hidden | batch.history.isnan().all(1, keepdim=True)
        for kind, members in zip(found, (~is_silent, is_silent), strict=True):
            kind.append(positions[members & positions.isfinite()].numpy())
    rows = [calibrated(np.concatenate(kind)) for kind in found]
    calibration = network.head.calibration
    calibration.lerp_(torch.from_numpy(np.stack(rows)).to(calibration), share)
