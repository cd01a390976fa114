"""Fits a model to a table, and forecasts the rows that come next."""

import copy
import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from .. import checkpoints
from .._checks import require_choice, require_counts
from .._files import AnyPath, digest_of, is_stream, locked
from ..data import Paths, read_as_before
from ..data.frames import Table
from ..data.grid import conformed
from . import exporting, judging, predicting, teaching
from .configuration import Configuration, checked_device, plain_torch
from .history import History
from .learning import given_covariates, preparation, splits
from .learning.calibration import calibrate
from .learning.fitted import Fitted
from .learning.given_covariates import Frames, by_kind
from .learning.trainer import rank_and_world
from .learning.updating import Update
from .pipeline.pipeline import Pipeline
from .pipeline.windows import Windows
from .report import explaining
from .report.evaluation import Evaluation


class ConflictError(RuntimeError):
    """Saving would undo what another program has saved since this model was loaded."""


class Forecaster(Configuration):
    """Trains on a table, one column per variable and NaN for missing, and forecasts it.

    A model that is fitted with covariates needs them in every later call that reads rows.

    Args:
        model: "ginar" or "scnn".
        input_len: Rows of history. By default 12, or 168 for SCNN.
        horizon: Rows to forecast.
        adjacency: A graph of the variables: a matrix, a labelled frame, or what `read_graph` gives.
            By default, correlation. SCNN takes one only if `neighbours` is a count.
        seed: Decides every random choice in training.
        epochs: By default enough for about 2,500 steps (SCNN: 2,000), from 12 (SCNN: 8) to 40. An
            epoch samples at most 500 batches.
        batch_size: Windows in a step. By default 16 (SCNN: 32), or fewer above 500 variables.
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
            the validation rows.
        weighting: "spread" counts each variable's error in its own units, and "equal" in its
            deviations. "auto" takes the first where the variables seem to share a unit.
        bare: Whether to train the published model alone, without profile, covariates or learned
            quantiles.
        device: Where the model runs.
        backend: "cpu", "cuda", "opencl" or "reference". By default the device's own.
        progress: Whether `fit` prints its summary, and a terminal shows a progress bar.
        cuda_graph: Whether training steps are replayed as CUDA graphs.
        model_options: Go to GinAR or SCNN, such as `channels`, `dropout`, `patch` or `cycle`.
    """

    last_update: Update | None = None
    _source: tuple[Path, str | None] | None = None  # the file as it was loaded
    _is_updated = False

    @property
    def is_fitted(self) -> bool:
        """Whether it can forecast yet."""
        return self._fitted is not None

    @property
    def fitted(self) -> Fitted:
        """Everything that fitting has learned."""
        if self._fitted is None:
            raise RuntimeError("this Forecaster has not been fitted; call fit(frame) first")
        return self._fitted

    @property
    def _finished(self) -> Fitted:
        if self.fitted.is_cut_short:
            raise ValueError(
                "this model was left by a fit that was cut short; finish it with "
                "fit(frame, resume=True) (--resume), or fit again"
            )
        return self.fitted

    @property
    def model(self) -> torch.nn.Module:
        """The trained module."""
        return self.fitted.network.model

    @property
    def pipeline(self) -> Pipeline:
        """One module from raw tensors to the forecast and, if it has one, its 90% interval."""
        return self._finished.pipeline_for(predicting.ends_of(0.9))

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
        return self.fitted.summary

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
                fitted, rows = teaching.started(self, frame, validation, given)
            trainer = preparation.trainer(self, fitted, rows, self.settings)
            fitted.state.epochs = (
                fitted.state.epochs or self.settings.epochs or trainer.default_epochs()
            )
            if (report or self.settings.progress) and rank_and_world()[0] == 0:
                (report or functools.partial(print, file=sys.stderr))(fitted.summary)

            def keep(is_last: bool = False) -> None:
                self._fitted, self._is_updated = fitted, False
                if checkpoint is not None and (is_last or not is_stream(checkpoint)):
                    fitted.is_cut_short = not is_last
                    try:
                        self.save(checkpoint)
                    finally:
                        fitted.is_cut_short = False

            def finish() -> None:
                if trainer.validation is not None and fitted.state.history:
                    calibrate(fitted.network, trainer.validation, self.settings)
                keep(is_last=True)

            fitted.is_cut_short = False
            try:
                trainer.run(fitted.state, keep)
                finish()
            except KeyboardInterrupt:
                trainer.keep_best(fitted.state)
                has_earlier = self.is_fitted or (checkpoint and Path(checkpoint).exists())
                if fitted.state.history or not has_earlier:
                    finish()
                raise
        return self

    def update(
        self,
        frame: Any,
        *,
        epochs: int = 3,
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
        settings = replace(self.settings, epochs=epochs)
        frames = self._frames(frame, by_kind(past_covariates, future_covariates))
        with self._training_scope():
            fitted = copy.deepcopy(self._finished)  # a failure leaves this forecaster as it was
            self.last_update = teaching.updated(
                self, fitted, frame, frames, settings, add_variables
            )
        if self.last_update is not None or fitted.waiting is not None:
            self._fitted, self._is_updated = fitted, True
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
            history, predicting.ends_of(level), past_covariates, future_covariates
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
            predicting.require_probability(quantiles=level)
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
        batch_size = self.settings.batch_size if batch_size is None else batch_size
        require_counts(batch_size=batch_size)
        require_counts(seed=seed, least=0)
        predicting.require_probability(level=level)
        frames = self._frames(frame, by_kind(past_covariates, future_covariates))
        with self._on_backend():
            return judging.evaluated(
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
        predicting.require_probability(level=level)
        if self.is_fitted:
            given_covariates.require_alignment(
                frame, by_kind(past_covariates, future_covariates), self.fitted
            )
        plan = judging.Backtest(folds, refit, hide, level, stride, seed)
        with self._on_backend():
            return plan.run(self, frame, by_kind(past_covariates, future_covariates))

    def decompose(
        self, history: Any, *, past_covariates: Any = None, future_covariates: Any = None
    ) -> dict[str, pd.DataFrame]:
        """SCNN's parts of the last `input_len` rows. They add up to the values, or to changes.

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
            return explaining.components(self.fitted, batch, history.table.index[-self.input_len :])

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

    def save(self, path: AnyPath) -> None:
        """Under torchrun only rank 0 writes. If it fails, an earlier file stays whole.

        Args:
            path: The file.
        """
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
        source = _identity(path)
        record = checkpoints.read_record(path)
        if "forecaster" not in record:
            holds = "an Imputer; Imputer" if "imputer" in record else "a bare model; torch_ginar"
            raise checkpoints.CheckpointError(f"{path} holds {holds}.load reads it")
        place = checked_device(device)
        with checkpoints.blaming(path), plain_torch():
            model = checkpoints.model_from_record(record, path).to(place)
            fitted, arguments = Fitted.from_record(record, model)
            forecaster = cls(**arguments, device=device, progress=progress)
        forecaster._fitted, forecaster.backend, forecaster._source = fitted, backend, source
        forecaster.adjacency, forecaster.outliers = fitted.graph, outliers or forecaster.outliers
        fitted.network.drops_outliers = forecaster.outliers == "drop"
        forecaster.settings = replace(forecaster.settings, cuda_graph=cuda_graph)
        forecaster._check_runtime()
        return forecaster

    def read_table(self, path: Paths, *more: AnyPath, **options: Any) -> pd.DataFrame:
        """As `torch_ginar.read_table`, with the options that this model's own files had.

        Args:
            path: The file.
            more: Further files, which join on time.
            options: Override the remembered ones.
        """
        return read_as_before(self.fitted.reading, self.fitted.columns, path, *more, **options)

    def prepare(self, data: Any, name: str = "frame") -> pd.DataFrame:
        """`data` as the model sees it: its columns in their order, and no row absent.

        Args:
            data: A table.
            name: What errors call it.
        """
        fitted = self.fitted
        return conformed(data, fitted.recent, fitted.calendar, name, fitted.grid, fitted.window)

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

    def _frames(self, frame: Any, given: dict[str, Any]) -> Frames:
        given_covariates.require_alignment(frame, given, self.fitted)
        return given_covariates.for_model(given, self.fitted)

    def _forecast(
        self, history: Any, levels: list[float], past: Any, future: Any
    ) -> list[pd.DataFrame]:
        history = self.read_history(history, past_covariates=past, future_covariates=future)
        with self._on_backend():
            return predicting.forecast(self.fitted, history, levels)


def _identity(path: AnyPath) -> tuple[Path, str | None]:
    return Path(path).resolve(), digest_of(path)
