"""The report's tables, as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from torch_ginar.bench.tasks import Task

from . import estimates
from .estimates import Card
from .machine_code import Kernel
from .steps import Launch, Step

ATEN = "ATen"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def title(task: Task) -> str:
    shape = task.shape
    name = f"{task.workload} [{shape.batch}, {shape.steps}, {shape.nodes}, {shape.channels}]"
    return name if task.precision == "float32" else f"{name}, {task.precision}"


def by_kernel(step: Step, kernels: dict[str, Kernel]) -> dict[str, list[Launch]]:
    grouped = defaultdict(list)
    for launch in step.launches:
        name = f"{launch.kernel}/{launch.width}"
        name = name if name in kernels else launch.kernel
        grouped[name].append(launch)
    return grouped


def estimated_seconds(step: Step, kernels: dict[str, Kernel], card: Card) -> dict[str, float]:
    """By kernel, and for all of ATen's calls; the longest first."""
    found = {
        name: sum(estimates.of_launch(launch, kernels[name], card).seconds for launch in launches)
        for name, launches in by_kernel(step, kernels).items()
    }
    found[ATEN] = sum(estimates.of_aten_call(call, card) for call in step.aten)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _kernel_row(name: str, launches: list[Launch], kernel: Kernel, card: Card) -> list[object]:
    def total(count: str) -> float:
        return sum(getattr(launch, count) for launch in launches)

    longest = max(
        (estimates.of_launch(launch, kernel, card) for launch in launches),
        key=lambda estimate: estimate.seconds,
    )
    return [
        name,
        len(launches),
        kernel.registers,
        kernel.spilled_bytes,
        f"{estimates.occupancy(kernel, launches[0].threads, card):.0%}",
        kernel.shared_bytes,
        f"{kernel.arithmetic_share:.0%}",
        f"{total('moved_bytes') / 1e6:.1f}",
        f"{total('moved_bytes') / total('least_bytes'):.1f}x",
        f"{total('sectors') / 1e3:,.0f}",
        f"{total('sectors') / total('least_sectors'):.1f}x",
        f"{total('bank_conflicts') / max(total('shared_requests'), 1):.2f}",
        longest.bound,
    ]


def kernel_table(step: Step, kernels: dict[str, Kernel], card: Card) -> str:
    header = ["Kernel", "Launches", "Registers", "Spilled bytes", "Occupancy", "Shared bytes"]
    header += ["Arithmetic", "Global MB", "of the least", "Sectors, 1000s", "of the least"]
    header += ["Conflicts per access", "Bound", "Estimated µs"]
    grouped = by_kernel(step, kernels)
    aten = [ATEN, len(step.aten), *[""] * 5, f"{sum(call.bytes for call in step.aten) / 1e6:.1f}"]
    rows = []
    for name, seconds in estimated_seconds(step, kernels, card).items():
        row = aten if name == ATEN else _kernel_row(name, grouped[name], kernels[name], card)
        rows.append([*row, *[""] * (len(header) - len(row) - 1), f"{1e6 * seconds:.0f}"])
    return markdown(header, rows)


def operator_table(step: Step) -> str:
    """Scratch between launches is what fusing them would save."""
    rows = []
    for name in dict.fromkeys(call.name for call in step.operators):
        calls = [call for call in step.operators if call.name == name]
        launches = [launch for call in calls for launch in call.launches]
        least = sum(call.launches[0].call_bytes for call in calls)
        with_scratch = sum(launch.least_bytes for launch in launches)
        rows.append(
            [name, len(calls), len(launches), f"{least / 1e6:.1f}", f"{with_scratch / least:.1f}x"]
        )
    return markdown(["Operator", "Calls", "Launches", "Its tensors, MB", "With scratch"], rows)


def summary(steps: dict[Task, Step], kernels: dict[str, Kernel], card: Card) -> str:
    header = ["Forward and backward", "Launches", "Ours", "ATen's", "Our global MB"]
    return markdown(
        [*header, f"Estimated ms on an {card.name}"],
        [
            [
                title(task),
                len(step.launches) + len(step.aten),
                len(step.launches),
                len(step.aten),
                f"{sum(launch.moved_bytes for launch in step.launches) / 1e6:,.0f}",
                f"{1e3 * sum(estimated_seconds(step, kernels, card).values()):.2f}",
            ]
            for task, step in steps.items()
        ],
    )
