"""Draws the rows that speed.py measured."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure


def draw(rows: list[dict[str, Any]], swept: str) -> Figure:
    """A panel for each workload and pass: median time, with quartiles, against one size."""
    panels: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        fixed = ", ".join(f"{name} {size}" for name, size in row["shape"].items() if name != swept)
        passes = "forward and backward" if row["backward"] else "forward"
        panels[f"{row['workload']}, {passes}\n{fixed}"].append(row)
    figure = Figure((6.5, 3.8 * len(panels)), layout="constrained")
    for position, (title, points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, position)
        sizes = [point["shape"][swept] for point in points]
        for label, result in points[0]["contenders"].items():
            quartiles = (point["contenders"][label]["quartiles_ms"] for point in points)
            low, median, high = zip(*quartiles, strict=True)
            name = f"torch_ginar, {label}" if result["ours"] else f"PyTorch: {label}"
            (line,) = axes.loglog(sizes, median, "o-" if result["ours"] else ".--", label=name)
            axes.fill_between(sizes, low, high, color=line.get_color(), alpha=0.2)
        axes.set(title=title, xlabel=swept, ylabel="milliseconds")
        axes.set_xticks(sizes, map(str, sizes))
        axes.set_xticks([], minor=True)
        axes.legend()
    return figure
