"""Timing and memory, for contenders that take turns in one process."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import torch_ginar

Step = Callable[[], object]


def seconds(step: Step, device: torch.device) -> float:
    if device.type != "cuda":
        started = time.perf_counter()
        step()
        return time.perf_counter() - started
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def interleaved(
    steps: dict[str, Step], device: torch.device, budget: float
) -> dict[str, list[float]]:
    """The quartiles of each step's time, in seconds.

    Turns spread any disturbance over all contenders. Each turn starts with an untimed run, so
    that nobody pays for the caches and the heap that another left behind.
    """
    times: dict[str, list[float]] = {name: [] for name in steps}
    deadline, rounds = time.perf_counter() + budget, 0
    while rounds < 5 or time.perf_counter() < deadline:
        rounds += 1
        for name, step in steps.items():
            repeats = int(np.clip(0.2 / seconds(step, device), 1, 20))
            times[name] += [seconds(step, device) for _ in range(repeats)]
    return {name: np.quantile(found, [0.25, 0.5, 0.75]).tolist() for name, found in times.items()}


def peak_megabytes(step: Step, device: torch.device) -> float:
    """Beyond what was in use before. On the CPU it is resident memory, scratch included."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    if platform.libc_ver()[0] != "glibc":
        return float("nan")

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = status("VmRSS")
    step()
    return (status("VmHWM") - before) / 1024


def ceilings(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """(operations per second in a large matrix product, bytes per second in a large copy)"""
    side = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    source, target = torch.ones(2, 2**26, device=device)
    product = min(seconds(lambda: matrix @ matrix, device) for _ in range(8))
    copy = min(seconds(lambda: target.copy_(source), device) for _ in range(8))
    return 2 * side**3 / product, 2 * source.nbytes / copy


def hardware(device: torch.device) -> dict[str, object]:
    description = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    return {
        "processor": next(
            iter(re.findall(r"model name\s*: (.*)", description)), platform.machine()
        ),
        "instruction_set": torch_ginar.instruction_set(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "torch": str(torch.__version__),
        "torch_ginar": torch_ginar.__version__,
        "python": platform.python_version(),
    }
