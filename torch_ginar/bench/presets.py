"""Named lists of rows to measure."""

from collections.abc import Callable

from .tasks import Task
from .workloads import WORKLOADS, task

_MODELS = ("ginar", "scnn")
_STEPS = [name for name, entry in WORKLOADS.items() if entry.backward is None]
_PUBLISHED = [name for name in _STEPS if name.startswith("published_")]
_ON_EDGES = [name for name in _STEPS if name.startswith("edge_")]


def short() -> list[Task]:
    """The rows that gain most from compiling come first, since its time is limited."""
    return [
        task("scnn"),
        task("interposition_attention"),
        task("ginar"),
        task("ginar", trained=True),
        task("fit", nodes=36),
        task("predict"),
    ]


def forecaster() -> list[Task]:
    return [task(name) for name in WORKLOADS if name not in _STEPS]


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


def published() -> list[Task]:
    return [task(name) for name in _PUBLISHED]


def operators() -> list[Task]:
    """Those that memory bounds get tensors of 40 MB or more, which no cache here holds."""
    batches = {"gated_scan": 256} | dict.fromkeys(
        ["local_softmax", "masked_softmax", "grouped_softmax"], 32
    )
    batches |= dict.fromkeys(["period_norm", "contiguous_norm", "sliding_norm"], 32)
    left_out = (*_MODELS, *_PUBLISHED, *_ON_EDGES, "scnn_fusion")  # the last has no kernel
    names = [name for name in _STEPS if name not in left_out]
    return [task(name, batch=batches.get(name, WORKLOADS[name].shape.batch)) for name in names]


def edges() -> list[Task]:
    """A small batch, since the baselines hold a row for each edge of each sample."""
    return [task(name, batch=4) for name in _ON_EDGES]


def sweeps() -> list[Task]:
    """Every workload in both passes, then one size at a time for both models."""
    tasks = [task(name, backward) for name in _STEPS for backward in (False, True)]
    for model in _MODELS:
        tasks += [task(model, nodes=nodes) for nodes in (36, 207, 883, 2070)]
        tasks += [task(model, channels=channels) for channels in (16, 32, 64)]
        tasks += [task(model, batch=2, steps=steps) for steps in (12, 48, 168, 720)]
        tasks += [task(model, backward=False, batch=1)]
    return list(dict.fromkeys(tasks))


PRESETS: dict[str, Callable[[], list[Task]]] = {
    preset.__name__: preset
    for preset in (short, models, published, operators, edges, forecaster, sweeps)
}
