"""What a step launches on the GPU path: our kernels on the emulator's meter, and ATen's calls."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_ginar
from torch_ginar import Forecaster
from torch_ginar.bench.runner import Runner
from torch_ginar.bench.tasks import Shape, Task
from torch_ginar.bench.workloads import WORKLOADS, task
from torch_ginar.forecast.training import preparation
from torch_ginar.forecast.training.splits import Rows
from torch_ginar.synthetic import sensor_network

from ..programs import ROOT, build_project

FORECASTER, PREPARATION = Task("Forecaster", Shape()), Task("its preparation", Shape())
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
_WITHOUT_WORK = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}


@dataclass(frozen=True)
class Launch:
    """tests/emulator/traffic.h describes the counts."""

    kernel: str
    width: int
    blocks: int
    threads: int
    call_bytes: int  # of the tensors of the operator call that it is part of
    least_bytes: float
    moved_bytes: float
    global_reads: float
    sectors: float
    least_sectors: float
    shared_requests: float
    bank_conflicts: float
    words: float
    products: float


@dataclass(frozen=True)
class AtenCall:
    name: str
    bytes: int
    operations: int


@dataclass(frozen=True)
class OperatorCall:
    name: str
    launches: list[Launch]


@dataclass
class Step:
    operators: list[OperatorCall] = field(default_factory=list)
    aten: list[AtenCall] = field(default_factory=list)

    @property
    def launches(self) -> list[Launch]:
        return [launch for call in self.operators for launch in call.launches]


@functools.cache
def load_meter() -> Callable[[], bytes]:
    library = ctypes.CDLL(str(build_project(ROOT / "tests/emulator", "meter") / "libmeter.so"))
    library.take_metered_launches.restype = ctypes.c_char_p
    return library.take_metered_launches


def _parsed(line: str) -> Launch:
    words = dict(word.split("=") for word in line.split())
    return Launch(**{name: Launch.__annotations__[name](text) for name, text in words.items()})


def _bytes(values: Any) -> int:
    tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.step, self._take_launches = Step(), load_meter()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if operator.namespace == "torch_ginar":
            with self:  # our operators call ATen too
                result = operator._op_dk(torch.DispatchKey.CPU, *args, **kwargs)
            launches = [*map(_parsed, self._take_launches().decode().splitlines())]
            self.step.operators.append(OperatorCall(name, launches))
            return result
        with self:
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result = operator(*args, **kwargs)
        if (
            not operator.is_view
            and name not in _WITHOUT_WORK
            and _bytes(result if result is not None else args) > 0
        ):
            operations = 2 * result.numel() * args[-1].shape[-2] if name in _PRODUCTS else 0
            self.step.aten.append(AtenCall(name, _bytes([args, result]), operations))
        return result


def model_tasks() -> list[Task]:
    ginar = [task("ginar", nodes=n, channels=c) for n in (207, 883) for c in (16, 64)]
    rows = [*ginar, task("ginar", nodes=2070), task("scnn")]
    return [*rows, *(replace(row, precision="autocast") for row in rows if row.shape.nodes < 2070)]


def benchmark_tasks() -> list[Task]:
    """The models, and the operators that they use at other shapes or not at all."""
    names = ["gated_scan", "local_softmax", "grouped_softmax", "period_norm", "contiguous_norm"]
    names += ["sliding_norm", "spatial_norm", "interposition_attention"]
    names += ["adaptive_graph_conv", "ginar_cell", "edge_attention", "edge_spatial_norm"]
    names += ["edge_graph_conv"]
    on_edges = [task("edge_ginar"), task("edge_scnn", batch=2, steps=48, channels=8)]
    on_edges += [task("edge_softmax", batch=1)]
    sorting = [task("graphless_attention", nodes=nodes) for nodes in (383, 384)]
    # Channels that are not in fours take the portable kernels, which OpenCL has for all.
    portable = [task("ginar", channels=15), task("ginar_cell", channels=15)]
    return [
        *model_tasks(),
        FORECASTER,
        PREPARATION,
        *portable,
        *map(task, names),
        *sorting,
        *on_edges,
    ]


def _forecaster_step(row: Task) -> Callable[[], object]:
    """With the default options: a step up to Adam, or the preparation that many steps share."""
    table = sensor_network(row.shape.nodes, days=1)
    # Sensors are no random walks, which one day is too short to show.
    forecaster = Forecaster(epochs=1, progress=False, device=row.device, changes=False).fit(table)
    rows = Rows(table, len(table))
    trainer = preparation.trainer(forecaster.fitted, rows, forecaster.config.settings)
    trainer.network.train()

    def prepare() -> Sequence[Tensor]:
        with trainer.network.scaled_by(trainer.scaling):
            return next(trainer.prepared_plan(1, 1))[0]

    step = functools.partial(trainer.step, trainer.network, *prepare())
    step()  # Adam makes its state
    return prepare if row.workload == PREPARATION.workload else step


def step_of(row: Task) -> Callable[[], object]:
    """The benchmark's step without the optimiser, or the Forecaster's with it."""
    torch.manual_seed(0)
    if row.workload in (FORECASTER.workload, PREPARATION.workload):
        return _forecaster_step(row)
    work = WORKLOADS[row.workload].build(row)
    run = Runner(work, row)
    run.optimizer = None
    run(work.ours)  # the first call also draws the upstream gradient and sorts the edges
    return functools.partial(run, work.ours)


def record(step: Callable[[], object]) -> Step:
    with _Recorder() as recorder, torch_ginar.use_backend("metered"):
        step()
    return recorder.step
