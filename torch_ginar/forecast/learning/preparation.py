"""Setting a training run up: what is learned from the rows before the first step."""

import warnings
from typing import Any, Protocol

import pandas as pd
import torch

from ..pipeline.calendar_features import choose_features, feature_values
from ..pipeline.neighbours import Neighbours, edges_per_variable
from ..pipeline.networks import NETWORKS, Task
from ..pipeline.scaling import Scaling
from ..pipeline.windows import Windows
from ..tables.labelled_graph import LabelledGraph
from ..tables.names import listed
from ..time.calendars import Calendar
from ..time.seasonal_medians import Season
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
    device: torch.device
    settings: Settings

    def windows(self, table: pd.DataFrame, fitted: Fitted | None = None) -> Windows: ...


def start(forecaster: Job, rows: Rows, calendar: Calendar) -> Fitted:
    training = rows.table.iloc[: rows.training_end]
    if training.isna().all(axis=None):
        raise ValueError("frame has no observed value in its training rows")
    scaling = Scaling.fit(training, forecaster.changes)
    features = choose_features(training.index)
    covariates = feature_values(training.index[:1], features).shape[1]
    graph = None
    if forecaster.adjacency is not None:
        graph = LabelledGraph.of(forecaster.adjacency, training.columns)
    task = Task(
        training,
        scaling,
        forecaster.input_len,
        forecaster.horizon,
        covariates,
        graph,
        edges_per_variable(forecaster.neighbours, training.shape[1]),
    )
    network_class = NETWORKS[forecaster.model_name]
    with OwnRandomness(forecaster.settings.seed):
        model = network_class.build(task, {"dtype": torch.float32} | forecaster.model_options)
    fitted = Fitted(
        network=network_class(model.to(forecaster.device), scaling),
        calendar=calendar,
        features=features,
        season=Season.fit(training),
        state=State(epochs=0),
        training_rows=rows.training_end,
        first_row=torch.tensor(training.iloc[0].to_numpy()),
        recent=training,
        graph=graph,
        digest=rows.digest(),
    )
    fitted.network.drops_outliers = forecaster.outliers == "drop"
    fitted.seen.add(rows.table)
    if rows.separate is not None:
        fitted.seen.add(rows.separate)
    fitted.remember(rows.table, forecaster.input_len + forecaster.horizon)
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
    windows = forecaster.windows(rows.table, fitted)
    training = Split(windows, windows.starts(0, rows.training_end))
    if len(training.starts) == 0:
        raise ValueError("frame has no observed value after its first input_len rows")
    first = rows.training_end
    if rows.separate is not None:
        windows, first = forecaster.windows(rows.separate, fitted), 0
    held = Split(windows, windows.starts(first, len(windows.values)))
    if len(held.starts) == 0 and rows.is_validation_given:
        raise ValueError(
            f"validation holds no window: it needs horizon = {forecaster.horizon} rows with an "
            f"observed value, and input_len = {forecaster.input_len} more unless it follows frame"
        )
    return Trainer(fitted.network, settings, training, held if len(held.starts) else None)
