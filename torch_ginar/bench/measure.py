"""Timing and memory, for contenders that take turns in one process."""

import ctypes
import gc
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from statistics import median

import numpy as np
import torch

from .. import opencl
from .._native import native
from .._version import __version__
from ..backends import instruction_set

Step = Callable[[], object]


def seconds(step: Step, device: torch.device) -> float:
    if device.type != "cuda":
        wait = torch.get_device_module(device).synchronize
        wait()
        started = time.perf_counter()
        step()
        wait()
        return time.perf_counter() - started
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def interleaved(
    steps: dict[str, Step],
    device: torch.device,
    budget: float,
    guard: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> dict[str, list[float]]:
    """Each step's times, in seconds.

    Turns spread any disturbance over all contenders. Each turn starts with an untimed run, so
    that nobody pays for the caches and the heap that another left behind. A step of over two
    seconds does not notice them, and runs once. A step whose error `guard` swallows drops out.
    """
    times: dict[str, list[float]] = {name: [] for name in steps}
    deadline, rounds = time.perf_counter() + budget, 0
    least_rounds = 1 if budget == 0 else 3 if budget < 2 else 5
    while rounds < least_rounds or time.perf_counter() < deadline:
        rounds += 1
        for name in list(times):
            earlier = times.pop(name)
            with guard(name):
                first = seconds(steps[name], device)
                repeats = int(np.clip(min(0.2, budget / 20) / first, 1, 20))
                turn = (
                    [first] if first > 2 else [seconds(steps[name], device) for _ in range(repeats)]
                )
                times[name] = earlier + turn
    return times


def kilobytes(path: str, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(path).read_text())[0])


def peak_megabytes(step: Step, device: torch.device) -> float:
    """Beyond what was in use before. On the CPU it is resident memory, scratch included."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    if device.type == "ocl":
        opencl.reset_peak_memory()
        before = opencl.memory().in_use
        step()
        return (opencl.memory().peak - before) / 2**20
    # Sandboxes often lack the file that resets the high-water mark.
    reset = Path("/proc/self/clear_refs")
    if platform.libc_ver()[0] != "glibc" or not os.access(reset, os.W_OK):
        return float("nan")

    native.free_kept_blocks()
    ctypes.CDLL(None).malloc_trim(0)
    reset.write_text("5")
    before = kilobytes("/proc/self/status", "VmRSS")
    step()
    return (kilobytes("/proc/self/status", "VmHWM") - before) / 1024


def free_bytes(device: torch.device) -> float:
    """What a row may plan on. A GPU has no limit here, since it raises when it runs out."""
    if device.type != "cpu":
        return float("inf")
    return 1024 * kilobytes("/proc/meminfo", "MemAvailable")


def opencl_milliseconds(step: Step) -> tuple[float, float]:
    """(kernels, transfers), as medians of further runs. The rest of a step is spent in torch."""
    runs = []
    for _ in range(3):
        with opencl.timed() as timings:
            step()
        runs.append((timings.kernels, timings.transfers))
    kernels, transfers = 1e3 * np.median(runs, 0)
    return kernels, transfers


class Ceilings:
    """Large products and a large copy: the most that torch gets from this machine."""

    cpu_side, gpu_side, images, copied_items = 1536, 8192, 8, 2**26

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        if device.type == "cpu":  # where our kernels widen the 16-bit types
            dtype = torch.promote_types(dtype, torch.float32)
        side = self.gpu_side if device.type == "cuda" else self.cpu_side
        matrix, product = torch.randn(2, side, side, device=device, dtype=dtype)
        source, target = torch.ones(2, self.copied_items, device=device)
        self._operations = {"large product": 2 * side**3}
        self._bytes = 2 * source.nbytes
        self.steps: dict[str, Step] = {
            "large product": lambda: torch.mm(matrix, matrix, out=product),
            "large copy": lambda: target.copy_(source),
        }
        # On some processors torch's BLAS keeps to narrower vectors than its convolutions use.
        if device.type == "cpu" and dtype == torch.float32:
            images, filters = (
                torch.randn(size).contiguous(memory_format=torch.channels_last)
                for size in ((self.images, 256, 34, 34), (256, 256, 3, 3))
            )
            self._operations["large convolution"] = 2 * self.images * 32 * 32 * filters.numel()
            self.steps["large convolution"] = lambda: torch.conv2d(images, filters)

    def rates(self, times: dict[str, list[float]]) -> tuple[float, float]:
        """(operations per second, bytes per second)"""
        arithmetic = max(count / median(times[name]) for name, count in self._operations.items())
        return arithmetic, self._bytes / median(times["large copy"])


def on_device(device: torch.device) -> AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def product_precision(name: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@contextmanager
def same_memory_for_all() -> Iterator[None]:
    """Our large outputs get huge pages, and freed ones are reused. Here so are torch's own."""
    native.use_large_blocks_everywhere(True)
    try:
        yield
    finally:
        native.use_large_blocks_everywhere(False)


def hardware(device: torch.device, backends: list[str]) -> dict[str, object]:
    description = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    cpu = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", description))
    return {
        "processor": cpu.get("model name", platform.machine()),
        # A virtual machine's name seldom says which generation it is.
        "family_and_model": [cpu.get("cpu family"), cpu.get("model")],
        "instruction_set": instruction_set(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "opencl": opencl.current_device().name if "opencl" in backends else None,
        "torch": str(torch.__version__),
        "torch_ginar": __version__,
        "python": platform.python_version(),
    }
