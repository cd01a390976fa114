"""Setting a training run up: what is learned from the rows before the first step."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...data.grid import Prepared
from ...data.labelled_graph import LabelledGraph
from ...data.messages import warn
from ...data.names import listed
from ...data.options import READING
from ...data.resampling import on_rows_of
from ...data.static_features import standardised_features
from ..config import ForecasterConfig, Settings
from ..pipeline.blend import Blend
from ..pipeline.bounds import Bounds
from ..pipeline.calendar_features import choose_features
from ..pipeline.covariates import Covariates
from ..pipeline.head import Head
from ..pipeline.known import Known
from ..pipeline.neighbours import edges_per_variable
from ..pipeline.networks import NETWORKS, Network, Task
from ..pipeline.outliers import (
    warn_of_dropped,
    without_markers,
    without_outliers,
    without_own_outliers,
)
from ..pipeline.profile import Profile
from ..pipeline.scaling import Scaling
from ..pipeline.seasonal_medians import Season
from .fitted import Fitted
from .given_covariates import warn_of_sparse
from .randomness import OwnRandomness
from .splits import Rows, divide
from .summary import summary_of
from .trainer import Split, Trainer


def start(
    config: ForecasterConfig, given: Prepared, validation: Any, covariates: dict[str, Any]
) -> tuple[Fitted, Rows]:
    """All that is learned before the first step, and the rows to train on."""
    if covariates and config.bare:
        raise ValueError(f"a bare model takes no {next(iter(covariates))}")
    table = given.table
    config.for_table(config.window, table.shape[1])  # refuses a job that is too large
    rows = divide(given, validation, config.input_len, config.horizon)
    rows.covariates = {kind: on_rows_of(data, kind, given) for kind, data in covariates.items()}
    scaling, clean = _scaling_and_clean_rows(config, rows)
    training = clean.iloc[: rows.training_end]
    known = Known(choose_features(training.index))
    if not config.bare:
        known.profile = Profile.fit(clean, rows.training_end, scaling, config.profile)
    for kind, data in covariates.items():
        known.covariates[kind] = _covariates(config, rows, kind)
        known.covariates[kind].reading = getattr(data, "attrs", {}).get(READING, {})
    graph = None if config.adjacency is None else LabelledGraph.of(config.adjacency, table.columns)
    static = None
    if config.static_features is not None:
        static = standardised_features(config.static_features, table.columns)
        known.static_features = [*static.columns]
    network = _network(config, training, scaling, known, graph)
    if static is not None and network.head is not None:
        network.head.static.copy_(torch.tensor(static.to_numpy()))
    network.bounds = Bounds.fit(clean, config.bounds)
    season = Season.fit(training)
    if scaling.is_level.any() and len(clean) > len(training) and not config.bare:
        network.blend = Blend.planned(
            training, season, config.input_len, config.horizon, config.chooses_history
        )
    fitted = Fitted(
        network=network.to(config.device),
        window=config.window,
        recent=training,
        calendar=given.calendar,
        grid=given.grid,
        reading=given.reading,
        graph=graph,
        digest=rows.digest(),
        season=season,
        training_rows=rows.training_end,
        first_row=torch.tensor(rows.table.iloc[0].to_numpy()),
    )
    fitted.seen.add(rows.table)
    if rows.separate is not None:
        fitted.seen.add(rows.separate)
    fitted.remember(rows.table, rows.covariates)
    fitted.summary = summary_of(fitted, rows)
    warn_of_unknown(fitted)
    warn_of_sparse(rows.covariates, rows.table.index)
    return fitted, rows


def _scaling_and_clean_rows(config: ForecasterConfig, rows: Rows) -> tuple[Scaling, pd.DataFrame]:
    """Those are the training rows and then the validation rows, without outliers."""
    given = rows.table.iloc[: rows.training_end]
    if given.isna().all(axis=None):
        raise ValueError("frame has no observed value in its training rows")
    if (is_late := rows.late_columns(config.window)).any():
        given = rows.table.copy()
        given.iloc[rows.training_end :, np.flatnonzero(~is_late)] = np.nan
    own = without_own_outliers(given) if config.drops_outliers else given
    warn_of_dropped(given, own, "frame")
    scaling, training = Scaling.fit(own, config.changes), own.iloc[: rows.training_end]
    held = rows.table.iloc[rows.training_end :] if rows.separate is None else rows.separate
    kept = without_outliers(held, scaling) if config.drops_outliers else held
    warn_of_dropped(held, kept, "validation")
    return scaling, pd.concat([training, kept]) if len(kept) else training


def _covariates(config: ForecasterConfig, rows: Rows, kind: str) -> Covariates:
    """It also takes their markers out of `rows`."""
    given = rows.covariates[kind].reindex(rows.table.index[: rows.training_end])
    usual = without_markers(given) if config.drops_outliers else given
    warn_of_dropped(given, usual, kind)
    found = Covariates.fit(usual, rows.table.columns, kind)
    if config.drops_outliers:
        rows.covariates[kind] = found.without_markers(rows.covariates[kind])
    return found


def _network(
    config: ForecasterConfig,
    training: pd.DataFrame,
    scaling: Scaling,
    known: Known,
    graph: LabelledGraph | None,
) -> Network:
    columns, kind = training.columns, NETWORKS[config.model]
    task = Task(
        training,
        scaling,
        config.input_len,
        config.horizon,
        Head.channels_for(known) - 1,
        graph,
        edges_per_variable(config.neighbours, len(columns)),
    )
    with OwnRandomness(config.settings.seed):
        model = kind.build(task, {"dtype": torch.float32} | config.model_options)
        network = kind(model, scaling, known)
        if not config.bare:
            has_fields = columns.nlevels > 1 and len(columns.unique(0)) > 1
            weights = scaling.loss_weights(config.weighting, has_fields)
            network.add_head(config.input_len).weights.copy_(weights)
    network.drops_outliers = config.drops_outliers
    return network


def warn_of_unknown(fitted: Fitted) -> None:
    if (is_unknown := np.isnan(fitted.network.scaling.mean.numpy())).any():
        names = listed(fitted.columns[is_unknown], 50)
        warn(f"no observation in the training rows for {names}: forecast as NaN")


def trainer(fitted: Fitted, rows: Rows, settings: Settings) -> Trainer:
    windows = fitted.windows(rows.table, rows.covariates)
    if fitted.profile is not None:
        own_rows = fitted.without_outliers(rows.table.iloc[: rows.training_end])
        left_out = fitted.profile.without_own_rows(own_rows, fitted.network.scaling)
        fitted.network.known.profile_in(windows.known)[: len(own_rows)] = left_out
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
            f"validation holds no window: it needs horizon = {fitted.horizon} rows with an "
            f"observed value, and input_len = {fitted.input_len} more unless it follows frame"
        )
    return Trainer(fitted.network, settings, training, held if len(held.starts) else None)
