"""Long tables: a time, one or two names, and values in each row."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import limits
from .names import folded, is_variable_name, key, listed, named, unescaped
from .options import ReadOptions, as_texts
from .sampling import word_columns
from .spacing import Grid, wall_clock
from .zones import in_zone


def key_columns(cells: pd.DataFrame, index: pd.Index, options: ReadOptions) -> list[Any]:
    """The columns that name each row's variable, the field's first. None in a wide table."""
    chosen = [named(cells.columns, name, "variable") for name in as_texts(options.variable)]
    if len(chosen) > 2:
        raise ValueError(f"variable names one column or two, got {listed(chosen)}")
    if cells.shape[1] < 2 or (not chosen and options.variables.issuperset(map(str, cells.columns))):
        return chosen
    rows_a_time = 1 if index.is_unique else len(index) / index.nunique()
    is_long, words = rows_a_time >= 4 / 3, word_columns(cells)
    candidates = chosen or [
        name
        for name in cells.columns[:30]
        if is_variable_name(name)
        and (is_long or name in words or 1 < cells[name].nunique() <= len(cells) / 3)
        and cells[name].dtype.kind != "f"
        and (name in words or cells[name].nunique() <= max(0.75 * len(cells), rows_a_time))
    ]
    # Whole numbers that nearly all come at every time name something, whatever their header.
    dense = [
        name
        for name in (cells.columns[: min(cells.shape[1] - 1, 5)] if is_long else [])
        if name not in words
        and cells[name].dtype.kind != "f"
        and 1 < cells[name].nunique() <= 1.5 * rows_a_time
    ]
    if not candidates and is_long:
        candidates = [name for name in words if cells[name].nunique() > 1] or dense
        if not candidates and cells.shape[1] == 2 and key(cells.columns[1]) == "value":
            candidates = [cells.columns[0]]
    if not candidates or len(chosen) == 2 or (chosen and options.repeats):
        return candidates

    def repeated(names: list[Any]) -> float:
        return float(cells[names].assign(**{" ": index}).duplicated().mean())

    first = candidates[0] if len(candidates) == 1 else min(candidates, key=lambda c: repeated([c]))
    others = [name for name in dict.fromkeys([*candidates, *words, *dense]) if name != first]
    if not others or (share := repeated([first])) < 0.2:
        return [first]
    seconds = [name for name in others if repeated([first, name]) < 0.1 * share]
    if not seconds:
        raise ValueError(
            f"{listed([first, *others])} could each name the variables; "
            "choose one or two with variable= (--variable)"
        )
    pair = sorted([first, seconds[0]], key=lambda name: cells[name].nunique())
    return sorted(pair, key=lambda name: is_variable_name(name) and key(name) != "variable")


def series_of(keys: pd.DataFrame, index: pd.Index) -> tuple[NDArray[np.intp], pd.Index]:
    """Each row's series, and their names in order of appearance."""
    codes, levels = np.zeros(len(keys), np.intp), list[list[Any]]()
    for name, column in keys.items():
        own, distinct = pd.factorize(column)
        if own.min() < 0 or "" in set(distinct):
            row = (column.isna() | column.isin([""])).idxmax()
            raise ValueError(f"column {str(name)!r} has no name at row {row}")
        if len({*map(folded, distinct)}) < len(distinct):
            own, distinct = pd.factorize(_spelt_alike(keys.reset_index(drop=True), name, index))
        codes = codes * len(distinct) + own if levels else own
        levels.append([unescaped(each) if isinstance(each, str) else each for each in distinct])
    if len(levels) == 1:
        return codes, pd.Index(levels[0])
    codes, pairs = pd.factorize(codes)
    fields, variables = np.divmod(pairs, len(levels[1]))
    order = np.lexsort([variables, fields])
    names = [(levels[0][fields[i]], levels[1][variables[i]]) for i in order]
    return order.argsort()[codes], pd.MultiIndex.from_tuples(names)


def _spelt_alike(keys: pd.DataFrame, name: Any, index: pd.Index) -> pd.Series:
    """The spellings of a name, such as "Ring" and "ring", take the usual one. They stay apart if
    they report at the same time, or together far more often than any other name."""
    given, rows = keys[name].astype(object), keys.assign(**{" ": index})
    alike = given.map(folded)
    are_repeats = rows.duplicated()
    rows[name] = alike
    groups = given.groupby(alike)
    sizes = groups.size()
    too_many = sizes.index[sizes > 1.5 * sizes[groups.nunique() == 1].max()]
    is_apart = alike.isin([*alike[rows.duplicated() & ~are_repeats].unique(), *too_many])
    return given.where(is_apart, alike.map(groups.agg(lambda each: each.value_counts().index[0])))


def pivoted(
    index: pd.Index, series: NDArray[np.intp], values: pd.DataFrame, options: ReadOptions
) -> tuple[pd.Index, NDArray[np.float64]]:
    """The distinct times, and the values as [times, columns of `values`, series].

    It applies `timezone`, `repeats` and `freq`. A wide table is one series.
    """
    if options.timezone is not None:
        if not isinstance(index, pd.DatetimeIndex):
            raise ValueError(f"timezone is {options.timezone!r}, but the rows have no times")
        index = in_zone(index, options.timezone, series)
    count = int(series.max()) + 1
    is_ordered = index.dtype.kind in "Miuf"
    if count == 1 and options.freq is None and index.is_unique:
        limits.check_table(*values.shape)
        order = slice(None) if index.is_monotonic_increasing or not is_ordered else index.argsort()
        return index[order], values.to_numpy()[order, :, None]

    rows, times = pd.factorize(index, sort=is_ordered)
    places, lines = pd.Index(rows * count + series, copy=False), values.index
    if not places.is_unique:
        if options.repeats is None:
            row = int(places.duplicated().argmax())
            raise ValueError(
                f"row {lines[row]} repeats {index[row]}; settle repeated timestamps with "
                "repeats='first', 'last' or 'mean' (--repeats), or with timezone= (--timezone) "
                "if the clocks went back"
            )
        values = values.groupby(places).agg(options.repeats)
        places = values.index
    if options.freq is not None:
        rows, series = np.divmod(places.to_numpy(), count)
        on_grid, times = pd.factorize(
            _grid(times, rows, series, options).rows_of(pd.DatetimeIndex(times)), sort=True
        )
        values = values.groupby(on_grid[rows] * count + series).mean()
        places = values.index
    if len(times) * count > 20 * len(values) and len(times) * count > limits.MAX_CELLS:
        raise ValueError(
            f"its {count:,} variables report at {len(times):,} different times, which is past the "
            f"limit of {limits.MAX_CELLS:,} cells; put them on one grid with freq= (--freq)"
        )
    limits.check_table(len(times), count * values.shape[1])
    wide = np.full((len(times) * count, values.shape[1]), np.nan)
    wide[places.to_numpy()] = values.to_numpy()
    return times.rename(index.name), wide.reshape(len(times), count, -1).swapaxes(1, 2)


def _grid(
    times: Any, rows: NDArray[np.intp], series: NDArray[np.intp], options: ReadOptions
) -> Grid:
    """All the files of a model share one."""
    known = options.evidence.get("grid")
    if known is None or known["freq"] != options.freq or not isinstance(times, pd.DatetimeIndex):
        deltas = np.empty(0, np.int64)
        if isinstance(times, pd.DatetimeIndex):
            order = np.lexsort([rows, series])
            deltas = np.diff(wall_clock(times)[rows[order]])[np.diff(series[order]) == 0]
        known = options.evidence["grid"] = vars(Grid.fit(times, options.freq, deltas))
    return Grid(**known)
