"""Fits a model to a table, and forecasts the rows that come next."""

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from .._checks import require_choice, require_counts
from .._devices import checked_device
from .._files import AnyPath
from ..data.frames import Table
from ..data.grid import Prepared
from ..data.messages import warn
from . import exporting, predicting
from .config import ForecasterConfig, Settings
from .estimator import Estimator, plain_torch
from .evaluation import backtesting, explaining, scoring
from .evaluation.results import Evaluation
from .history import History
from .pipeline.neighbours import Neighbours
from .pipeline.networks import NETWORKS
from .pipeline.pipeline import Pipeline
from .pipeline.quantiles import ends_of, require_probability
from .pipeline.windows import Windows
from .records import Record
from .training import given_covariates, preparation, splits, updating
from .training.fitted import Fitted
from .training.given_covariates import Frames, by_kind
from .training.trainer import rank_and_world

_UPDATE_EPOCHS = 3
_TESTED_SHARE = 0.2  # of the rows, where a backtest has no model to tell which are new


class Forecaster(Estimator[ForecasterConfig, Fitted]):
    """Trains on a table, one column per variable and NaN for missing, and forecasts it.

    A model that is fitted with covariates needs them in every later call that reads rows.

    Args:
        model: "ginar" or "scnn".
        input_len: Rows of history. By default the model reads 12 (SCNN: 168), and the simple
            forecasts that are blended in read several of the table's cycles.
        horizon: Rows to forecast.
        adjacency: A graph of the variables: a matrix, a labelled frame, or what `read_graph` gives.
            By default, correlation. SCNN takes one only if `neighbours` is a count.
        seed: Decides every random choice in training.
        epochs: By default enough for about 2,500 steps (SCNN: 2,000), from 12 (SCNN: 8) to 40. An
            epoch samples at most 500 batches. Two fewer leave time to fit a long history.
        batch_size: Windows in a step. By default 16 (SCNN: 32), or fewer for many variables.
        learning_rate: Adam's peak rate. By default 0.006.
        patience: Epochs without a better validation loss before training stops. By default half of
            them, and at least 5.
        max_hidden: Each training window hides a random share of the variables, up to this. By
            default 0.95 (SCNN: 0.5).
        changes: Which series are forecast by their changes, as prices are: True, False or names. By
            default each series is tried both ways.
        neighbours: How many others each variable listens to, or "all". "auto" is all up to 500
            variables, and 32 above.
        freq: The time step, such as "10min" or "MS". By default, found from the times.
        closures: Whether hours and days that never have rows are closed, and not missing.
        outliers: "drop" takes a marker such as -9999, or a lone spike, as missing if it lies far
            outside its series' range, and warns. "keep" believes it.
        bounds: "auto" keeps a series whose values pile up at 0 from going below. Or None,
            (low, high), or such pairs by name; an end may be None.
        profile: Whether the model is given each variable's usual week. By default, if that helps on
            the validation rows. False keeps it out of the blend too.
        weighting: "spread" counts each variable's error in its own units, and "equal" in its
            deviations. "auto" takes the first where the variables seem to share a unit.
        static_features: A frame of what is known of each variable, with a row for each: numbers or
            categories.
        bare: Whether to train the model alone, without profile, blend, covariates or learned
            quantiles.
        device: Where the model runs.
        backend: "cpu", "cuda", "opencl" or "reference". By default the device's own.
        progress: Whether `fit` prints its summary, and a terminal shows a progress bar.
        cuda_graph: Whether training steps are replayed as CUDA graphs.
        model_options: Go to GinAR or SCNN, such as `channels`, `dropout`, `patch` or `cycle`.
    """

    _KIND = "forecaster"
    last_update: updating.Update | None = None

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
        bounds: Any = "auto",
        profile: bool | None = None,
        weighting: str = "auto",
        static_features: Any = None,
        bare: bool = False,
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
        cuda_graph: bool = False,
        **model_options: Any,
    ) -> None:
        require_choice("model", model, tuple(NETWORKS))
        given = {
            "input_len": input_len,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "max_hidden": max_hidden,
        }
        chosen: dict[str, Any] = NETWORKS[model].defaults.copy()
        chosen |= {name: value for name, value in given.items() if value is not None}
        config = ForecasterConfig(
            model=model,
            input_len=chosen.pop("input_len"),
            chooses_history=input_len is None,
            horizon=horizon,
            settings=Settings(
                epochs=epochs,
                patience=patience,
                seed=seed,
                progress=progress,
                cuda_graph=cuda_graph,
                **chosen,
            ),
            usual_batch_size=chosen["batch_size"] if batch_size is None else None,
            adjacency=adjacency,
            neighbours=neighbours,
            changes=changes,
            freq=freq,
            closures=closures,
            outliers=outliers,
            bounds=bounds,
            profile=profile,
            weighting=weighting,
            static_features=static_features,
            bare=bare,
            model_options=model_options,
            device=checked_device(device),
            backend=backend,
        )
        super().__init__(config)

    @property
    def input_len(self) -> int:
        """The rows of history that a forecast reads. If none was given, `fit` chooses it."""
        return self.config.input_len if self._fitted is None else self._fitted.history_len

    @property
    def horizon(self) -> int:
        """The rows that it forecasts."""
        return self.config.horizon

    @property
    def fitted(self) -> Fitted:
        """Everything that fitting has learned. What lies inside may change between releases."""
        return self._learned

    @property
    def model(self) -> torch.nn.Module:
        """The trained module."""
        return self.fitted.network.model

    @property
    def pipeline(self) -> Pipeline:
        """One module from raw tensors to the forecast and, if it has one, its 90% interval."""
        return Pipeline(self._finished.network, ends_of(0.9))

    @property
    def has_intervals(self) -> bool:
        """False for a bare model, and for one from release 0.1.0, unless that is probabilistic."""
        return self.fitted.has_intervals

    @property
    def losses(self) -> pd.DataFrame:
        """The training and validation loss of each epoch."""
        history = self.fitted.state.history
        return pd.DataFrame(history, pd.RangeIndex(1, len(history) + 1, name="epoch"))

    def summary(self) -> str:
        """A few lines on what `fit` took its table for."""
        blend = self.fitted.network.blend
        return "\n".join([self.fitted.summary, *([] if blend is None else blend.described())])

    def fit(
        self,
        frame: Any,
        validation: Any = None,
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
        checkpoint: AnyPath | None = None,
        resume: bool = False,
        report: Callable[[str], object] | None = None,
    ) -> "Forecaster":
        """Trains, and keeps the epoch that does best on the validation rows.

        Ctrl-C keeps the best model so far.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
            validation: A table, or the share of the last rows to hold out. By default a tenth.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
            checkpoint: A file that is saved after each epoch.
            resume: Whether to continue an interrupted run, on the same rows.
            report: Is given the `summary` before training starts. By default it is printed, if
                `progress` is on.
        """
        given = by_kind(past_covariates, future_covariates)
        with self._training_scope():
            if resume:
                fitted = self.fitted
                rows = splits.as_before(
                    self.prepare(frame), validation, fitted, self._frames(frame, given)
                )
            else:
                given_covariates.require_alignment(frame, given, None)
                fitted, rows = self._started(self._on_own_calendar(frame), validation, given)
            trainer = preparation.trainer(fitted, rows, self.config.settings)
            if (report or trainer.settings.progress) and rank_and_world()[0] == 0:
                (report or functools.partial(print, file=sys.stderr))(fitted.summary)
            self._train(fitted, trainer, checkpoint)
        return self

    def update(
        self,
        frame: Any,
        *,
        epochs: int = _UPDATE_EPOCHS,
        add_variables: bool = False,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> "Forecaster":
        """Scores the rows of `frame` that are new, and then trains gently on the latest rows.

        Late and corrected values count as new. The new weights stay only if they are better;
        `last_update` tells. Without a new value, nothing changes.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
            epochs: Passes over the latest rows.
            add_variables: Whether columns that the model does not know join it.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        frames = self._frames(frame, by_kind(past_covariates, future_covariates))
        rows = updating.placed_rows(self._finished, frame, add_variables)
        self._update(rows, frames, epochs, add_variables)
        return self

    def predict(
        self, history: Any, *, past_covariates: Any = None, future_covariates: Any = None
    ) -> pd.DataFrame:
        """The `horizon` rows after `history`, in its units. Absent columns count as missing.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        return self._forecast(history, [], past_covariates, future_covariates)[0]

    def predict_interval(
        self,
        history: Any,
        level: float = 0.9,
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """(lower, upper), meant to hold the truth with probability `level`.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            level: The share of the values that the interval is meant to hold.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        _, lower, upper = self._forecast(
            history, ends_of(level), past_covariates, future_covariates
        )
        return lower, upper

    def predict_quantiles(
        self,
        history: Any,
        quantiles: Iterable[float] = (0.1, 0.5, 0.9),
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> dict[float, pd.DataFrame]:
        """For each quantile, the values that the truth stays below with that probability.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            quantiles: Probabilities strictly between 0 and 1.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        levels = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
        require_counts(**{"the number of quantiles": len(levels)})
        for level in levels:
            require_probability(quantiles=level)
        frames = self._forecast(history, levels, past_covariates, future_covariates)[1:]
        return dict(zip(levels, frames, strict=True))

    def evaluate(
        self,
        frame: Any,
        hide: Any = 0.0,
        *,
        seed: int = 0,
        batch_size: int | None = None,
        level: float = 0.9,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> Evaluation:
        """Scores every window whose targets are new to the model, beside two naive forecasts.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
            hide: The share of the variables whose history is withheld, or their names.
            seed: Chooses the hidden variables.
            batch_size: Windows at a time. It changes no score.
            level: The share of the values that the interval is meant to hold.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        batch_size = self.config.settings.batch_size if batch_size is None else batch_size
        require_counts(batch_size=batch_size)
        require_counts(seed=seed, least=0)
        require_probability(level=level)
        frames = self._frames(frame, by_kind(past_covariates, future_covariates))
        with self._on_backend():
            return scoring.evaluate(
                self._finished, self.prepare(frame), frames, hide, seed, batch_size, level
            )

    def backtest(
        self,
        frame: Any,
        *,
        folds: int = 1,
        refit: bool | str = False,
        hide: Any = 0,
        level: float = 0.9,
        stride: int = 1,
        seed: int = 0,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> pd.DataFrame:
        """Every forecast of the rows that are new to the model, beside what happened.

        The columns are cutoff, time, variable, hidden, actual, forecast, lower and upper. With
        `refit=True` and no new rows, or no model yet, the last fifth of the rows is tested.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
            folds: Consecutive parts that the tested rows are divided into. Each hides its own share
                of the variables.
            refit: Before each fold, True fits a copy on all earlier rows, and "update" updates one.
            hide: The share of the variables whose history is withheld, or their names.
            level: The share of the values that the interval is meant to hold.
            stride: Rows between one forecast and the next.
            seed: Chooses the hidden variables.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        require_counts(folds=folds, stride=stride)
        require_counts(seed=seed, least=0)
        require_choice("refit", refit, (False, True, "update"))
        require_probability(level=level)
        given = by_kind(past_covariates, future_covariates)
        with self._on_backend():
            prepared, first, is_usable = self._rows_to_backtest(frame, refit is True)
            table = prepared.table
            given_covariates.require_alignment(frame, given, self.fitted if is_usable else None)
            tested = backtesting.starts_of(
                table, first, self.config.input_len, self.horizon, stride
            )
            if is_usable:
                scoring.check_test(
                    self.fitted,
                    table,
                    given_covariates.for_model(given, self.fitted),
                    first,
                    tested,
                )
            if len(tested) < folds:
                raise ValueError(f"folds is {folds}, but there are {len(tested)} windows to test")
            hidden = [scoring.chosen_to_hide(hide, table.columns, seed + i) for i in range(folds)]
            model, parts = copy.copy(self), []
            for fold, starts in enumerate(tested.tensor_split(folds)):
                earlier = prepared.before(int(starts[0]))
                if refit is True and (fold or not is_usable):
                    model._refit(earlier, given)
                elif refit and fold:
                    model._update(earlier.table, given_covariates.for_model(given, model.fitted))
                windows, size = model.windows(table, **given), model.config.settings.batch_size
                windows.hide(hidden[fold])
                parts.append(
                    backtesting.forecasts(model.fitted, windows, table.index, starts, level, size)
                )
        if not model.has_intervals:
            warn("the model has no intervals, so lower and upper are NaN")
        found = pd.concat(parts, ignore_index=True)
        found.attrs["folds"] = [part["cutoff"].iloc[0] for part in parts]
        return found

    def decompose(
        self, history: Any, *, past_covariates: Any = None, future_covariates: Any = None
    ) -> dict[str, pd.DataFrame]:
        """SCNN's parts of the rows that it reads. They add up to the values, or to changes.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        history = self.read_history(
            history, past_covariates=past_covariates, future_covariates=future_covariates
        )
        with self._on_backend():
            batch = predicting.last_batch(self.fitted, history)[0]
            return explaining.components(
                self.fitted, batch, history.table.index[-self.fitted.input_len :]
            )

    def sources(
        self,
        history: Any,
        variable: Any,
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> pd.Series:
        """Each other variable's share in the forecast of `variable`, were that one missing.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            variable: The name of the variable whose forecast is explained.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        history = self.read_history(
            history, past_covariates=past_covariates, future_covariates=future_covariates
        )
        with self._on_backend():
            return explaining.sources(
                self.fitted, predicting.last_batch(self.fitted, history)[0], variable
            )

    def export(self, path: AnyPath, *, level: float = 0.9) -> None:
        """Writes one ONNX file that forecasts from raw values and times, without torch.

        Args:
            path: The file.
            level: The share of the values that the interval is meant to hold.
        """
        with plain_torch():
            exporting.export(self._finished, path, level)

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
        """Reads what `save` wrote, in this or an earlier release. No code in the file is run.

        Args:
            path: The file.
            device: Where the model runs.
            backend: "cpu", "cuda", "opencl" or "reference". By default the device's own.
            progress: Whether `fit` prints its summary, and a terminal shows a progress bar.
            cuda_graph: Whether training steps are replayed as CUDA graphs.
            outliers: Overrides the saved choice.
        """
        require_choice("outliers", outliers, (None, "drop", "keep"))
        chosen = {} if outliers is None else {"outliers": outliers}
        return cls._load(path, device, backend, cuda_graph, progress=progress, **chosen)

    def prepare(self, data: Any, name: str = "frame") -> pd.DataFrame:
        """`data` as the model sees it: its columns in their order, and no row absent.

        Args:
            data: A table.
            name: What errors call it.
        """
        return self.fitted.prepared(data, name)

    def read_history(
        self,
        history: Any,
        rows: int = 0,
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> History:
        """The last `input_len` rows, or `rows` if more, checked once for any number of calls.

        Args:
            history: A table whose last rows are the recent past, or what `read_history` made of
                one.
            rows: How many rows to keep, if more than `input_len`.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        given = by_kind(past_covariates, future_covariates)
        if not isinstance(history, History):
            given_covariates.require_alignment(history, given, self.fitted)
            with plain_torch():
                history = History.read(
                    Table(history, "history"), self._finished, max(rows, self.input_len)
                )
        elif not history.table.columns.equals(self.fitted.columns):
            raise ValueError("history was read for a Forecaster with other columns")
        if given or history.covariates.keys() != self.fitted.covariates.keys():
            return replace(history, covariates=given_covariates.for_model(given, self.fitted))
        return history

    def windows(
        self,
        table: pd.DataFrame,
        fitted: Fitted | None = None,
        *,
        past_covariates: Any = None,
        future_covariates: Any = None,
    ) -> Windows:
        """The sliding windows of a prepared table.

        Args:
            table: What `prepare` gave.
            fitted: Another fitted state than this Forecaster's own.
            past_covariates: A frame of values that are known up to each history's end.
            future_covariates: A frame of values that are known for the horizon too.
        """
        fitted = fitted or self._finished
        return fitted.windows(
            table, given_covariates.for_model(by_kind(past_covariates, future_covariates), fitted)
        )

    def _fitted_in(self, record: Record, path: AnyPath) -> Fitted:
        if self.config.chooses_history:  # whatever the default has become since
            self.config = replace(self.config, input_len=record.others["pipeline"]["input_len"])
        fitted = Fitted.load(record, self.config, path)
        if names := fitted.network.known.static_features:  # for another fit
            static = pd.DataFrame(record.groups["head"]["static"].numpy(), columns=names)
            static = static.set_axis(fitted.columns.get_level_values(-1))
            self.config = replace(self.config, static_features=static[~static.index.duplicated()])
        return fitted

    def _on_own_calendar(self, frame: Any) -> Prepared:
        return Prepared.of(frame, self.config.freq, self.config.closures, self.config.window)

    def _started(
        self, prepared: Prepared, validation: Any, covariates: dict[str, Any]
    ) -> tuple[Fitted, splits.Rows]:
        fitted, rows = preparation.start(self.config, prepared, validation, covariates)
        self.config = self.config.for_table(fitted.window, len(fitted.columns))
        return fitted, rows

    def _refit(self, prepared: Prepared, covariates: dict[str, Any]) -> None:
        with self._training_scope():
            fitted, rows = self._started(prepared, None, covariates)
            self._train(fitted, preparation.trainer(fitted, rows, self.config.settings), None)

    def _update(
        self,
        rows: pd.DataFrame,
        covariates: Frames,
        epochs: int = _UPDATE_EPOCHS,
        add_variables: bool = False,
    ) -> None:
        settings = replace(self.config.settings, epochs=epochs)
        with self._training_scope():
            fitted = copy.deepcopy(self._finished)  # a failure leaves this forecaster as it was
            self.last_update = updating.update(
                self.config, fitted, rows, covariates, settings, add_variables
            )
        if self.last_update is not None or fitted.waiting is not None:
            self._fitted, self._is_updated = fitted, True

    def _rows_to_backtest(self, frame: Any, may_fit: bool) -> tuple[Prepared, int, bool]:
        """The table, its first row to test, and whether the model at hand may forecast that."""
        if self.is_fitted or not may_fit:
            fitted = self.fitted
            prepared = replace(fitted.last_rows, table=self.prepare(frame))
            seen = fitted.rows_seen(prepared.table)
            if not may_fit or seen + self.horizon <= len(prepared.table):
                return prepared, seen, True
        else:
            prepared = self._on_own_calendar(frame)
        return prepared, round((1 - _TESTED_SHARE) * len(prepared.table)), False

    def _frames(self, frame: Any, given: dict[str, Any]) -> Frames:
        given_covariates.require_alignment(frame, given, self.fitted)
        return given_covariates.for_model(given, self.fitted)

    def _forecast(
        self, history: Any, levels: list[float], past: Any, future: Any
    ) -> list[pd.DataFrame]:
        history = self.read_history(history, past_covariates=past, future_covariates=future)
        with self._on_backend():
            return predicting.forecast(self.fitted, history, levels)
