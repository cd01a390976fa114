"""The user's covariates: which variable reads which column, and on what scale."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._native import operators
from ...data.names import listed

KINDS = ("past_covariates", "future_covariates")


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
        """A plain column, or (field, ""), serves all variables; (field, variable) serves one."""
        if training.columns.nlevels > 2:
            raise ValueError(f"{name} must have plain columns, or (field, variable) ones")
        if len(empty := training.columns[training.isna().all().to_numpy()]) == training.shape[1]:
            raise ValueError(f"{name} has no value at the times of the training rows")
        if len(empty):
            warnings.warn(
                f"{name} has no value in the training rows for {listed(empty)}", stacklevel=5
            )
        pairs = [each if isinstance(each, tuple) else (each, "") for each in training.columns]
        fields = list(dict.fromkeys(each[0] for each in pairs))
        owners = np.array([*map(str, variables.get_level_values(-1))])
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
        variance = training.var(ddof=0).groupby(codes).transform("mean")
        mean, spread = (torch.tensor(each.to_numpy()) for each in (training.mean(), variance**0.5))
        return cls(
            training.columns, torch.tensor(places), mean, spread.where(spread > 0, 1), training
        )

    def scaled(self, values: Tensor) -> Tensor:
        """[..., M], raw, to float32. NaN stays NaN."""
        return operators._scaled_covariates(values, self.mean, self.spread)
