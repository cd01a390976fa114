"""What fitting learns for a Forecaster and an Imputer alike."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..._edges import Edges
from ...data.calendars import Calendar, calendar_from_record
from ...data.grid import Prepared, without_far_ends
from ...data.labelled_graph import LabelledGraph
from ...data.spacing import Grid
from ..pipeline.networks import Trainable
from ..pipeline.outliers import warn_of_dropped, without_outliers
from ..records import Record, labels_from
from .trainer import State, Trainer


@dataclass(kw_only=True)
class FittedBase:
    network: Trainable
    window: int  # the rows of one sample
    recent: pd.DataFrame  # the last rows seen
    calendar: Calendar
    grid: Grid | None
    reading: dict[str, Any]  # how its files were read
    graph: LabelledGraph | None  # the user's, for fitting again
    digest: str | None  # of the rows that training began with
    state: State = field(default_factory=lambda: State(epochs=0))
    is_cut_short: bool = False  # it was saved between two epochs, and its fit went no further

    @property
    def columns(self) -> pd.Index:
        return self.recent.columns

    @property
    def features(self) -> list[str]:
        return self.network.known.features

    @property
    def last_rows(self) -> Prepared:
        return Prepared(self.recent, self.calendar, self.grid, self.reading)

    def prepared(self, data: Any, name: str = "frame") -> pd.DataFrame:
        """With the model's columns, zone and grid, and with no row absent or stray."""
        table = without_far_ends(self.last_rows.placed(data, name), self.window, name)
        return self.calendar.completed(table, name)

    def without_outliers(self, table: pd.DataFrame) -> pd.DataFrame:
        network = self.network
        return without_outliers(table, network.scaling) if network.drops_outliers else table

    def warn_of_outliers(self, table: pd.DataFrame, name: str, first: int = 0) -> None:
        """Of those from row `first` on."""
        if (kept := self.without_outliers(table)) is not table:
            warn_of_dropped(table.iloc[first:], kept.iloc[first:], name)

    def finish(self, trainer: Trainer) -> None:
        """What follows the last epoch."""

    def save(self, record: Record) -> None:
        """Without the values of `recent`."""
        record.add_index("rows", self.recent.index)
        record.notes |= {
            "columns": self.columns.tolist(),
            "column_names": list(self.columns.names),
            "calendar": self.calendar.as_record(),
            "grid": self.grid and asdict(self.grid),
            "reading": self.reading,
            "graph": self.graph and self.graph.names,
            "digest": self.digest,
        }
        if self.graph is not None:
            record.add("graph", self.graph.edges)
        if self.is_cut_short:
            record.others["is_cut_short"] = True
        network = self.network
        for part in (self.state, network.scaling, network.known, network.bounds):
            if part is not None:
                part.save(record)

    @staticmethod
    def fields_in(record: Record) -> dict[str, Any]:
        """All of this class's but the network and the window."""
        notes, graph = record.notes, None
        columns = labels_from(notes["columns"])
        columns = columns.set_names(notes.get("column_names", columns.names))
        rows = record.groups["rows"]
        values = rows["recent"].numpy() if "recent" in rows else np.nan
        if names := notes.get("graph"):
            edges = record.groups["graph"]
            graph = LabelledGraph(names, Edges(edges["index"], edges["weights"], len(names)))
        return {
            "recent": pd.DataFrame(values, record.index_of("rows"), columns),
            "calendar": calendar_from_record(notes["calendar"]),
            "grid": notes.get("grid") and Grid(**notes["grid"]),
            "reading": notes.get("reading", {}),
            "graph": graph,
            "digest": notes.get("digest"),
            "state": State.load(record),
            "is_cut_short": "is_cut_short" in record.others,
        }
