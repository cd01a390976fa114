"""Who runs in a row: our backends, and the best that plain PyTorch offers on the device."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..backends import instruction_sets, use_backend, use_instruction_set
from . import measure
from .options import Options
from .runner import Runner
from .tasks import Function, Workload


@dataclass(frozen=True)
class Contender:
    label: str
    function: Function
    backend: str | None = None  # a baseline has none
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    is_compiled: bool = False
    is_captured: bool = False  # the whole step, Adam included, as a CUDA graph

    def step(self, run: Runner) -> list[Tensor]:
        with self.setting(), use_backend(self.backend or "auto"):
            return run(self.function)


def ours(work: Workload, options: Options) -> Iterator[Contender]:
    for backend in options.backends:
        yield Contender(backend, work.ours, backend)
    if "cuda" in options.backends and "graphs" in options.baselines:
        if work.loop is None:
            yield Contender("cuda, graph", work.ours, "cuda", is_captured=True)
        elif work.ours_with_graphs is not None:
            yield Contender("cuda, graph", work.ours_with_graphs, "cuda")
    if options.variants and "cpu" in options.backends:
        yield Contender("cpu, 1 thread", work.ours, "cpu", partial(measure.threads, 1))
        for name in instruction_sets():
            if name != options.instruction_set:
                yield Contender(
                    f"cpu, {name}", work.ours, "cpu", partial(use_instruction_set, name)
                )


def baselines(work: Workload, options: Options) -> Iterator[Contender]:
    def contender(label: str, function: Function, is_compiled: bool) -> Contender:
        whole = function if work.loop is None else partial(work.loop, function)
        return Contender(label, whole, is_compiled=is_compiled)

    if "eager" in options.baselines:
        for name, function in work.baselines.items():
            yield contender(f"{name}, eager", function, False)
    if options.device.type == "cpu" and not work.compiles_on_cpu:
        return
    flex = {"flex": work.flex} if work.flex and "flex" in options.baselines else {}
    for name, function in (flex | work.baselines).items():
        compile_with = partial(torch.compile, function, dynamic=False, fullgraph=True)
        compiled = contender(f"{name}, compiled", compile_with(), True)
        if "compiled" in options.baselines or name == "flex":
            yield compiled
        if "graphs" not in options.baselines:
            continue
        if work.loop is None:
            yield replace(compiled, label=f"{name}, graph", is_captured=True)
        else:  # a loop cannot be captured whole, so the compiler captures its model
            yield contender(f"{name}, graph", compile_with(mode="reduce-overhead"), True)
