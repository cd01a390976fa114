"""Setting a training run up: what is learned from the rows before the first step."""

import copy
import warnings
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch

from ...data.calendars import Calendar
from ...data.labelled_graph import LabelledGraph
from ...data.names import listed
from ..pipeline.bounds import Bounds
from ..pipeline.calendar_features import choose_features
from ..pipeline.covariates import Covariates
from ..pipeline.head import Head
from ..pipeline.known import Known
from ..pipeline.neighbours import Neighbours, edges_per_variable
from ..pipeline.networks import NETWORKS, Task
from ..pipeline.outliers import believed, believed_by_itself, warn_of_dropped, without_markers
from ..pipeline.profile import Profile
from ..pipeline.scaling import Scaling
from ..pipeline.seasonal_medians import Season
from .fitted import Fitted
from .randomness import OwnRandomness
from .splits import Rows
from .trainer import Settings, Split, State, Trainer


class Job(Protocol):
    """What the user asked for; a Forecaster is one."""

    model_name: str
    model_options: dict[str, Any]
    input_len: int
    horizon: int
    adjacency: Any
    neighbours: Neighbours
    changes: Any
    outliers: str
    bounds: Any
    profile: bool | None
    weighting: str
    bare: bool
    device: torch.device
    settings: Settings


def start(forecaster: Job, rows: Rows, calendar: Calendar) -> Fitted:
    window, drops_outliers = (
        forecaster.input_len + forecaster.horizon,
        forecaster.outliers == "drop",
    )
    given = rows.table.iloc[: rows.training_end]
    if given.isna().all(axis=None):
        raise ValueError("frame has no observed value in its training rows")
    if (is_late := rows.late_columns(window)).any():
        given = rows.table.copy()
        given.iloc[rows.training_end :, np.flatnonzero(~is_late)] = np.nan
    own = believed_by_itself(given) if drops_outliers else given
    warn_of_dropped(given, own, "frame")
    scaling, training = Scaling.fit(own, forecaster.changes), own.iloc[: rows.training_end]
    held = rows.table.iloc[rows.training_end :] if rows.separate is None else rows.separate
    kept = believed(held, scaling) if drops_outliers else held
    warn_of_dropped(held, kept, "validation")
    judged = pd.concat([training, kept]) if len(kept) else training
    known = Known(choose_features(training.index))
    if not forecaster.bare:
        known.profile = Profile.fit(judged, rows.training_end, scaling, forecaster.profile)
    for kind, frame in rows.covariates.items():
        frame = frame.reindex(training.index)
        usual = without_markers(frame) if drops_outliers else frame
        warn_of_dropped(frame, usual, kind)
        known.covariates[kind] = Covariates.fit(usual, training.columns, kind)
        if drops_outliers:
            rows.covariates[kind] = known.covariates[kind].without_markers(rows.covariates[kind])
    graph = None
    if forecaster.adjacency is not None:
        graph = LabelledGraph.of(forecaster.adjacency, training.columns)
    task = Task(
        training,
        scaling,
        forecaster.input_len,
        forecaster.horizon,
        Head.channels_for(known) - 1,
        graph,
        edges_per_variable(forecaster.neighbours, training.shape[1]),
    )
    network_class = NETWORKS[forecaster.model_name]
    with OwnRandomness(forecaster.settings.seed):
        model = network_class.build(task, {"dtype": torch.float32} | forecaster.model_options)
        network = network_class(model, scaling)
        if not forecaster.bare:
            network.add_head(known, forecaster.input_len)
    if network.head is not None:
        has_fields = training.columns.nlevels > 1 and len(training.columns.unique(0)) > 1
        network.head.weights.copy_(scaling.loss_weights(forecaster.weighting, has_fields))
    network.drops_outliers = drops_outliers
    network.bounds = Bounds.fit(judged, forecaster.bounds)
    fitted = Fitted(
        network=network.to(forecaster.device),
        calendar=calendar,
        features=list(known.features),
        profile=known.profile,
        covariates=known.covariates,
        season=Season.fit(training),
        state=State(epochs=0),
        training_rows=rows.training_end,
        first_row=torch.tensor(rows.table.iloc[0].to_numpy()),
        recent=training,
        graph=graph,
        digest=rows.digest(),
    )
    fitted.seen.add(rows.table)
    if rows.separate is not None:
        fitted.seen.add(rows.separate)
    fitted.remember(rows.table, window, rows.covariates)
    warn_of_unknown(fitted)
    return fitted


def warn_of_unknown(fitted: Fitted) -> None:
    unknown = fitted.columns[fitted.network.scaling.mean.isnan().numpy()]
    if len(unknown):
        warnings.warn(
            f"no observation in the training rows for {listed(unknown, 50)}: forecast as NaN",
            stacklevel=4,
        )


def trainer(forecaster: Job, fitted: Fitted, rows: Rows, settings: Settings) -> Trainer:
    windows = fitted.windows(rows.table, rows.covariates)
    if fitted.profile is not None and windows.known is not None:
        first, own_rows = (
            fitted.known.widths[0],
            fitted.believed(rows.table.iloc[: rows.training_end]),
        )
        left_out = fitted.profile.without_own_rows(own_rows, fitted.network.scaling)
        windows.known[: len(own_rows), first : first + own_rows.shape[1]] = left_out
    training = Split(windows, windows.starts(0, rows.training_end))
    is_late = torch.from_numpy(rows.late_columns(fitted.window))
    if (is_late & ~fitted.network.scaling.mean.isnan()).any():
        longer = copy.copy(windows)
        is_held = (torch.arange(len(rows.table)) >= rows.training_end)[:, None] & ~is_late
        longer.targets = windows.targets.masked_fill(is_held, torch.nan)
        windows.targets = windows.targets.masked_fill(is_late, torch.nan)
        training = Split(longer, longer.starts(0, len(rows.table)))
    if len(training.starts) == 0:
        raise ValueError("frame has no observed value after its first input_len rows")
    first = rows.training_end
    if rows.separate is not None:
        windows, first = fitted.windows(rows.separate, rows.covariates), 0
    held = Split(windows, windows.starts(first, len(windows.values)))
    if len(held.starts) == 0 and rows.is_validation_given:
        raise ValueError(
            f"validation holds no window: it needs horizon = {forecaster.horizon} rows with an "
            f"observed value, and input_len = {forecaster.input_len} more unless it follows frame"
        )
    return Trainer(fitted.network, settings, training, held if len(held.starts) else None)
