"""The benchmark's method, for a user's own modules."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from .._checks import require_numbers
from . import measure
from .printing import timing_line
from .rows import Timing
from .runner import Results, disagreement


@dataclass
class Timings:
    """What `compare` measured. Printed, it is a small table.

    Args:
        contenders: For "module", "baseline" and "compiled baseline": `median_ms`, `quartiles_ms`,
            every timed run as `samples_ms`, and `peak_mb`.
        hardware: The processor, the threads and the versions.
    """

    contenders: dict[str, Timing]
    hardware: dict[str, object]

    @property
    def speed_up(self) -> float:
        """The faster baseline's median time, over the module's."""
        own, *others = (timing.median_ms for timing in self.contenders.values())
        return min(others) / own

    def __str__(self) -> str:
        lines = [timing_line(label, timing) for label, timing in self.contenders.items()]
        return "\n".join([*lines, f"speed-up: {self.speed_up:.2f}x"])


def compare(
    module: Callable[..., Any],
    baseline: Callable[..., Any],
    *inputs: Any,
    backward: bool = True,
    compiled: bool = True,
    tolerance: float | None = None,
    seconds: float = 5.0,
) -> Timings:
    """Times `module(*inputs)` against `baseline(*inputs)`, in turns, as `torch-ginar bench` does.

    Modules are copied first, so yours keep their state.

    Args:
        module: A module or a function that returns tensors.
        baseline: Another, which takes the same inputs.
        inputs: Their arguments, on the device to measure.
        backward: Whether a run includes the gradients for the parameters, and for the inputs that
            require one.
        compiled: Whether the baseline also runs under `torch.compile`.
        tolerance: If given, the outputs must agree to this relative error.
        seconds: Spent timing, after a first run of each.
    """
    require_numbers(seconds=seconds, tolerance=0 if tolerance is None else tolerance)
    tensors = [each for each in tree_leaves(inputs) if isinstance(each, Tensor)]
    if not tensors:
        raise ValueError("inputs must hold a tensor, which tells the device")
    given = {"module": module, "baseline": baseline}
    for name, function in given.items():
        if not callable(function):
            raise TypeError(f"{name} must be a module or a function, got {type(function).__name__}")
    functions = {
        name: copy.deepcopy(each) if isinstance(each, nn.Module) else each
        for name, each in given.items()
    }
    if compiled:
        functions["compiled baseline"] = torch.compile(functions["baseline"], dynamic=False)
    steps = {name: _step(name, each, inputs, backward) for name, each in functions.items()}
    device, timings = tensors[0].device, {}
    with measure.on_device(device), measure.same_memory_for_all():
        outputs = {name: step() for name, step in steps.items()}
        if tolerance is not None:
            _require_agreement(outputs, tolerance)
        for name, step in steps.items():
            timings[name] = Timing(name == "module", [], measure.peak_megabytes(step, device))
        for name, times in measure.interleaved(dict(steps), device, seconds).items():
            timings[name].record(times)
    return Timings(timings, measure.hardware(device, []))


def _step(
    name: str, function: Callable[..., Any], inputs: tuple[Any, ...], backward: bool
) -> Results:
    parameters = function.parameters() if isinstance(function, nn.Module) else ()
    wanted = [each for each in (*tree_leaves(inputs), *parameters) if _needs_gradient(each)]
    upstream: list[Tensor] = []

    def step() -> list[Tensor]:
        with torch.set_grad_enabled(backward):
            outputs = [each for each in tree_leaves(function(*inputs)) if isinstance(each, Tensor)]
        if backward:
            roots = [*filter(_needs_gradient, outputs)]
            if not (roots and wanted):
                raise ValueError(f"{name} has nothing to differentiate; give backward=False")
            upstream[:] = upstream or map(torch.randn_like, roots)
            torch.autograd.grad(roots, wanted, upstream, allow_unused=True)
        return [each.detach() for each in outputs]

    return step


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _require_agreement(outputs: dict[str, list[Tensor]], tolerance: float) -> None:
    expected = outputs["module"]
    for name, found in outputs.items():
        if [each.shape for each in found] != [each.shape for each in expected]:
            raise ValueError(f"tolerance was given, but the {name}'s outputs have other shapes")
        if problem := disagreement(found, expected, tolerance):
            raise ValueError(f"the {name} is not within tolerance={tolerance}: {problem}")
