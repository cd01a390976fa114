"""Measures each kernel of the models' steps, and writes the cost report's estimate beside it."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch._C._autograd import DeviceType

import torch_ginar

from ..cost_report import budgets, steps, tables
from ..cost_report.estimates import LAUNCH_SECONDS
from ..cost_report.machine_code import kernel_name
from ..programs import load_emulator


def measured_microseconds(step: Callable[[], object], on_gpu: bool) -> dict[str, float]:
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
        is_ours = event.name.startswith("torch_ginar::kernels::")
        name = kernel_name(event.name).partition("/")[0] if is_ours else tables.ATEN
        microseconds = event.time_range.elapsed_us() if on_gpu else event.self_cpu_time_total
        found[name] += microseconds / repeats
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="a small step, on the emulator")
    options = parser.parse_args()
    rows = [row for row in (*steps.model_tasks(), steps.FORECASTER) if row.shape.nodes < 2070]
    if options.rehearse:
        load_emulator()
    ran_on = "the emulator, at another size" if options.rehearse else torch.cuda.get_device_name()
    text = (
        f"Estimates are for an H100, and include {1e6 * LAUNCH_SECONDS:.0f} µs between "
        f"launches, which the measurements do not. Measured on {ran_on}.\n"
    )
    estimates = budgets.Costs.load(budgets.PATH).microseconds
    for row in rows[:1] if options.rehearse else rows:
        estimated: dict[str, float] = defaultdict(float)
        for name, microseconds in estimates[tables.title(row)].items():
            estimated[name.partition("/")[0]] += microseconds
        # With fewer variables none can be crowded, and a kernel is spared.
        small = replace(row, shape=replace(row.shape, batch=1, steps=2, nodes=70))
        step = steps.step_of(
            small if options.rehearse else replace(row, device=torch.device("cuda"))
        )
        measured = measured_microseconds(step, on_gpu=not options.rehearse)
        if unseen := sorted(estimated.keys() - measured.keys()):
            raise SystemExit(f"the profiler saw no launch of {', '.join(unseen)}")
        pairs = {name: (estimated[name], measured[name]) for name in estimated}
        pairs = dict(sorted(pairs.items(), key=lambda item: -item[1][1]))
        pairs["all"] = (sum(estimated.values()), sum(measured.values()))
        text += "\n" + tables.markdown(
            [tables.title(row), "Estimated µs", "Measured µs", "Measured / estimated"],
            [[name, f"{e:.0f}", f"{m:.0f}", f"{m / e:.2f}"] for name, (e, m) in pairs.items()],
        )
        options.out.write_text(text)


if __name__ == "__main__":
    main()
