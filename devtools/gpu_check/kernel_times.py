"""Measures each kernel of the models' steps, and writes the cost report's estimate beside it."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch._C._autograd import DeviceType

import torch_ginar
from torch_ginar.bench.workloads import task

from ..cost_report import steps, tables
from ..cost_report.estimates import CARDS, LAUNCH_SECONDS
from ..cost_report.machine_code import compile_kernels, kernel_name
from ..programs import load_emulator


def measured_seconds(step: Callable[[], object], on_gpu: bool) -> dict[str, float]:
    """By kernel, without its width; all that is not ours counts as ATen's."""
    repeats = 5 if on_gpu else 1
    with torch_ginar.use_backend("cuda" if on_gpu else "emulated-forward"):
        step()
        with torch.profiler.profile() as profile:
            for _ in range(repeats):
                step()
            if on_gpu:
                torch.cuda.synchronize()
    found: dict[str, float] = defaultdict(float)
    for event in profile.events():
        if event.device_type != (DeviceType.CUDA if on_gpu else DeviceType.CPU):
            continue
        is_ours = event.name.startswith("torch_ginar::kernels::cuda::")
        name = kernel_name(event.name).partition("/")[0] if is_ours else tables.ATEN
        microseconds = event.time_range.elapsed_us() if on_gpu else event.self_cpu_time_total
        found[name] += microseconds / 1e6 / repeats
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="small steps, on the emulator")
    options = parser.parse_args()
    if options.rehearse:
        load_emulator()
        device, ran_on = torch.device("cpu"), "the emulator, which says nothing of a GPU"
        rows = [task(name, batch=1, steps=24, nodes=5) for name in ("ginar", "scnn")]
    else:
        device, ran_on = torch.device("cuda"), torch.cuda.get_device_name()
        rows = steps.model_tasks()
    card = next((card for name, card in CARDS.items() if name in ran_on), CARDS["H100"])
    with tempfile.TemporaryDirectory() as folder:
        kernels = compile_kernels(card.architecture, Path(folder))

    text = (
        f"Estimates are for an {card.name}, and include {1e6 * LAUNCH_SECONDS:.0f} µs between "
        f"launches, which the measurements do not. Measured on {ran_on}.\n"
    )
    for row in rows:
        estimated = tables.estimated_seconds(steps.record(steps.step_of(row)), kernels, card)
        step = steps.step_of(replace(row, device=device))
        measured = measured_seconds(step, on_gpu=not options.rehearse)
        pairs = {name: (time, measured[name.partition("/")[0]]) for name, time in estimated.items()}
        if unseen := [name for name, (_, time) in pairs.items() if time == 0]:
            raise SystemExit(f"the profiler saw no launch of {', '.join(unseen)}")
        pairs["all"] = (sum(estimated.values()), sum(measured.values()))
        text += "\n" + tables.markdown(
            [tables.title(row), "Estimated µs", "Measured µs", "Measured / estimated"],
            [
                [n, f"{1e6 * e:.0f}", f"{1e6 * m:.0f}", f"{m / e:.2f}"]
                for n, (e, m) in pairs.items()
            ],
        )
        options.out.write_text(text)


if __name__ == "__main__":
    main()
