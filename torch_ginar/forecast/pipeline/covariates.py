"""The user's covariates: which variable reads which column, and on what scale."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._native import operators
from ...data.messages import warn
from ...data.names import listed
from ..records import Record, labels_from, tensors_of

KINDS = ("past_covariates", "future_covariates")
_ROUNDING = 2e-7  # of float32
_CLIPPED_AT = 10  # deviations, as in csrc/forecast/known.cpp


def _are_named_after(columns: pd.Index, owners: Any) -> bool:
    """As those of a long frame are. An array's columns have only positions."""
    names = {*map(str, columns)}
    is_positional = isinstance(columns, pd.RangeIndex) or names == {*map(str, range(len(names)))}
    if columns.nlevels > 1 or isinstance(columns, pd.RangeIndex):
        return False
    return names == set(owners) or (names < set(owners) and not is_positional)


@dataclass
class Covariates:
    """Of one kind. Each variable reads K channels from the M columns."""

    columns: pd.Index
    places: Tensor  # [N, K]: the column that a variable reads, or M for none
    mean: Tensor  # [M]
    spread: Tensor
    recent: pd.DataFrame  # on the last rows seen
    reading: dict[str, Any] = field(default_factory=dict)  # how their files were read

    @classmethod
    def fit(cls, training: pd.DataFrame, variables: pd.Index, name: str) -> "Covariates":
        """A column that names a variable serves that one. Any other serves all."""
        if training.columns.nlevels > 2:
            raise ValueError(f"{name} must have plain columns, or (field, variable) ones")
        if len(empty := training.columns[training.isna().all().to_numpy()]) == training.shape[1]:
            raise ValueError(f"{name} has no value at the times of the training rows")
        if len(empty):
            warn(f"{name} has no value in the training rows for {listed(empty)}")
        pairs = [each if isinstance(each, tuple) else (each, "") for each in training.columns]
        owners = np.array([*map(str, variables.get_level_values(-1))])
        if _are_named_after(training.columns, owners):
            pairs = [("", each) for each in training.columns]
        fields = list(dict.fromkeys(each[0] for each in pairs))
        places = np.full((len(variables), len(fields)), len(pairs))
        rows = pd.Series(owners).groupby(owners).indices | {"": slice(None)}
        if strangers := [owner for _, owner in pairs if str(owner) not in rows]:
            raise ValueError(
                f"{name} has columns for {listed(dict.fromkeys(strangers))}, but the variables "
                f"are {listed(variables)}; two-level columns are (field, variable)"
            )
        for column, (kind, owner) in enumerate(pairs):
            places[rows[str(owner)], fields.index(kind)] = column
        # A field has one scale, so that its weights mean the same for every variable.
        codes = np.array([fields.index(kind) for kind, _ in pairs])
        mean, high, low = training.mean(), training.max(), training.min()
        moves = high - low > _ROUNDING * high.abs()
        variance = training.var(ddof=0).where(moves | mean.isna(), 0).groupby(codes)
        furthest = (high - mean).clip(lower=mean - low).where(moves, 0).groupby(codes)
        least = furthest.transform("max") / _CLIPPED_AT
        spread = torch.tensor(np.asarray(np.fmax(variance.transform("mean") ** 0.5, least)))
        # A model has learned nothing from a field that never moved, so that one reads as 0.
        spread = spread.where(spread > 0, torch.inf)
        centre = torch.tensor(mean.to_numpy())
        return cls(training.columns, torch.tensor(places), centre, spread, training)

    def without_markers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Only markers: a lone high value may be just the event that a covariate is there for."""
        values = torch.tensor(frame.to_numpy())
        is_far = (values - self.mean).abs() > _CLIPPED_AT * self.spread
        return frame.mask((is_far & operators._looks_like_marker(values)).numpy())

    def save(self, record: Record, kind: str) -> None:
        record.groups[kind] = tensors_of(self) | {"recent": torch.tensor(self.recent.to_numpy())}
        record.notes.setdefault("covariates", {})[kind] = {
            "columns": self.columns.tolist(),
            "reading": self.reading,
        }

    @classmethod
    def load(cls, record: Record, kind: str) -> "Covariates":
        notes, tensors = record.notes["covariates"][kind], dict(record.groups[kind])
        columns = labels_from(notes["columns"])
        recent = pd.DataFrame(tensors.pop("recent").numpy(), record.index_of("rows"), columns)
        places, mean, spread = (tensors[name] for name in ("places", "mean", "spread"))
        return cls(columns, places, mean, spread, recent, notes["reading"])
