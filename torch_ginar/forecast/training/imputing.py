"""What an Imputer learns, from gaps that are made for the purpose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._edges import Edges
from ...checkpoints import FORMAT, VERSION
from ...data.grid import Prepared
from ...data.labelled_graph import LabelledGraph
from ...graphs import correlation_edges
from ..config import ImputerConfig, Settings
from ..pipeline.bounds import Bounds
from ..pipeline.calendar_features import choose_features, wall_seconds
from ..pipeline.imputing import GapFiller, ImputingNetwork
from ..pipeline.known import Known
from ..pipeline.outliers import without_own_outliers
from ..pipeline.scaling import Scaling
from ..pipeline.windows import Windows, with_values
from ..records import Record
from .fitted_base import FittedBase
from .randomness import OwnRandomness
from .splits import Rows
from .trainer import Split, Trainer

_OVERLAP = 6  # windows that each row lies in
_OUTAGES = 0.35  # their share of the training windows


class GapTrainer(Trainer):
    def _hidden(self, samples: int, generator: torch.Generator) -> Tensor:
        """[samples, 2, N]: the first and last step of each variable's gap, which may be empty.

        Lengths are even in their logarithm, from one step to twice the window. Some windows have
        instead one outage of all variables, of up to half the window.
        """
        steps, variables = self.training.windows.input_len, self.training.windows.values.shape[1]
        draws = torch.rand(3, samples, 1, variables, generator=generator, dtype=torch.float32)
        share = self.settings.max_hidden * torch.rand(
            samples, 1, 1, generator=generator, dtype=torch.float32
        )
        first, last = _gap(2 * steps, steps, draws[0], draws[1])
        own = torch.cat([first, last.where(draws[2] < share + 1 / variables, -1)], 1)
        size, place, choice = torch.rand(3, samples, 1, 1, generator=generator, dtype=torch.float32)
        outage = torch.cat(_gap(steps / 2, steps, size, place), 1)
        return outage.where(choice < _OUTAGES, own).short()


def _gap(longest: float, steps: int, size: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    """Its first and its last step, from two draws between 0 and 1."""
    length = (longest**size).floor()
    first = (place * steps - length / 2 + 0.5).floor()
    return first, first + length - 1


@dataclass(kw_only=True)
class FittedImputer(FittedBase):
    """Its `recent` has times and columns, but no values."""

    network: ImputingNetwork

    @classmethod
    def start(cls, config: ImputerConfig, frame: Any) -> tuple["FittedImputer", pd.DataFrame]:
        """All that is learned before the first step, and the rows to train on."""
        given = Prepared.of(frame, config.freq, config.closures, config.window)
        table = given.table
        if len(table) < 3 or table.isna().all(axis=None):
            raise ValueError("frame needs at least 3 rows, and an observed value")
        config.for_table(min(config.window, len(table)), table.shape[1])  # refuses a large job
        clean = without_own_outliers(table) if config.drops_outliers else table
        scaling, graph = Scaling.fit(clean, config.changes), None
        if config.adjacency is None:
            edges = correlation_edges(scaling.stationary(clean), config.neighbours)
        else:
            graph = LabelledGraph.of(config.adjacency, table.columns)
            edges = _strongest_edges(graph.for_columns(table.columns), config.neighbours)
        network = _network(config, scaling, Known(choose_features(table.index)), edges)
        network.bounds = Bounds.fit(clean, config.bounds)
        fitted = cls(
            network=network.to(config.device),
            window=config.window,
            recent=table.iloc[-8:] * np.nan,
            calendar=given.calendar,
            grid=given.grid,
            reading=given.reading,
            graph=graph,
            digest=Rows(table, len(table)).digest(),
        )
        return fitted, clean

    def rows_to_resume(self, frame: Any) -> pd.DataFrame:
        table = self.prepared(frame)
        table = table[table.index <= self.recent.index[-1]]
        if Rows(table, len(table)).digest() != self.digest:
            raise ValueError("resume needs the rows that the training began with")
        return without_own_outliers(table) if self.network.drops_outliers else table

    def trainer(self, table: pd.DataFrame, settings: Settings) -> GapTrainer:
        windows = self._windows(table)
        rows = windows.input_len
        starts = with_values(windows.values, torch.arange(len(table) - rows + 1), rows) + rows
        return GapTrainer(self.network, settings, Split(windows, starts), None)

    @torch.no_grad()
    def guesses(self, table: pd.DataFrame, batch_size: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """For every cell, with its expected error. A window counts most in its middle."""
        # The model has never seen a flood, so that part is drawn straight across a gap.
        excursion = self.network.scaling.excursion(torch.tensor(table.to_numpy())).numpy()
        windows = self._windows(table - excursion)
        rows = windows.input_len
        firsts = torch.arange(len(table) - rows, -1, -max(rows // _OVERLAP, 1))
        firsts = torch.cat([firsts, firsts.new_zeros(1)]).unique()
        starts = with_values(windows.values, firsts, rows) + rows
        steps = torch.arange(rows)
        weights = (1 + torch.minimum(steps, steps.flip(0)))[:, None].double()
        sums = torch.zeros(3, *table.shape, dtype=torch.float64)
        for chosen in starts.split(batch_size):
            batch = windows.batch(chosen)
            guess, doubt, _ = self.network.filled(batch.history, batch.known)
            parts = torch.stack([guess, doubt, torch.ones_like(guess)]) * weights
            places = (chosen[:, None] - rows + steps).flatten()
            sums.index_add_(1, places, parts.where(~guess.isnan(), 0).flatten(1, 2))
        guesses, doubts = (
            pd.DataFrame(each, table.index, table.columns) for each in (sums[:2] / sums[2]).numpy()
        )
        if excursion.any():
            beyond = pd.DataFrame(excursion, table.index, table.columns).where(table.notna())
            guesses += beyond.interpolate(limit_direction="both").fillna(0)
        return guesses, doubts

    def save(self, record: Record) -> None:
        super().save(record)
        record.groups["model"] = self.network.model.state_dict()
        record.others |= {"format": FORMAT, "version": VERSION, "model": "Imputer"}

    @classmethod
    def load(cls, record: Record, config: ImputerConfig) -> "FittedImputer":
        tensors, variables = record.groups["model"], len(record.notes["columns"])
        if tensors["variables"].shape != (variables, config.channels):
            raise ValueError("its model does not match its description")
        edges = Edges(tensors["edge_index"], tensors["strengths"], variables)
        network = _network(config, Scaling.load(record, variables), Known.load(record), edges)
        # Version 4 added these.
        added = network.model.get_submodule("second_look").state_dict(prefix="second_look.")
        network.model.load_state_dict({k: torch.zeros_like(v) for k, v in added.items()} | tensors)
        network.bounds = Bounds.load(record)
        return cls(**cls.fields_in(record), network=network, window=config.window)

    def _windows(self, table: pd.DataFrame) -> Windows:
        known = self.network.known.columns(wall_seconds(table.index), {})
        return Windows(table, min(self.window, len(table)), 0, known, self.network.scaling.last)


def _network(
    config: ImputerConfig, scaling: Scaling, known: Known, edges: Edges
) -> ImputingNetwork:
    with OwnRandomness(config.settings.seed):
        model = GapFiller(edges, known.widths[0], config.channels)
    network = ImputingNetwork(model, scaling, known)
    network.drops_outliers = config.drops_outliers
    return network


def _strongest_edges(matrix: Tensor, neighbours: int) -> Edges:
    edges = Edges.of_matrix(matrix).without_loops().positive().strongest(neighbours)
    largest = edges.weights.max() if len(edges.weights) else 1
    return Edges(edges.index, edges.weights / largest, edges.nodes)
