"""Everything that a Forecaster learns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._files import AnyPath
from ...checkpoints import model_from_record, model_record
from ...data import limits
from ...data.labelled_graph import LabelledGraph
from ...data.names import label
from ..config import ForecasterConfig
from ..pipeline.blend import Blend
from ..pipeline.bounds import Bounds
from ..pipeline.calendar_features import wall_seconds
from ..pipeline.covariates import Covariates
from ..pipeline.known import Known
from ..pipeline.networks import NETWORKS, Network
from ..pipeline.profile import Profile
from ..pipeline.scaling import Scaling
from ..pipeline.seasonal_medians import Season
from ..pipeline.windows import Windows
from ..records import Record
from .blending import fit_blend
from .calibration import calibrate
from .fitted_base import FittedBase
from .randomness import OwnRandomness
from .seen import Seen
from .trainer import Trainer

REPLAY_WINDOWS = 256  # earlier windows that an update trains on again, against forgetting


@dataclass(kw_only=True)
class Fitted(FittedBase):
    network: Network
    season: Season
    training_rows: int
    first_row: Tensor  # its values recognise a table that has no times
    seen: Seen = field(default_factory=Seen)
    summary: str = ""
    waiting: pd.DataFrame | None = None  # a few rows far past `recent`, until more confirm them

    @property
    def horizon(self) -> int:
        return cast(int, self.network.model.horizon)

    @property
    def input_len(self) -> int:
        """The rows that the model itself reads."""
        return self.window - self.horizon

    @property
    def history_len(self) -> int:
        """The rows that a forecast reads."""
        return self.input_len if self.network.blend is None else self.network.blend.history_len

    @property
    def profile(self) -> Profile | None:
        return self.network.known.profile

    @property
    def covariates(self) -> dict[str, Covariates]:
        return self.network.known.covariates

    @property
    def has_intervals(self) -> bool:
        network = self.network
        return network.head is not None or bool(getattr(network.model, "probabilistic", False))

    def finish(self, trainer: Trainer) -> None:
        if not self.state.history:
            return
        if self.state.finished:  # until then it stays planned, for a run that resumes
            fit_blend(self.network, trainer, len(self.state.history) * trainer.steps)
            self._keep_recent(self.recent, {k: each.recent for k, each in self.covariates.items()})
        if trainer.validation is not None:
            calibrate(self.network, trainer.validation, trainer.settings)

    def windows(self, table: pd.DataFrame, covariates: Mapping[str, pd.DataFrame]) -> Windows:
        scaling, clean = self.network.scaling, self.without_outliers(table)
        index = table.index.append(self.calendar.following(table.index, self.horizon))
        known = self.network.known.columns(wall_seconds(index), on_rows(covariates, index))
        last_from = max(self.rows_seen(table) - 1, 0) if scaling.has_walks else 0
        found = Windows(clean, self.input_len, self.horizon, known, scaling.last, last_from)
        found.long_rows = 0 if self.network.blend is None else self.history_len
        if scaling.has_walks and self.network.head is not None:
            found.track_ages()
        return found

    def remember(self, table: pd.DataFrame, covariates: Mapping[str, pd.DataFrame]) -> None:
        self._keep_recent(table, covariates)
        scaling = self.network.scaling
        filled = pd.concat([table.iloc[: -len(self.recent)], self.without_outliers(self.recent)])
        filled = self.without_outliers(filled).ffill()
        latest = torch.tensor(filled.iloc[-1].to_numpy())
        scaling.last = scaling.last.where(latest.isnan(), latest)
        if self.network.bounds is not None:
            self.network.bounds.is_unsigned &= torch.tensor(~(filled < 0).any().to_numpy())

    def _keep_recent(self, table: pd.DataFrame, covariates: Mapping[str, pd.DataFrame]) -> None:
        self.recent = table.iloc[-max(self.window + REPLAY_WINDOWS, self.history_len) :].copy()
        for kind, frame in covariates.items():
            self.covariates[kind].recent = frame.reindex(self.recent.index)

    def last_values_at(self, history: pd.DataFrame) -> Tensor:
        """Each variable's last value up to the end of `history`, or NaN if that was not saved."""
        scaling, recent = self.network.scaling, self.recent
        if isinstance(history.index, pd.DatetimeIndex):
            known = int(recent.index.searchsorted(history.index[-1], "right"))
        else:
            known = len(recent) - self.seen.rows_after(history)
        if known >= len(recent):
            return scaling.last
        recent = self.without_outliers(recent)
        is_older = torch.tensor(recent.isna().all().to_numpy()) & (known > 0)
        earlier = recent.iloc[: max(known, 0)].ffill().iloc[-1:].sum(min_count=1)
        return scaling.last.where(
            is_older | (scaling.spread == 0), torch.tensor(earlier.to_numpy())
        )

    def rows_seen(self, table: pd.DataFrame) -> int:
        """How many of the table's first rows are not new to the model."""
        last = self.recent.index[-1]
        if isinstance(table.index, pd.DatetimeIndex):
            return int(((table.index <= last) | self.seen.covers(table.index)).sum())
        # Numbered rows start again in every file, so only their values tell.
        if count := self.seen.rows_recognised(table):
            return count

        # A single row may still tell, where the table lacks some variables.
        is_known = self.starts_as_training(table) or (
            last in table.index and _is_same_row(table.loc[last], self.recent.iloc[-1])
        )
        return int((table.index <= last).sum()) if is_known else 0

    def starts_as_training(self, table: pd.DataFrame) -> bool:
        return table.shape[1] == len(self.first_row) and _is_same_row(table.iloc[0], self.first_row)

    def save(self, record: Record) -> None:
        super().save(record)
        record.groups["rows"] |= {
            "first": self.first_row,
            "recent": torch.tensor(self.recent.to_numpy()),
        }
        record.notes |= {"training_rows": self.training_rows, "summary": self.summary}
        self.season.save(record)
        self.seen.save(record)
        if self.network.blend is not None:
            self.network.blend.save(record)
        if self.network.head is not None:
            record.groups["head"] = self.network.head.state_dict()
        if self.waiting is not None:
            rows = self.waiting.reindex(columns=self.columns)
            record.groups["waiting"] = {"rows": torch.tensor(rows.to_numpy())}
            record.add_index("waiting", rows.index)
        record.others |= model_record(self.network.model)
        record.others["pipeline"] = {  # what C++ needs of the notes
            "input_len": self.input_len,
            "history_len": self.history_len,
            "features": self.features,
            "profile_slot": self.profile.slot if self.profile else 0,
            "drops_outliers": self.network.drops_outliers,
            "columns": [*map(label, self.columns)],
        }

    @classmethod
    def load(cls, record: Record, config: ForecasterConfig, path: AnyPath) -> "Fitted":
        shared, model = cls.fields_in(record), model_from_record(record.others, path)
        columns = shared["recent"].columns
        limits.check_batch(1, config.window, len(columns))
        sizes = {"num_nodes": len(columns), "horizon": config.horizon}
        for name, size in (sizes | {"input_len": config.input_len}).items():
            if getattr(model, name, size) != size:
                raise ValueError(f"its model has another {name} than its description")
        scaling = Scaling.load(record, len(columns))
        network = NETWORKS[config.model](model, scaling, Known.load(record))
        network.bounds, network.blend = Bounds.load(record), Blend.load(record, config.input_len)
        if "head" in record.groups:
            with OwnRandomness(0):
                network.add_head(config.input_len).load_state_dict(record.groups["head"])
        if "graph" not in record.notes:
            shared["graph"] = _given_graph(model, columns)
        waiting = None
        if rows := record.groups.get("waiting"):
            waiting = pd.DataFrame(rows["rows"].numpy(), record.index_of("waiting"), columns)
        return cls(
            **shared,
            network=network,
            window=config.window,
            season=Season.load(record),
            training_rows=record.notes["training_rows"],
            first_row=record.groups["rows"]["first"],
            seen=Seen.load(record, shared["recent"]),
            summary=record.notes.get("summary", ""),
            waiting=waiting,
        )


def _is_same_row(row: Any, known: Any) -> bool:
    is_alike = row.isna() | np.isclose(row, np.asarray(known), rtol=1e-6, atol=0)
    return bool(row.any() and is_alike.all())


def on_rows(covariates: Mapping[str, pd.DataFrame], index: pd.Index) -> dict[str, Tensor]:
    return {
        kind: torch.from_numpy(frame.reindex(index).to_numpy().copy())
        for kind, frame in covariates.items()
    }


def _given_graph(model: torch.nn.Module, columns: pd.Index) -> LabelledGraph | None:
    """Before version 3, a user's graph shows only where correlation could not have made it."""
    matrix = getattr(model, "adjacency", None)
    if matrix is None or matrix.dim() != 2:
        return None
    matrix = matrix.cpu()
    is_correlation = matrix.equal(matrix.T) and matrix.max() < 1 and not matrix.diagonal().any()
    return None if is_correlation else LabelledGraph.of(matrix, columns)
