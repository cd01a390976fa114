"""Everything that fitting learns, and its place in a checkpoint."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._edges import Edges
from ...checkpoints import Record, model_record, plain_tensors
from ...data import limits
from ...data.calendars import Calendar, calendar_from_record
from ...data.labelled_graph import LabelledGraph
from ...data.names import label
from ...data.spacing import Grid
from ..pipeline.bounds import Bounds
from ..pipeline.calendar_features import wall_seconds
from ..pipeline.covariates import Covariates
from ..pipeline.known import Known
from ..pipeline.networks import NETWORKS, Network
from ..pipeline.outliers import believed, warn_of_dropped
from ..pipeline.pipeline import Pipeline
from ..pipeline.profile import Profile
from ..pipeline.scaling import Scaling
from ..pipeline.seasonal_medians import Season
from ..pipeline.windows import Windows
from .randomness import OwnRandomness
from .records import index_from, index_numbers, labels_from, plain, tensors_of, time_type
from .seen import Seen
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
    seen: Seen = field(default_factory=Seen)
    grid: Grid | None = None
    graph: LabelledGraph | None = None  # the user's, for fitting again
    reading: dict[str, Any] = field(default_factory=dict)  # how its files were read
    digest: str | None = None  # of the rows that training began with
    window: int = 1  # input_len + horizon
    summary: str = ""
    profile: Profile | None = None
    covariates: dict[str, Covariates] = field(default_factory=dict)  # by kind
    waiting: pd.DataFrame | None = None  # a few rows far past `recent`, until more confirm them
    is_cut_short: bool = False  # it was saved between two epochs, and its fit went no further

    @property
    def horizon(self) -> int:
        return cast(int, self.network.model.horizon)

    @property
    def columns(self) -> pd.Index:
        return self.recent.columns

    @property
    def has_intervals(self) -> bool:
        network = self.network
        return network.head is not None or bool(getattr(network.model, "probabilistic", False))

    @property
    def known(self) -> Known:
        return Known(self.features, self.profile, self.covariates)

    def pipeline_for(self, levels: Sequence[float] = ()) -> Pipeline:
        return Pipeline(self.network, self.known, levels).eval()

    def believed(self, table: pd.DataFrame) -> pd.DataFrame:
        return believed(table, self.network.scaling) if self.network.drops_outliers else table

    def warn_of_outliers(self, table: pd.DataFrame, name: str, first: int = 0) -> None:
        """Of those from row `first` on."""
        if (kept := self.believed(table)) is not table:
            warn_of_dropped(table.iloc[first:], kept.iloc[first:], name)

    def windows(self, table: pd.DataFrame, covariates: Mapping[str, pd.DataFrame]) -> Windows:
        scaling, input_len = self.network.scaling, self.window - self.horizon
        known_from = max(self.rows_seen(table) - 1, 0) if scaling.has_walks else 0
        found = Windows(
            self.believed(table), input_len, self.horizon, self.features, scaling.last, known_from
        )
        if self.network.head is not None:
            index = table.index.append(self.calendar.following(table.index, self.horizon))
            found.known = self.known.columns(wall_seconds(index), on_rows(covariates, index))
            if scaling.has_walks:
                found.track_ages()
        return found

    def remember(
        self, table: pd.DataFrame, window: int, covariates: Mapping[str, pd.DataFrame] | None = None
    ) -> None:
        self.window = window
        self.recent = table.iloc[-(window + REPLAY_WINDOWS) :].copy()
        scaling = self.network.scaling
        filled = pd.concat([table.iloc[: -len(self.recent)], self.believed(self.recent)])
        filled = self.believed(filled).ffill()
        latest = torch.tensor(filled.iloc[-1].to_numpy())
        scaling.last = scaling.last.where(latest.isnan(), latest)
        if self.network.bounds is not None:
            self.network.bounds.is_unsigned &= torch.tensor(~(filled < 0).any().to_numpy())
        for kind, frame in (covariates or {}).items():
            self.covariates[kind].recent = frame.reindex(self.recent.index)

    def last_values_at(self, history: pd.DataFrame) -> Tensor:
        """Each variable's last value up to the end of `history`, or NaN if that was not saved."""
        scaling, recent = self.network.scaling, self.believed(self.recent)
        if isinstance(history.index, pd.DatetimeIndex):
            known = int(recent.index.searchsorted(history.index[-1], "right"))
        else:
            known = len(recent) - self.seen.rows_after(history)
        if known >= len(recent):
            return scaling.last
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

    def as_record(self, arguments: dict[str, Any]) -> Record:
        """`arguments` are the Forecaster's own."""
        index = self.recent.index
        groups: dict[str, dict[str, Tensor]] = {
            "scaling": self.network.scaling.tensors(),
            "season": tensors_of(self.season),
            "weights": self.state.weights,
            "optimizer": self.state.optimizer,
            "rows": {
                "first": self.first_row,
                "recent": torch.tensor(self.recent.to_numpy()),
                "index": index_numbers(index),
                "hashes": torch.from_numpy(self.seen.hashes.view(np.int64)),
            },
        }
        for name, part in {"profile": self.profile, "bounds": self.network.bounds}.items():
            groups |= {} if part is None else {name: tensors_of(part)}
        for kind, each in self.covariates.items():
            groups[kind] = tensors_of(each) | {"recent": torch.tensor(each.recent.to_numpy())}
        if self.network.head is not None:
            groups["head"] = self.network.head.state_dict()
        if self.waiting is not None:
            groups["waiting"] = {
                "rows": torch.tensor(self.waiting.reindex(columns=self.columns).to_numpy()),
                "index": index_numbers(
                    pd.DatetimeIndex(self.waiting.index).as_unit(pd.DatetimeIndex(index).unit)
                ),
            }
        if self.graph is not None:
            groups["graph"] = {"index": self.graph.edges.index, "weights": self.graph.edges.weights}
        description = {
            "arguments": arguments,
            "columns": self.columns.tolist(),
            "column_names": list(self.columns.names),
            "index": {"name": index.name, "dtype": time_type(index)},
            "calendar": self.calendar.as_record(),
            "features": self.features,
            "season": {"unit": self.season.unit, "rows": self.season.rows},
            "state": {
                f.name: getattr(self.state, f.name) for f in fields(State) if f.name not in groups
            },
            "training_rows": self.training_rows,
            "seen_until": self.seen.until,
            "grid": self.grid and asdict(self.grid),
            "graph": self.graph and self.graph.names,
            "reading": self.reading,
            "digest": self.digest,
            "summary": self.summary,
            "seen_width": self.seen.width,
            "profile": self.profile and {"slot": self.profile.slot, "blend": self.profile.blend},
            "covariates": {
                kind: {"columns": each.columns.tolist(), "reading": each.reading}
                for kind, each in self.covariates.items()
            },
        }
        return model_record(self.network.model) | {
            **({"is_cut_short": True} if self.is_cut_short else {}),
            "forecaster": json.dumps(description, default=plain),
            "pipeline": {  # what C++ needs of the description
                "input_len": int(arguments["input_len"]),
                "features": list(self.features),
                "profile_slot": self.profile.slot if self.profile else 0,
                "drops_outliers": self.network.drops_outliers,
                "columns": [*map(label, self.columns)],
            },
            "forecaster_tensors": {name: plain_tensors(group) for name, group in groups.items()},
        }

    @classmethod
    def from_record(cls, record: Record, model: torch.nn.Module) -> tuple["Fitted", dict[str, Any]]:
        description, groups = json.loads(record["forecaster"]), record["forecaster_tensors"]
        arguments, rows = description["arguments"], groups["rows"]
        columns = labels_from(description["columns"]).set_names(description["column_names"])
        index = index_from(rows["index"], **description["index"])
        window = arguments["input_len"] + arguments["horizon"]
        limits.check_batch(1, window, len(columns))
        for name, size in {"num_nodes": len(columns), **arguments}.items():
            if name in ("num_nodes", "horizon", "input_len") and getattr(model, name, size) != size:
                raise ValueError(f"its model has another {name} than its description")
        if any(tensor.shape != (len(columns),) for tensor in groups["scaling"].values()):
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
            seen=Seen(until=description.get("seen_until"), width=description.get("seen_width")),
            grid=description.get("grid") and Grid(**description["grid"]),
            reading=description.get("reading", {}),
            digest=description.get("digest"),
            window=window,
            summary=description.get("summary", ""),
            is_cut_short="is_cut_short" in record,
        )
        if waiting := groups.get("waiting"):
            times = index_from(waiting["index"], **description["index"])
            fitted.waiting = pd.DataFrame(waiting["rows"].numpy(), times, columns)
        if "profile" in groups:
            fitted.profile = Profile(**groups["profile"], **description["profile"])
        for kind, each in description.get("covariates", {}).items():
            names = labels_from(each["columns"])
            recent = pd.DataFrame(groups[kind]["recent"].numpy(), index, names)
            parts = groups[kind] | {"recent": recent}
            fitted.covariates[kind] = Covariates(names, **parts, reading=each["reading"])
        if "bounds" in groups:
            fitted.network.bounds = Bounds(**groups["bounds"])
        if "head" in groups:
            with OwnRandomness(0):
                fitted.network.add_head(fitted.known, arguments["input_len"])
            cast(torch.nn.Module, fitted.network.head).load_state_dict(groups["head"])
        fitted.network.eval()
        if "hashes" in rows:
            fitted.seen.hashes = rows["hashes"].numpy().view(np.uint64)
        else:
            fitted.seen.add(fitted.recent)
        if names := description.get("graph"):
            fitted.graph = LabelledGraph(names, Edges(**groups["graph"], nodes=len(names)))
        elif "graph" not in description:
            fitted.graph = _given_graph(model, columns)
        return fitted, arguments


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
