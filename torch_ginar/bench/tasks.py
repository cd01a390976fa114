"""What a row of the benchmark is made of."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    tolerance: float  # the relative error at which two contenders disagree
    products: str = "highest"  # for torch.set_float32_matmul_precision
    autocast: torch.dtype | None = None  # of the forward pass

    @property
    def narrowest(self) -> torch.dtype:
        """The type with as few digits as any number on the way has."""
        return self.autocast or (self.dtype if self.products == "highest" else torch.float16)

    @property
    def is_reduced(self) -> bool:
        return self.narrowest.itemsize < 4

    def autocast_on(self, device: torch.device) -> AbstractContextManager[object]:
        return torch.autocast(device.type, self.autocast) if self.autocast else nullcontext()


PRECISIONS = {
    "float32": Precision(torch.float32, 2e-3),
    "tf32": Precision(torch.float32, 0.15, "high"),
    "float64": Precision(torch.float64, 2e-3),
    "float16": Precision(torch.float16, 0.15),
    "bfloat16": Precision(torch.bfloat16, 0.15),
    "autocast": Precision(torch.float32, 0.15, autocast=torch.bfloat16),
}


@dataclass(frozen=True)
class Shape:
    batch: int = 16
    steps: int = 12
    nodes: int = 207
    channels: int = 16
    # None in a workload that has no such size.
    horizon: int | None = None
    layers: int | None = None
    heads: int | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for name, size in vars(self).items() if size is not None}

    def features(self) -> Tensor:
        return torch.randn(self.batch, self.steps, self.nodes, self.channels)

    @property
    def cycle(self) -> int:
        """The longest, up to a day of hours, that fits into the steps twice or more and exactly.

        SCNN's baselines take whole cycles only, and a single one has no seasonal spread.
        """
        exact = (cycle for cycle in range(2, 25) if self.steps % cycle == 0 and cycle < self.steps)
        return max(exact, default=1)

    def forecaster_options(self, model: str) -> dict[str, Any]:
        """For the model that the baselines compute: dense, on levels, one step at a time."""
        own = {"cycle": self.cycle, "max_hidden": 0} if model == "scnn" else {"patch": 1}
        plain = {"neighbours": "all", "changes": False, "bounds": None}
        return {"channels": self.channels, "layers": self.sizes["layers"], **plain, **own}

    @property
    def rows(self) -> int:
        return self.batch * self.steps * self.nodes

    @property
    def pairs(self) -> int:
        return self.rows * self.nodes


@dataclass(frozen=True)
class Task:
    """One row to measure."""

    workload: str
    shape: Shape
    backward: bool = True
    trained: bool = False
    precision: str = "float32"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision].dtype

    def autocast(self) -> AbstractContextManager[object]:
        return PRECISIONS[self.precision].autocast_on(self.device)

    def placed(self, tensor: Tensor) -> Tensor:
        """A copy on the row's device and, if it is floating, in its dtype."""
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None, copy=True)

    def for_baselines(self, tensor: Tensor) -> Tensor:
        """The same, but not on the OpenCL device, which has no sparse tensors and no baselines."""
        return tensor if self.device.type == "ocl" else self.placed(tensor)


@dataclass
class Workload:
    inputs: list[Tensor]
    ours: Function
    baselines: dict[str, Function]
    model: torch.nn.Module | None = None
    # Of the forward pass, as the formula has them; a backward pass has twice as many.
    multiply_adds: int = 0
    constants: list[Tensor] = field(default_factory=list)
    # About how many numbers the hungriest baseline holds at once. On the CPU they run only if
    # that fits, since running out of memory there ends the process.
    baseline_items: int = 0
    # The formulation with FlexAttention, which runs only compiled and on CUDA.
    flex: Function | None = None
    # Torch 2.13 compiles the backward pass of gathered products into CPU code that crashes.
    compiles_on_cpu: bool = True
    # Sets the baselines' product with the given graph, by default to the fastest, and returns it.
    tune_baselines: Callable[[str | None], str] | None = None
    # For whole calls such as `fit`, which differentiate for themselves: `loop(baseline)` does the
    # job of `ours()`, with the baseline as its model.
    loop: Callable[[Function], Tensor] | None = None
    # Such a call with its steps replayed as CUDA graphs, if it has that option.
    ours_with_graphs: Function | None = None
    # Whether float32 is already too short to compare each parameter's gradient alone.
    is_sensitive: bool = False
