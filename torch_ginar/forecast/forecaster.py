"""Fits a model to a table, and forecasts the rows that come next."""

import inspect
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import pandas as pd
import torch

from .._checks import require_choice, require_counts, require_numbers
from ..backends import use_backend
from . import limits, splits
from .calendars import Calendar, infer_calendar
from .covariates import choose_features, feature_values
from .frames import as_wide, listed
from .networks import NETWORKS, Network, Task
from .scaling import Scaling
from .training import Settings, Split, State, Trainer, join_process_group
from .windows import Batch, Windows

_SET_FROM_DATA = {"num_nodes", "input_len", "horizon", "in_channels", "adjacency", "device"}


@dataclass
class Fitted:
    """Everything that fitting learns."""

    network: Network
    columns: pd.Index
    calendar: Calendar
    features: list[str]
    last_row: Any  # the index label of the last row that it has seen
    state: State


class Forecaster:
    """Trains on a wide table, one column per variable and NaN for missing, and forecasts it.

    docs/forecasting.md describes every argument. Further keywords go to the model.
    """

    def __init__(
        self,
        model: str = "ginar",
        input_len: int = 12,
        horizon: int = 12,
        adjacency: Any = None,
        seed: int = 0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        patience: int | None = None,
        max_hidden: float | None = None,
        changes: bool | None = None,
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
        **model_options: Any,
    ) -> None:
        require_choice("model", model, tuple(NETWORKS))
        require_choice("changes", changes, (None, True, False))
        network_class = NETWORKS[model]
        given = {"batch_size": batch_size, "learning_rate": learning_rate, "max_hidden": max_hidden}
        chosen = network_class.defaults | {k: v for k, v in given.items() if v is not None}
        optional = {k: v for k, v in (("epochs", epochs), ("patience", patience)) if v is not None}
        require_counts(
            input_len=input_len, horizon=horizon, batch_size=chosen["batch_size"], **optional
        )
        require_counts(seed=seed, least=0)
        require_numbers(learning_rate=chosen["learning_rate"])
        require_numbers(max_hidden=chosen["max_hidden"], most=1)
        known = inspect.signature(network_class.model_class).parameters.keys() - _SET_FROM_DATA
        if unknown := model_options.keys() - known:
            raise TypeError(f"model {model!r} has no option {listed(sorted(unknown))}")
        if adjacency is not None and model != "ginar":
            raise ValueError(f"adjacency is for model 'ginar'; {model!r} learns its own graph")
        self.model_name, self.input_len, self.horizon = model, int(input_len), int(horizon)
        self.adjacency, self.changes, self.model_options = adjacency, changes, model_options
        self.settings = Settings(
            epochs=epochs, patience=patience, seed=int(seed), progress=progress, **chosen
        )
        self.device, self.backend = _checked_device(device), backend
        self._backend_scope()  # fails now, not after the data have been read
        self._fitted: Fitted | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise RuntimeError("this Forecaster has not been fitted; call fit(frame) first")
        return self._fitted

    @property
    def model(self) -> torch.nn.Module:
        """The trained module."""
        return self.fitted.network.model

    @property
    def losses(self) -> pd.DataFrame:
        """The training and validation loss of each epoch."""
        history = self.fitted.state.history
        return pd.DataFrame(history, pd.RangeIndex(1, len(history) + 1, name="epoch"))

    def fit(self, frame: Any, validation: Any = None) -> "Forecaster":
        """Trains, and keeps the epoch that does best on `validation`.

        `validation` is a frame, or the share of `frame`'s last rows to hold out (default 0.1).
        """
        table = as_wide(frame, "frame")
        limits.check_batch(self.settings.batch_size, self.input_len + self.horizon, table.shape[1])
        calendar = infer_calendar(table.index)
        rows = self._divide(calendar.completed(table, "frame"), validation, calendar)
        self.device = join_process_group(self.device)
        with torch.random.fork_rng(self._gpus()), self._backend_scope():
            torch.manual_seed(self.settings.seed)
            fitted = self._start(rows, calendar)
            trainer = self._trainer(fitted, rows, self.settings)
            fitted.state.epochs = self.settings.epochs or trainer.default_epochs()
            trainer.run(fitted.state)
        self._fitted = fitted
        return self

    def predict(self, history: Any) -> pd.DataFrame:
        """The `horizon` rows after `history`, in its units. Absent columns count as missing."""
        return self._forecast(history)[0]

    def predict_interval(
        self, history: Any, level: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """(lower, upper), meant to hold the truth with probability `level`."""
        require_numbers(level=level, most=1)
        if level in (0, 1):
            raise ValueError(f"level must lie strictly between 0 and 1, got {level}")
        mean, scale = self._forecast(history)
        if scale is None:
            raise ValueError("intervals need Forecaster(model='scnn', probabilistic=True)")
        width = NormalDist().inv_cdf(0.5 + level / 2) * scale
        return mean - width, mean + width

    def last_window(self, history: Any) -> tuple[pd.DataFrame, Batch]:
        """The prepared history, and the batch that forecasts from its end."""
        table = self.prepare(history, "history")
        if len(table) < self.input_len:
            raise ValueError(f"history has {len(table)} rows, but input_len is {self.input_len}")
        return table, self.windows(table).batch(torch.tensor([len(table)]))

    def _forecast(self, history: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        table, batch = self.last_window(history)
        with self._backend_scope():
            forecast = self.fitted.network.forecast(batch)
        index = self.fitted.calendar.following(table.index, self.horizon).rename(table.index.name)

        def as_frame(values: torch.Tensor) -> pd.DataFrame:
            return pd.DataFrame(values[0].numpy(), index, self.fitted.columns)

        return as_frame(forecast.mean), None if forecast.scale is None else as_frame(forecast.scale)

    def prepare(self, data: Any, name: str = "frame") -> pd.DataFrame:
        """`data` as the model sees it: its columns in their order, and no row absent."""
        table = _aligned(as_wide(data, name), self.fitted.columns, name)
        return self.fitted.calendar.completed(table, name)

    def windows(self, table: pd.DataFrame, fitted: Fitted | None = None) -> Windows:
        fitted = fitted or self.fitted
        last = fitted.network.scaling.last
        return Windows(table, self.input_len, self.horizon, fitted.features, last)

    def _divide(self, table: pd.DataFrame, validation: Any, calendar: Calendar) -> splits.Rows:
        if len(table) < self.input_len + self.horizon:
            raise ValueError(
                f"frame has {len(table)} rows, but one window needs input_len + horizon = "
                f"{self.input_len + self.horizon}"
            )
        if validation is None or isinstance(validation, Real):
            if validation is not None:
                require_numbers(validation=validation, most=1)
            return splits.hold_out(table, validation, self.input_len, self.horizon)
        held = _aligned(as_wide(validation, "validation"), table.columns, "validation")
        return splits.with_validation(table, held, calendar)

    def _start(self, rows: splits.Rows, calendar: Calendar) -> Fitted:
        training = rows.table.iloc[: rows.training_end]
        never = training.columns[training.isna().all()]
        if len(never) == training.shape[1]:
            raise ValueError("frame has no observed value in its training rows")
        if len(never):
            warnings.warn(
                f"no observation in the training rows for {listed(never, 50)}: forecast as NaN",
                stacklevel=3,
            )
        scaling = Scaling.fit(training, self.changes)
        scaling.last = torch.tensor(rows.table.ffill().iloc[-1].to_numpy())
        features = choose_features(training.index)
        covariates = feature_values(training.index[:1], features).shape[1]
        task = Task(training, scaling, self.input_len, self.horizon, covariates, self.adjacency)
        network_class = NETWORKS[self.model_name]
        model = network_class.build(task, self.model_options)
        network = network_class(model.to(self.device), scaling)
        last_row = rows.table.index[-1]
        return Fitted(network, training.columns, calendar, features, last_row, State(epochs=0))

    def _trainer(self, fitted: Fitted, rows: splits.Rows, settings: Settings) -> Trainer:
        windows = self.windows(rows.table, fitted)
        training = Split(windows, windows.starts(0, rows.training_end))
        if len(training.starts) == 0:
            raise ValueError("frame has no observed value after its first input_len rows")
        first = rows.training_end
        if rows.separate is not None:
            windows, first = self.windows(rows.separate, fitted), 0
        held = Split(windows, windows.starts(first, len(windows.values)))
        if len(held.starts) == 0 and rows.is_validation_given:
            raise ValueError(
                f"validation holds no window: it needs horizon = {self.horizon} rows with an "
                f"observed value, and input_len = {self.input_len} more unless it follows frame"
            )
        return Trainer(fitted.network, settings, training, held if len(held.starts) else None)

    def _gpus(self) -> list[torch.device]:
        return [self.device] if self.device.type == "cuda" else []

    def _backend_scope(self) -> AbstractContextManager[None]:
        return nullcontext() if self.backend is None else use_backend(self.backend)


def _aligned(table: pd.DataFrame, columns: pd.Index, name: str) -> pd.DataFrame:
    """Matches columns by their names as text, since a file turns 7 into "7"."""
    wanted = pd.Index([str(column) for column in columns])
    given = pd.Index([str(column) for column in table.columns])
    unknown = given.difference(wanted, sort=False)
    if len(unknown) == len(given):
        raise ValueError(
            f"{name} has none of the model's columns ({listed(wanted)}); it has {listed(given)}"
        )
    if len(unknown):
        warnings.warn(
            f"ignoring columns of {name} that the model does not know: {listed(unknown, 50)}",
            stacklevel=4,
        )
    return table.set_axis(given, axis=1).reindex(columns=wanted).set_axis(columns, axis=1)


def _checked_device(device: str | torch.device) -> torch.device:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return torch.device(device)
