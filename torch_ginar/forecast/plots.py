"""Pictures of a forecast and of what lies behind it. Each function returns a matplotlib Figure."""

from collections.abc import Sequence
from typing import Any

import matplotlib.dates
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .forecaster import Forecaster
from .report.explaining import position_of

MOST_PANELS = 6
MOST_SOURCES = 15


def rows_shown(forecaster: Forecaster) -> int:
    return max(2 * forecaster.input_len, 6 * forecaster.horizon)


def plot_forecast(
    forecaster: Forecaster, history: Any, variables: Sequence[Any] | None = None, level: float = 0.9
) -> Figure:
    """The recent history with its gaps shaded, then the forecast and any interval."""
    history = forecaster.read_history(history, rows_shown(forecaster))
    forecast = forecaster.predict(history)
    bounds = forecaster.predict_interval(history, level) if forecaster.has_intervals else None
    recent = history.table.iloc[-rows_shown(forecaster) :]
    if variables is None:
        positions = _most_and_least_observed(forecaster, recent, forecast)
    else:
        positions = [position_of(variable, recent.columns) for variable in variables]
    figure, panels = _panels(len(positions))
    for axes, position in zip(panels, positions, strict=True):
        past = recent.iloc[:, position]
        axes.plot(past, ".-", color="0.3", markersize=3, linewidth=1, label="history")
        _shade_gaps(axes, past)
        axes.plot(forecast.iloc[:, position], ".-", color="tab:blue", label="forecast")
        if bounds is not None:
            lower, upper = (bound.iloc[:, position] for bound in bounds)
            axes.fill_between(
                forecast.index,
                lower,
                upper,
                color="tab:blue",
                alpha=0.2,
                label=f"{level:.0%} interval",
            )
        axes.set_title(str(recent.columns[position]), loc="left", parse_math=False)
    labelled = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(labelled.values(), labelled.keys(), loc="outside upper right", ncols=4)
    return _with_dates(figure, recent.index)


def plot_components(forecaster: Forecaster, history: Any, variable: Any = None) -> Figure:
    """SCNN's parts of one variable's last window, under their sum."""
    history = forecaster.read_history(history)
    parts = forecaster.decompose(history)
    columns = forecaster.fitted.columns
    position = 0 if variable is None else position_of(variable, columns)
    series = {name.replace("_", "-"): part.iloc[:, position] for name, part in parts.items()}
    observed = history.table.iloc[-forecaster.input_len :, position]
    is_walk = forecaster.fitted.network.scaling.is_walk[position]
    whole = f"{columns[position]}{', step-to-step changes' if is_walk else ''}"
    total = pd.concat(series, axis=1).sum(axis=1).where(observed.notna())
    figure, panels = _panels(1 + len(series), height=1.4)
    for axes, (title, values) in zip(panels, [(whole, total), *series.items()], strict=True):
        axes.plot(values, color="0.3" if values is total else "tab:blue", linewidth=1.2)
        _shade_gaps(axes, observed)
        axes.set_title(title, loc="left", parse_math=False)
    return _with_dates(figure, observed.index)


def plot_sources(forecaster: Forecaster, history: Any, variable: Any = None) -> Figure:
    """The variables that a missing one's forecast draws on; by default the least observed."""
    history = forecaster.read_history(history)
    if variable is None:
        recent = history.table.iloc[-forecaster.input_len :]
        variable = recent.columns[
            _most_and_least_observed(forecaster, recent, forecaster.predict(history))[0]
        ]
    shares = 100 * forecaster.sources(history, variable).iloc[:MOST_SOURCES]
    figure, (axes,) = _panels(1, height=1 + 0.28 * len(shares))
    axes.barh(range(len(shares)), shares)
    axes.set_yticks(range(len(shares)), map(str, shares.index), parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("share of the forecast's sensitivity to its inputs, %")
    axes.set_title(f"What {variable} draws on when it is missing", loc="left", parse_math=False)
    return figure


def _most_and_least_observed(
    forecaster: Forecaster, recent: pd.DataFrame, forecast: pd.DataFrame
) -> list[int]:
    """Without a series that has ended: it has no history to show, and a flat forecast."""
    counts, is_walk = recent.count().to_numpy(), forecaster.fitted.network.scaling.is_walk.numpy()
    is_shown = forecast.notna().all().to_numpy() & ((counts > 0) | ~is_walk)
    order = [int(i) for i in counts.argsort(kind="stable") if is_shown[i] or not is_shown.any()]
    return order if len(order) <= MOST_PANELS else order[:2] + order[2 - MOST_PANELS :]


def _panels(count: int, height: float = 1.9) -> tuple[Figure, list[Axes]]:
    figure = Figure((10, 0.6 + height * count), layout="constrained")
    return figure, list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])


def _shade_gaps(axes: Axes, series: pd.Series) -> None:
    missing = series.isna().to_numpy()
    if not missing.any() or len(series) < 2:
        return
    half = (series.index[1:] - series.index[:-1]).min() / 2
    runs = series.index.to_series()[missing].groupby((~missing).cumsum()[missing])
    for first, last in zip(runs.first(), runs.last(), strict=True):
        axes.axvspan(
            first - half, last + half, color="tab:red", alpha=0.12, linewidth=0, label="missing"
        )


def _with_dates(figure: Figure, index: pd.Index) -> Figure:
    if isinstance(index, pd.DatetimeIndex):
        axis = figure.axes[-1].xaxis
        axis.set_major_formatter(
            matplotlib.dates.ConciseDateFormatter(axis.get_major_locator(), tz=index.tz)
        )
    return figure
