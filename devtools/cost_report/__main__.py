"""Writes cost-report.md, and fails if launches, spills or bytes pass their budgets."""

import argparse
import math
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_ginar.bench.tasks import Task

from ..programs import ROOT
from . import budgets, steps, tables, vendors
from .estimates import CARDS, Card
from .machine_code import Kernel, compile_kernels, instances

INTRODUCTION = """# What the GPU kernels cost

For float32 tensors, from the code compiled for {architecture} and from the emulator. **Every time
is an estimate for an {name}, not a measurement.** docs/gpu.md explains the columns.
"""
# In float32 cuBLAS takes the first one's place. The others are for long sliding windows.
_OFF_THE_BENCHMARK = {"multiply", "sliding_forward", "sliding_terms", "sliding_backward"}


def _is_large(task: Task) -> bool:
    return task.workload == "ginar" and task.shape.nodes > 207


def costs_of(
    recorded: dict[Task, steps.Step], kernels: dict[str, Kernel], spills: budgets.Counts
) -> budgets.Costs:
    costs = budgets.Costs(spills=spills)
    for task, step in recorded.items():
        name = tables.title(task)
        costs.launches[name] = {"ours": len(step.launches), tables.ATEN: len(step.aten)}
        costs.kilobytes[name] = {
            kernel: math.ceil(sum(launch.moved_bytes for launch in launches) / 1e3)
            for kernel, launches in tables.by_kernel(step, kernels).items()
        } | {tables.ATEN: math.ceil(sum(call.bytes for call in step.aten) / 1e3)}
        estimated = tables.estimated_seconds(step, kernels, CARDS["H100"])
        costs.microseconds[name] = {key: math.ceil(1e6 * time) for key, time in estimated.items()}
    return costs


def report(
    recorded: dict[Task, steps.Step], kernels: dict[str, Kernel], spills: budgets.Counts, card: Card
) -> list[str]:
    """Its sections, the overview first."""
    spilling = [
        [target, ", ".join(f"{name} {count}" for name, count in counts.items()) or "none"]
        for target, counts in spills.items()
    ]
    return [
        "\n".join(
            [
                INTRODUCTION.format(**vars(card)),
                tables.summary(recorded, kernels, card),
                tables.markdown(["Target", "Spills: bytes for NVIDIA, else registers"], spilling),
            ]
        ),
        *(
            f"## {tables.title(task)}\n\n{tables.kernel_table(step, kernels, card)}\n"
            f"{tables.operator_table(step)}"
            for task, step in recorded.items()
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m devtools.cost_report", description=__doc__)
    parser.add_argument("--card", choices=CARDS, default="H100")
    parser.add_argument("--out", type=Path, default=ROOT / "cost-report.md")
    parser.add_argument("--accept", action="store_true", help="make these costs the budgets")
    parser.add_argument("--quick", action="store_true", help="fewer sizes and targets, as in CI")
    options = parser.parse_args()
    card = CARDS[options.card]
    cards = [card, CARDS["H100"]] if options.quick else CARDS.values()
    variants = vendors.VARIANTS[:1] if options.quick else vendors.VARIANTS
    tasks = [each for each in steps.benchmark_tasks() if not (options.quick and _is_large(each))]

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(name)
        nvidia = {
            architecture: [
                pool.submit(compile_kernels, architecture, each, folder) for each in instances()
            ]
            for architecture in sorted({each.architecture for each in cards})
        }
        others = {
            (target, dtype, width): pool.submit(build, dtype, width, folder)
            for target, build in vendors.COMPILERS.items()
            for dtype, width in variants
        }
        recorded = {task: steps.record(steps.step_of(task)) for task in tasks}
    compiled = {
        target: {name: kernel for each in built for name, kernel in each.result().items()}
        for target, built in nvidia.items()
    }
    kernels = compiled[card.architecture]
    spills = {
        target: {name: k.spilled_bytes for name, k in found.items() if k.spilled_bytes}
        for target, found in compiled.items()
    }
    for (target, dtype, width), built in others.items():
        counts = built.result()  # raises if it did not compile
        if dtype == "float32":
            found = {f"{name}/{width}": count for name, count in counts.items() if count}
            spills[target] = spills.get(target, {}) | found

    sections = report(recorded, kernels, spills, card)
    options.out.write_text("\n".join(sections))
    print(f"{sections[0]}\nEach kernel's figures are in {options.out}")
    costs = costs_of(recorded, compiled[CARDS["H100"].architecture], spills)
    if options.accept:
        (budgets.Costs.load(budgets.PATH).updated(costs) if options.quick else costs).save(
            budgets.PATH
        )
    problems = costs.beyond(budgets.Costs.load(budgets.PATH))
    launched = {
        each.kernel.partition("/")[0] for step in recorded.values() for each in step.launches
    }
    unseen = {name.partition("/")[0] for name in kernels} - launched - _OFF_THE_BENCHMARK
    problems += [f"{name}: no step of the report launches it" for name in sorted(unseen)]
    if problems:
        raise SystemExit("\n".join(["Over budget (--accept raises the budgets):", *problems]))


if __name__ == "__main__":
    main()
