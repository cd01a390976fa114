"""Fills a table's gaps, and finds the readings that look wrong."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from .. import checkpoints
from .._checks import require_choice, require_counts, require_numbers
from .._edges import Edges
from .._files import AnyPath
from ..backends import use_backend
from ..data import Paths, limits, read_as_before
from ..data.calendars import Calendar, calendar_from_record, infer_calendar
from ..data.frames import Table, positions_of
from ..data.grid import conformed, grid_for, index_in_zone_of, on_own_grid, without_far_ends
from ..data.labelled_graph import LabelledGraph
from ..data.names import listed
from ..data.spacing import Grid, checked_freq
from ..graphs import correlation_edges
from .configuration import checked_device, plain_torch
from .learning import records
from .learning.gaps import GapTrainer
from .learning.randomness import OwnRandomness
from .learning.trainer import Settings, Split, State
from .pipeline.bounds import Bounds, checked_bounds
from .pipeline.calendar_features import choose_features, feature_values
from .pipeline.imputing import GapFiller, ImputingNetwork
from .pipeline.neighbours import default_batch_size
from .pipeline.outliers import believed, believed_by_itself, warn_of_dropped
from .pipeline.scaling import Scaling, checked_changes
from .pipeline.windows import Windows
from .report.suspects import suspects

_OVERLAP = 6  # windows that each row lies in
_TURNS = 6  # the variables take turns to be hidden, when their readings are checked
_ROW_TURNS = 3
_SAVED = (
    *("window", "seed", "epochs", "batch_size", "learning_rate", "channels", "neighbours"),
    *("changes", "freq", "closures", "bounds", "outliers"),
)


@dataclass
class _Learned:
    network: ImputingNetwork
    bounds: Bounds
    calendar: Calendar
    grid: Grid | None
    features: list[str]
    like: pd.DataFrame  # no values, but the columns and the last times
    reading: dict[str, Any]


def _with_values(windows: Windows, starts: torch.Tensor) -> torch.Tensor:
    """Without the windows that lie wholly in an outage."""
    filled = torch.nn.functional.pad((~windows.values.isnan()).any(1).cumsum(0), (1, 0))
    return starts[filled[starts] > filled[starts - windows.input_len]]


class Imputer:
    """Fills each gap from the readings on both sides of it, and from the other variables.

    Args:
        window: Rows that the model sees at once.
        adjacency: A graph of the variables, as a `Forecaster` takes it. By default, correlation.
        seed: Decides every random choice in training.
        epochs: By default enough for about 3,000 steps.
        batch_size: Windows in a step. By default 16, or fewer above 500 variables.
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

    def __init__(
        self,
        window: int = 36,
        adjacency: Any = None,
        seed: int = 0,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.006,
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
        require_counts(window=window, least=3)
        require_counts(channels=channels, neighbours=neighbours)
        require_choice("closures", closures, (True, False))
        require_choice("outliers", outliers, ("drop", "keep"))
        if window > 10_000:
            raise ValueError(f"window must be at most 10,000, got {window}")
        Settings(
            epochs, 1 if batch_size is None else batch_size, learning_rate, 0, None, seed, progress
        )
        self.window, self.adjacency, self.seed = int(window), adjacency, seed
        self.epochs, self.batch_size, self.learning_rate = epochs, batch_size, learning_rate
        self.channels, self.neighbours = channels, neighbours
        self.changes, self.bounds = checked_changes(changes), checked_bounds(bounds)
        self.freq, self.closures, self.outliers = checked_freq(freq), closures, outliers
        self.device, self.backend, self.progress = checked_device(device), backend, progress
        self._learned: _Learned | None = None

    def fit(self, frame: Any) -> "Imputer":
        """Learns from the table's own readings, by hiding some of them.

        Args:
            frame: A table with one column per variable and NaN for missing, or a long one.
        """
        given = Table(frame, "frame", self.freq)
        table, grid = on_own_grid(
            without_far_ends(given.read(), self.window, "frame"), self.freq, given.grid
        )
        calendar = infer_calendar(table.index, grid, self.closures)
        table = calendar.completed(table, "frame")
        if len(table) < 3 or table.isna().all(axis=None):
            raise ValueError("frame needs at least 3 rows, and an observed value")
        table = believed_by_itself(table) if self.outliers == "drop" else table
        rows, features = min(self.window, len(table)), choose_features(table.index)
        batch_size = self._batch_size(table.shape[1])
        limits.check_batch(batch_size, rows, table.shape[1])
        with self._running(), torch.inference_mode(False), torch.enable_grad():
            scaling = Scaling.fit(table, self.changes)
            network = self._network(scaling, self._edges(table, scaling), features)
            windows = Windows(table, rows, 1, features, scaling.last)
            settings = Settings(
                self.epochs, batch_size, self.learning_rate, 0.3, None, self.seed, self.progress
            )
            trainer = GapTrainer(
                network,
                settings,
                Split(windows, _with_values(windows, torch.arange(rows, len(table) + 1))),
                None,
            )
            trainer.run(State(self.epochs or trainer.default_epochs()))
            bounds = Bounds.fit(table, self.bounds)
        like = table.iloc[-8:] * np.nan
        self._learned = _Learned(network, bounds, calendar, grid, features, like, given.reading)
        return self

    def transform(self, frame: Any, *, add_rows: bool = False) -> pd.DataFrame:
        """The same table with its gaps filled. Observed values stay, except for outliers.

        Args:
            frame: A table with some or all of the fitted variables. A long one comes back wide.
            add_rows: Whether rows that are absent from the calendar are added and filled too.
        """
        learned, given = self._fitted, Table(frame, "frame")
        own, table = given.read(), self._prepared(frame)
        kept, table = self._believed(own), self._believed(table)
        warn_of_dropped(own, kept, "frame")
        own, guesses = kept, self._guesses(table)[0]
        # A walk that is silent for a whole window can only be drawn straight across the gap.
        guesses = guesses.fillna(table.interpolate(limit_direction="both"))
        values, seen = (torch.from_numpy(each.to_numpy().copy())[None] for each in (guesses, table))
        bounded = learned.bounds.applied(values[..., None], seen)[..., 0]
        times = index_in_zone_of(own.index, table.index, "frame")
        grid = grid_for(own.set_axis(times), learned.calendar, learned.grid, "frame")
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
        columns = self._positions(own)
        fills = np.full(own.shape, np.nan)
        fills[:, columns[columns >= 0]] = bounded[0].numpy()[positions][:, columns >= 0]
        fills[positions < 0] = np.nan  # a stray row has no neighbours in time
        filled = own.where(own.notna(), pd.DataFrame(fills, own.index, own.columns)).sort_index()
        if len(unfilled := filled.columns[filled.isna().any().to_numpy()]):
            warnings.warn(
                f"nothing to go on for {listed(unfilled)}, whose gaps remain", stacklevel=2
            )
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
        table = self._prepared(frame)
        kept = self._believed(table)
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
        # A walk has no level that the others could tell, so it is judged by itself alone.
        throughout = pairs[1][0].fillna(pairs[0][0]), pairs[1][1].fillna(pairs[0][1])
        return suspects(table, pairs[0], throughout, strictness)

    def read_table(self, path: Paths, *more: AnyPath, **options: Any) -> pd.DataFrame:
        """As `torch_ginar.read_table`, with the options that this model's own files had.

        Args:
            path: A file, or several.
            more: Further files.
            options: Override the remembered ones.
        """
        return read_as_before(
            self._fitted.reading, self._fitted.like.columns, path, *more, **options
        )

    def save(self, path: AnyPath) -> None:
        """If it fails, an earlier file stays whole.

        Args:
            path: Where to write.
        """
        learned, index = self._fitted, self._fitted.like.index
        description = {
            "arguments": {name: getattr(self, name) for name in _SAVED},
            "columns": learned.like.columns.tolist(),
            "index": {"name": index.name, "dtype": records.time_type(index)},
            "calendar": learned.calendar.as_record(),
            "grid": learned.grid and asdict(learned.grid),
            "features": learned.features,
            "reading": learned.reading,
        }
        groups = {
            "model": learned.network.model.state_dict(),
            "scaling": learned.network.scaling.tensors(),
            "bounds": records.tensors_of(learned.bounds),
            "rows": {"index": records.index_numbers(index)},
        }
        record = {"format": checkpoints.FORMAT, "version": checkpoints.VERSION, "model": "Imputer"}
        record["imputer"] = json.dumps(description, default=records.plain)
        record["imputer_tensors"] = {
            name: checkpoints.plain_tensors(g) for name, g in groups.items()
        }
        checkpoints.write_record(record, path)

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
        record, place = checkpoints.read_record(path), checked_device(device)
        if "imputer" not in record:
            raise checkpoints.CheckpointError(f"{path} holds no Imputer")
        with checkpoints.blaming(path), plain_torch():
            description, groups = json.loads(record["imputer"]), record["imputer_tensors"]
            imputer = cls(
                **description["arguments"], device=place, backend=backend, progress=progress
            )
            tensors, columns = groups["model"], records.labels_from(description["columns"])
            if tensors["variables"].shape != (len(columns), imputer.channels):
                raise ValueError("its model does not match its description")
            edges = Edges(tensors["edge_index"], tensors["strengths"], len(columns))
            network = imputer._network(Scaling(**groups["scaling"]), edges, description["features"])
            network.model.load_state_dict(tensors)
            index = records.index_from(groups["rows"]["index"], **description["index"])
            imputer._learned = _Learned(
                network.eval(),
                Bounds(**groups["bounds"]),
                calendar_from_record(description["calendar"]),
                description["grid"] and Grid(**description["grid"]),
                description["features"],
                pd.DataFrame(np.nan, index, columns),
                description["reading"],
            )
        return imputer

    @property
    def _fitted(self) -> _Learned:
        if self._learned is None:
            raise RuntimeError("this Imputer has not been fitted; call fit(frame) first")
        return self._learned

    @contextmanager
    def _running(self) -> Iterator[None]:
        with plain_torch(), nullcontext() if self.backend is None else use_backend(self.backend):
            yield

    def _batch_size(self, variables: int) -> int:
        return self.batch_size or default_batch_size(16, variables)

    def _edges(self, table: pd.DataFrame, scaling: Scaling) -> Edges:
        if self.adjacency is None:
            return correlation_edges(scaling.stationary(table), self.neighbours)
        matrix = LabelledGraph.of(self.adjacency, table.columns).for_columns(table.columns)
        edges = Edges.of_matrix(matrix).without_loops().positive().strongest(self.neighbours)
        largest = edges.weights.max() if len(edges.weights) else 1
        return Edges(edges.index, edges.weights / largest, edges.nodes)

    def _network(self, scaling: Scaling, edges: Edges, features: list[str]) -> ImputingNetwork:
        calendar = feature_values(pd.RangeIndex(1), features).shape[1]
        with OwnRandomness(self.seed):
            return ImputingNetwork(GapFiller(edges, calendar, self.channels), scaling).to(
                self.device
            )

    def _prepared(self, frame: Any) -> pd.DataFrame:
        learned = self._fitted
        return conformed(frame, learned.like, learned.calendar, "frame", learned.grid, self.window)

    def _positions(self, table: pd.DataFrame) -> NDArray[np.intp]:
        """Of the model's columns in the table."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `_prepared` names the unknown columns
            return positions_of(self._fitted.like.columns, table.columns, "frame")

    def _believed(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.outliers == "keep":
            return table
        positions, found = self._positions(table), table.copy()
        known = np.flatnonzero(positions >= 0)
        scaling = self._fitted.network.scaling.of(known)
        found.iloc[:, positions[known]] = believed(
            table.iloc[:, positions[known]], scaling
        ).to_numpy()
        return found

    @torch.no_grad()
    def _guesses(self, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """For every cell, with its expected error. A window counts most in its middle."""
        network, rows = self._fitted.network, min(self.window, len(table))
        with self._running():
            # The model has never seen a flood, so that part is drawn straight across a gap.
            excursion = network.scaling.excursion(torch.tensor(table.to_numpy())).numpy()
            beyond = pd.DataFrame(excursion, table.index, table.columns).where(table.notna())
            windows = Windows(
                table - excursion, rows, 1, self._fitted.features, network.scaling.last
            )
            starts = torch.arange(len(table), rows - 1, -max(rows // _OVERLAP, 1))
            starts = torch.cat([starts, starts.new_tensor([rows])]).unique()
            starts = _with_values(windows, starts)
            steps = torch.arange(rows)
            weights = (1 + torch.minimum(steps, steps.flip(0)))[:, None].double()
            sums = torch.zeros(3, *table.shape, dtype=torch.float64)
            for chosen in starts.split(self._batch_size(table.shape[1])):
                batch = windows.batch(chosen)
                guess, doubt, _ = network.filled(batch.history, batch.covariates)
                parts = torch.stack([guess, doubt, torch.ones_like(guess)]) * weights
                places = (chosen[:, None] - rows + steps).flatten()
                sums.index_add_(1, places, parts.where(~guess.isnan(), 0).flatten(1, 2))
        guess, doubt = (sums[:2] / sums[2]).numpy()
        if excursion.any():
            guess = guess + beyond.interpolate(limit_direction="both").fillna(0).to_numpy()
        return pd.DataFrame(guess, table.index, table.columns), pd.DataFrame(
            doubt, table.index, table.columns
        )
