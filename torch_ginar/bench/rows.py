"""A measured row. `dataclasses.asdict` of it is what `--json` holds."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from .tasks import Shape


class Trouble(str, Enum):
    FAILED = "failed"
    DISAGREES = "disagrees"
    # These leave a baseline out, through no fault of the row.
    NO_MEMORY = "does not fit in memory"
    NO_COMPILER = "did not compile"
    NO_TIME = "not compiled in the time allowed"

    @property
    def is_fault(self) -> bool:
        return self in (Trouble.FAILED, Trouble.DISAGREES)


@dataclass
class Problem:
    contender: str
    trouble: Trouble
    detail: str = ""


@dataclass
class Timing:
    ours: bool
    quartiles_ms: list[float]
    peak_mb: float
    agrees: bool = True
    samples_ms: list[float] = field(default_factory=list)  # every timed run, in order
    kernels_ms: float | None = None  # OpenCL's, apart from its transfers
    transfers_ms: float | None = None

    @property
    def median_ms(self) -> float:
        return self.quartiles_ms[1]

    def record(self, seconds: list[float]) -> None:
        self.samples_ms = [1e3 * each for each in seconds]
        self.quartiles_ms = np.quantile(self.samples_ms, [0.25, 0.5, 0.75]).tolist()


@dataclass
class Row:
    workload: str
    shape: Shape
    backward: bool
    trained: bool
    precision: str
    operations: int = 0
    bytes: int = 0
    gflops: float = 0
    copy_gb_per_s: float = 0
    contenders: dict[str, Timing] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    product: str | None = None  # the baselines', with a given graph

    def fastest(self, *, ours: bool, ending: str | tuple[str, ...] = "") -> Timing | None:
        """Of our contenders or the baselines, with a label that ends so, among those that agree."""
        timings = [
            timing
            for label, timing in self.contenders.items()
            if timing.ours == ours and timing.agrees and label.endswith(ending)
        ]
        return min(timings, key=lambda timing: timing.median_ms, default=None)

    @property
    def kind(self) -> str:
        """What is run, whatever its size."""
        passes = "forward and backward" if self.backward else "forward"
        weights = ", trained weights" if self.trained else ""
        return f"{self.workload}, {passes}{weights}, {self.precision}"

    @property
    def title(self) -> str:
        return ", ".join(
            [self.kind, *(f"{name} {size}" for name, size in self.shape.sizes.items())]
        )
