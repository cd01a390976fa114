"""Fills a table's gaps, and finds the readings that look wrong."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from .._checks import require_numbers
from .._devices import checked_device
from .._files import AnyPath
from ..data.frames import Table, positions_of
from ..data.grid import index_in_zone_of
from ..data.messages import warn
from ..data.names import listed
from .config import ImputerConfig, Settings
from .estimator import Estimator
from .evaluation.suspects import suspects
from .pipeline.outliers import warn_of_dropped, without_outliers
from .records import Record
from .training.imputing import FittedImputer

_BATCH_SIZE = 8
_MOST_HIDDEN = 0.3  # the share of a training window's variables that get a gap
_TURNS = 6  # the variables take turns to be hidden, when their readings are checked
_ROW_TURNS = 3


class Imputer(Estimator[ImputerConfig, FittedImputer]):
    """Fills each gap from the readings on both sides of it, and from the other variables.

    Args:
        window: Rows that the model sees at once.
        adjacency: A graph of the variables, as a `Forecaster` takes it. By default, correlation.
        seed: Decides every random choice in training.
        epochs: By default enough for about 6,000 steps.
        batch_size: Windows in a step. By default 8, or fewer for many variables.
        learning_rate: Adam's peak rate.
        channels: The width of the two GinAR layers.
        neighbours: How many other variables each one listens to.
        changes: Which series wander as prices do: True, False or names. By default, detected.
        freq: The time step, such as "10min". By default, found from the times.
        closures: Whether hours and days that never have rows are closed, and not missing.
        bounds: "auto" fills no negative value into a series whose values pile up at 0; or None, or
            (low, high).
        outliers: "drop" takes a marker such as -9999, or a lone spike, for a gap if it lies far
            outside its series' range, and warns. "keep" believes it.
        device: Where the model runs.
        backend: "cpu", "cuda", "opencl" or "reference". By default the device's own.
        progress: Whether a terminal shows a progress bar.
    """

    _KIND = "imputer"

    def __init__(
        self,
        window: int = 36,
        adjacency: Any = None,
        seed: int = 0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.003,
        channels: int = 32,
        neighbours: int = 16,
        changes: bool | Sequence[Any] | None = None,
        freq: Any = None,
        closures: bool = True,
        bounds: Any = "auto",
        outliers: str = "drop",
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
    ) -> None:
        size = _BATCH_SIZE if batch_size is None else batch_size
        config = ImputerConfig(
            window=window,
            channels=channels,
            settings=Settings(epochs, size, learning_rate, _MOST_HIDDEN, None, seed, progress),
            usual_batch_size=size if batch_size is None else None,
            adjacency=adjacency,
            neighbours=neighbours,
            changes=changes,
            freq=freq,
            closures=closures,
            outliers=outliers,
            bounds=bounds,
            device=checked_device(device),
            backend=backend,
        )
        super().__init__(config)

    def fit(
        self, frame: Any, *, checkpoint: AnyPath | None = None, resume: bool = False
    ) -> "Imputer":
        """Learns from the table's own readings, by hiding some of them.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
            checkpoint: A file that is saved after each epoch.
            resume: Whether to continue an interrupted run, on the same rows.
        """
        with self._training_scope():
            if resume:
                fitted, table = self._learned, self._learned.rows_to_resume(frame)
            else:
                fitted, table = FittedImputer.start(self.config, frame)
            self.config = self._config_for(table)
            self._train(fitted, fitted.trainer(table, self.config.settings), checkpoint)
        return self

    def transform(self, frame: Any, *, add_rows: bool = False) -> pd.DataFrame:
        """The same table with its gaps filled. Observed values stay, except for outliers.

        Args:
            frame: A table with some or all of the fitted variables. A long one comes back wide.
            add_rows: Whether rows that are absent from the calendar are added and filled too.
        """
        fitted, given = self._finished, Table(frame, "frame")
        read, table = given.read(), fitted.without_outliers(fitted.prepared(frame))
        columns = self._positions(read)
        own = self._without_outliers(read, columns)
        warn_of_dropped(read, own, "frame")
        guesses = self._guesses(table)[0]
        # A random walk that is silent for a whole window can only be drawn straight across the gap.
        guesses = guesses.fillna(table.interpolate(limit_direction="both"))
        values, seen = (torch.from_numpy(each.to_numpy().copy())[None] for each in (guesses, table))
        assert fitted.network.bounds is not None
        bounded = fitted.network.bounds.applied(values[..., None], seen)[..., 0]
        times = index_in_zone_of(own.index, table.index, "frame")
        grid = fitted.last_rows.grid_for(own.set_axis(times), "frame")
        rows = (
            times
            if grid is None or not isinstance(times, pd.DatetimeIndex)
            else grid.rows_of(times)
        )
        positions = table.index.get_indexer(rows)
        if add_rows:
            absent = np.setdiff1d(np.arange(len(table)), positions)
            added = index_in_zone_of(table.index[absent], own.index, "frame")
            own = pd.concat([own, pd.DataFrame(np.nan, added, own.columns)]).rename_axis(
                own.index.names
            )
            positions = np.concatenate([positions, absent])
        fills = np.full(own.shape, np.nan)
        fills[:, columns[columns >= 0]] = bounded[0].numpy()[positions][:, columns >= 0]
        fills[positions < 0] = np.nan  # a stray row has no neighbours in time
        filled = own.where(own.notna(), pd.DataFrame(fills, own.index, own.columns)).sort_index()
        if len(unfilled := filled.columns[filled.isna().any().to_numpy()]):
            warn(f"nothing to go on for {listed(unfilled)}, whose gaps remain")
        is_reordered = isinstance(frame, pd.DataFrame) and filled.index.equals(
            frame.index.sort_values()
        )
        return filled.reindex(frame.index) if is_reordered else filled

    def fit_transform(self, frame: Any, *, add_rows: bool = False) -> pd.DataFrame:
        """`fit`, and then `transform` on the same table.

        Args:
            frame: The table.
            add_rows: As in `transform`.
        """
        return self.fit(frame).transform(frame, add_rows=add_rows)

    def suspects(self, frame: Any, *, strictness: float = 1.0) -> pd.DataFrame:
        """The readings that look stuck, shifted or spiked.

        The columns are time, variable, kind, value, expected and score. The score is the value
        less the expected one, in units of the model's expected error there.

        Args:
            frame: The table.
            strictness: Multiplies the thresholds, so that a larger one lists fewer readings.
        """
        require_numbers(strictness=strictness)
        table = self._finished.prepared(frame)
        kept = self._learned.without_outliers(table)
        row, column = np.indices(table.shape)
        column_turn = np.random.default_rng(0).permutation(table.shape[1])[column] % _TURNS
        pairs = []
        for turns in ((row + column) % _ROW_TURNS + _ROW_TURNS * (column_turn % 2), column_turn):
            guess = doubt = table * np.nan
            for turn in np.unique(turns):
                found = self._guesses(kept.mask(turns == turn))
                guess, doubt = (
                    old.mask(turns == turn, new)
                    for old, new in zip((guess, doubt), found, strict=True)
                )
            pairs.append((guess, doubt))
        # A random walk has no level that the others could tell, so it is judged by itself alone.
        throughout = pairs[1][0].fillna(pairs[0][0]), pairs[1][1].fillna(pairs[0][1])
        return suspects(table, pairs[0], throughout, strictness)

    @classmethod
    def load(
        cls,
        path: AnyPath,
        *,
        device: str | torch.device = "cpu",
        backend: str | None = None,
        progress: bool = True,
    ) -> "Imputer":
        """Reads what `save` wrote. No code in the file is run.

        Args:
            path: The file.
            device: Where the model runs.
            backend: As for the constructor.
            progress: As for the constructor.
        """
        return cls._load(path, device, backend, progress=progress)

    def _fitted_in(self, record: Record, path: AnyPath) -> FittedImputer:
        return FittedImputer.load(record, self.config)

    def _config_for(self, table: pd.DataFrame) -> ImputerConfig:
        return self.config.for_table(min(self.config.window, len(table)), table.shape[1])

    def _positions(self, table: pd.DataFrame) -> NDArray[np.intp]:
        """Of the model's columns in the table."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # preparing the table has named the unknown columns
            return positions_of(self._learned.columns, table.columns, "frame")

    def _without_outliers(self, table: pd.DataFrame, positions: NDArray[np.intp]) -> pd.DataFrame:
        """Its columns may be any of the model's, and others."""
        if not self.config.drops_outliers:
            return table
        found, known = table.copy(), np.flatnonzero(positions >= 0)
        scaling, own = self._learned.network.scaling.of(known), table.iloc[:, positions[known]]
        found.iloc[:, positions[known]] = without_outliers(own, scaling).to_numpy()
        return found

    def _guesses(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        with self._on_backend():
            return self._learned.guesses(table, self._config_for(table).settings.batch_size)
