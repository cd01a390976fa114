"""Pictures of a forecast and of what lies behind it. Each function returns a matplotlib Figure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.dates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.names import label
from .evaluation.explaining import named_positions, position_of
from .forecaster import Forecaster

__all__ = [
    "plot_backtest",
    "plot_components",
    "plot_filled",
    "plot_forecast",
    "plot_silent",
    "plot_sources",
]

MOST_PANELS = 6
MOST_SOURCES = 15
MOST_ROWS = 400  # of a backtest; more would blur


def rows_shown(forecaster: Forecaster) -> int:
    return max(2 * forecaster.fitted.input_len, 6 * forecaster.horizon)


def plot_forecast(
    forecaster: Forecaster, history: Any, variables: Sequence[Any] | None = None, level: float = 0.9
) -> Figure:
    """The recent history with its gaps shaded, then the forecast and any interval.

    A silent variable is drawn beside its usual range. For a model with covariates, `history` comes
    from `forecaster.read_history`.

    Args:
        forecaster: A fitted Forecaster.
        history: A table whose last rows are the recent past, or what `read_history` made of one.
        variables: The names of the variables to draw. By default, a few telling ones.
        level: The share of the values that the interval is meant to hold.
    """
    history = forecaster.read_history(history, rows_shown(forecaster))
    forecast = forecaster.predict(history)
    bounds = forecaster.predict_interval(history, level) if forecaster.has_intervals else None
    recent = history.table.iloc[-rows_shown(forecaster) :]
    if variables is None:
        positions = _most_and_least_observed(forecaster, recent, forecast)
    else:
        positions = named_positions(variables, recent.columns)
    figure, panels = _panels(len(positions))
    for axes, position in zip(panels, positions, strict=True):
        past = recent.iloc[:, position]
        axes.plot(past, ".-", color="0.3", markersize=3, linewidth=1, label="history")
        _shade_gaps(axes, past)
        if past.iloc[-forecaster.fitted.input_len :].isna().all():
            _draw_usual_range(axes, forecaster, position, recent.index.append(forecast.index))
        axes.plot(forecast.iloc[:, position], ".-", color="tab:blue", label="forecast")
        if bounds is not None:
            lower, upper = (bound.iloc[:, position] for bound in bounds)
            _draw_band(axes, forecast.index, lower, upper, f"{level:.0%} interval")
        _set_title(axes, label(recent.columns[position]))
    return _with_dates(_with_legend(figure), recent.index)


def plot_silent(forecaster: Forecaster, history: Any, variable: Any, level: float = 0.9) -> Figure:
    """What the model makes of a variable without its own history, beside its usual range.

    Args:
        forecaster: A fitted Forecaster.
        history: A table whose last rows are the recent past, or what `read_history` made of one.
        variable: Its name.
        level: The share of the values that the interval is meant to hold.
    """
    history = forecaster.read_history(history, rows_shown(forecaster))
    table, clean = history.table.copy(), history.without_markers.copy()
    for frame in (table, clean):
        frame.iloc[-forecaster.input_len :, position_of(variable, table.columns)] = np.nan
    silent = replace(history, table=table, without_markers=clean)
    return plot_forecast(forecaster, silent, [variable], level)


def plot_backtest(
    backtest: pd.DataFrame, variables: Sequence[Any] | None = None, step: int | None = None
) -> Figure:
    """The truth, beside the forecasts and their interval.

    By default it draws variables from the smallest error to the largest, hidden ones first.

    Args:
        backtest: What `Forecaster.backtest` gave.
        variables: The names of the variables to draw. By default, a few telling ones.
        step: How many rows ahead the drawn forecasts were made. By default the horizon.
    """
    steps = backtest.groupby(["cutoff", "variable"], sort=False).cumcount() + 1
    step = int(steps.max()) if step is None else step
    if step not in range(1, steps.max() + 1):
        raise ValueError(f"step must be from 1 to the horizon, {steps.max()}, got {step}")
    codes, names = pd.factorize(backtest["variable"])
    if variables is None:
        errors = (backtest["forecast"] - backtest["actual"]).abs().groupby(codes).mean().dropna()
        is_hidden = backtest["hidden"].groupby(codes).mean()[errors.index] > 0.5
        groups = [group for group in (errors[is_hidden], errors[~is_hidden]) if len(group)]
        positions = [
            group.sort_values().index[rank]
            for group in groups
            for rank in np.unique(
                np.linspace(0, len(group) - 1, MOST_PANELS // len(groups), dtype=int)
            )
        ]
    else:
        positions = named_positions(variables, names)
    figure, panels = _panels(len(positions))
    for axes, position in zip(panels, positions, strict=True):
        rows = backtest[codes == position]
        truth = rows.groupby("time")["actual"].first().iloc[-MOST_ROWS:]
        ahead = rows[(steps[rows.index] == step) & (rows["time"] >= truth.index[0])].set_index(
            "time"
        )
        axes.plot(truth, color="0.3", linewidth=1, label="what happened")
        axes.plot(ahead["forecast"], color="tab:blue", linewidth=1, label=f"forecast, {step} ahead")
        _draw_band(axes, ahead.index, ahead["lower"], ahead["upper"], "interval")
        state = ", hidden" if rows["hidden"].mean() > 0.5 else ""
        error = (rows["forecast"] - rows["actual"]).abs().mean()
        _set_title(axes, f"{label(names[position])}{state}: MAE {error:.4g}")
    return _with_dates(_with_legend(figure), pd.Index(backtest["time"]))


def plot_filled(
    table: pd.DataFrame,
    filled: pd.DataFrame,
    variables: Sequence[Any] | None = None,
    suspects: pd.DataFrame | None = None,
) -> Figure:
    """The readings and what an `Imputer` put between them, where it filled the most.

    Args:
        table: The table with its gaps.
        filled: What `Imputer.transform` made of it.
        variables: The names of the variables to draw. By default, a few telling ones.
        suspects: What `Imputer.suspects` gave, to be marked.
    """
    table = table.reindex(filled.index)
    is_filled = (table.isna() & filled.notna()).to_numpy()
    if variables is None:
        positions = np.argsort(-is_filled.sum(0), kind="stable")[:MOST_PANELS].tolist()
    else:
        positions = named_positions(variables, filled.columns)
    # The stretch with the most gaps that still have readings to compare with.
    shares = pd.DataFrame(is_filled[:, positions]).rolling(min(MOST_ROWS, len(table))).mean()
    end = int((shares * (1 - shares)).sum(axis=1, skipna=False).fillna(-1).argmax()) + 1
    rows = slice(max(end - MOST_ROWS, 0), end)
    if variables is None:
        positions = [each for each in positions if is_filled[rows, each].any()] or positions
    figure, panels = _panels(len(positions))
    for axes, position in zip(panels, positions, strict=True):
        readings, whole = table.iloc[rows, position], filled.iloc[rows, position]
        is_near_gap = readings.isna().rolling(3, center=True, min_periods=1).max() > 0
        axes.plot(whole.where(is_near_gap), color="tab:orange", linewidth=1, label="filled")
        axes.plot(readings, ".-", color="0.3", markersize=2, linewidth=1, label="readings")
        if suspects is not None:
            own = suspects[
                suspects["variable"].map(label).eq(label(whole.name))
                & suspects["time"].isin(whole.index)
            ]
            axes.plot(own["time"], own["value"], "x", color="tab:red", label="suspect")
        _set_title(axes, label(whole.name))
    return _with_dates(_with_legend(figure), filled.index)


def plot_components(forecaster: Forecaster, history: Any, variable: Any = None) -> Figure:
    """SCNN's parts of one variable's last window, under their sum.

    Args:
        forecaster: A fitted Forecaster.
        history: A table whose last rows are the recent past, or what `read_history` made of one.
        variable: Its name. By default the first.
    """
    history = forecaster.read_history(history)
    parts = forecaster.decompose(history)
    columns = forecaster.fitted.columns
    position = 0 if variable is None else position_of(variable, columns)
    series = {name.replace("_", "-"): part.iloc[:, position] for name, part in parts.items()}
    observed = history.table.iloc[-forecaster.fitted.input_len :, position]
    is_walk = forecaster.fitted.network.scaling.is_walk[position]
    whole = f"{columns[position]}{', step-to-step changes' if is_walk else ''}"
    total = pd.concat(series, axis=1).sum(axis=1).where(observed.notna())
    figure, panels = _panels(1 + len(series), height=1.4)
    for axes, (title, values) in zip(panels, [(whole, total), *series.items()], strict=True):
        axes.plot(values, color="0.3" if values is total else "tab:blue", linewidth=1.2)
        _shade_gaps(axes, observed)
        _set_title(axes, title)
    return _with_dates(figure, observed.index)


def plot_sources(forecaster: Forecaster, history: Any, variable: Any = None) -> Figure:
    """The variables that a missing one's forecast draws on.

    Args:
        forecaster: A fitted Forecaster.
        history: A table whose last rows are the recent past, or what `read_history` made of one.
        variable: Its name. By default the least observed.
    """
    history = forecaster.read_history(history)
    if variable is None:
        recent = history.table.iloc[-forecaster.fitted.input_len :]
        variable = recent.columns[
            _most_and_least_observed(forecaster, recent, forecaster.predict(history))[0]
        ]
    shares = 100 * forecaster.sources(history, variable).iloc[:MOST_SOURCES]
    figure, (axes,) = _panels(1, height=1 + 0.28 * len(shares))
    axes.barh(range(len(shares)), shares)
    axes.set_yticks(range(len(shares)), map(str, shares.index), parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("share of the forecast's sensitivity to its inputs, %")
    _set_title(axes, f"What {variable} draws on when it is missing")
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


def _with_legend(figure: Figure) -> Figure:
    handles = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside upper right", ncols=5)
    return figure


def _draw_usual_range(axes: Axes, forecaster: Forecaster, position: int, index: pd.Index) -> None:
    season = forecaster.fitted.season
    is_walk = forecaster.fitted.network.scaling.is_walk[position]
    if season.lows is not None and season.highs is not None and not is_walk:
        low, high = (x[season.positions(index), position] for x in (season.lows, season.highs))
        _draw_band(axes, index, low.numpy(), high.numpy(), "usual range, 10 to 90%", "0.5")


def _draw_band(axes: Axes, x: Any, low: Any, high: Any, name: str, color: str = "tab:blue") -> None:
    axes.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0, label=name)


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", parse_math=False)  # a name may hold dollar signs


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
