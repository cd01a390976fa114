"""Measures rows: all contenders of each, checked against each other and then interleaved."""

import gc
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import torch
from torch import Tensor

from . import contenders, measure
from .contenders import Contender
from .options import Options
from .rows import Problem, Row, Timing, Trouble
from .runner import Results, Runner, captured, disagreement
from .tasks import PRECISIONS, Task, Workload
from .workloads import WORKLOADS


@contextmanager
def reported(row: Row, label: str, baseline: Contender | None = None) -> Iterator[None]:
    """Notes an error in the row, and goes on."""
    try:
        yield
    except Exception as error:
        trouble = Trouble.FAILED
        if baseline is not None and isinstance(error, torch.OutOfMemoryError):
            trouble = Trouble.NO_MEMORY
        elif baseline is not None and baseline.is_compiled:
            trouble = Trouble.NO_COMPILER
        row.problems.append(Problem(label, trouble, f"{type(error).__name__}: {error}"))


class Comparison:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.compile_seconds_left = options.compile_seconds
        self._ceilings: dict[torch.dtype, measure.Ceilings] = {}

    def ceilings(self, dtype: torch.dtype) -> measure.Ceilings:
        if dtype not in self._ceilings:
            self._ceilings = {dtype: measure.Ceilings(self.options.device, dtype)}
        return self._ceilings[dtype]

    def measure(self, task: Task) -> Row:
        row = Row(task.workload, task.shape, task.backward, task.trained, task.precision)
        products = PRECISIONS[task.precision].products
        with reported(row, "the row"), measure.product_precision(products):
            torch.compiler.reset()
            gc.collect()  # the last row's graphs hold device memory
            torch.manual_seed(0)
            self._fill(row, task, WORKLOADS[task.workload].build(task))
        return row

    def _entrants(self, row: Row, task: Task, work: Workload) -> list[Contender]:
        ours = list(contenders.ours(work, self.options))
        if not self.options.baselines:
            return ours
        needed = work.baseline_items * task.dtype.itemsize
        if needed > measure.free_bytes(task.device):
            row.problems.append(Problem("plain PyTorch", Trouble.NO_MEMORY))
            return ours
        if work.tune_baselines is not None:
            with reported(row, "the baselines' tuning"), task.autocast():
                row.product = work.tune_baselines(self.options.product)
        return ours + list(contenders.baselines(work, self.options))

    def _fill(self, row: Row, task: Task, work: Workload) -> None:
        run = Runner(work, task)
        steps: dict[str, measure.Step] = {}
        timings: dict[str, Timing] = {}
        expected: list[Tensor] = []
        entrants = self._entrants(row, task, work)
        baselines = {each.label: each for each in entrants if each.backend is None}

        def guard(label: str) -> AbstractContextManager[None]:
            return reported(row, label, baselines.get(label))

        for contender in entrants:
            if contender.is_compiled and self.compile_seconds_left <= 0:
                row.problems.append(Problem(contender.label, Trouble.NO_TIME))
                continue
            started = time.perf_counter()
            with guard(contender.label):
                step, timing, results = _prepared(contender, run, task)
                if PRECISIONS[task.precision].is_reduced or work.is_sensitive:
                    results = run.with_parameters_joined(results)
                expected = expected or [result.clone() for result in results]
                if found := disagreement(results, expected, PRECISIONS[task.precision].tolerance):
                    row.problems.append(Problem(contender.label, Trouble.DISAGREES, found))
                    timing.agrees = False
                steps[contender.label], timings[contender.label] = step, timing
            if contender.is_compiled:
                self.compile_seconds_left -= time.perf_counter() - started

        # The ceilings take turns too, since a shared machine changes speed from minute to minute.
        ceilings = self.ceilings(task.dtype)
        times = measure.interleaved(
            steps | ceilings.steps, task.device, self.options.seconds, guard
        )
        row.gflops, row.copy_gb_per_s = (rate / 1e9 for rate in ceilings.rates(times))
        row.contenders = {label: timing for label, timing in timings.items() if label in times}
        for label, timing in row.contenders.items():
            timing.record(times[label])
        row.operations = 2 * work.multiply_adds * (3 if task.backward else 1)
        if work.model is None:
            inputs, constants = run.copies[0]
            row.bytes = sum(t.nbytes for t in inputs + constants + expected + run.upstream)


def _prepared(
    contender: Contender, run: Runner, task: Task
) -> tuple[Results, Timing, list[Tensor]]:
    """The step to time, all its figures but the time, and its results."""
    step: Results = partial(contender.step, run)
    results = step()
    # Before any capture, since the allocator does not see a replay.
    timing = Timing(contender.backend is not None, [], measure.peak_megabytes(step, task.device))
    if contender.backend == "opencl":
        timing.kernels_ms, timing.transfers_ms = measure.opencl_milliseconds(step)
    if contender.is_captured:
        step = captured(step, len(run.copies))
        results = step()
    return step, timing, results
