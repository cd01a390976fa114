"""Fitted tensors by name, as the operators in csrc/forecast take them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..records import Tensors


class NamedState(NamedTuple):
    """The first arguments of those operators. csrc/forecast/state.h explains each."""

    names: list[str]
    tensors: list[Tensor]
    features: list[str]
    profile_slot: int = 0
    has_walks: bool = False
    drops_outliers: bool = True
    has_channels: bool = False

    @classmethod
    def of(cls, groups: Mapping[str, Tensors], **settings: Any) -> "NamedState":
        names = [f"{part}.{name}" for part, group in groups.items() for name in group]
        tensors = [tensor for group in groups.values() for tensor in group.values()]
        return cls(names, tensors, settings.pop("features", []), **settings)
