"""Everything that fitting learns, and its place in a checkpoint."""

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...checkpoints import Record, model_record, plain_tensors
from ..pipeline.networks import NETWORKS, Network
from ..pipeline.pipeline import Pipeline
from ..pipeline.scaling import Scaling
from ..time.calendars import Calendar, calendar_from_record
from ..time.seasonal_medians import Season
from .trainer import State

REPLAY_WINDOWS = 256  # earlier windows that an update trains on again, against forgetting


@dataclass
class Fitted:
    network: Network
    calendar: Calendar
    features: list[str]
    season: Season
    state: State
    training_rows: int
    first_row: Tensor  # its values recognise a table that has no times
    recent: pd.DataFrame  # the last rows seen

    @property
    def columns(self) -> pd.Index:
        return self.recent.columns

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.network, self.features).eval()

    def remember(self, table: pd.DataFrame, window: int) -> None:
        self.recent = table.iloc[-(window + REPLAY_WINDOWS) :].copy()
        scaling = self.network.scaling
        latest = torch.tensor(table.ffill().iloc[-1].to_numpy())
        scaling.last = scaling.last.where(latest.isnan(), latest)

    def rows_seen(self, table: pd.DataFrame) -> int:
        """How many of the table's first rows are not new to the model."""
        last = self.recent.index[-1]
        if isinstance(table.index, pd.DatetimeIndex):
            return int((table.index <= last).sum())

        def same(row: pd.Series, known: Any) -> bool:
            return bool(row.notna().any() and (row.isna() | (row == np.asarray(known))).all())

        # Numbered rows start again in every file, so only their values tell.
        is_known = same(table.iloc[0], self.first_row) or (
            last in table.index and same(table.loc[last], self.recent.iloc[-1])
        )
        return int((table.index <= last).sum()) if is_known else 0

    def as_record(self, arguments: dict[str, Any]) -> Record:
        """`arguments` are the Forecaster's own."""
        index = self.recent.index
        is_timed = isinstance(index, pd.DatetimeIndex)
        groups: dict[str, dict[str, Tensor]] = {
            "scaling": self.network.scaling.tensors(),
            "season": {"phases": self.season.phases, "medians": self.season.medians},
            "weights": self.state.weights,
            "optimizer": self.state.optimizer,
            "rows": {
                "first": self.first_row,
                "recent": torch.tensor(self.recent.to_numpy()),
                "index": torch.tensor((index.astype("int64") if is_timed else index).to_numpy()),
            },
        }
        description = {
            "arguments": arguments,
            "columns": self.columns.tolist(),
            "column_names": list(self.columns.names),
            "index": {"name": index.name, "dtype": str(index.dtype) if is_timed else None},
            "calendar": self.calendar.as_record(),
            "features": self.features,
            "season": {"unit": self.season.unit, "rows": self.season.rows},
            "state": {
                f.name: getattr(self.state, f.name) for f in fields(State) if f.name not in groups
            },
            "training_rows": self.training_rows,
        }
        return model_record(self.network.model) | {
            "forecaster": json.dumps(description, default=_plain),
            "forecaster_tensors": {name: plain_tensors(group) for name, group in groups.items()},
        }

    @classmethod
    def from_record(cls, record: Record, model: torch.nn.Module) -> tuple["Fitted", dict[str, Any]]:
        description, groups = json.loads(record["forecaster"]), record["forecaster_tensors"]
        arguments, rows = description["arguments"], groups["rows"]
        labels = [
            tuple(name) if isinstance(name, list) else name for name in description["columns"]
        ]
        columns = pd.Index(labels).set_names(description["column_names"])
        index = pd.Index(
            rows["index"].numpy(), description["index"]["dtype"], name=description["index"]["name"]
        )
        if any(len(tensor) != len(columns) for tensor in groups["scaling"].values()):
            raise ValueError("its scaling does not match its columns")
        fitted = cls(
            network=NETWORKS[arguments["model"]](model, Scaling(**groups["scaling"])),
            calendar=calendar_from_record(description["calendar"]),
            features=description["features"],
            season=Season(**description["season"], **groups["season"]),
            state=State(
                **description["state"], weights=groups["weights"], optimizer=groups["optimizer"]
            ),
            training_rows=description["training_rows"],
            first_row=rows["first"],
            recent=pd.DataFrame(rows["recent"].numpy(), index, columns),
        )
        return fitted, arguments


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
