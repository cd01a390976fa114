"""What the fitted parts write into a checkpoint, each under its own name."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..checkpoints import plain_tensors
from ..data.zones import zone_from_text, zone_name

Tensors = dict[str, Tensor]


@dataclass
class Record:
    notes: dict[str, Any] = field(default_factory=dict)  # plain data, which is saved as JSON
    groups: dict[str, Tensors] = field(default_factory=dict)
    others: dict[str, Any] = field(default_factory=dict)  # the file's own keys, which C++ reads

    @classmethod
    def unpacked(cls, content: dict[str, Any], kind: str) -> "Record":
        groups = {  # the head's spacings were its "gaps" before version 4
            part: {re.sub(r"\bgaps_", "spacings_", name): each for name, each in group.items()}
            for part, group in content[f"{kind}_tensors"].items()
        }
        return cls(json.loads(content[kind]), groups, content)

    def packed(self, kind: str) -> dict[str, Any]:
        return self.others | {
            kind: json.dumps(self.notes, default=_plain),
            f"{kind}_tensors": {name: plain_tensors(each) for name, each in self.groups.items()},
        }

    def add(self, name: str, part: object, *noted: str) -> None:
        """A part's tensors, and its `noted` attributes."""
        self.groups[name] = tensors_of(part)
        if noted:
            self.notes[name] = {key: getattr(part, key) for key in noted}

    def fields_of(self, name: str) -> dict[str, Any]:
        """What `add` kept, or nothing."""
        return self.groups.get(name, {}) | (self.notes.get(name) or {})

    def add_index(self, name: str, index: pd.Index) -> None:
        """All of a record's indexes are of the first one's type."""
        kind = self.notes.setdefault("index", {"name": index.name, "dtype": _time_type(index)})
        if isinstance(index, pd.DatetimeIndex):
            index = pd.Index(index.as_unit(_unit_and_zone(kind["dtype"])[0]).asi8)
        self.groups.setdefault(name, {})["index"] = torch.tensor(index.to_numpy())

    def index_of(self, name: str) -> pd.Index:
        numbers, kind = self.groups[name]["index"].numpy(), self.notes["index"]
        if kind["dtype"] is None:
            return pd.Index(numbers, name=kind["name"])
        unit, zone = _unit_and_zone(kind["dtype"])
        times = pd.DatetimeIndex(numbers.view(f"M8[{unit}]"), name=kind["name"])
        return times.tz_localize("UTC").tz_convert(zone_from_text(zone)) if zone else times


def tensors_of(part: object) -> Tensors:
    return {name: value for name, value in vars(part).items() if isinstance(value, Tensor)}


def labels_from(names: list[Any]) -> pd.Index:
    return pd.Index([tuple(name) if isinstance(name, list) else name for name in names])


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def _time_type(index: pd.Index) -> str | None:
    if not isinstance(index, pd.DatetimeIndex):
        return None
    return f"datetime64[{index.unit}{'' if index.tz is None else ', ' + zone_name(index.tz)}]"


def _unit_and_zone(time_type: str) -> tuple[Any, str]:
    unit, _, zone = re.sub(r"^datetime64\[|\]$", "", time_type).partition(", ")
    return unit, zone
