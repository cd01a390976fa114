"""Rows as text: each in full, or as a line of one table."""

from collections import defaultdict

from .rows import Row, Timing, Trouble

_WIDTH = 160


def problems(row: Row) -> list[str]:
    labels = defaultdict(list)
    for problem in row.problems:
        labels[problem.trouble, " ".join(problem.detail.split())[:_WIDTH]].append(problem.contender)
    return [
        f"{'; '.join(names)}: {trouble.value.upper() if trouble.is_fault else trouble.value}"
        + (f" ({detail})" if detail else "")
        for (trouble, detail), names in labels.items()
    ]


def timing_line(label: str, timing: Timing) -> str:
    low, median, high = timing.quartiles_ms
    return f"{label:24}{median:10.3f} ms ({low:.3f} to {high:.3f}) {timing.peak_mb:7.0f} MB"


def _line(row: Row, label: str, timing: Timing) -> str:
    line, median = timing_line(label, timing), timing.median_ms
    if not timing.ours:
        return line
    if timing.agrees and (baseline := row.fastest(ours=False)):
        line += f"  {baseline.median_ms / median:.2f}x the fastest baseline"
    floor_ms, bound = max(
        (row.operations / row.gflops / 1e6, "arithmetic"),
        (row.bytes / row.copy_gb_per_s / 1e6, "copy"),
    )
    line += f"  {floor_ms / median:.0%} of the {bound} ceiling"
    if timing.kernels_ms is not None:
        line += f"  kernels {timing.kernels_ms:.3f} ms, transfers {timing.transfers_ms:.3f} ms"
    return line


def in_full(row: Row) -> str:
    lines = [f"ceilings: {row.gflops:.0f} GFLOP/s, {row.copy_gb_per_s:.0f} GB/s"] * (row.gflops > 0)
    lines += [_line(row, label, timing) for label, timing in row.contenders.items()]
    lines += [f"the baselines' product with the given graph is {row.product}"] * bool(row.product)
    return "\n  ".join([f"\n{row.title}", *lines, *problems(row)])


def table_header(backends: list[str]) -> str:
    times = "".join(f"{name:>10}" for name in (*backends, "eager", "compiled"))
    return f"\n{'Milliseconds':42}{times}{'speed-up':>10}"


def table_line(row: Row, backends: list[str]) -> str:
    ours = [row.fastest(ours=True, ending=(name, f"{name}, graph")) for name in backends]
    theirs = [row.fastest(ours=False, ending=each) for each in ("eager", ("compiled", "graph"))]
    times = "".join(f"{'-' if t is None else f'{t.median_ms:.2f}':>10}" for t in ours + theirs)
    best, baseline = row.fastest(ours=True), row.fastest(ours=False)
    ratio = f"{baseline.median_ms / best.median_ms:.1f}x" if best and baseline else "-"
    details = [f"{row.shape.nodes} variables"] + ["trained"] * row.trained
    details += ["forward"] * (not row.backward) + [row.precision] * (row.precision != "float32")
    name = ", ".join([row.workload, *details])
    return f"{name:42}{times}{ratio:>10}{' *' if row.problems else ''}"


def table_notes(rows: list[Row]) -> str:
    lines = []
    if any(problem.trouble is Trouble.NO_TIME for row in rows for problem in row.problems):
        lines.append(
            "* Not every baseline was compiled, to keep this short, and a compiled one may be\n"
            "  faster. `--compile-seconds 900` compiles them all."
        )
    for row in rows:
        lines += [f"* {row.kind}: {line}" for line in problems(row) if Trouble.NO_TIME not in line]
    return "\n".join(["", *lines])
