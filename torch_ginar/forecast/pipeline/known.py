"""What is known of a window's rows, past and future, besides the variables' own values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .calendar_features import calendar_channels
from .covariates import KINDS, Covariates
from .profile import Profile


@dataclass
class Known:
    features: Sequence[str]
    profile: Profile | None = None
    covariates: dict[str, Covariates] = field(default_factory=dict)  # by kind

    def columns(self, times: Tensor, covariates: Mapping[str, Tensor]) -> Tensor:
        """[..., rows, `sum(widths)`] in float32, from raw covariates [..., rows, M] by kind."""
        parts = [calendar_channels(times, self.features)]
        parts += [] if self.profile is None else [self.profile.at(times)]
        parts += [self.covariates[k].scaled(covariates[k]) for k in KINDS if k in self.covariates]
        return torch.cat([part for part in parts if part.shape[-1]] or parts, -1)

    @property
    def widths(self) -> list[int]:
        """Of the calendar, the profile, and the past and the future covariates."""
        calendar = calendar_channels(torch.zeros(1, dtype=torch.int64), self.features).shape[1]
        given = [len(self.covariates[k].columns) if k in self.covariates else 0 for k in KINDS]
        return [calendar, 0 if self.profile is None else self.profile.medians.shape[1], *given]
