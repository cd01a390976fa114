"""Named lists of rows to measure."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from workloads import WORKLOADS, Shape


@dataclass(frozen=True)
class Task:
    workload: str
    shape: Shape
    backward: bool = True


def task(workload: str, backward: bool = True, **sizes: int) -> Task:
    return Task(workload, replace(WORKLOADS[workload][1], **sizes), backward)


def models() -> list[Task]:
    return [
        task("ginar", nodes=36),
        task("ginar"),
        task("ginar", nodes=883),
        task("ginar", nodes=2070),
        task("ginar", backward=False, batch=1),
        task("scnn"),
        task("scnn", nodes=7),
    ]


def operators() -> list[Task]:
    """Those that memory bounds get tensors of 40 MB or more, which no cache here holds."""
    batches = {"gated_scan": 256} | dict.fromkeys(
        ["local_softmax", "masked_softmax", "grouped_softmax"], 32
    )
    batches |= dict.fromkeys(["period_norm", "contiguous_norm", "sliding_norm"], 32)
    names = [name for name in WORKLOADS if name not in ("ginar", "scnn")]
    return [task(name, batch=batches.get(name, WORKLOADS[name][1].batch)) for name in names]


def sweeps() -> list[Task]:
    """Every workload in both passes, then one size at a time for both models."""
    tasks = [task(name, backward) for name in WORKLOADS for backward in (False, True)]
    for model in ("ginar", "scnn"):
        tasks += [task(model, nodes=nodes) for nodes in (36, 207, 883, 2070)]
        tasks += [task(model, channels=channels) for channels in (16, 32, 64)]
        tasks += [task(model, batch=2, steps=steps) for steps in (12, 48, 168, 720)]
        tasks += [task(model, backward=False, batch=1)]
    return list(dict.fromkeys(tasks))


PRESETS: dict[str, Callable[[], list[Task]]] = {
    preset.__name__: preset for preset in (models, operators, sweeps)
}
