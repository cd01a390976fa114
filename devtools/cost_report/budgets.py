"""The costs that a change may not exceed without saying so in budgets.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

PATH = Path(__file__).with_name("budgets.json")
# Bytes come from a sample of blocks, which another host compiler may end elsewhere.
_SLACK = {"kilobytes": 1.05, "microseconds": 1.1}

Counts = dict[str, dict[str, int]]


@dataclass
class Costs:
    launches: Counts = field(default_factory=dict)  # by step, for our kernels and for ATen
    spills: Counts = field(default_factory=dict)  # by architecture and kernel
    kilobytes: Counts = field(default_factory=dict)  # by step and kernel
    microseconds: Counts = field(default_factory=dict)  # the same, estimated for an H100

    @classmethod
    def load(cls, path: Path) -> "Costs":
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1, sort_keys=True) + "\n")

    def updated(self, part: "Costs") -> "Costs":
        """With the figures of a quick run, which lacks some steps and some kernels."""
        steps = {kind: groups | getattr(part, kind) for kind, groups in asdict(self).items()}
        spills = {name: own | part.spills.get(name, {}) for name, own in self.spills.items()}
        return Costs(**steps | {"spills": spills})

    def beyond(self, budgets: "Costs") -> list[str]:
        """What has no budget has a budget of 0."""
        found = []
        for kind, groups in asdict(self).items():
            slack = _SLACK.get(kind, 1)
            for group, counts in groups.items():
                allowed = getattr(budgets, kind).get(group, {})
                found += [
                    f"{group}, {name}: {count} {kind}, with a budget of {allowed.get(name, 0)}"
                    for name, count in counts.items()
                    if count > slack * allowed.get(name, 0)
                ]
        return found
