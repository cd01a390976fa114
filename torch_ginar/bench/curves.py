"""Draws the rows that the benchmark measured."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .rows import Row


def curves_along(rows: list[Row], swept: str) -> dict[str, list[Row]]:
    """By title, the rows that differ in this size alone."""
    found: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.shape.sizes.get(swept, 0)):
        fixed = ", ".join(
            f"{name} {size}" for name, size in row.shape.sizes.items() if name != swept
        )
        found[f"{row.kind}\n{fixed}"].append(row)
    return found


def draw_panel(axes: Axes, points: list[Row], swept: str) -> None:
    timings = {label: timing for point in points for label, timing in point.contenders.items()}
    for label, timing in timings.items():
        # The baselines are missing where they would not fit in memory.
        present = [point for point in points if label in point.contenders]
        sizes = [point.shape.sizes[swept] for point in present]
        low, median, high = zip(
            *(point.contenders[label].quartiles_ms for point in present), strict=True
        )
        name = f"torch_ginar, {label}" if timing.ours else f"PyTorch: {label}"
        (line,) = axes.loglog(sizes, median, "o-" if timing.ours else ".--", label=name)
        axes.fill_between(sizes, low, high, color=line.get_color(), alpha=0.2)
    ticks = [point.shape.sizes[swept] for point in points]
    axes.set(xlabel=swept, ylabel="milliseconds")
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xticks([], minor=True)
    axes.legend()


def draw(rows: list[Row], sizes: Sequence[str]) -> Figure:
    """Median time, with quartiles, against each size that varies; or else a panel for each row."""
    panels = [
        (title, points, swept)
        for swept in sizes
        for title, points in curves_along(rows, swept).items()
        if len(points) > 1 and swept in points[0].shape.sizes
    ] or [(title, points, "nodes") for title, points in curves_along(rows, "nodes").items()]
    figure = Figure((6.5, 3.8 * len(panels)), layout="constrained")
    for position, (title, points, swept) in enumerate(panels, 1):
        draw_panel(figure.add_subplot(len(panels), 1, position, title=title), points, swept)
    return figure
