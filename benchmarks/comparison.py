"""Measures one workload: all its contenders, checked against each other and then interleaved."""

import argparse
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import measure
import torch
from presets import Task
from torch import Tensor
from workloads import WORKLOADS, Workload

import torch_ginar

Row = dict[str, Any]


class Runner:
    """Calls a workload's contenders on the same inputs, forward or forward and backward."""

    def __init__(
        self, work: Workload, device: torch.device, dtype: torch.dtype, backward: bool
    ) -> None:
        def placed(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)

        # On a GPU the inputs rotate, so that none is still in the cache.
        self.copies = [
            (
                [placed(t).requires_grad_(backward) for t in work.inputs],
                [*map(placed, work.constants)],
            )
            for _ in range(4 if device.type == "cuda" else 1)
        ]
        self.rotation = itertools.cycle(self.copies)
        self.backward = backward
        self.parameters = [] if work.model is None else [*work.model.to(device, dtype).parameters()]
        # A model's step includes Adam; at rate 0 all contenders keep the same weights.
        self.optimizer = torch.optim.Adam(self.parameters, 0, fused=True) if work.model else None
        self.upstream: list[Tensor] = []

    def __call__(self, function: Callable[..., Any]) -> list[Tensor]:
        inputs, constants = next(self.rotation)
        with torch.set_grad_enabled(self.backward):
            result = function(*inputs, *constants)
        outputs = [result] if isinstance(result, Tensor) else list(result)
        if not self.backward:
            return outputs
        self.upstream = self.upstream or [torch.randn_like(output) for output in outputs]
        gradients = torch.autograd.grad(outputs, inputs + self.parameters, self.upstream)
        if self.optimizer is not None:
            for parameter, gradient in zip(self.parameters, gradients[len(inputs) :], strict=True):
                parameter.grad = gradient.contiguous()
            self.optimizer.step()
        return [*outputs, *gradients]


@dataclass
class Contender:
    function: Callable[..., Any]
    backend: str | None = None  # a baseline has none
    setting: Callable[[], AbstractContextManager[object]] = nullcontext

    def step(self, run: Runner) -> list[Tensor]:
        with self.setting(), torch_ginar.use_backend(self.backend or "auto"):
            return run(self.function)


def contenders_of(work: Workload, options: argparse.Namespace) -> dict[str, Contender]:
    found = {backend: Contender(work.ours, backend) for backend in options.backends}
    if options.variants and "cpu" in found:
        found["cpu, 1 thread"] = Contender(work.ours, "cpu", partial(measure.threads, 1))
        for name in torch_ginar.instruction_sets():
            if name != options.instruction_set:
                setting = partial(torch_ginar.use_instruction_set, name)
                found[f"cpu, {name}"] = Contender(work.ours, "cpu", setting)
    if work.baseline_items * options.dtype.itemsize > measure.free_bytes(options.device):
        return found
    for label, baseline in work.baselines.items():
        if "eager" in options.baselines:
            found[f"{label}, eager"] = Contender(baseline)
        if "compiled" in options.baselines:
            found[f"{label}, compiled"] = Contender(torch.compile(baseline, dynamic=False))
    return found


def require_agreement(name: str, results: list[Tensor], expected: list[Tensor]) -> None:
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        error = (result.double() - wanted.double()).norm() / wanted.double().norm()
        if not error < (2e-3 if wanted.itemsize >= 4 else 0.15):
            raise SystemExit(f"{name} disagrees in result {index}: relative error {error:.1e}")


def compare(task: Task, ceilings: measure.Ceilings, options: argparse.Namespace) -> Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    work = WORKLOADS[task.workload][0](task.shape)
    run = Runner(work, options.device, options.dtype, task.backward)
    contenders = contenders_of(work, options)
    steps: dict[str, measure.Step] = {
        label: partial(each.step, run) for label, each in contenders.items()
    }
    expected = [result.detach() for result in contenders[options.backends[0]].step(run)]
    for label, contender in contenders.items():
        require_agreement(f"{task.workload} ({label})", contender.step(run), expected)

    # The ceilings take turns too, since a shared machine changes speed from minute to minute.
    quartiles = measure.interleaved(steps | ceilings.steps, options.device, options.seconds)
    arithmetic, bandwidth = ceilings.rates(quartiles)
    results: dict[str, Row] = {}
    for label, step in steps.items():
        backend = contenders[label].backend
        results[label] = {
            "ours": backend is not None,
            "quartiles_ms": [1e3 * value for value in quartiles[label]],
            "peak_mb": measure.peak_megabytes(step, options.device),
        } | (measure.opencl_milliseconds(step) if backend == "opencl" else {})
    inputs, constants = run.copies[0]
    return {
        "workload": task.workload,
        "shape": asdict(task.shape),
        "backward": task.backward,
        "operations": 2 * work.multiply_adds * (3 if task.backward else 1),
        "bytes": 0
        if work.model
        else sum(t.nbytes for t in inputs + constants + expected + run.upstream),
        "gflops": arithmetic / 1e9,
        "copy_gb_per_s": bandwidth / 1e9,
        "contenders": results,
    }
