"""Fits a model to a table, and forecasts the rows that come next."""

import copy
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pandas as pd
import torch

from .. import checkpoints
from .._checks import require_choice, require_counts, require_numbers
from .._files import AnyPath, digest_of, is_stream, locked
from ..backends import current_backend, use_backend
from .history import History, warn_of_wild
from .learning import preparation, splits
from .learning.capture import check_capture
from .learning.fitted import Fitted
from .learning.randomness import kept_gpu_randomness
from .learning.trainer import Settings, State, join_process_group, rank_and_world
from .pipeline.neighbours import (
    Neighbours,
    check_neighbours,
    default_batch_size,
    edges_per_variable,
)
from .pipeline.networks import NETWORKS
from .pipeline.pipeline import Pipeline
from .pipeline.windows import Batch, Windows
from .report import explaining, scoring
from .report.summary import summary_of
from .tables import Paths, limits, read_as_before
from .tables.frames import Table
from .tables.markers import warn_of_markers
from .tables.names import listed
from .tables.spacing import checked_freq
from .time.calendars import infer_calendar
from .time.grid import conformed, on_own_grid, placed, without_loose_end

_SET_FROM_DATA = {
    *("num_nodes", "input_len", "horizon", "in_channels"),
    *("adjacency", "edge_index", "device"),
}
_CHOICES = ("changes", "neighbours", "freq", "closures", "outliers")
_UPDATE_RATE = 0.1  # of the learning rate


class ConflictError(RuntimeError):
    """Saving would undo what another program has saved since this model was loaded."""


class Forecaster:
    """Trains on a table, one column per variable and NaN for missing, and forecasts it.

    docs/forecasting.md describes every argument. Further keywords go to the model.
    """

    # Forecasters pickled by release 0.1.0 lack their own.
    neighbours: Neighbours = "auto"
    freq: str | None = None
    closures, outliers = True, "drop"
    _is_batch_size_given = True
    _source: tuple[Path, str | None] | None = None  # the file as it was loaded
    _is_updated = False

    def __init__(
        self,
        model: str = "ginar",
        input_len: int | None = None,
        horizon: int = 12,
        adjacency: Any = None,
        seed: int = 0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        patience: int | None = None,
        max_hidden: float | None = None,
        changes: bool | Sequence[Any] | None = None,
        neighbours: Neighbours = "auto",
        freq: Any = None,
        closures: bool = True,
        outliers: str = "drop",
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
        cuda_graph: bool = False,
        **model_options: Any,
    ) -> None:
        require_choice("model", model, tuple(NETWORKS))
        changes = [changes] if isinstance(changes, str) else changes
        if isinstance(changes, Iterable):
            changes = list(changes)
        else:
            require_choice("changes", changes, (None, True, False))
        require_choice("closures", closures, (True, False))
        require_choice("outliers", outliers, ("drop", "keep"))
        self.freq, self.closures, self.outliers = checked_freq(freq), closures, outliers
        network_class = NETWORKS[model]
        known = inspect.signature(network_class.model_class).parameters.keys() - _SET_FROM_DATA
        if unknown := model_options.keys() - known:
            raise TypeError(f"model {model!r} has no option {listed(sorted(unknown))}")
        check_neighbours(neighbours)
        if adjacency is not None and model != "ginar" and neighbours in ("auto", "all", None):
            raise ValueError(
                f"adjacency is for model 'ginar'; {model!r} learns its own graph, "
                "unless neighbours is a count"
            )
        given = {
            "input_len": input_len,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "max_hidden": max_hidden,
        }
        chosen: dict[str, Any] = network_class.defaults.copy()
        chosen |= {k: v for k, v in given.items() if v is not None}
        self.input_len: int = chosen.pop("input_len")
        require_counts(input_len=self.input_len, horizon=horizon)
        self.model_name, self.horizon = model, horizon
        self.adjacency, self.changes, self.model_options = adjacency, changes, model_options
        self.neighbours, self._is_batch_size_given = neighbours, batch_size is not None
        self.settings = Settings(
            epochs=epochs,
            patience=patience,
            seed=seed,
            progress=progress,
            cuda_graph=cuda_graph,
            **chosen,
        )
        self.device, self.backend = _checked_device(device), backend
        self._check_runtime()  # now, and not after the data have been read
        self._fitted: Fitted | None = None

    @property
    def is_fitted(self) -> bool:
        return self._fitted is not None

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
    def pipeline(self) -> Pipeline:
        """The model with its scaling and calendar, as one module on raw tensors."""
        return self.fitted.pipeline

    @property
    def has_intervals(self) -> bool:
        return bool(getattr(self.model, "probabilistic", False))

    @property
    def losses(self) -> pd.DataFrame:
        """The training and validation loss of each epoch."""
        history = self.fitted.state.history
        return pd.DataFrame(history, pd.RangeIndex(1, len(history) + 1, name="epoch"))

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that a checkpoint keeps."""
        shape = {"model": self.model_name, "input_len": self.input_len, "horizon": self.horizon}
        choices = {name: getattr(self, name) for name in _CHOICES}
        everything = shape | choices | asdict(self.settings) | self.model_options
        return {k: v for k, v in everything.items() if k not in ("progress", "cuda_graph", "dtype")}

    def fit(
        self,
        frame: Any,
        validation: Any = None,
        *,
        checkpoint: AnyPath | None = None,
        resume: bool = False,
        report: Callable[[str], object] | None = None,
    ) -> "Forecaster":
        """Trains, and keeps the epoch that does best on `validation`.

        `validation` is a frame, or the share of `frame`'s last rows to hold out (default 0.1).
        `checkpoint` is saved after each epoch. Ctrl-C keeps the best model so far, and `resume`
        then continues on the same rows. `report` is given the `summary` before training starts;
        by default it is printed, if `progress` is on.
        """
        with self._training_scope():
            if resume:
                fitted = self.fitted
                rows = splits.as_before(self.prepare(frame), validation, fitted)
            else:
                fitted, rows = self._started(frame, validation)
            trainer = preparation.trainer(self, fitted, rows, self.settings)
            fitted.state.epochs = (
                fitted.state.epochs or self.settings.epochs or trainer.default_epochs()
            )
            if (report or self.settings.progress) and rank_and_world()[0] == 0:
                (report or functools.partial(print, file=sys.stderr))(fitted.summary)

            def keep(is_last: bool = False) -> None:
                self._fitted, self._is_updated = fitted, False
                if checkpoint is not None and (is_last or not is_stream(checkpoint)):
                    self.save(checkpoint)

            try:
                trainer.run(fitted.state, keep)
                keep(is_last=True)
            except KeyboardInterrupt:
                trainer.keep_best(fitted.state)
                has_earlier = self.is_fitted or (checkpoint and Path(checkpoint).exists())
                if fitted.state.history or not has_earlier:
                    keep(is_last=True)
                raise
        return self

    def update(self, frame: Any, *, epochs: int = 3) -> "Forecaster":
        """Trains gently on the rows of `frame` that are new, and on the last ones before them.

        Without a new value it warns, and changes nothing.
        """
        fitted = copy.deepcopy(self.fitted)  # a failure leaves this forecaster as it was
        rate = _UPDATE_RATE * self.settings.learning_rate
        settings = replace(self.settings, epochs=epochs, patience=None, learning_rate=rate)
        given = placed(frame, fitted.recent, fitted.calendar, "frame", fitted.grid)
        fitted.calendar.check_spacing(given.index, "frame")
        table = splits.continued(given, fitted)
        new = table[table.index > fitted.recent.dropna(how="all").index[-1]]
        if new.isna().all(axis=None):
            warnings.warn(
                f"frame has no new value: the model has seen the rows up to {table.index[-1]}",
                stacklevel=2,
            )
            return self
        preparation.warn_of_unknown(fitted)
        self._warn_of_wild(new, "frame")
        with self._training_scope():
            preparation.trainer(self, fitted, splits.Rows(table, len(table)), settings).run(
                State(epochs)
            )
        fitted.seen.add(new)
        fitted.remember(table, self._window)
        fitted.state = replace(fitted.state, finished=True, weights={}, optimizer={})
        self._fitted, self._is_updated = fitted, True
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

    def evaluate(
        self, frame: Any, hide: float = 0.0, *, seed: int = 0, batch_size: int | None = None
    ) -> scoring.Evaluation:
        """Scores every window whose targets are new to the model, with a share `hide` withheld."""
        batch_size = self.settings.batch_size if batch_size is None else batch_size
        require_numbers(hide=hide, most=1)
        require_counts(batch_size=batch_size)
        require_counts(seed=seed, least=0)
        with self._on_backend():
            return self._evaluated(self.prepare(frame), hide, seed, batch_size)

    def _evaluated(
        self, table: pd.DataFrame, hide: float, seed: int, batch_size: int
    ) -> scoring.Evaluation:
        windows, seen = self.windows(table), self.fitted.rows_seen(table)
        starts = windows.starts(seen, len(table))
        if len(starts) == 0:
            raise ValueError(
                f"nothing to test on: the model has seen the rows up to "
                f"{table.index[seen - 1] if seen else self.fitted.recent.index[-1]}, "
                f"and a test needs {self.horizon} later ones with {self.input_len} of history. "
                "Give newer rows, or leave some out of training (fit --holdout 0.2)"
            )
        limits.check_batch(min(batch_size, len(starts)), self._window, table.shape[1])
        hidden = scoring.hidden_set(table.shape[1], hide, seed)
        windows.hide(hidden)
        self._warn_of_wild(table.iloc[max(seen - self.input_len, 0) :], "frame")
        notes = scoring.notes_on(self.fitted, table, seen)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        scores, relative = scoring.score(self.fitted, windows, table.index, starts, batch_size)
        return scoring.Evaluation(
            scores, relative, len(starts), list(table.columns[hidden.numpy()]), notes
        )

    def summary(self) -> str:
        """A few lines on what `fit` took its table for."""
        return self.fitted.summary

    def read_table(self, path: Paths, *more: AnyPath, **options: Any) -> pd.DataFrame:
        """As `torch_ginar.read_table`, with the options that this model's own files had."""
        return read_as_before(self.fitted.reading, path, *more, **options)

    def decompose(self, history: Any) -> dict[str, pd.DataFrame]:
        """SCNN's parts of the last `input_len` rows. They add up to the values, or to changes."""
        history = self.read_history(history)
        index = history.table.index[-self.input_len :]
        with self._on_backend():
            return explaining.components(self.fitted, self._last_batch(history), index)

    def sources(self, history: Any, variable: Any) -> pd.Series:
        """Each other variable's share in the forecast of `variable`, were that one missing."""
        batch = self._last_batch(self.read_history(history))
        with self._on_backend():
            return explaining.sources(self.fitted, batch, variable)

    def save(self, path: AnyPath) -> None:
        """Under torchrun only rank 0 writes. If it fails, an earlier file stays whole."""
        record = self.fitted.as_record(self.arguments)
        if rank_and_world()[0] != 0:
            return
        with locked(path):
            is_source = self._source is not None and self._source[0] == Path(path).resolve()
            if is_source and self._is_updated and self._source != _identity(path):
                raise ConflictError(
                    f"{path} has changed since this model was loaded from it; "
                    "load it again and repeat the update, or save elsewhere"
                )
            checkpoints.write_record(record, path)
            self._source = _identity(path) if is_source else self._source

    @classmethod
    def load(
        cls,
        path: AnyPath,
        *,
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
        cuda_graph: bool = False,
        outliers: str | None = None,
    ) -> "Forecaster":
        """`outliers` overrides the saved choice."""
        require_choice("outliers", outliers, (None, "drop", "keep"))
        source = _identity(path)
        record = checkpoints.read_record(path)
        if "forecaster" not in record:
            raise checkpoints.CheckpointError(
                f"{path} holds a bare model; torch_ginar.load reads it"
            )
        place = _checked_device(device)
        with checkpoints.blaming(path), _plain_torch():
            model = checkpoints.model_from_record(record, path).to(place)
            fitted, arguments = Fitted.from_record(record, model)
            forecaster = cls(**arguments, device=device, progress=progress)
        forecaster._fitted, forecaster.backend, forecaster._source = fitted, backend, source
        forecaster.adjacency, forecaster.outliers = fitted.graph, outliers or forecaster.outliers
        fitted.network.drops_outliers = forecaster.outliers == "drop"
        forecaster.settings = replace(forecaster.settings, cuda_graph=cuda_graph)
        forecaster._check_runtime()
        return forecaster

    def prepare(self, data: Any, name: str = "frame") -> pd.DataFrame:
        """`data` as the model sees it: its columns in their order, and no row absent."""
        return conformed(data, self.fitted.recent, self.fitted.calendar, name, self.fitted.grid)

    def read_history(self, history: Any, rows: int = 0) -> History:
        """The last `input_len` rows, or `rows` if more, checked once for any number of calls."""
        if isinstance(history, History):
            if history.table.columns.equals(self.fitted.columns):
                return history
            raise ValueError("history was read for a Forecaster with other columns")
        with _plain_torch():
            return History.read(Table(history, "history"), self.fitted, max(rows, self.input_len))

    def windows(self, table: pd.DataFrame, fitted: Fitted | None = None) -> Windows:
        """The sliding windows of a prepared table."""
        fitted = fitted or self.fitted
        last = fitted.network.scaling.last
        known_from = max(fitted.rows_seen(table) - 1, 0) if fitted.network.scaling.has_walks else 0
        return Windows(table, self.input_len, self.horizon, fitted.features, last, known_from)

    @property
    def _window(self) -> int:
        return self.input_len + self.horizon

    def _started(self, frame: Any, validation: Any) -> tuple[Fitted, splits.Rows]:
        given = Table(frame, "frame", self.freq)
        table = without_loose_end(given.read(), self._window, "frame")
        warn_of_markers(table)
        table, grid = on_own_grid(table, self.freq, given.grid)
        self._settle_batch_size(table.shape[1])
        calendar = infer_calendar(table.index, grid, self.closures)
        rows = splits.divide(table, validation, calendar, self.input_len, self.horizon, grid)
        fitted = preparation.start(self, rows, calendar)
        fitted.grid, fitted.reading = grid, given.reading
        fitted.summary = summary_of(fitted, rows)
        self._warn_of_wild(rows.table.iloc[rows.training_end :], "validation", fitted)
        return fitted, rows

    def _warn_of_wild(self, table: pd.DataFrame, name: str, fitted: Fitted | None = None) -> None:
        network = (fitted or self.fitted).network
        if network.drops_outliers and len(table):
            parts = torch.from_numpy(table.to_numpy().copy()).split(self._window)
            is_wild = torch.cat([network.scaling.is_wild(part[None])[0] for part in parts])
            warn_of_wild(table, is_wild, name)

    def _settle_batch_size(self, variables: int) -> None:
        is_on_edges = edges_per_variable(self.neighbours, variables) is not None
        if not self._is_batch_size_given:
            usual = NETWORKS[self.model_name].defaults["batch_size"]
            size = default_batch_size(usual, variables) if is_on_edges else usual
            self.settings = replace(self.settings, batch_size=size)
        limits.check_batch(self.settings.batch_size, self._window, variables)

    def _last_batch(self, history: History) -> Batch:
        values, times, latest = history.window(self.input_len)
        unknown = torch.full_like(latest, torch.nan).expand(-1, self.horizon, -1)
        return Batch(values, latest, self.fitted.pipeline.covariates(times), target=unknown)

    def _forecast(self, history: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        history, fitted = self.read_history(history), self.fitted
        preparation.warn_of_unknown(fitted)
        with torch.no_grad(), self._on_backend():
            history.warn_of_faults(fitted, self.input_len)
            window = history.window(self.input_len)
            mean, scale = fitted.pipeline(*window)
        scaling = fitted.network.scaling
        is_explained = scaling.mean.isnan() | (scaling.is_walk & window[2][0, 0].isnan())
        if (is_lost := ~mean[0].isfinite().all(0) & ~is_explained).any():
            names = listed(fitted.columns[is_lost.numpy()])
            warnings.warn(f"the forecast of {names} is NaN or infinite", stacklevel=3)
        past = history.table.index
        index = fitted.calendar.following(past, self.horizon).rename(past.name)

        def as_frame(values: torch.Tensor) -> pd.DataFrame:
            return pd.DataFrame(values[0].numpy(), index, fitted.columns)

        return as_frame(mean), None if scale is None else as_frame(scale)

    @contextmanager
    def _training_scope(self) -> Iterator[None]:
        """It leaves the random state of the caller's GPU as it was; the CPU's is never used."""
        self.device = join_process_group(self.device)
        self._check_runtime()
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            self._on_backend(),
            kept_gpu_randomness(self.device),
        ):
            yield

    def _check_runtime(self) -> None:
        require_choice("cuda_graph", self.settings.cuda_graph, (True, False))
        with self._on_backend():
            if self.settings.cuda_graph:
                check_capture(self.device, current_backend(), rank_and_world()[1])

    @contextmanager
    def _on_backend(self) -> Iterator[None]:
        with _plain_torch(), nullcontext() if self.backend is None else use_backend(self.backend):
            yield


def _identity(path: AnyPath) -> tuple[Path, str | None]:
    return Path(path).resolve(), digest_of(path)


def _plain_torch() -> AbstractContextManager[Any]:
    """Undoes `torch.set_default_device`. It slows every call, so only where that is set."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def _checked_device(device: str | torch.device) -> torch.device:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return torch.device(device)
